"""Run the forecasts, here or on an executor.

Threads do not survive a fork, and Polars waits for its own for ever. So a worker that was forked does no job itself,
but passes each to a fresh interpreter.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from truetalent.errors import Error
from truetalent.evaluate.scoring import Forecast
from truetalent.numerics.threads import is_forked, one_blas_thread

ForecastJob = Callable[[], Forecast]
Key = TypeVar("Key", bound=Hashable)
_QUEUED = 128  # jobs at a time, since each carries its rows


def attempt(job: ForecastJob) -> Forecast | str:
    """The forecast, or why there is none."""
    try:
        with one_blas_thread():  # the order of a sum, and so its last digit, would depend on the threads
            forecast = job()
    except Exception as error:  # one method's failure is a finding, and must not cost the others' results
        return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    if lost := np.count_nonzero(~np.isfinite(forecast[:4]).all(axis=0)):
        return f"It gave no finite prediction for {lost:,} of {len(forecast.mean):,} entities."
    return forecast


def _in_worker(job: ForecastJob) -> Forecast | str:
    if not is_forked():
        return attempt(job)
    interpreter = _interpreter(os.getpid())
    _send(job, interpreter.stdin)
    answer: Forecast | str = pickle.load(interpreter.stdout)
    return answer


@cache
def _interpreter(process: int) -> Any:
    """One for each forked worker, which ends with it. Unlike a spawned process, it does not run the user's script."""
    code = f"import sys; sys.path = sys.argv[1:]; from {__name__} import _serve; _serve()"
    return subprocess.Popen([sys.executable, "-c", code, *sys.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _serve() -> None:
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            _send(attempt(pickle.load(sys.stdin.buffer)), answers)


def _send(message: object, pipe: Any) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def run_jobs(
    jobs: Iterable[tuple[Key, ForecastJob]], executor: Executor | None
) -> Iterator[tuple[Key, Forecast | str]]:
    """Each job's attempt, as it finishes. The executor is left open."""
    jobs = iter(jobs)
    if executor is None:
        yield from ((key, attempt(job)) for key, job in jobs)
        return
    waiting: dict[Future[Forecast | str], Key] = {}
    try:
        while True:
            for key, job in islice(jobs, _QUEUED - len(waiting)):
                waiting[executor.submit(_in_worker, job)] = key
            if not waiting:
                return
            for future in wait(waiting, return_when=FIRST_COMPLETED).done:
                yield waiting.pop(future), future.result()
    finally:
        for future in waiting:
            future.cancel()
