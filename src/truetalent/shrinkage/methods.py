"""The table of estimators by name, and the fit of one or many populations with the default method's corrections."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from truetalent.errors import Error, unknown
from truetalent.language.distributions.conjugate import AMOUNTS, SPARSE_AMOUNTS
from truetalent.notes import without
from truetalent.shrinkage import likelihood, moments
from truetalent.shrinkage.amounts import luck_of_amounts, on_log_scale, single_amounts
from truetalent.shrinkage.league import League, PriorFit
from truetalent.shrinkage.luck import estimate_luck, swing_beyond_errors
from truetalent.shrinkage.mixture import INFINITE_SIZE
from truetalent.shrinkage.npmle import npmle, rival_shape
from truetalent.shrinkage.playing_time import with_playing_time
from truetalent.shrinkage.population import Population, Records
from truetalent.shrinkage.reml import reml
from truetalent.shrinkage.sparse_amounts import about_centre, are_sparse, as_sparse_amounts
from truetalent.shrinkage.spread_counts import spread_of_counts

_BATCH_SIZE = 250  # populations that are profiled together
_FEW_REPEATS = 5  # rows beyond each entity's first, below which they cannot vouch for Poisson luck
_WIDER = "Luck was widened by as much, so that streaks do not pass for talent."
_SWING = (
    "Whole rows swing about talent, so long rows count for less than their size and streaks do not pass for talent."
)
_AMOUNTS = "The values are never negative and vary in proportion to their size, so they are regressed on the log scale."
_SPARSE = "The values are never negative and often 0, so luck is taken to be skewed and to grow with their size."
METHODS: dict[str, Callable[[League, float | None, float], PriorFit]] = {
    "auto": likelihood.bayes,
    "tango": moments.tango,
    "buhlmann": moments.buhlmann,
    "ml": likelihood.maximum_likelihood,
    "reml": reml,
    "james-stein": moments.james_stein,
    "logit-normal": likelihood.link_normal,
    "npmle": npmle,
}


def fit_population(
    records: Records, method: str = "auto", ballast: float | None = None, level: float = 0.95, trend: bool = True
) -> PriorFit:
    """`trend` lets the default method allow for playing time, where the centre is fitted."""
    return next(fit_populations([records], method, ballast, level, trend))


def fit_populations(
    populations: Sequence[Records], method: str, ballast: float | None, level: float, trend: bool
) -> Iterator[PriorFit]:
    """Each in turn. A population's error is raised in its turn too, so that the caller knows whose it is."""
    if method not in METHODS:
        raise Error(unknown("method", method, METHODS))
    if ballast is not None and all(map(_only_priors, populations)):
        yield from (_as_given(records, ballast) for records in populations)
        return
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
            yield _fitted(league, method, ballast, level)
        if refusal:
            raise refusal


def _only_priors(records: Records) -> bool:
    """Whether nothing has been played, but each entity has a centre, and its luck needs no measuring."""
    return records.centre is not None and records.family.counts and not records.n.any()


def _as_given(records: Records, ballast: float) -> PriorFit:
    prior = Population(
        luck=records.luck,
        weights=np.ones(1),
        sizes=np.clip([float(ballast)], records.family.min_size, INFINITE_SIZE),
        dispersion=np.ones(1),
        shifts=np.zeros(1),
        coefficients=np.zeros(0),
        covariances=np.zeros((1, 0, 0)),
        fixed_ballast=True,
    )
    return PriorFit(prior, ballast, (ballast, ballast), [], terms=0)


def _fitted(league: League, method: str, ballast: float | None, level: float) -> PriorFit:
    others = list(league.readings)
    if others and league.profile is None:
        league, *others = likelihood.with_batched_profiles([league, *others], level, polish=False)
    fitted = METHODS[method](league, ballast, level)
    if ballast is None and fitted.ballast == math.inf and not league.design.size:
        fitted = _with_centre_variance(fitted, league)
    readings = []
    for other in others:
        rival = METHODS[method](other, ballast, level)
        readings.append(_completed(rival.population, other, rival.ballast))
    shaped = method == "auto" and ballast is None and league.amounts is not SPARSE_AMOUNTS
    if shaped and (shape := rival_shape(league, fitted)):
        trend = league.trend._replace(widens=0.0) if league.trend else None
        readings.append(_completed(shape, replace(league, trend=trend), fitted.ballast))
    population = _completed(fitted.population, league, fitted.ballast)
    population = replace(population, readings=readings, fixed_ballast=ballast is not None)
    if league.trend and league.trend.widens:
        fitted = _widened(fitted, league.trend.widens * league.trend.variance * league.unit_variance)
    # The ballast is reported in the trials of a typical record, as they were played.
    low, high = (end * league.inflation for end in fitted.interval)
    notes = [*league.notes, *fitted.notes]
    return PriorFit(
        population, fitted.ballast * league.inflation, (low, high), notes, league.design.shape[1], fitted.unit
    )


def _completed(prior: Population, league: League, ballast: float) -> Population:
    """With what the league was prepared with. The logs of amounts have their centres moved from medians to means."""
    prior = replace(prior, trend=league.trend, row_luck=league.row_luck)
    if not league.amounts:
        return prior
    if league.amounts is SPARSE_AMOUNTS:
        return as_sparse_amounts(prior)
    size = ballast / prior.mean_dispersion
    coefficients, lift = prior.coefficients.copy(), 0.5 / max(size, AMOUNTS.min_size)
    coefficients[:1] += lift
    shifts = prior.shifts + 0.5 / prior.sizes - lift if prior.shape == "learned" else prior.shifts
    dispersion = prior.dispersion * league.amounts_dispersion
    return replace(prior, luck=AMOUNTS.name, coefficients=coefficients, shifts=shifts, dispersion=dispersion)


def _prepared(records: Records, method: str, ballast: float | None, trend: bool) -> League:
    """The league, under the default method with the luck that its rows show and its trend in playing time."""
    league = League.of(records)
    if method != "auto":
        return league
    played = records if len(league.n) == len(records) else records.take(np.flatnonzero(records.n > 0))
    league = _with_luck(league, played, ballast is None)
    # A standard error is not a measure of playing time.
    if not trend or records.centre is not None or records.known_variance:
        return league
    return with_playing_time(league, played, widens=ballast is None)


def _with_luck(league: League, played: Records, discount: bool) -> League:
    """A record is discounted for the swing at its centre, since a weight that followed its own luck would be biased."""
    family, scatter = league.family, played.scatter
    if scatter is None:
        return league
    measured = family.counts or played.known_variance  # luck has a size of its own, before any rows show it
    if not measured and discount and (played.centre is None or played.centre.min() > 0):
        if league.dispersion:
            amounts = luck_of_amounts(scatter)
            if amounts and are_sparse(scatter):
                return replace(about_centre(league, scatter), notes=(*league.notes, _SPARSE))
            logs = on_log_scale(league, amounts, scatter.row_size) if amounts else None
        else:
            logs = single_amounts(league, scatter.row_size)
        if logs:
            return replace(logs, notes=(*league.notes, _AMOUNTS))
    if not league.dispersion:
        return league
    if played.known_variance:
        dispersion, row_luck = 1.0, swing_beyond_errors(family, scatter)
    else:
        dispersion, row_luck = estimate_luck(family, scatter)
    if not row_luck and (dispersion == 1 or not family.counts):
        unmeasured = family.counts and not family.bounded and (scatter.rows - 1).sum() < _FEW_REPEATS
        if discount and unmeasured and (spread := spread_of_counts(league)):
            rivals = tuple(replace(league, dispersion=rival) for rival in spread.rivals)
            return replace(league, dispersion=spread.dispersion, readings=rivals, notes=(*league.notes, spread.note))
        return league
    added = row_luck.added(family, league.pooled_centre.rates, scatter.row_size) if row_luck else 0 * league.n
    inflation = 1 + added / dispersion
    typical = float(np.median(inflation))
    note = _SWING if row_luck and row_luck.swing else _WIDER
    if family.counts:
        luck = played.luck.replace("p", "P")
        note = f"An entity's rows vary {dispersion * typical:.1f} times as much as {luck} luck allows. {note}"
    elif played.known_variance:
        note = f"An entity's rows vary {typical:.1f} times as much as their standard errors allow. {note}"
    league = replace(league, dispersion=dispersion, row_luck=row_luck, notes=(*league.notes, note))
    if not discount:
        return league
    y, n = family.discounted(league.y, league.n, inflation)
    return replace(league, y=y, n=n, inflation=typical)


def _with_centre_variance(fitted: PriorFit, league: League) -> PriorFit:
    """No spread about a given centre would leave no uncertainty. The records confirm it only as well as their mean."""
    error_variance = float(fitted.population.dispersion[0] / (league.n.sum() * league.unit_variance))
    return fitted._replace(population=replace(fitted.population, centre_variance=error_variance))


def _widened(fitted: PriorFit, variance: float) -> PriorFit:
    """Report the ballast of a record with an average allowance, which is also that of an entity not seen before."""
    dispersion = fitted.population.mean_dispersion
    ballast, low, high = (1 / (1 / k + variance / dispersion) if k else 0.0 for k in (fitted.ballast, *fitted.interval))
    notes = without(fitted.notes, "ballast_lower_bound")
    return fitted._replace(ballast=ballast, interval=(low, high), notes=notes)
