"""Judge a reducer's result again, by a cold run of the real converter."""

import json
import os
import subprocess
import sys
import tempfile
import time

import onnx

from . import peer


def bisect(*arguments):
    command = [sys.executable, "-m", "bisect_onnx", *arguments, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout or "{}")


def timed_reduction(*arguments):
    """The result, and the seconds until the answer was printed and until the end. It knows no kinds of node."""
    command, start, answered = [sys.executable, "-m", "bisect_onnx", *arguments, "--json"], time.monotonic(), None
    with tempfile.TemporaryDirectory() as kinds, tempfile.TemporaryFile() as result:
        environment = os.environ | {"ONNX_BISECT_KINDS": kinds}
        with subprocess.Popen(command, stdout=result, stderr=subprocess.PIPE, env=environment) as process:
            for line in process.stderr:
                answered = time.monotonic() - start if line.startswith(b"Answer: ") else answered  # the last one holds
        seconds = time.monotonic() - start
        result.seek(0)
        return json.loads(result.read() or "{}"), answered or seconds, seconds


def verdict(path, arguments, original, case):
    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError:
        return "invalid"
    if any((inputs := path.with_name("inputs")).glob("*")):
        arguments = [*(word for word in arguments if not word.startswith("--inputs=")), f"--inputs={inputs}"]
    seen = bisect("check", path, *arguments, f"--timeout={peer.RUN_SECONDS}").get("signature")
    path.with_suffix(".judged.json").write_text(json.dumps({"original": original, "result": seen}, indent=1))
    if seen and case.get("site_moves"):  # the signal and the last words vary too, between runs of the original
        return "same" if seen["kind"] == original["kind"] else "another"
    return likeness(seen, original, case.get("says"))


def likeness(seen, original, says):
    """The rest of a message may describe the node, which a cut changes."""
    if seen is None:
        return "lost"
    has_cause = seen["message"] == original["message"] or bool(says and says in seen["message"])
    if not has_cause or any(seen[key] != original[key] for key in ("kind", "ending")):
        return "another"
    return "same" if seen["site"] == original["site"] else "another site"
