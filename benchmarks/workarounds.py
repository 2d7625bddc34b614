"""How many real failures `workaround` cures, beside onnxslim and onnxsim. cure_judge.py judges every cure.

Usage: python -m benchmarks.workarounds [CASE ...] [--more | --published] [--with REQUIREMENT] [--keep DIR]

It takes the cases in cases.toml, with --more those in more_cases.toml, and with --published each published model on
each preset. CASE is a name, or a pattern for names. `--keep DIR` keeps the results, and takes up those that are there.
"""

import argparse
import fnmatch
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from . import cases
from .cure_judge import works

SIMPLIFIERS = {"onnxslim": "0.1.98", "onnxsim": "0.8.1"}
PUBLISHED = ("ocr_det_bicubic", "ocr_rec", "magika", "minilm", "minilm_quantized", "squeezenet", "silero_vad")
# Every preset that a registry has. `ncnn` runs pnnx, and `nnpack` reads no ONNX.
ORACLES = (
    *("rknn-build@2.5.0", "ncnn@1.0.20261020", "onnxruntime@1.32.0", "onnxruntime-quantize@1.32.0"),
    *("tensorrt@1.7.1.116", "mnn@3.6.1", "opencv@5.1.0.95", "openvino@2026.1.0", "tvm@0.27.0.post1"),
    *("iree@3.14.0", "onnx2tf@2.6.9"),
)
COLUMNS = ("Case", "Result", "Blockers", "Rewrites", "Caveats", "Calls", "Seconds", *SIMPLIFIERS)


def published_cases():
    return {
        f"{model}-on-{oracle.partition('@')[0]}": {"model": f"{model}.onnx", "oracle": oracle, "ends": ""}
        for model in PUBLISHED
        for oracle in ORACLES
    }


def simplified_works(tool, case, models, folder):
    needs = [f"{tool}=={SIMPLIFIERS[tool]}", "onnxruntime"]
    program = cases.environment({"oracle": f"{tool}@{SIMPLIFIERS[tool]}", "needs": needs}, models) / tool
    target = folder / tool / case["model"]
    target.parent.mkdir(parents=True, exist_ok=True)
    if not target.exists():
        subprocess.run([program, cases.model_path(case, models), target], capture_output=True)
    return target.exists() and works(case, models, target)


def measure(name, case, options, folder):
    """A row of the table."""
    model, output = cases.model_path(case, options.models), folder / name
    if not (output / "workaround.json").exists():
        arguments = cases.oracle_arguments(case, options.models, options.extras)
        command = [sys.executable, "-m", "bisect_onnx", "workaround", model, *arguments, "-o", output]
        run = subprocess.run([*command, f"--max-time={options.max_time}", "--verbose"], capture_output=True)
        (folder / f"{name}.log").write_bytes(run.stdout + run.stderr)
        if run.returncode not in (0, 1):
            return {"Case": name, "Result": "passes" if run.returncode == 3 else f"exit {run.returncode}"}
    result = json.loads((output / "workaround.json").read_text())
    is_false = result["status"] == "cured" and not works(case, options.models, output / "model.onnx")
    rewrites = ", ".join(dict.fromkeys(change["rewrite"] for change in result["changes"]))
    numbers = result["blockers"], rewrites, len(result["caveats"]), result["oracle_calls"], round(result["seconds"])
    peers = ["cured" if simplified_works(tool, case, options.models, folder) else "no" for tool in SIMPLIFIERS]
    return dict(zip(COLUMNS, (name, "FALSE CURE" if is_false else result["status"], *numbers, *peers), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], metavar="CASE")
    parser.add_argument("--more", dest="cases", action="store_const", const=cases.MORE_CASES, default=cases.CASES)
    parser.add_argument("--published", dest="cases", action="store_const", const=published_cases())
    parser.add_argument("--with", dest="extras", action="append", default=[], help="for rknn's environment")
    parser.add_argument("--models", type=lambda text: Path(text).absolute(), default=cases.HERE.absolute() / "models")
    parser.add_argument("--max-time", type=float, default=300)
    parser.add_argument("--keep", type=Path)
    options, rows = parser.parse_args(), []
    print(f"| {' | '.join(COLUMNS)} |")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.keep or Path(scratch)).absolute()).mkdir(parents=True, exist_ok=True)
        for name in dict.fromkeys(name for pattern in options.names for name in fnmatch.filter(options.cases, pattern)):
            saved = folder / f"{name}.json"
            if not saved.exists():
                saved.write_text(json.dumps(measure(name, options.cases[name], options, folder)))
            rows.append(json.loads(saved.read_text()))
            print(f"| {' | '.join(str(rows[-1].get(column, '')) for column in COLUMNS)} |", flush=True)
    results = Counter(row["Result"] for row in rows)
    print(", ".join(f"{result}: {count}" for result, count in results.most_common()))
    if searched := [row for row in rows if "Calls" in row]:
        print(f"Blockers: {sum(row['Blockers'] for row in searched)}")
        print(
            *(
                f"Median {key.lower()}: {statistics.median(row[key] for row in searched)}"
                for key in ("Calls", "Seconds")
            )
        )
        print(*(f"{tool} cures {sum(row[tool] == 'cured' for row in searched)}." for tool in SIMPLIFIERS))
    sys.exit(bool(results["FALSE CURE"]))


if __name__ == "__main__":
    main()
