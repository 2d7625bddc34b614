"""The command line's grammar."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..texts import parse_shapes, parse_size

if TYPE_CHECKING:
    from ..presets.resolve import OracleRequest

COMMANDS = ("reduce", "workaround", "precision", "check", "replay", "nightly", "versions", "oracles", "clean")
NIGHTLY_FOLDER = "onnx-bisect-nightly"
ORACLE_HELP = "a preset (see: onnx-bisect oracles), preset@version, or your own command"
EXAMPLES = """examples:
  onnx-bisect model.onnx --oracle rknn-build
  onnx-bisect model.onnx --oracle pnnx@latest
  onnx-bisect model.onnx --oracle 'python convert.py'
  onnx-bisect model.onnx --oracle 'trtexec --onnx={model}'

Without a command, onnx-bisect reduces. See its options with: onnx-bisect reduce --help"""


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="onnx-bisect",
        description="Shrink an ONNX model to the smallest one that makes a converter fail in the same way.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {_version() if '--version' in argv else ''}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        # An abbreviation that works today would break when a later option shares its start.
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--json", action="store_true", help="print the result as JSON, and all else on standard error")
        return sub

    reduce = command("reduce", "shrink a failing model, and write a bug report")
    workaround = command("workaround", "change a failing model into an equivalent one that converts, or split it")
    precision = command("precision", "find the fewest nodes to keep in float, so that the quantized model is accurate")
    check = command("check", "run the oracle on a model, and print the verdict and the signature")
    replay = command("replay", "see whether a repro still fails in the same way")
    nightly = command("nightly", "check many models, reduce each distinct failure, and compare with last time")
    versions = command("versions", "find the releases of the converter that have a repro's failure")
    for sub in (reduce, workaround, check):
        sub.add_argument("model", type=Path, metavar="MODEL")
        _add_oracle(sub, required=True, help=ORACLE_HELP)
        _add_failure(sub, one_model=True)
    precision.add_argument("model", type=Path, metavar="MODEL")
    _add_oracle(precision, required=True, help="onnxruntime-quantize, rknn-build, or your own command with {keep}")
    _add_accuracy(precision)
    _add_search(precision.add_argument_group("the search").add_argument, "<model stem>.precision")
    nightly.add_argument("paths", nargs="+", metavar="PATH", help="a model, a folder, a glob or a TOML manifest")
    _add_oracle(nightly, required=True, action="append", help=f"{ORACLE_HELP}. It can be given several times")
    _add_failure(nightly, one_model=False)
    _add_reduction(reduce, "<model stem>.repro")
    reduce.add_argument("--all", action="store_true", help="find every failure that blocks the model, and reduce each")
    _add_reduction(workaround, "<model stem>.workaround")
    _add_reduction(nightly, NIGHTLY_FOLDER)
    _add_oracle(replay, default="", help=ORACLE_HELP)
    _add_oracle(versions, anywhere=False, default="", help="a preset, if not the repro's own")
    for sub in (replay, versions):
        sub.add_argument("repro", type=Path, metavar="DIR_OR_ZIP")
        sub.add_argument("--yes", action="store_true", help="agree to run the command or install the packages it names")
    for sub in (reduce, workaround, replay, nightly, versions):
        sub.add_argument(
            "--match", choices=("site", "message", "signal"), help="what must stay the same (default site)"
        )
    command("oracles", "list the presets, their options, and which are installed")
    command("clean", "remove managed environments and stale scratch folders")
    implied = argv and argv[0] not in (*COMMANDS, "-h", "--help", "--version")
    return parser.parse_args(["reduce", *argv] if implied else argv)


def request_of(arguments: argparse.Namespace) -> "OracleRequest":
    from ..presets.resolve import OracleRequest  # --help need not wait for it

    given, options = vars(arguments), dict(arguments.oracle_option)
    spec, python = given.get("oracle", ""), given.get("oracle_python")
    return OracleRequest(spec, options, python, arguments.extras, given.get("preload", ()))


def settings_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """Only those that the user gave."""
    from ..testbed.settings import Settings

    given = vars(arguments) | {"input_shapes": dict(getattr(arguments, "input_shape", ())) or None}
    return {field.name: given[field.name] for field in fields(Settings) if given.get(field.name) is not None}


def _version() -> str:
    import importlib.metadata  # it would double the time of --help

    return importlib.metadata.version("onnx-bisect")


def _add_oracle(parser: argparse.ArgumentParser, anywhere: bool = True, **oracle: Any) -> None:
    """Unless `anywhere`, the oracle runs in a managed environment on this machine."""
    add = parser.add_argument_group("the oracle").add_argument
    add("--oracle", **oracle)
    add(
        "-O",
        "--oracle-option",
        action="append",
        default=[],
        type=_option,
        metavar="KEY=VALUE",
        help="a preset's setting",
    )
    add(
        "--with", dest="extras", action="append", default=[], metavar="REQUIREMENT", help="add to a managed environment"
    )
    add("--timeout", type=float, metavar="SECONDS", help="the time limit for one run")
    add(
        "--memory-limit",
        type=partial(_parsed, parse_size),
        metavar="SIZE",
        help="the memory limit for one run, such as 512M",
    )
    add(
        "--sandbox",
        choices=("auto", "strict", "network", "off"),
        help="how far to isolate runs (default auto). network leaves the network open, as for a licence server",
    )
    add("--repeat", type=int, metavar="N", help="the runs that a model must pass, where the failure comes and goes")
    if anywhere:
        add("--oracle-python", type=Path, metavar="PATH", help="the interpreter that has the converter")
        add("--remote", metavar="USER@HOST", help="run the oracle on a device, over ssh")


def _add_failure(parser: argparse.ArgumentParser, one_model: bool) -> None:
    add = parser.add_argument_group("the model and its failure").add_argument
    if one_model:
        _add_input_shape(add)
        add(
            "--inputs",
            type=Path,
            metavar="PATH",
            help="real sample inputs: .npz, .npy, .pb, a folder of them, or a folder of test_data_set_N folders",
        )
        add("--expect", metavar="REGEX", help="the output that is the failure, also with exit 0")
    add("--seed", type=int, metavar="N", help="the seed of made-up values (default 0)")
    add("--compare", action="store_true", default=None, help="wrong output values are the failure")
    add("--rtol", type=float, help="the relative tolerance of --compare")
    add("--atol", type=float, help="the absolute tolerance of --compare")


def _add_input_shape(add: Callable[..., object]) -> None:
    add(
        "--input-shape",
        action="extend",
        default=[],
        type=partial(_parsed, lambda text: list(parse_shapes(text).items())),
        metavar="[NAME:]1x3x48x320",
        help="a sample's shape. NAME=1,3,48,320 works too, and a lone input needs no name",
    )


def _add_accuracy(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the samples and the measure").add_argument
    add(
        "--inputs",
        type=Path,
        metavar="PATH",
        help="real samples: a folder of test_data_set_N folders or of files, or a list of images or .npy files",
    )
    _add_input_shape(add)
    add("--max-error", type=float, metavar="ERROR", help="the error that is accurate enough (default 0.05)")
    add(
        "--metric", metavar="FILE:FUNCTION", help="your own error: a function(expected, actual) of two lists of outputs"
    )


def _add_search(add: Callable[..., object], folder: str) -> None:
    add("-o", "--output", type=Path, metavar="DIR", help=f"the output folder (default: {folder})")
    add("--max-time", type=float, metavar="SECONDS", help="deliver the best result so far after this time")
    add("-j", "--jobs", type=int, metavar="N", help="oracle runs at once (default: as cores and memory allow)")
    add("--preload", action="append", default=[], metavar="MODULE", help="import it once for all runs of your command")
    add("--cluster", metavar="ADDRESS", help="run the oracle on the workers of a Dask cluster")
    add("--verbose", action="store_true", help="print each thing that is tried, and what came of it")


def _add_reduction(parser: argparse.ArgumentParser, folder: str) -> None:
    add = parser.add_argument_group("the reduction").add_argument
    _add_search(add, folder)
    add("--strategy", metavar="NAME_OR_FILE", help="default, quick, thorough, ddmin, or your own file")
    add(
        "--include-script", action="store_true", default=None, help="put your script into the bundle, with made-up data"
    )
    add("--keep-names", action="store_true", default=None, help="keep the original names of tensors and nodes")


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, as in target_platform=rk3566")
    return key.strip(), value.strip()


def _parsed(parse: Callable[[str], object], text: str) -> object:
    """argparse would replace a ValueError's message by its own."""
    try:
        return parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
