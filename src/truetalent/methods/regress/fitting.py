"""The methods by name, for one population's records."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from truetalent.engine.talent.population import Records
from truetalent.errors import Error, unknown
from truetalent.methods.regress import allowances, likelihood, moments
from truetalent.methods.regress.league import Fitted, League
from truetalent.methods.regress.npmle import npmle

_TOGETHER = 250  # populations
_TREND = (
    "Rates trend with playing time, and the prior's centre follows only part of that trend, since luck also buys "
    'playing time. Use toward="mean" to ignore it, `toward` with terms that explain it, or `project` for history.'
)
METHODS: dict[str, Callable[[League, float | None, float], Fitted]] = {
    "auto": likelihood.bayes,
    "tango": moments.tango,
    "buhlmann": moments.buhlmann,
    "ml": likelihood.maximum,
    "james-stein": moments.james_stein,
    "logit-normal": likelihood.link_normal,
    "npmle": npmle,
}


def fit_population(
    records: Records, method: str = "auto", ballast: float | None = None, level: float = 0.95, trend: bool = True
) -> Fitted:
    """`trend` lets the default method allow for playing time, where the records set no centre of their own."""
    return next(fit_populations([records], method, ballast, level, trend))


def fit_populations(
    populations: Sequence[Records], method: str, ballast: float | None, level: float, trend: bool
) -> Iterator[Fitted]:
    """Each in turn. A population's error is raised in its turn too, so that the caller knows whose it is."""
    if method not in METHODS:
        raise Error(unknown("method", method, METHODS))
    for start in range(0, len(populations), _TOGETHER):
        leagues, refusal = [], None
        try:
            for records in populations[start : start + _TOGETHER]:
                leagues.append(_prepared(records, method, ballast, trend))
        except Error as error:
            refusal = error
        if len(leagues) > 1 and ballast is None and method in ("auto", "ml", "npmle"):
            leagues = likelihood.traced_together(leagues, level, polish=method != "auto")
        for league in leagues:
            fitted = METHODS[method](league, ballast, level)
            if ballast is None and fitted.ballast == math.inf and not league.design.size:
                fitted = _doubted(fitted, league)
            if league.trend and league.trend.widens:
                fitted = _widened(fitted, league.trend.spread * league.unit)
            population, notes = replace(fitted.population, trend=league.trend), [*league.notes, *fitted.notes]
            yield fitted._replace(population=population, notes=notes, terms=league.design.shape[1])
        if refusal:
            raise refusal


def _prepared(records: Records, method: str, ballast: float | None, trend: bool) -> League:
    league, found = League.of(records), None
    if method == "auto" and (noise := allowances.streakiness(records)) > 1:
        note = (
            f"An entity's rows vary {noise:.1f} times as much as {records.luck.replace('p', 'P')} luck allows. Luck "
            "was widened by as much, so that streaks do not pass for talent."
        )
        league = replace(league, noise=noise, notes=(*league.notes, note))
    # A standard error is not a measure of playing time.
    if method == "auto" and trend and records.terms is None and records.centre is None and not records.known_luck:
        found = allowances.playing_time(league, widens=ballast is None)
    if found:
        league = replace(league, offset=found.at(league.n)[0], notes=(*league.notes, _TREND), trend=found)
    return league


def _doubted(fitted: Fitted, league: League) -> Fitted:
    """No spread about a given centre would leave no doubt at all. The records confirm it only as well as their mean."""
    doubt = float(fitted.population.noise[0] / (league.n.sum() * league.unit))
    return fitted._replace(population=replace(fitted.population, doubt=doubt))


def _widened(fitted: Fitted, variance: float) -> Fitted:
    """Report the ballast of a record with an average allowance, which is also that of an entity not seen before."""
    noise = float(fitted.population.weights @ fitted.population.noise)
    ballast, low, high = (1 / (1 / k + variance / noise) if k else 0.0 for k in (fitted.ballast, *fitted.interval))
    notes = [note for note in fitted.notes if note != likelihood.LOWER_BOUND]
    return fitted._replace(ballast=ballast, interval=(low, high), notes=notes)
