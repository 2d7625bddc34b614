"""`repro.sh`, and the files that go with it."""

import shlex
from pathlib import Path

from ...model.files.render import Candidate
from ...model.running import compare_outputs
from ...oracles.protocol import FOLDER_VARIABLE, PYTHON, Recipe
from ...runners.job import FILES_VARIABLE
from ...testbed.settings import Settings
from ..text import printable

COMPARE = Path(compare_outputs.__file__)
SCRIPT = """#!/usr/bin/env bash
# Runs the converter on minimal.onnx, in a temporary copy of this folder.
# It needs {needs}.
here=$(cd "$(dirname "$0")" && pwd) || exit 125
{files}=$(mktemp -d) || exit 125
trap 'rm -rf "${files}"' EXIT
cp -R "$here/." "${files}" && mkdir -p "${files}/inputs" "${files}/outputs" || exit 125
cp "$here/${{1:-minimal.onnx}}" "${files}/model.onnx" || exit 125
{data}export {files} {folder}=$PWD ORT_DISABLE_TELEMETRY=1
{run}
"""
AS_RUN = "as_run.onnx"
PAIRED_DATA = f"""# The converter gets the external data as model.onnx.data.
# {AS_RUN} is minimal.onnx with that name in it. To run a model that you changed, pass its name.
if [ $# = 0 ]; then
    (cd "${FILES_VARIABLE}" && mv {AS_RUN} model.onnx && mv minimal.onnx.data model.onnx.data) || exit 125
elif [ -f "$here/$1.data" ]; then
    cp "$here/$1.data" "${FILES_VARIABLE}/model.onnx.data" || exit 125
fi
"""
WATCHDOG = """set -m
{command} &
job=$!
while kill -0 $job 2>/dev/null; do
    used=$(ps -e -o pgid=,rss= | awk -v job=$job '$1 == job {{ sum += $2 }} END {{ print sum + 0 }}')
    if [ "$used" -gt {kilobytes} ]; then
        kill -KILL -- -$job
        echo "The converter took over {kilobytes} KB of memory."
        exit 137
    fi
    sleep 0.05
done
wait $job"""


def script_files(recipe: Recipe, kind: str, settings: Settings, best: Candidate) -> dict[str, bytes]:
    """`kind` is the failure's. A limit or a comparison that is the failure becomes part of the script."""
    run, files = recipe.run, dict(recipe.files)
    if run is None:
        return {}
    limited = kind == "timeout" or (kind == "memory" and settings.memory_limit)
    run = f"bash -c {shlex.quote(run)}" if limited else f"(\n{run}\n)"
    if kind == "timeout":
        run = f"timeout --verbose {settings.timeout:g} {run}"
    elif limited:
        run = WATCHDOG.format(command=run, kilobytes=(settings.memory_limit or 0) >> 10)
    elif kind == "mismatch":
        files[COMPARE.name] = COMPARE.read_bytes()
        run += f' && {PYTHON} "$here/{COMPARE.name}" "$here/expected" "${FILES_VARIABLE}/outputs"'
    needs, data = printable(recipe.needs), ""
    if any(pack.paired for pack in best.packs):
        files[AS_RUN], data = best.data, PAIRED_DATA
    script = SCRIPT.format(needs=needs, files=FILES_VARIABLE, folder=FOLDER_VARIABLE, data=data, run=run)
    return files | {"repro.sh": script.encode(errors="surrogateescape")}
