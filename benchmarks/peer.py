"""Run Polygraphy's `debug reduce` on a case, with a check that requires the failure's ending and message."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

from . import cases

HERE, MODEL = Path(__file__).absolute().parent, "polygraphy_debug.onnx"
RELEASE = "0.53.6"
RUN_SECONDS = 60  # Polygraphy has no time limit of its own, and some cuts hang
BY_HAND_NEEDS = {"tensorrt": ["onnx"], "openvino": ["onnxruntime"]}  # beyond what the preset installs
CHECK = """echo >>calls
timeout {seconds} {command} >log 2>&1
[ $? = {code} ] && {{ cat log; echo; }} | grep -qF -- {says} && exit 1
exit 0
"""


def install(folder):
    environment = folder.absolute() / f"polygraphy-{RELEASE}"
    if not (environment / "bin/polygraphy").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        packages = [f"polygraphy=={RELEASE}", "onnx", "onnxruntime", "onnx-graphsurgeon", "colored"]
        subprocess.run([environment / "bin/pip", "install", "-qq", *packages], check=True)
    return environment / "bin/polygraphy"


def by_hand(case, arguments, models):
    """The cheapest command for the converter, and its exit code on the failure. `arguments` are onnx-bisect's."""
    name, _, version = case["oracle"].partition("@")
    code = 128 + signal.Signals[case["ends"]] if case["ends"].startswith("SIG") else 1
    if name in PRESETS:
        extras = [word.removeprefix("--with=") for word in arguments if word.startswith("--with=")]
        extras += BY_HAND_NEEDS.get(name, [])
        python = environments.obtain(PRESETS[name], version, extras, print).python
    elif "by_hand" in case:
        python = cases.environment(case, models) / "python"
    else:
        return arguments[1].replace("{model}", MODEL), code
    if name == "pnnx":
        words = [next(python.parent.parent.glob("lib/*/site-packages/pnnx/pnnx")), MODEL]
    elif name == "onnxruntime" and "by_hand" not in case:
        words = [python, HERE / "peer_onnxruntime.py", MODEL, *["compare"] * ("--compare" in arguments)]
    else:
        script, tool = case.get("by_hand", "run_reported.py rknn-build").split()
        words = [python, HERE / script, tool, MODEL]
        if case["ends"] == "mismatch":
            code = 3
            if script == "run_converter.py":  # it compares nothing itself
                words = [sys.executable, HERE / "peer_compare.py", MODEL, *words[:-1]]
    return shlex.join(map(str, words)), code


def fails_check(model, folder):
    """Whether the check that Polygraphy has in this folder sees the failure."""
    shutil.copy(model, folder / MODEL)
    done = subprocess.run(["bash", "check.sh"], cwd=folder, check=False)
    (folder / MODEL).unlink()
    return done.returncode == 1


def reduce(polygraphy, case, arguments, models, model, mode, folder, seconds):
    """Returns the result (None if it wrote none), the oracle calls and the seconds."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command, code = by_hand(case, arguments, models)
    says = "mismatch" if case["ends"] == "mismatch" and "by_hand" not in case else case["says"]
    check = CHECK.format(seconds=RUN_SECONDS, command=command, code=code, says=shlex.quote(says))
    (folder / "check.sh").write_text(check)
    if "inputs" in case:
        shutil.copy(models / case["inputs"], (folder / MODEL).with_suffix(".npy"))
    if mode == "bisect":  # a check that misses the original's failure would make Polygraphy look bad
        assert fails_check(model, folder), f"see {folder}/log"
    (folder / "calls").write_text("")
    command = ["timeout", str(seconds), polygraphy, "debug", "reduce", model.absolute(), "-o", "reduced.onnx"]
    command += ["--mode", mode, "--check", "bash", "check.sh"]
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "ORT_DISABLE_TELEMETRY": "1"}
    start = time.monotonic()
    with (folder / "output").open("w") as output:
        subprocess.run(command, cwd=folder, env=environment, stdout=output, stderr=output, check=False)
    seconds, result = time.monotonic() - start, folder / "reduced.onnx"
    return result if result.exists() else None, len((folder / "calls").read_text()), seconds
