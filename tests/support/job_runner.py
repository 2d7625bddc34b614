"""Run shell commands as jobs, without the imports of a whole reduction. Usage: python job_runner.py JSON"""

import json
import sys
from contextlib import closing
from pathlib import Path

from bisect_onnx.runners import isolation
from bisect_onnx.runners.job import Cancel, File, Job, Limits
from bisect_onnx.runners.local.runner import LocalRunner
from bisect_onnx.runners.scratch import scratch_folder


def observe(script, sandbox="auto", in_place_of=None, files=None, audit=False, **more):
    """`files` has the text of each, or a `File`."""
    given = {n: File(v.encode()) if isinstance(v, str) else v for n, v in (files or {"model.onnx": "new"}).items()}
    opens = in_place_of and Path(in_place_of).absolute()
    job = Job(
        ("bash", "-ec", script), given, Limits(120, 1 << 32), mirror=Path.cwd(), in_place_of=opens, audit=audit, **more
    )
    with scratch_folder() as folder, closing(LocalRunner(folder, isolation.available().under(sandbox))) as runner:
        return runner.run(job, Cancel())


if __name__ == "__main__":
    print(json.dumps(observe(**json.loads(sys.argv[1])).to_json()))
