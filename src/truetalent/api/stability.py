"""`stability`: measure split-half reliability against sample size, beside the curve that the ballast implies."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from truetalent.api.options import call_of, check_columns, check_trials, check_whole
from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, Error, check_level
from truetalent.evaluate.split_half import MIN_ENTITIES, moments_from_rows, moments_from_totals, split_half_reliability
from truetalent.io.cells.labels import row_codes
from truetalent.io.readers.source import open_source
from truetalent.io.requests.aggregation import Sums, aggregate
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.expressions import names_of
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.io.requests.rows import Rows
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES, ConjugateFamily
from truetalent.results.arguments import checked
from truetalent.results.stability import Stability
from truetalent.shrinkage.methods import fit_population
from truetalent.shrinkage.options import with_min_trials
from truetalent.shrinkage.records import Toward, records_of

MAX_SIZES = 200
_SHUFFLES = 50
_SHUFFLED_ROWS = 3_000_000  # a large table has entities enough to need fewer shuffles
_STEADY = 30  # entities, below which a correlation says little
_SIZES, _SIZE_RANGE = 10, 40  # how many are chosen, and the largest over the smallest

_HOW = {
    "attempts": "The two samples are attempts drawn at random, averaged over every way of drawing them.",
    "rows": "The two samples are whole rows drawn at random, so luck shared within a row does not pass for talent.",
    "time": "The samples are each entity's first trials and its next, so a change in talent lowers their agreement.",
    "totals": (
        "Most entities have one row, so the two samples are dealt out of their totals. That assumes, as the curve "
        "does, that trials are independent: game rows would test it, and these cannot."
    ),
}


@checked
def stability(
    data: Any,
    *,
    entity: str | Sequence[str] | None = None,
    successes: str | None = None,
    trials: str | None = None,
    failures: str | None = None,
    rate: str | None = None,
    count: str | None = None,
    exposure: str | None = None,
    value: str | None = None,
    weight: str | None = None,
    se: str | None = None,
    season: str | None = None,
    time: str | None = None,
    sizes: Sequence[float] | None = None,
    min_trials: float = 0,
    where: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    level: float = 0.95,
    seed: int = 0,
) -> Stability:
    """Measure split-half reliability against sample size, beside the curve n / (n + ballast).

    At each size, every entity with trials enough gives two separate samples, and the two rates are correlated across
    entities. Reliability is 0.5 at the ballast, so a published "stabilization point" at 0.7 is 7/3 of the ballast.

    Say what was counted as for `regress`.

    entity      whose record a row is. Without it, each row is one
    season      keeps an entity's seasons apart, so that both samples come from the same one
    time        takes the samples in order of time, instead of at random
    sizes       the trials, exposure or weight in each sample; chosen from the data unless given
    min_trials  leave out entities with fewer trials than this
    """
    given = locals().copy()
    check_level(level)
    check_columns(time=time, season=season)
    check_trials("min_trials", min_trials)
    random = np.random.default_rng(check_whole("seed", seed, least=0))
    source, counted = open_source(data, sheet, encoding), Counted.among(given)
    entity, seasons = names_of(entity), names_of(season)
    rows = read(source, Request(counted=counted, entity=entity, labels=seasons, numbers=names_of(time), where=where))
    everyone = aggregate(rows, seasons)
    sums, notes = with_min_trials(everyone, min_trials)
    sums = sums.take(sums.n > 0)
    if len(sums.n) < MIN_ENTITIES:
        raise DataError(f"A correlation needs at least {MIN_ENTITIES} entities with trials, not {len(sums.n)}.")

    owner = row_codes([rows.labels[name] for name in everyone.keys.columns], len(rows.n))
    kept = (rows.n > 0) & (everyone.n[owner] >= min_trials)
    rows, family = rows.take(kept), CONJUGATE_FAMILIES[counted.luck]
    how = _how(family, rows, sums, time)
    whole = how in ("rows", "time")
    smallest = float(np.median(rows.n)) if whole else family.size_offset
    asked = _sizes(sums.n[sums.rows > whole], smallest, family.bounded) if sizes is None else _checked(sizes, family)
    if whole:
        orders = _orders(owner[kept], None if time is None else rows.numbers[time], random)
        samples = moments_from_rows(owner[kept], family.rate(rows.y, rows.n), rows.n, asked, orders)
    else:
        samples = (moments_from_totals(family, sums.y, sums.n, size) for size in asked)
    measured = [split_half_reliability(halves, level) for halves in samples]
    if not any(measured):
        raise DataError(
            f"At no size do {MIN_ENTITIES} entities have two samples whose rates vary. Give smaller `sizes`, or "
            "an `entity` that has more rows."
        )

    fitted = fit_population(records_of(sums, Toward()), level=level, trend=False)
    points = pl.DataFrame([point for point in measured if point]).with_columns(pl.col("trials").round_sig_figs(9))
    points = points.unique("trials", keep="first").sort("trials")
    points = points.with_columns(implied=pl.col("trials") / (pl.col("trials") + fitted.ballast))
    notes += [_HOW[how], *fitted.notes]
    if sizes is not None and not all(measured):
        missed = ", ".join(f"{size:g}" for size, point in zip(asked, measured, strict=True) if not point)
        notes.append(f"Too few entities have two samples of {missed} for a correlation.")
    if points["entities"][-1] < 0.5 * points["entities"][0]:
        notes.append(
            "Only the busiest entities reach the larger sizes. They are often more alike than the whole population, "
            "which puts their reliability below the curve."
        )
    return Stability(
        luck=counted.luck,
        level=float(level),
        halves=how,
        entities=len(sums.n),
        ballast=float(fitted.ballast),
        ballast_interval=fitted.interval,
        points=points,
        notes=notes,
        call=call_of(stability, given, source.path),
        frame_kind=source.frame_kind,
    )


def _how(family: ConjugateFamily, rows: Rows, sums: Sums, time: str | None) -> str:
    """What the samples can honestly be made of."""
    several = sums.rows > 1
    if time is not None or not family.counts:
        if several.sum() < MIN_ENTITIES:
            remedy = "Leave out `time`" if family.counts else "`regress` gives the curve alone, as `trials_for`"
            raise DataError(f"Too few entities have several rows, and one row cannot be cut in two. {remedy}.")
        return "rows" if time is None else "time"
    if family.bounded and (rows.n == 1).all():
        return "attempts"
    return "rows" if sums.n @ several > sums.n.sum() / 2 and several.sum() >= MIN_ENTITIES else "totals"


def _sizes(totals: Floats, smallest: float, whole: bool) -> Floats:
    """Round numbers, up to the most that enough entities reach twice."""
    reaching = int(np.clip(len(totals) // 2, MIN_ENTITIES, _STEADY))
    most = np.sort(totals)[-reaching] / 2
    sizes = np.geomspace(min(max(smallest, most / _SIZE_RANGE), most), most, _SIZES)
    step = np.maximum(10 ** np.floor(np.log10(sizes) - 1), whole)
    return np.unique(np.maximum(np.floor(sizes / step + 1e-9), 1) * step)


def _checked(sizes: Sequence[float], family: ConjugateFamily) -> Floats:
    asked = np.atleast_1d(sizes)
    if asked.dtype.kind not in "iuf" or not 0 < asked.size <= MAX_SIZES or not (np.isfinite(asked) & (asked > 0)).all():
        raise Error(f"sizes must be 1 to {MAX_SIZES} numbers above 0, such as [50, 100, 200].")
    if family.bounded and (asked % 1).any():
        raise Error("sizes must be whole numbers of trials.")
    return np.unique(asked.astype(np.float64))


def _orders(owner: Ints, times: Floats | None, random: np.random.Generator) -> Iterable[Ints]:
    """The rows by entity, and then by time or in each of several shuffles."""
    if times is not None:
        return [np.lexsort((times, owner))]
    shuffles = int(np.clip(_SHUFFLED_ROWS // len(owner), 1, _SHUFFLES))
    return (np.argsort(owner + random.random(len(owner))) for _ in range(shuffles))
