"""A model of each kind that people bring, with the operator that a converter is to fail on."""

from models import parse

ML = {"ai_onnx_ml": 3}
KINDS = {
    "IR 3": (
        parse("g (float[2] w, float[2] x) => (float[2] y) <float[2] w={3,4}> {a=Neg(w) b=Relu(x) y=Add(a,b)}", 8, 3),
        "Add",
    ),
    "integer-quantized": (
        parse("""g (uint8[1,2,4,4] x) => (int32[1,1,4,4] y) <float s={0.3}, uint8 z={7}, uint8[2,2,1,1] w={9,8,7,6},
              uint8[1,2,1,1] v={5,4}> { a = QLinearConv(x,s,z,w,s,z,s,z) y = ConvInteger(a, v) }"""),
        "QLinearConv",
    ),
    "sequence": (
        parse("""g (float[4,2] x) => (float[4,2] y) <int64 i={1}> { s = SplitToSequence(x) r = SequenceErase(s, i)
              e = SequenceAt(s, i) t = SequenceInsert(r, e) y = ConcatFromSequence<axis=0>(t) }"""),
        "SequenceInsert",
    ),
    "optional": (
        parse("g (float[2] x) => (float[2] y) { a = Neg(x) o = Optional(a) b = OptionalGetElement(o) y = Abs(b) }"),
        "OptionalGetElement",
    ),
    "map input": (
        parse(
            """g (map(string, float) x) => (float[1,2] y) {
              a = ai.onnx.ml.DictVectorizer<string_vocabulary=["cat","dog"]>(x) y = Neg(a) }""",
            **ML,
        ),
        "DictVectorizer",
    ),
    "map output": (
        parse(
            """g (float[1,2] x) => (seq(map(int64, float)) y) {
              a = Neg(x) y = ai.onnx.ml.ZipMap<classlabels_int64s=[5,9]>(a) }""",
            **ML,
        ),
        "ZipMap",
    ),
    "strings": (
        parse("g (float[2] x) => (string[2] y) { a = Cast<to=8>(x) b = StringConcat(a, a) y = Identity(b) }", 20, 9),
        "StringConcat",
    ),
    "several outputs": (
        parse("g (float[6] x) => (float[2] y, float[2] c) { r = Relu(x) a, b, c = Split(r) y = Neg(b) }"),
        "Neg",
    ),
    "omitted operands": (
        parse("""g (float[2] x) => (float[2] y) <float m={6}> { a = Neg(x) b = Clip(a, "", m) y = Abs(b) }"""),
        "Clip",
    ),
    "data-dependent shape": (
        parse("g (float[2,9] x) => (float[2,?] y) { r = Relu(x) a = NonZero(r) b = Cast<to=1>(a) y = Neg(b) }"),
        "NonZero",
    ),
    "random": (parse("g (float[2] x) => (float[2] y) { a = RandomNormalLike(x) b = Neg(a) y = Abs(b) }"), "Neg"),
    "no inputs": (parse("g () => (float[2] y) { a = Constant<value_floats=[2.,3.]>() b = Neg(a) y = Abs(b) }"), "Neg"),
    "contrib operator": (
        parse("g (float[2] x) => (float[2] y) { a = Neg(x) b = com.microsoft.Gelu(a) y = Abs(b) }", com_microsoft=1),
        "Gelu",
    ),
}
