"""The command line's grammar."""

import argparse
import importlib.metadata
import re
from collections.abc import Sequence
from pathlib import Path

COMMANDS = ("reduce", "check", "replay", "oracles", "clean")
UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}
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
    parser.add_argument("--version", action="version", version=f"%(prog)s {importlib.metadata.version('onnx-bisect')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        # An abbreviation that works today would break when a later option shares its start.
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--json", action="store_true", help="print the result as JSON, and all else on standard error")
        return sub

    reduce = command("reduce", "shrink a failing model, and write a bug report")
    _add_oracle(reduce, required=True)
    _add_model(reduce)
    _add_reduction(reduce)
    check = command("check", "run the oracle once, and print the verdict and the signature")
    _add_oracle(check, required=True)
    _add_model(check)
    replay = command("replay", "see whether a repro still fails in the same way")
    replay.add_argument("repro", type=Path, metavar="DIR_OR_ZIP")
    _add_oracle(replay, required=False)
    replay.add_argument("--yes", action="store_true", help="agree to run the command or install the packages it names")
    for sub in (reduce, replay):
        sub.add_argument(
            "--match", choices=("site", "message", "signal"), help="what must stay the same (default site)"
        )
    command("oracles", "list the presets, their options, and which are installed")
    command("clean", "remove managed environments and stale scratch folders")
    implied = argv and argv[0] not in (*COMMANDS, "-h", "--help", "--version")
    return parser.parse_args(["reduce", *argv] if implied else argv)


def _add_oracle(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument_group("the oracle").add_argument
    add("--oracle", required=required, default="", help=ORACLE_HELP)
    add(
        "-O",
        "--oracle-option",
        action="append",
        default=[],
        type=_option,
        metavar="KEY=VALUE",
        help="a preset's setting",
    )
    add("--oracle-python", type=Path, metavar="PATH", help="the interpreter that has the converter")
    add(
        "--with", dest="extras", action="append", default=[], metavar="REQUIREMENT", help="add to a managed environment"
    )
    add("--timeout", type=float, metavar="SECONDS", help="the time limit for one run")
    add("--memory-limit", type=_size, metavar="SIZE", help="the memory limit for one run, such as 512M")
    add("--sandbox", choices=("auto", "strict", "off"), help="how far to isolate runs (default auto)")
    add("--repeat", type=int, metavar="N", help="the runs that a model must pass, where the failure comes and goes")
    add("--remote", metavar="USER@HOST", help="run the oracle on a device, over ssh")


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    add = parser.add_argument_group("the model and its failure").add_argument
    add("--input-shape", action="append", default=[], type=_shape, metavar="NAME:1x3x48x320", help="a sample's shape")
    add("--inputs", type=Path, metavar="PATH", help="real sample inputs: .npz, .npy, .pb, or a folder of them")
    add("--seed", type=int, metavar="N", help="the seed of made-up values (default 0)")
    add("--expect", metavar="REGEX", help="what the output must hold, in place of the telling line")
    add("--compare", action="store_true", default=None, help="wrong output values are the failure")
    add("--rtol", type=float, help="the relative tolerance of --compare")
    add("--atol", type=float, help="the absolute tolerance of --compare")


def _add_reduction(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the reduction").add_argument
    add("-o", "--output", type=Path, metavar="DIR", help="the output folder (default: <model stem>.repro)")
    add("--strategy", metavar="NAME_OR_FILE", help="default, quick, thorough, ddmin, or your own file")
    add("--max-time", type=float, metavar="SECONDS", help="deliver the best result so far after this time")
    add("-j", "--jobs", type=int, metavar="N", help="oracle runs at once (default: as cores and memory allow)")
    add("--preload", action="append", default=[], metavar="MODULE", help="import it once for all runs of your command")
    add("--cluster", metavar="ADDRESS", help="run the oracle on the workers of a Dask cluster")
    add("--keep-names", action="store_true", default=None, help="keep the original names of tensors and nodes")


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, as in target_platform=rk3566")
    return key.strip(), value.strip()


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, dims = text.rpartition(":")
    if not name or not re.fullmatch(r"\[?\s*(\d+(\s*[xX,]\s*\d+)*)?\s*\]?", dims):
        raise argparse.ArgumentTypeError(f"{text!r} is not an input's name and sizes, as in x:1x3x48x320")
    return name, tuple(map(int, re.findall(r"\d+", dims)))


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    size = int(float(found[1]) * (1 << UNITS[found[2]])) if found else 0
    if size < 1 << 20:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size of 1M or more, as in 512M or 4G")
    return size
