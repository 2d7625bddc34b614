"""Write `build_model.py`: readable `onnx.helper` code that rebuilds a model."""

import keyword
import math
import textwrap
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from google.protobuf import text_format
from google.protobuf.message import Message
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from ...model.graph.scopes import all_tensors
from ...model.tensors.values import as_npy

LINE = 80
MOST_LISTED = 256  # elements. Larger tensors that are not uniform are read from minimal.onnx
PRELUDE = '''"""Rebuild minimal.onnx. Usage: python build_model.py [PATH]"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
'''
FROM_TEXT = '''

def parsed(message, text):
    """For what onnx.helper has no words for."""
    from google.protobuf import text_format

    return text_format.Parse(text, message)
'''
STORED = '''

def stored(index):
    """A tensor that is too large to list here."""
    def tensors(message):
        if isinstance(message, TensorProto):
            yield message
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    yield from tensors(inner)

    return list(tensors(onnx.load(str(Path(__file__).with_name("minimal.onnx")), load_external_data=False)))[index]
'''
EXTENDED = """

def extended(message, name, items):
    getattr(message, name).extend(items)
    return message
"""
PAIRED_FILE = "minimal.onnx.data"
PAIRED_ENDING = f"""
# Some converters look for external data only in <model>.data.
path = Path(sys.argv[1] if len(sys.argv) > 1 else "rebuilt.onnx")
Path(f"{{path}}.data").write_bytes(Path(__file__).with_name("{PAIRED_FILE}").read_bytes())


def relocate(message):
    if isinstance(message, onnx.StringStringEntryProto) and message.value == "{PAIRED_FILE}":
        message.value = f"{{path.name}}.data"
    for field, value in message.ListFields():
        for inner in ([value] if hasattr(value, "ListFields") else value) if field.message_type else ():
            relocate(inner)


relocate(model)
path.write_bytes(model.SerializeToString())
"""


def build_script(model: ModelProto) -> str:
    """Names and strings reach the script only through `ascii`, so none can become code."""
    writer = _Writer(model)
    parts = {"opset_imports": _listed(map(_opset, model.opset_import)), "ir_version": str(model.ir_version)}
    if model.functions:
        parts["functions"] = _listed(map(writer.function, model.functions))
    for field in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if getattr(model, field):
            parts[field] = ascii(getattr(model, field))
    body = f"graph = {writer.graph(model.graph)}\nmodel = {_call('helper.make_model', 'graph', **parts)}\n"
    if model.metadata_props:
        body += f"helper.set_model_props(model, { {entry.key: entry.value for entry in model.metadata_props}!a})\n"
    needed = "".join(
        text for name, text in (("parsed", FROM_TEXT), ("stored", STORED), ("extended", EXTENDED)) if f"{name}(" in body
    )
    ending = 'Path(sys.argv[1] if len(sys.argv) > 1 else "rebuilt.onnx").write_bytes(model.SerializeToString())\n'
    if any(entry.value == PAIRED_FILE for tensor in all_tensors(model) for entry in tensor.external_data):
        ending = PAIRED_ENDING
    return f"{PRELUDE}{needed}\n\n{body}{ending}"


class _Writer:
    def __init__(self, model: ModelProto) -> None:
        self._tensors = _tensors_in(model)

    def graph(self, graph: GraphProto) -> str:
        parts = {
            "nodes": _listed(map(self.node, graph.node)),
            "name": ascii(graph.name),
            "inputs": _listed(map(_value, graph.input)),
            "outputs": _listed(map(_value, graph.output)),
        }
        optional = {
            "initializer": map(self.tensor, graph.initializer),
            "value_info": map(_value, graph.value_info),
            "sparse_initializer": map(_parsed, graph.sparse_initializer),
        }
        parts |= {key: text for key, items in optional.items() if (text := _listed(items)) != "[]"}
        return _call(
            "helper.make_graph", **parts, **({"doc_string": ascii(graph.doc_string)} if graph.doc_string else {})
        )

    def function(self, function: FunctionProto) -> str:
        parts = {"attributes": ascii(list(function.attribute))} if function.attribute else {}
        if function.attribute_proto:
            parts["attribute_protos"] = _listed(map(_parsed, function.attribute_proto))
        if function.overload:
            parts["overload"] = ascii(function.overload)
        heads = (ascii(part) for part in (function.domain, function.name, list(function.input), list(function.output)))
        nodes, opsets = _listed(map(self.node, function.node)), _listed(map(_opset, function.opset_import))
        return _call("helper.make_function", *heads, nodes, opsets, **parts)

    def node(self, node: NodeProto) -> str:
        parts = {f: ascii(getattr(node, f)) for f in ("name", "domain", "overload", "doc_string") if getattr(node, f)}
        reserved = {"name", "domain", "overload", "doc_string", "op_type", "inputs", "outputs"}
        unusual = []
        for attribute in node.attribute:
            value = self._attribute(attribute)
            if value and _is_keyword_argument(attribute.name) and attribute.name not in reserved:
                parts[attribute.name] = value
                reserved.add(attribute.name)
            else:
                unusual.append(_parsed(attribute))
        heads = (ascii(part) for part in (node.op_type, list(node.input), list(node.output)))
        text = _call("helper.make_node", *heads, **parts)
        return _call("extended", text, '"attribute"', _listed(unusual)) if unusual else text

    def _attribute(self, attribute: AttributeProto) -> str | None:
        writers: dict[int, Callable[[Any], str]] = {
            AttributeProto.GRAPH: self.graph,
            AttributeProto.TENSOR: self.tensor,
            AttributeProto.FLOAT: lambda value: _number(np.float32(value)),
            AttributeProto.FLOATS: lambda values: f"[{', '.join(_number(np.float32(v)) for v in values)}]",
            AttributeProto.STRING: lambda value: ascii(value.decode() if value.isascii() else value),
            **dict.fromkeys((AttributeProto.INT, AttributeProto.INTS, AttributeProto.STRINGS), ascii),
        }
        if attribute.ref_attr_name or attribute.type not in writers:
            return None
        value = helper.get_attribute_value(attribute)
        return None if value == [] else writers[attribute.type](value)

    def tensor(self, tensor: TensorProto) -> str:
        name = [ascii(tensor.name)] if tensor.name else []
        with suppress(ValueError, TypeError, KeyError):
            if not tensor.external_data and tensor.data_type != TensorProto.STRING:
                array = numpy_helper.to_array(tensor)
                # Which field holds the data can matter to a converter, so other forms are given as they are.
                if tensor.HasField("raw_data") and (text := _array(array, tensor.data_type)):
                    return _call("numpy_helper.from_array", text, *name)
        if tensor.ByteSize() <= 4 * MOST_LISTED:
            return _parsed(tensor)
        return f"stored({self._tensors.index(tensor)})"


def _tensors_in(message: Message) -> list[Message]:
    found: list[Message] = [message] if isinstance(message, TensorProto) else []
    for field, value in message.ListFields():
        for inner in ([value] if isinstance(value, Message) else value) if field.message_type else ():
            found += _tensors_in(inner)
    return found


def _array(array: Any, data_type: int) -> str | None:
    in_numpy = as_npy(array) is not None
    dtype = f"np.{array.dtype.name}".replace("np.bool", "bool")
    if not in_numpy:
        dtype = f"helper.tensor_dtype_to_np_dtype({_type_name(data_type)})"
    flat = array.ravel() if in_numpy else array.ravel().astype(np.float32)
    if array.dtype.kind == "c":
        return None
    if flat.size > 1 and flat.tobytes() == flat[:1].tobytes() * flat.size:
        return f"np.full({list(array.shape)}, {_number(flat[0])}, {dtype})"
    if flat.size > MOST_LISTED:
        return None
    items = f"np.array([{', '.join(map(_number, flat))}], {dtype})"
    return items if array.ndim == 1 else f"{items}.reshape({list(array.shape)})"


def _number(value: Any) -> str:
    return str(value) if math.isfinite(value) else f'float("{value}")'


def _value(value: ValueInfoProto) -> str:
    kind = value.type.tensor_type
    dims = [d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in kind.shape.dim]
    shape = dims if kind.HasField("shape") else None
    if kind.elem_type and helper.make_tensor_value_info(value.name, kind.elem_type, shape) == value:
        return _call("helper.make_tensor_value_info", ascii(value.name), _type_name(kind.elem_type), ascii(shape))
    return _parsed(value)


def _type_name(data_type: int) -> str:
    known = data_type in TensorProto.DataType.values()
    return f"TensorProto.{TensorProto.DataType.Name(data_type)}" if known else str(data_type)


def _opset(opset: onnx.OperatorSetIdProto) -> str:
    return f"helper.make_opsetid({opset.domain!a}, {opset.version})"


def _parsed(message: Message) -> str:
    text = text_format.MessageToString(message, as_one_line=True)
    return _call("parsed", f"onnx.{type(message).__name__}()", ascii(text))


def _is_keyword_argument(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _call(function: str, /, *arguments: str, **keywords: str) -> str:
    return function + _wrapped([*arguments, *(f"{key}={value}" for key, value in keywords.items())], "(", ")")


def _listed(items: Iterable[str]) -> str:
    return _wrapped(list(items), "[", "]")


def _wrapped(items: list[str], opening: str, closing: str) -> str:
    line = ", ".join(items)
    if len(line) <= LINE and "\n" not in line:
        return f"{opening}{line}{closing}"
    return f"{opening}\n" + "".join(textwrap.indent(item, "    ") + ",\n" for item in items) + closing
