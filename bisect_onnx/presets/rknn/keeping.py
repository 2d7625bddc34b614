"""How rknn keeps layers in float16: its hybrid quantization."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

from ...errors import BadInput
from ...oracles.keeping import Keeping, Scheme, python_list
from ...oracles.preset import Values

HYBRID = """\
keep = {names}
# After rknn.config(...) and rknn.load_onnx({model!r}), in place of rknn.build(...):
import json
rknn.hybrid_quantization_step1(dataset='dataset.txt'{batch})
with open({config!r}) as file:
    ranges = file.read().partition('quantize_parameters:')[2]  # as text, since no digit may change
with open({config!r}, 'w') as file:
    print('custom_quantize_layers:', json.dumps(dict.fromkeys(keep, 'float16')), file=file)
    file.write('quantize_parameters:' + ranges)
rknn = RKNN()
rknn.hybrid_quantization_step2({graph!r}, {data!r}, {config!r})"""


def keeping(settings: Values) -> Keeping:
    if not settings.get("quantize"):
        raise BadInput("Without quantization rknn computes in float16, and has no float32.", "Leave out -O quantize.")
    if settings.get("auto_hybrid"):
        raise BadInput("auto_hybrid lets rknn choose what stays in float, as precision does.", "Leave it out.")
    bits = re.match(r"w(\d+)a(\d+)", str(settings.get("quantized_dtype")))
    weights, activations = map(int, bits.groups()) if bits else (8, 8)
    scheme = Scheme(
        per_channel=settings.get("quantized_method") != "layer", activation_bits=activations, weight_bits=weights
    )
    return Keeping([scheme], True, partial(_lines, settings), float_is_half=True)


def _lines(settings: Values, names: Sequence[str], model: str) -> str:
    stem, size = PurePath(model).stem, settings.get("rknn_batch_size")
    files = {"config": f"{stem}.quantization.cfg", "graph": f"{stem}.model", "data": f"{stem}.data"}
    batch = f", rknn_batch_size={size}" if size else ""
    return HYBRID.format(names=python_list(names), model=model, batch=batch, **files)
