"""Run the forecasts, here or on an executor.

A job and its answer are plain arrays, and no job calls Polars, whose threads do not survive a fork.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from itertools import islice
from typing import TypeVar

import numpy as np

from truetalent.errors import Error
from truetalent.evaluate.scoring import Forecast
from truetalent.numerics.threads import one_blas_thread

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
                waiting[executor.submit(attempt, job)] = key
            if not waiting:
                return
            for future in wait(waiting, return_when=FIRST_COMPLETED).done:
                yield waiting.pop(future), future.result()
    finally:
        for future in waiting:
            future.cancel()
