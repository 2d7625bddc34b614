"""Recognise a user's rknn script that rejects cuts, and give the preset command that does what the script does."""

import ast
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

# What rknn says to settings that fit another model's inputs or outputs.
REJECTION = re.compile(
    r"The len of (?:mean|std)_values .* is wrong| in (?:in|out)puts=.* is invalid|Error: .*'input_size_list'"
    r"|The channel of r_shape .* must be|The input num: .* not match|The input\(.*\) shape .* is wrong"
    r"|Invalid key of .* in 'op_target'"
)
POSITIONAL = {
    "config": ("mean_values", "std_values"),
    "load_onnx": ("model", "inputs", "input_size_list", "input_initial_val", "outputs"),
    "build": ("do_quantization", "dataset", "rknn_batch_size", "auto_hybrid"),
}
NOT_OPTIONS = ("model", "input_initial_val")


def preset_arguments(files: Sequence[Path], logs: Sequence[str]) -> str | None:
    """The script is read, never run. A setting that is not written out in it is shown as `...`."""
    if not any(map(REJECTION.search, logs)):
        return None
    found: dict[str, Any] = {}
    for path in (path for path in files if path.suffix == ".py"):
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            found |= _settings(ast.parse(path.read_bytes()))
    if found.pop("do_quantization", "dataset" in found):
        found |= {} if "dataset" in found else {"quantize": "true"}
    else:
        found.pop("dataset", None)
    options = (f"{key}={value}" for key, value in found.items() if key not in NOT_OPTIONS and value is not None)
    python = [f"--oracle-python={path}" for path in files if re.fullmatch(r"python[\d.]*", path.name)][:1]
    return shlex.join(["--oracle", "rknn-build", *(word for option in options for word in ("-O", option)), *python])


def _settings(tree: ast.Module) -> dict[str, Any]:
    nodes = list(ast.walk(tree))
    assignments = [node for node in nodes if isinstance(node, ast.Assign)]
    constants = {t.id: node.value for node in assignments for t in node.targets if isinstance(t, ast.Name)}

    class Inliner(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return self.visit(constants[node.id]) if node.id in constants else node

    def value(expression: ast.expr) -> Any:
        try:
            return ast.literal_eval(Inliner().visit(expression))
        except (ValueError, TypeError, RecursionError):
            return "..."

    found: dict[str, Any] = {}
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if isinstance(call.func, ast.Attribute) and call.func.attr in POSITIONAL:
            given = [
                *zip(POSITIONAL[call.func.attr], call.args, strict=False),
                *((k.arg, k.value) for k in call.keywords),
            ]
            found |= {key: value(expression) for key, expression in given if key}
    return found
