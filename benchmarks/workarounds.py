"""How many real failures `workaround` cures, beside onnxslim and onnxsim.

cure_judge.py judges every cure, and split_judge.py every split.

Usage: python -m benchmarks.workarounds [CASE ...] [--more|--published|--zoo|--unseen|--device|--large|--split] ...

Without one of these flags, it takes the cases in cases.toml. CASE is a name, or a pattern for names.
"""

import argparse
import fnmatch
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

from . import cases, split_judge, zoo
from .baselines import SIMPLIFIERS, works_as_it_is, works_simplified
from .cure_judge import RESULTS_DIFFER, objection
from .footprint import watch

PUBLISHED = ("ocr_det_bicubic", "ocr_rec", "magika", "minilm", "minilm_quantized", "squeezenet", "silero_vad")
# Every preset that a registry has. `ncnn` runs pnnx, and `nnpack` reads no ONNX.
ORACLES = (
    *("rknn-build@2.5.0", "ncnn@1.0.20261020", "onnxruntime@1.32.0", "onnxruntime-quantize@1.32.0"),
    *("tensorrt@1.7.1.116", "mnn@3.6.1", "opencv@5.1.0.95", "openvino@2026.1.0", "tvm@0.27.0.post1"),
    *("iree@3.14.0", "onnx2tf@2.6.9"),
)
PUBLISHED_CASES = {
    f"{model}-on-{oracle.partition('@')[0]}": {"model": f"{model}.onnx", "oracle": oracle, "ends": ""}
    for model in PUBLISHED
    for oracle in ORACLES
}
SPLIT_CASES = {
    f"{model.replace('_', '-')}-on-{tool}": {"model": f"{model}/host.onnx", "oracle": zoo.ORACLES[tool], "ends": ""}
    for model in ("nms_detector", "masked_pooling", "white_balance")
    for tool in ("ncnn", "rknn")
} | {"ncnn-topk": cases.DEVICE_CASES["ncnn-topk"]}
TABLES = {
    "more": (cases.MORE_CASES, "the cases of more_cases.toml"),
    "published": (PUBLISHED_CASES, "each published model on each preset"),
    "zoo": (zoo.KNOWN, "default PyTorch exports of twelve architectures, on the converters that refuse them"),
    "unseen": (zoo.UNSEEN, "eight architectures that were not used in development, on four converters"),
    "device": (
        {name: case for name, case in cases.DEVICE_CASES.items() if "cure" in case},
        "the cases of device_cases.toml that have a known cure",
    ),
    "large": (zoo.LARGE, "distilgpt2 on ncnn and rknn"),
    "split": (SPLIT_CASES, "networks with a node that has no cure, at the end, in the middle or at the start"),
}
COLUMNS = ("Case", "Result", "On the device", "Stages", "Blockers", "Rewrites", "Caveats", "Calls", "Seconds", "MB")
PASSES, FALSE_CURE, DIFFERS_AS_SAID = "passes", "FALSE CURE", "converts, not shown to agree"
FALSE_SPLIT = "FALSE SPLIT"


def install(case, options):
    """The judge needs the converter too, and no case's time and memory are to include its installation."""
    name, _, version = case["oracle"].partition("@")
    if name in PRESETS and "command" not in case:
        extras = options.extras if name == "rknn-build" else case.get("needs", ())
        environments.obtain(PRESETS[name], version, extras, lambda line: print(line, file=sys.stderr))


def run_workaround(name, case, options, output):
    """Its exit status, its seconds, and the peak memory of its process tree."""
    own_kinds = output.with_name(f"{name}.kinds")
    for folder in (output, own_kinds):  # what an interrupted run has left would save calls
        shutil.rmtree(folder, ignore_errors=True)
    (kinds := output.with_name("kinds") if options.remember else own_kinds).mkdir(exist_ok=True)
    command = [sys.executable, "-m", "bisect_onnx", "workaround", cases.model_path(case, options.models)]
    command += [*cases.oracle_arguments(case, options.models, options.extras), "-o", output]
    command += [f"--max-time={options.max_time}", "--verbose", *([f"--jobs={options.jobs}"] if options.jobs else [])]
    began = time.monotonic()
    with output.with_name(f"{name}.log").open("wb") as log:
        code, [memory] = watch(command, stdout=log, stderr=log, env=os.environ | {"ONNX_BISECT_KINDS": str(kinds)})
    return {"exit": code, "Seconds": round(time.monotonic() - began), "MB": memory}


def our_cells(name, case, options, folder):
    output = folder / name
    row = kept(folder / f"{name}.run.json", lambda: run_workaround(name, case, options, output))
    if (code := row.pop("exit")) == 3:  # a pair of the zoo gets this far only if it fails by hand
        return row | {"Result": "failure not seen" if "unseen" in case else PASSES}
    if code not in (0, 1) or not (output / "workaround.json").exists():
        return row | {"Result": f"exit {code}"}
    result = json.loads((output / "workaround.json").read_text())
    why = objection(case, options.models, output / "model.onnx") if result["status"] == "cured" else None
    # The judge's objection stands, and the pair is not counted as cured. But the result did not claim that it agrees.
    was_said = why == RESULTS_DIFFER and result["run_by"] and not result["compared"]
    return (
        row
        | {
            "Result": DIFFERS_AS_SAID if was_said else FALSE_CURE if why else result["status"],
            "Objection": why,
            "Blockers": result["blockers"],
            "Rewrites": ", ".join(dict.fromkeys(change["rewrite"] for change in result["changes"])),
            "Caveats": len(result["caveats"]),
            "Calls": result["oracle_calls"],
        }
        | split_cells(case, options.models, output, result["split"])
    )


def split_cells(case, models, output, split):
    if not split:
        return {}
    why = split_judge.objection(case, models, output, split)
    return {
        "Share": split["device_share"],
        "On the device": f"{split['device_share']:.1%}",
        "Stages": ", ".join(stage["on"] for stage in split["stages"]),
        **({"Result": FALSE_SPLIT, "Objection": why} if why else {}),
    }


def kept(path, compute):
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def measure(name, options, folder):
    """A row of the table."""
    case, row = options.cases[name], {"Case": name}
    install(case, options)
    if "unseen" in case and works_as_it_is(name, case, options.models):
        return row | {"Result": PASSES}
    if options.simplifiers != "only":
        row |= kept(folder / f"{name}.json", lambda: our_cells(name, case, options, folder))
    if options.simplifiers != "no" and row.get("Result") != PASSES:
        row |= {tool: "cured" if works_simplified(tool, name, case, options.models) else "no" for tool in SIMPLIFIERS}
    return row


def summarize(rows):
    """Pairs that pass as they are do not count."""
    if results := Counter(row["Result"] for row in rows if "Result" in row):
        print(", ".join(f"{result}: {count}" for result, count in results.most_common()))
    failing = [row for row in rows if row.get("Result") != PASSES]
    for tool, column in {"workaround": "Result", **{tool: tool for tool in SIMPLIFIERS}}.items():
        if verdicts := [row[column] for row in failing if column in row]:
            print(f"{tool} cures {verdicts.count('cured')} of {len(verdicts)}.")
    if shares := [row["Share"] for row in failing if "Share" in row and row["Result"] != FALSE_SPLIT]:
        print(f"It splits {len(shares)} more, {sum(share > 0.9 for share in shares)} with over 90% on the device.")
    if searched := [row for row in failing if "Calls" in row]:
        print(f"Blockers: {sum(row['Blockers'] for row in searched)}")
        for column in ("Calls", "Seconds", "MB"):
            numbers = [row[column] for row in searched]
            print(f"{column}: median {statistics.median(numbers):g}, most {max(numbers)}")
    for row in rows:
        if row.get("Result") in (FALSE_CURE, FALSE_SPLIT):
            print(f"{row['Case']} is a {row['Result'].lower()}: {row['Objection']:.300}")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.set_defaults(cases=cases.CASES)
    add, tables = parser.add_argument, parser.add_mutually_exclusive_group()
    add("names", nargs="*", default=["*"], metavar="CASE")
    for flag, (table, summary) in TABLES.items():
        tables.add_argument(f"--{flag}", dest="cases", action="store_const", const=table, help=summary)
    add("--with", dest="extras", action="append", default=[], metavar="REQUIREMENT", help="for rknn's environment")
    add("--models", type=lambda text: Path(text).absolute(), default=cases.HERE.absolute() / "models", metavar="DIR")
    add("--max-time", type=float, default=300, metavar="SECONDS", help="for each case")
    add("--keep", type=Path, metavar="DIR", help="keep the results and logs, and take up those that are there")
    add("--simplifiers", choices=("yes", "no", "only"), default="yes", help="whether to judge onnxslim and onnxsim")
    add("--remember", action="store_true", help="let each case use what earlier ones learnt of the converter")
    add("--side-by-side", type=int, default=1, metavar="N", help="cases at once")
    add("-j", "--jobs", type=int, metavar="N", help="oracle runs at once in each case")
    options = parser.parse_args()
    if unknown := [pattern for pattern in options.names if not fnmatch.filter(options.cases, pattern)]:
        parser.error(f"no case matches {unknown[0]}. The cases are: {', '.join(options.cases)}")
    return options


def main():
    options, rows = parse_arguments(), []
    names = dict.fromkeys(name for pattern in options.names for name in fnmatch.filter(options.cases, pattern))
    columns = {"yes": (*COLUMNS, *SIMPLIFIERS), "no": COLUMNS, "only": (*COLUMNS[:2], *SIMPLIFIERS)}
    print(f"| {' | '.join(columns[options.simplifiers])} |")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.side_by_side) as pool:
        (folder := (options.keep or Path(scratch)).absolute()).mkdir(parents=True, exist_ok=True)
        for row in pool.map(lambda name: measure(name, options, folder), names):
            rows.append(row)
            print(f"| {' | '.join(str(row.get(column, '')) for column in columns[options.simplifiers])} |", flush=True)
    summarize(rows)
    sys.exit(any(row.get("Result") in (FALSE_CURE, FALSE_SPLIT) for row in rows))


if __name__ == "__main__":
    main()
