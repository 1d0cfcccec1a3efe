"""An ordered parallel map on a thread pool for large jobs, and a limit on BLAS's own threads for small ones."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

Job = TypeVar("Job")
Found = TypeVar("Found")
_MIN_PARALLEL_ELEMENTS = 60_000  # array elements
CORES = min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
_lock = threading.Lock()
_holders: list[Any] = []


@cache
def _pool(process: int) -> Any:
    """One for each process, since threads do not survive a fork."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(CORES)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first caller sets it and the last to leave lifts it."""
    with _lock:
        _holders.append(_holders[0] if _holders else _blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()


def parallel_map(work: Callable[[Job], Found], jobs: Sequence[Job], elements: int) -> Iterable[Found]:
    """Each job's result, in order, so that sums do not depend on the threads. `work` must not call this again."""
    if elements < _MIN_PARALLEL_ELEMENTS or len(jobs) < 2 or CORES < 2:
        return map(work, jobs)
    return _threaded(work, jobs)


def _threaded(work: Callable[[Job], Found], jobs: Sequence[Job]) -> Iterator[Found]:
    with one_blas_thread():
        yield from _pool(os.getpid()).map(work, jobs)
