"""Where a node came from, as far as its exporter says. It is for the user alone."""

import ast
import itertools
import re
from contextlib import suppress
from dataclasses import dataclass

from onnx import NodeProto

FRAME = re.compile(r'File "(.+)", line (\d+)')  # outermost first
TORCHSCRIPT_FRAME = re.compile(r"^(.+\.py)\((\d+)\): ", re.MULTILINE)  # innermost first
LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]|^<")
FRAMEWORK = re.compile(r"[/\\]torch[/\\]|^<")


@dataclass(frozen=True)
class Provenance:
    module: str | None = None
    operator: str | None = None  # the framework's
    source: str | None = None  # "path:line"
    library_source: str | None = None  # where `source` is the user's, and calls a library such as transformers

    def __str__(self) -> str:
        parts = [self.operator, self.module and f"in the module {self.module}", self.source and f"at {self.source}"]
        return " ".join(filter(None, parts)) + (f", through {self.library_source}" if self.library_source else "")


def provenance(node: NodeProto) -> Provenance:
    notes = {entry.key.removeprefix("pkg.torch.onnx."): entry.value for entry in node.metadata_props}
    operator = re.search(r"target=(?:torch\.ops\.)?([\w.]+)", notes.get("fx_node", ""))
    trace = notes.get("stack_trace") or node.doc_string
    innermost_first = FRAME.findall(trace)[::-1] or TORCHSCRIPT_FRAME.findall(node.doc_string)
    # The user's own code, else a library's that is built on the framework, else the framework's.
    frames = sorted(
        innermost_first, key=lambda frame: (bool(LIBRARY.search(frame[0])), bool(FRAMEWORK.search(frame[0])))
    )
    source = ":".join(frames[0]) if frames else None
    called = itertools.takewhile(lambda frame: frame != frames[0], innermost_first)
    library = next((":".join(frame) for frame in called if not FRAMEWORK.search(frame[0])), None)
    return Provenance(_module(node, notes.get("name_scopes")), operator[1] if operator else None, source, library)


def _module(node: NodeProto, scopes: str | None) -> str | None:
    """The last scope is the operation itself. Without scopes, a name such as /encoder/layers.0/Conv tells."""
    with suppress(ValueError, SyntaxError, TypeError, LookupError, RecursionError):
        return str(ast.literal_eval(scopes or "")[-2]) or None
    path: list[str] = []
    for part in filter(None, node.name.split("/")[:-1]):
        if path and part.startswith(f"{path[-1]}."):  # TorchScript writes a child of a Sequential as layer1/layer1.0
            path.pop()
        path.append(part)
    return ".".join(path) or None
