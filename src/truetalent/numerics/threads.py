"""An ordered parallel map on a thread pool for large jobs, and a limit on BLAS's own threads for small ones."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

Job = TypeVar("Job")
Result = TypeVar("Result")
_MIN_PARALLEL_ELEMENTS = 60_000  # in a job's arrays; with fewer, handing over to threads costs more than it saves
CORES = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
_POOL_NAME = "truetalent-pool"
_lock = threading.Lock()
_holders = 0  # of the limit on BLAS
_threaded_blas: list[tuple[Any, int]] = []  # each library that was limited, and the threads that it had
_IMPORTED_IN = os.getpid()


def is_forked() -> bool:
    """Whether this process is a copy of the one that imported the package, and so has none of that one's threads."""
    return os.getpid() != _IMPORTED_IN


@cache
def _pool(process: int) -> Any:
    """One for each process, since threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(CORES, _POOL_NAME)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first caller sets it and the last to leave lifts it."""
    global _holders
    with _lock:
        if not _holders:
            _threaded_blas[:] = [(blas, count) for blas in _blas() if (count := blas.get_num_threads()) != 1]
            for blas, _ in _threaded_blas:
                blas.set_num_threads(1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            for blas, count in () if _holders else _threaded_blas:
                blas.set_num_threads(count)


def parallel_map(work: Callable[[Job], Result], jobs: Sequence[Job], elements: int) -> Iterable[Result]:
    """Each job's result, in order, so that sums do not depend on the threads."""
    if elements < _MIN_PARALLEL_ELEMENTS or len(jobs) < 2 or CORES < 2 or _in_pool():
        return map(work, jobs)
    return _threaded(work, jobs)


def _in_pool() -> bool:
    """A job that waited for further jobs could leave no thread to do them."""
    return threading.current_thread().name.startswith(_POOL_NAME)


def _threaded(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    handling = np.geterr()  # which a new thread would not inherit

    def alike(job: Job) -> Result:
        with np.errstate(**handling):
            return work(job)

    with one_blas_thread():
        yield from _pool(os.getpid()).map(alike, jobs)
