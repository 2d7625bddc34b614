"""Run a job on a worker of a Dask cluster. See `agent` for the other side.

Each job is sent to one named worker, since only we know which has its weights and the right converter.
"""

import concurrent.futures
import errno
import itertools
import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from ..isolation import Isolation
from ..job import Cancel, Cancelled, File, Job, Observation, Part, Unreachable
from ..local.keeper import POLL_SECONDS
from ..runner import Demand, Runner
from . import agent
from .agent import Introduction, Piece

CONNECT_SECONDS, ROLL_CALL_SECONDS, RENEW_SECONDS = 20.0, 0.5, 10.0
VACANT_SECONDS = 60.0  # how long we wait when no worker is left
TRIES = 3  # a job that three workers died on may be what kills them
CHUNK = 16 << 20


class Gone(Exception):
    """The worker was lost, or has forgotten us."""


@dataclass(eq=False)
class Worker:
    address: str
    threads: int
    about: Introduction
    busy: int = 0
    parts: set[str] = field(default_factory=set)  # what it was last known to hold
    sending: threading.Lock = field(default_factory=threading.Lock)


class ClusterRunner(Runner):
    shares_memory, wants_parts = False, True

    def __init__(self, address: str, sandbox: str, say: Callable[[str], None]) -> None:
        try:
            import distributed
        except ImportError:
            raise Unreachable(
                "--cluster needs Dask.", "In a clone, install it with: pip install '.[cluster]'"
            ) from None
        for name in ("distributed", "tornado", "asyncio"):  # we say what matters of lost workers ourselves
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        self._address, self._sandbox, self._say = address, sandbox, say
        try:
            self._client: Any = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except Exception as error:
            advice = "Check the address, and for tls:// the certificates in Dask's configuration."
            raise Unreachable(f"The Dask scheduler at {address} cannot be reached: {error}", advice) from None
        self._name, self._numbers = uuid.uuid4().hex, itertools.count()
        self._workers: dict[str, Worker] = {}
        self._refused: dict[str, str] = {}
        self._meeting: dict[str, tuple[Any, int]] = {}
        self._builds: dict[str, str] = {}  # of each module that a crash has shown
        self._changed, self._closed = threading.Condition(), threading.Event()

    def admit(self, demand: Demand) -> None:
        """The build to have is this machine's, or else the one that most workers have."""
        self._demand, self._build = demand, demand.locate().build
        deadline = time.monotonic() + VACANT_SECONDS
        while not self._roll_call() and time.monotonic() < deadline:
            time.sleep(ROLL_CALL_SECONDS)
        while not all(future.done() for future, _ in self._meeting.values()):
            time.sleep(POLL_SECONDS)
            self._roll_call()
        if self._build is None:
            builds = [f.result().located.build for f, _ in self._meeting.values() if f.status == "finished"]
            self._build = next((build for build, _ in Counter(builds).most_common() if build is not None), "")
        self._judge_newcomers()
        if not self._workers:
            raise self._vacant()
        about = [worker.about for worker in self._workers.values()]
        self.isolation = min((Isolation(one.features) for one in about), key=lambda found: -len(found.missing))
        self.memory_limit = min(worker.about.memory_limit for worker in self._workers.values())
        self._machine = {"Run on": "a Dask cluster", **about[0].machine, "Sandbox there": self.isolation.describe()}
        threading.Thread(target=self._watch, daemon=True).start()

    def slots(self) -> int:
        return max(1, sum(worker.threads for worker in list(self._workers.values())))

    def machine(self) -> Mapping[str, str]:
        return self._machine

    def close(self) -> None:
        self._closed.set()
        with suppress(Exception):
            self._client.run(agent.leave, self._name, on_error="ignore", callback_timeout=CONNECT_SECONDS)
        with suppress(Exception):
            self._client.close(timeout=CONNECT_SECONDS)

    def _watch(self) -> None:
        renewed = time.monotonic()
        while not self._closed.wait(ROLL_CALL_SECONDS):
            with suppress(Exception):
                self._roll_call()
                self._judge_newcomers()
                if time.monotonic() - renewed > RENEW_SECONDS:
                    renewed = time.monotonic()
                    self._client.run(agent.renew, self._name, on_error="ignore", callback_timeout=RENEW_SECONDS)

    def _roll_call(self) -> bool:
        """Forget the workers that have gone, and ask new ones about themselves. Returns whether there are any."""
        try:
            present = self._client.nthreads(callback_timeout=CONNECT_SECONDS)
        except Exception:  # the scheduler itself
            present = {}
        with self._changed:
            self._workers = {address: worker for address, worker in self._workers.items() if address in present}
        self._meeting = {address: pending for address, pending in self._meeting.items() if address in present}
        for address in present.keys() - {*self._workers, *self._refused, *self._meeting}:
            arguments = self._name, self._sandbox, self._demand.locate, self._demand.own_files
            self._meeting[address] = self._submit(address, agent.introduce, *arguments), present[address]
        return bool(present)

    def _judge_newcomers(self) -> None:
        for address in [address for address, (future, _) in self._meeting.items() if future.done()]:
            future, threads = self._meeting.pop(address)
            try:
                about: Introduction = future.result(CONNECT_SECONDS)
            except Exception as error:
                self._refuse(address, f"it needs this release of onnx-bisect ({type(error).__name__}: {error})")
                continue
            usual = getattr(self, "isolation", None)
            if (build := about.located.build) != self._build:
                self._refuse(address, "it has another build of the converter" if build else "it lacks the converter")
            elif "ptrace" not in about.features and (usual.reads_crash_sites if usual else self._any_traces()):
                self._refuse(address, "it cannot read crash sites, as the others do")
            elif self._sandbox == "strict" and Isolation(about.features).missing:
                self._refuse(address, "it cannot enforce --sandbox strict")
            else:
                with self._changed:
                    self._workers[address] = Worker(address, threads, about)
                    self._changed.notify_all()

    def _any_traces(self) -> bool:
        waiting = [future.result() for future, _ in self._meeting.values() if future.status == "finished"]
        return any("ptrace" in about.features for about in (*waiting, *(w.about for w in self._workers.values())))

    def _refuse(self, address: str, reason: str) -> None:
        self._say(f"The worker {address} is refused: {reason}.")
        with self._changed:
            self._refused[address] = reason
            self._workers.pop(address, None)

    def _vacant(self) -> Unreachable:
        reasons = [f"  {address}: {reason}" for address, reason in self._refused.items()]
        advice = "Start workers that have onnx-bisect and the same build of the converter, and run the command again."
        return Unreachable(f"The cluster at {self._address} has no usable worker.", *reasons[:5], advice)

    def _submit(self, address: str, function: Callable[..., object], *arguments: object) -> Any:
        # Dask would look through the arguments for its own tasks.
        return self._client.submit(partial(function, *arguments), key=uuid.uuid4().hex, workers=[address], pure=False)

    def run(self, job: Job, cancel: Cancel) -> Observation:
        job = replace(job, files={name: _in_parts(file) for name, file in job.files.items()})
        digests = {part.digest for file in job.files.values() for part in file.parts}
        for _ in range(TRIES):
            worker = self._take(digests, cancel)
            try:
                observation = self._run(worker, job, cancel)
            except Gone:
                with self._changed:  # if it is still there, the next roll call meets it anew
                    if self._workers.get(worker.address) is worker:
                        del self._workers[worker.address]
                self._say(f"The worker {worker.address} was lost. Its job goes to another.")
                continue
            finally:
                with self._changed:
                    worker.busy -= 1
                    self._changed.notify_all()
            # A command's converter may be anywhere below it, but a crash shows the build of its module.
            frames = observation.crashes[0].frames if observation.crashes else observation.frames
            frame = next((frame for frame in frames if not frame.module.startswith(("libc.", "libstdc++"))), None)
            if frame is None or self._builds.setdefault(frame.module, frame.build) == frame.build:
                return observation
            self._refuse(worker.address, f"it has another build of {frame.module}")
        return Observation("lost")

    def _take(self, digests: set[str], cancel: Cancel) -> Worker:
        with self._changed:
            deadline = time.monotonic() + VACANT_SECONDS
            while not (free := [worker for worker in self._workers.values() if worker.busy < worker.threads]):
                if self._workers:
                    deadline = time.monotonic() + VACANT_SECONDS
                elif time.monotonic() > deadline:
                    raise self._vacant()
                self._changed.wait(POLL_SECONDS)
                if cancel.is_set():
                    raise Cancelled
            worker = max(free, key=lambda worker: (-worker.busy, len(worker.parts & digests)))
            worker.busy += 1
            return worker

    def _run(self, worker: Worker, job: Job, cancel: Cancel) -> Observation:
        number, files = next(self._numbers), {name: list(_pieces(file)) for name, file in job.files.items()}
        try:
            self._send_parts(worker, job)
            future = self._submit(worker.address, agent.run, self._name, number, replace(job, files={}), files)
            done = threading.Event()
            future.add_done_callback(lambda _: done.set())
            while not done.wait(POLL_SECONDS):
                if self._workers.get(worker.address) is not worker:
                    future.cancel()
                    raise Gone
                if cancel.is_set():
                    self._call(worker, agent.cancel_job, number)
                    done.wait(CONNECT_SECONDS)
                    break
            answer: tuple[Observation, dict[str, bytes]] | None = (
                None if cancel.is_set() else future.result(CONNECT_SECONDS)
            )
        except (Exception, concurrent.futures.CancelledError) as error:
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                return Observation("disk")
            raise Gone from None
        if answer is None:
            raise Cancelled if cancel.is_set() else Gone
        observation, outputs = answer
        if job.results:
            job.results.mkdir(exist_ok=True)
            for name, data in outputs.items():
                (job.results / PurePath(name).name).write_bytes(data)
        return replace(observation, read=())

    def _call(self, worker: Worker, function: Callable[..., Any], *arguments: object) -> Any:
        answers = self._client.run(function, self._name, *arguments, workers=[worker.address])
        return answers[worker.address]

    def _send_parts(self, worker: Worker, job: Job) -> None:
        places = {part.digest: (file, part) for file in job.files.values() for part in file.parts}
        if not places:
            return
        with worker.sending:
            batch: list[tuple[str, int, bytes, bool]] = []
            size = 0
            for file, part in map(places.__getitem__, self._call(worker, agent.lacking, list(places))):
                for start in range(0, max(1, part.length), CHUNK):
                    data = file.read(part.offset + start, min(CHUNK, part.length - start))
                    batch.append((part.digest, start, data, start + CHUNK >= part.length))
                    if (size := size + len(data)) >= CHUNK:
                        self._call(worker, agent.receive, batch)
                        batch, size = [], 0
            if batch:
                self._call(worker, agent.receive, batch)
            worker.parts = set(places)


def _in_parts(file: File) -> File:
    """A file of the user's may be too large for one message, and is the same in every job that has it."""
    if file.parts or not (file.borrowed and isinstance(file.content, Path)):
        return file
    status = file.content.stat()
    digest = f"{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"
    return replace(file, parts=(Part(0, status.st_size, digest),))


def _pieces(file: File) -> Iterator[Piece]:
    end = 0
    for part in file.parts:
        yield from (file.read(end, part.offset - end), part.digest)
        end = part.offset + part.length
    yield file.read(end, file.size - end)
