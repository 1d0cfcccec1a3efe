"""The table of estimators by name, and the fit of one or many populations with the default method's corrections."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from truetalent.errors import Error, unknown
from truetalent.notes import without
from truetalent.shrinkage import corrections, likelihood, moments
from truetalent.shrinkage.league import League, PriorFit
from truetalent.shrinkage.npmle import npmle
from truetalent.shrinkage.population import Records

_BATCH_SIZE = 250  # populations that are profiled together
_TREND = (
    "Rates trend with playing time, and the prior's centre follows only part of that trend, since luck also buys "
    'playing time. Use toward="mean" to ignore it, `toward` with terms that explain it, or `project` for history.'
)
METHODS: dict[str, Callable[[League, float | None, float], PriorFit]] = {
    "auto": likelihood.bayes,
    "tango": moments.tango,
    "buhlmann": moments.buhlmann,
    "ml": likelihood.maximum_likelihood,
    "james-stein": moments.james_stein,
    "logit-normal": likelihood.link_normal,
    "npmle": npmle,
}


def fit_population(
    records: Records, method: str = "auto", ballast: float | None = None, level: float = 0.95, trend: bool = True
) -> PriorFit:
    """`trend` lets the default method allow for playing time, where the records set no centre of their own."""
    return next(fit_populations([records], method, ballast, level, trend))


def fit_populations(
    populations: Sequence[Records], method: str, ballast: float | None, level: float, trend: bool
) -> Iterator[PriorFit]:
    """Each in turn. A population's error is raised in its turn too, so that the caller knows whose it is."""
    if method not in METHODS:
        raise Error(unknown("method", method, METHODS))
    for start in range(0, len(populations), _BATCH_SIZE):
        leagues, refusal = [], None
        try:
            for records in populations[start : start + _BATCH_SIZE]:
                leagues.append(_prepared(records, method, ballast, trend))
        except Error as error:
            refusal = error
        if len(leagues) > 1 and ballast is None and method in ("auto", "ml", "npmle"):
            leagues = likelihood.with_batched_profiles(leagues, level, polish=method != "auto")
        for league in leagues:
            fitted = METHODS[method](league, ballast, level)
            if ballast is None and fitted.ballast == math.inf and not league.design.size:
                fitted = _with_centre_variance(fitted, league)
            if league.trend and league.trend.widens:
                fitted = _widened(fitted, league.trend.variance * league.unit_variance)
            population, notes = replace(fitted.population, trend=league.trend), [*league.notes, *fitted.notes]
            yield fitted._replace(population=population, notes=notes, terms=league.design.shape[1])
        if refusal:
            raise refusal


def _prepared(records: Records, method: str, ballast: float | None, trend: bool) -> League:
    """The league, under the default method with its overdispersion and its trend in playing time."""
    league = League.of(records)
    if method != "auto":
        return league
    dispersion = corrections.overdispersion(records)
    if dispersion > 1:
        note = (
            f"An entity's rows vary {dispersion:.1f} times as much as {records.luck.replace('p', 'P')} luck allows. "
            "Luck was widened by as much, so that streaks do not pass for talent."
        )
        league = replace(league, dispersion=dispersion, notes=(*league.notes, note))
    # A standard error is not a measure of playing time.
    if not trend or records.terms is not None or records.centre is not None or records.known_variance:
        return league
    slope = corrections.playing_time_trend(league, widens=ballast is None)
    return (
        replace(league, offset=slope.at(league.n)[0], notes=(*league.notes, _TREND), trend=slope) if slope else league
    )


def _with_centre_variance(fitted: PriorFit, league: League) -> PriorFit:
    """No spread about a given centre would leave no uncertainty. The records confirm it only as well as their mean."""
    error_variance = float(fitted.population.dispersion[0] / (league.n.sum() * league.unit_variance))
    return fitted._replace(population=replace(fitted.population, centre_variance=error_variance))


def _widened(fitted: PriorFit, variance: float) -> PriorFit:
    """Report the ballast of a record with an average allowance, which is also that of an entity not seen before."""
    dispersion = float(fitted.population.weights @ fitted.population.dispersion)
    ballast, low, high = (1 / (1 / k + variance / dispersion) if k else 0.0 for k in (fitted.ballast, *fitted.interval))
    notes = without(fitted.notes, "ballast_lower_bound")
    return fitted._replace(ballast=ballast, interval=(low, high), notes=notes)
