"""Run Polygraphy's `debug reduce` on a case, with a check that requires the failure's ending and message."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from bisect_onnx.oracles import environments
from bisect_onnx.presets import PRESETS

RELEASE = "0.53.6"
RUN_SECONDS = 60  # Polygraphy has no time limit of its own, and some cuts hang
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


def converter(case, arguments, model):
    """The cheapest command for it. `arguments` are those that onnx-bisect gets."""
    name, _, version = case["oracle"].partition("@")
    if name not in PRESETS:
        return arguments[1].replace("{model}", model)
    extras = [word.removeprefix("--with=") for word in arguments if word.startswith("--with=")]
    python = environments.obtain(PRESETS[name], version, extras, print).python
    if name == "pnnx":
        words = [next(python.parent.parent.glob("lib/*/site-packages/pnnx/pnnx")), model]
    elif name == "onnxruntime":
        words = [
            python,
            Path(__file__).with_name("peer_onnxruntime.py"),
            model,
            *["compare"] * ("--compare" in arguments),
        ]
    else:
        words = [python, PRESETS[name].driver, model, '{"target_platform": "rk3588"}']
    return shlex.join(map(str, words))


def reduce(polygraphy, case, arguments, model, mode, folder, seconds):
    """Returns the result (None if it wrote none), the oracle calls and the seconds."""
    folder.mkdir(parents=True)
    code = 128 + signal.Signals[case["ends"]] if case["ends"].startswith("SIG") else 1
    says = shlex.quote("mismatch" if case["ends"] == "mismatch" else case["says"])
    command = converter(case, arguments, "polygraphy_debug.onnx")
    (folder / "check.sh").write_text(CHECK.format(seconds=RUN_SECONDS, command=command, code=code, says=says))
    (folder / "calls").touch()
    command = ["timeout", str(seconds), polygraphy, "debug", "reduce", model.absolute(), "-o", "reduced.onnx"]
    command += ["--mode", mode, "--check", "bash", "check.sh"]
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "ORT_DISABLE_TELEMETRY": "1"}
    start = time.monotonic()
    with (folder / "output").open("w") as output:
        subprocess.run(command, cwd=folder, env=environment, stdout=output, stderr=output, check=False)
    seconds, result = time.monotonic() - start, folder / "reduced.onnx"
    return result if result.exists() else None, len((folder / "calls").read_text()), seconds
