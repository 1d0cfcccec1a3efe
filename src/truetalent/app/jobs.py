"""Run tasks in one warm worker process, within caps on time and memory, and remember what they gave.

Numerical code cannot be interrupted, so to stop a task is to kill the worker and start another.
"""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import get_context
from typing import Self

import psutil

from truetalent.app.tasks import Failure, Progress, Task
from truetalent.app.worker import work

MAX_SECONDS = 600
MAX_MEMORY_BYTES = 4_000_000_000

_REMEMBERED = 40  # outcomes, so that Back and reload need no work
_FAILURE_SECONDS = 10  # for which a stop is remembered: long enough to be shown, and then it may be tried again
_UNWANTED_SECONDS = 4  # after which nobody is taken to be waiting; a page that waits asks twice a second
_WATCH_SECONDS = 0.1
_SMALLER = "Try fewer rows or a simpler model, or use the truetalent command, which has no such limit."
_QUEUED = Progress("Waiting its turn")
CANCELLED = Failure("Cancelled.")  # never shown: whoever still waits for the task asks for it again


@dataclass
class Job:
    task: Task
    progress: Progress = _QUEUED
    outcome: object = None
    done: threading.Event = field(default_factory=threading.Event)
    created: float = field(default_factory=time.monotonic)
    wanted: float = field(default_factory=time.monotonic)  # when it was last asked for
    expires: float = float("inf")
    cancelled: bool = False

    @property
    def unwanted(self) -> bool:
        return time.monotonic() - self.wanted > _UNWANTED_SECONDS


class Jobs:
    def __init__(self, folder: str, seconds: float = MAX_SECONDS, memory: int = MAX_MEMORY_BYTES) -> None:
        self.folder, self.seconds, self.memory = folder, seconds, memory
        self._too_large = Failure(f"This needs over {memory / 1e9:g} GB of memory, the most allowed here. {_SMALLER}")
        self._jobs: dict[Task, Job] = {}  # the longest unused first
        self._queue: list[Job] = []  # of which the first is running
        self._changed = threading.Condition()
        self._closed = False
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)

    def __enter__(self) -> Self:
        self._start_worker()
        self._supervisor.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._supervisor.join()
        self._end_worker()

    def ask(self, task: Task) -> Job:
        """The task's job, which is queued unless it is already under way or remembered."""
        with self._changed:
            job = self._jobs.pop(task, None)
            if job is None or job.expires < time.monotonic():
                job = Job(task)
                self._queue.append(job)
                self._changed.notify()
            job.wanted = time.monotonic()
            self._jobs[task] = job
            for old in [old for old, other in self._jobs.items() if other.done.is_set()][:-_REMEMBERED]:
                del self._jobs[old]
            return job

    def cancel(self, task_id: str) -> None:
        """Other tabs' work goes on."""
        with self._changed:
            for job in self._queue:
                if job.task.id == task_id:
                    job.cancelled, job.expires = True, 0

    def _supervise(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed)
                if self._closed:
                    return
                job = self._queue[0]
            used = self._used
            job.outcome = self._reason_to_stop(job, 0) or self._run(job)
            if used and job.outcome is self._too_large:  # perhaps only because of the results that it still held
                job.outcome = self._run(job)
            if job.outcome is CANCELLED:
                job.expires = 0
            with self._changed:
                self._queue.remove(job)
            job.done.set()

    def _run(self, job: Job) -> object:
        began, job.progress = time.monotonic(), Progress("Working")
        try:
            if not self._worker.is_alive():
                self._start_worker()
            self._used = True
            self._connection.send(job.task)
            while not (failure := self._reason_to_stop(job, time.monotonic() - began)):
                if self._connection.poll(_WATCH_SECONDS):
                    message = self._connection.recv()
                    if not isinstance(message, Progress):
                        return message
                    job.progress = message
        except (EOFError, OSError):
            failure = Failure(f"The work stopped by itself, perhaps for want of memory. {_SMALLER}")
        job.expires = min(job.expires, time.monotonic() + _FAILURE_SECONDS)
        self._end_worker()
        if not self._closed:
            self._start_worker()
        return failure

    def _reason_to_stop(self, job: Job, seconds: float) -> Failure | None:
        if self._closed or job.cancelled or (job.unwanted and len(self._queue) > 1):
            return CANCELLED
        if seconds > self.seconds:
            return Failure(f"This was stopped after {self.seconds / 60:g} minutes, the most allowed here. {_SMALLER}")
        with suppress(psutil.Error):
            if seconds and psutil.Process(self._worker.pid).memory_info().rss > self.memory:
                return self._too_large
        return None

    def _start_worker(self) -> None:
        context = get_context("spawn")  # which every system has, and Polars' threads do not survive a fork
        self._connection, theirs = context.Pipe()
        self._worker = context.Process(target=work, args=(theirs, self.folder), daemon=True)
        self._worker.start()
        self._used = False
        theirs.close()

    def _end_worker(self) -> None:
        self._worker.kill()
        self._worker.join()
        self._connection.close()
