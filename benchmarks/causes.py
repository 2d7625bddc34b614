"""Reduce real failures with `default`, and check each result's size, its failure, and what is said of the cause.

Usage: python -m benchmarks.causes [CASE ...] [--with torch==2.13.0] [--keep DIR]

Without names it takes the cases of device_cases.toml. It exits with 1 if any falls short.
"""

import argparse
import html
import re
import shutil
import sys
import tempfile
from pathlib import Path

from . import cases
from .judging import bisect, timed_reduction, verdict


def opening(folder):
    """The report's title and its first paragraph, without Markdown's escapes."""
    return html.unescape("\n".join((folder / "report.md").read_text().split("\n\n")[:2]))


def measure(name, options, folder):
    """The result, and what falls short in it."""
    case = cases.ALL_CASES[name]
    model = cases.model_path(case, options.models)
    arguments = cases.oracle_arguments(case, options.models, options.extras)
    original = bisect("check", model, *arguments)["signature"]
    shutil.rmtree(folder, ignore_errors=True)  # or it would resume
    result, _, _ = timed_reduction(model, *arguments, "--jobs=1", "-o", folder)
    failure = verdict(folder / "minimal.onnx", arguments, original, case)
    wanted = {
        result["status"]: result["status"] == "minimal",
        "too large": result["minimal"]["nodes"] <= case["smallest"],
        f"failure: {failure}": failure == "same",
        "cause not said": re.search(case.get("cause", ""), opening(folder)),
    }
    return result, [shortfall for shortfall, holds in wanted.items() if not holds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--with", dest="extras", action="append", default=[], help="for rknn's environment")
    parser.add_argument("--models", type=Path, default=cases.HERE / "models")
    parser.add_argument("--keep", type=Path, help="where the results stay")
    options, is_short = parser.parse_args(), False
    print("| Case | Nodes | Bytes | Calls | Falls short |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.cases or cases.DEVICE_CASES:
            result, short = measure(name, options, (options.keep or Path(temporary)).absolute() / name)
            figures = result["minimal"]["nodes"], result["minimal"]["bytes"], result["oracle_calls"]
            print(f"| `{name}` | {' | '.join(map(str, figures))} | {', '.join(short)} |", flush=True)
            is_short |= bool(short)
    sys.exit(is_short)


if __name__ == "__main__":
    main()
