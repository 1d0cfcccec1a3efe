"""`Talent`: one entity's conjugate distribution, with Bayesian updates and predictive odds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError, Error, check_level
from truetalent.io.requests.market import market_of, quote_column
from truetalent.language.distributions.conjugate import ConjugateFamily, conjugate_family
from truetalent.predict.predictive import Odds, Settlement, settlement
from truetalent.results.arguments import checked, checked_constructor
from truetalent.results.base import Result
from truetalent.results.predicting import OneOrMore, check_draws, check_simulated, warn
from truetalent.results.pricing import KELLY, Price, check_kelly, for_each_line, is_several, lines_of, price_line
from truetalent.shrinkage.mixture import INFINITE_SIZE, ConjugateMixture
from truetalent.shrinkage.predictive import ConjugatePredictive, bayes_update, predictive_for
from truetalent.shrinkage.trials import NO_WORKLOAD, Workload

_FEWEST_POINTS = 8  # both ends of three curves, and of their whole span


class Curves(NamedTuple):
    """Densities over `rate`, each with an area of one. Without a record there is only the posterior."""

    rate: Floats
    prior: Floats | None
    likelihood: Floats | None
    posterior: Floats


@checked_constructor
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Talent(Result):
    """What is known of one talent: a league's before any record is seen, or an entity's after it.

    >>> team = Talent(mean=0.5, ballast=74).update(100, 162)
    >>> round(team.mean, 3), round(team.odds(trials=162, line=104.5).over, 3)
    (0.581, 0.099)

    mean     the expected rate
    ballast  how many trials, or how much exposure or weight, this knowledge is worth; a record adds its own
    luck     "binomial", "poisson", "normal", or "gamma" for amounts whose luck grows with their size; a fit to
             amounts that are often 0 gives "tweedie"
    luck_sd  for normal or gamma luck, its sd in one unit of weight, at the mean
    """

    mean: float
    ballast: float
    luck: str = "binomial"
    luck_sd: float | None = None
    name: str | None = None
    record: tuple[float, float] | None = None  # all that has been seen: successes and trials, or their like
    prior: ConjugateMixture | None = None  # before that record
    posterior: ConjugateMixture | None = None  # where the mean and the ballast do not tell all
    workload: Workload | None = None  # what its past rows say of its next one's trials
    notes: list[str] = field(default_factory=list)
    call: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.family.check_mean(_number("mean", self.mean))
        if not (self.ballast == math.inf or _number("ballast", self.ballast) > 0):
            raise Error(f"`ballast` is {self.ballast:g}, but it must be above 0: it is a number of average trials.")
        self.family.check_luck_sd(None if self.luck_sd is None else _number("luck_sd", self.luck_sd))

    @classmethod
    @checked
    def from_spread(
        cls,
        observed_sd: float,
        trials: float | None = None,
        *,
        mean: float,
        luck: str = "binomial",
        luck_sd: float | None = None,
        exposure: float | None = None,
        weight: float | None = None,
    ) -> "Talent":
        """Tango's method: a league's talent, from the sd of its records over a given number of trials."""
        one = cls(mean=mean, ballast=1, luck=luck, luck_sd=luck_sd)
        n = one._size(trials, exposure, weight)
        unit = float(one.family.variance(mean) * one.mixture.dispersion[0, 0])
        if _number("observed_sd", observed_sd) <= math.sqrt(unit / n):
            raise Error(
                f"An sd of {observed_sd:g} is no more than luck alone gives ({math.sqrt(unit / n):.3g}), so it shows "
                "no spread in talent. Use longer records, or give the ballast itself."
            )
        if one.family.bounded and observed_sd**2 > unit:
            raise Error(f"Rates that average {mean:g} cannot have an sd of {observed_sd:g}. For 7%, give 0.07.")
        return cls(mean=mean, ballast=unit / (observed_sd**2 - unit / n), luck=luck, luck_sd=luck_sd)

    @classmethod
    def of(cls, mixture: ConjugateMixture, **fields: Any) -> "Talent":
        """From a lone entity's posterior, which it keeps in full."""
        family, mean = mixture.family, float(mixture.family.clip(mixture.mean[0]))
        size, dispersion = float(mixture.moment_matched().sizes[0, 0]), float(mixture.usual_dispersion[0])
        return cls(
            mean=mean,
            ballast=float(family.ballast(size, dispersion)) if size < INFINITE_SIZE / 1e3 else math.inf,
            luck=mixture.luck,
            luck_sd=None if family.counts else math.sqrt(dispersion * family.variance(mean)),
            posterior=mixture,
            **fields,
        )

    @property
    def family(self) -> ConjugateFamily:
        return self.posterior.family if self.posterior else conjugate_family(self.luck)

    @cached_property
    def mixture(self) -> ConjugateMixture:
        dispersion = self.luck_sd**2 / float(self.family.variance(self.mean)) if self.luck_sd else 1.0
        return self.posterior or ConjugateMixture.of(self.luck, self.mean, self.ballast / dispersion, dispersion)

    @property
    def sd(self) -> float:
        """Of talent itself, without the luck of any later sample."""
        return float(self.mixture.sd[0])

    @property
    def observed(self) -> float | None:
        """The record's own rate."""
        y, n = self.record or (0, 0)
        return float(self.family.rate(np.array(y), np.array(n))) if n else None

    @property
    def usual_trials(self) -> float | None:
        """The trials or exposure to expect in its next row, where its past rows say."""
        return float(self.workload.usual[0]) if self.workload and self.workload.usual[0] >= 0 else None

    def update(
        self,
        successes: float | None = None,
        trials: float | None = None,
        *,
        count: float | None = None,
        exposure: float | None = None,
        value: float | None = None,
        weight: float | None = None,
    ) -> "Talent":
        """This talent after one more record: successes of trials, a count in an exposure, or a value of a weight."""
        family = self.family
        n = self._size(trials, exposure, weight, empty=True)
        y = _one(family.columns[0], successes, count, value)
        if family.counts and (y < 0 or (y > n and (family.bounded or n == 0))):
            rule = "lie between 0 and the trials" if family.bounded else "be 0 or more, and 0 without exposure"
            raise DataError(f"{y:g} in {n:g} is impossible: the {family.columns[0]} must {rule}. Are the two swapped?")
        before_y, before_n = self.record or (0.0, 0.0)
        total = before_y + y if family.counts else (before_y * before_n + y * n) / ((before_n + n) or 1)
        after = bayes_update(self.mixture, np.array([y]), np.array([n]))
        prior = self.prior or self.mixture
        kept = {"name": self.name, "workload": self.workload, "notes": self.notes}
        return Talent.of(after, record=(total, before_n + n), prior=prior, **kept)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Where talent lies. For where a later sample will fall, see `outcome_interval`."""
        check_level(level)
        low, high = self.mixture.interval(level)
        return float(low[0]), float(high[0])

    def chance_above(self, other: "float | Talent") -> float:
        """The chance that this talent is above a rate, or above another talent that is independent of it."""
        if isinstance(other, Talent):
            return self.mixture.chance_above(other.mixture)
        if self.family.bounded and not 0 <= _number("The rate", other) <= 1:
            raise Error(f"The rate is {other:g}, but it must lie between 0 and 1. For 55%, give 0.55.")
        return float(1 - self.mixture.cdf(_number("The rate", other))[0])

    def odds(
        self,
        trials: float | None = None,
        *,
        line: float | Sequence[float],
        exposure: float | None = None,
        weight: float | None = None,
        expected: bool | None = None,
    ) -> Odds:
        """Over, under and push for the next sample's successes, count or mean value, with doubt about talent.

        For a list of lines, each is a list.

        trials    or exposure; an entity that has `usual_trials` needs none, and they are then expected
        expected  whether those given are only a forecast, to be integrated over. By default, trials are if they have a
                  fraction. Exposure with one is only if its past rows were whole, or were a projection's games
        """
        chances = self._settlement(line, expected, trials, exposure, weight).odds
        return Odds(*(chance.tolist() if is_several(line) else float(chance[0]) for chance in chances))

    def price(
        self,
        trials: float | None = None,
        *,
        line: float | Sequence[float],
        over: OneOrMore | None = None,
        under: OneOrMore | None = None,
        format: str | None = None,
        kelly: float = KELLY,
        exposure: float | None = None,
        weight: float | None = None,
        expected: bool | None = None,
    ) -> Price:
        """The odds, then fair_over, fair_under, market_over, side, edge and stake, as any result's `price` has them.

        over, under  each side's price, such as +150, 2.5 or "3/2"; for a list of lines, lists of as many
        """
        check_kelly(kelly)
        chances, sides = self._settlement(line, expected, trials, exposure, weight), {"over": over, "under": under}
        columns = [quote_column(side, for_each_line(side, quote, len(chances.over))) for side, quote in sides.items()]
        market = market_of([columns], format, lambda _: "")
        warn(market.cautions)
        table = price_line(chances, market, kelly)
        return Price(*(column.to_list() if is_several(line) else column[0] for column in table))

    def outcome_interval(
        self,
        trials: float | None = None,
        level: float = 0.95,
        *,
        exposure: float | None = None,
        weight: float | None = None,
        expected: bool | None = None,
    ) -> tuple[float, float]:
        """Where the next sample's successes, count or mean value will fall."""
        check_level(level)
        low, high = self._next(expected, trials, exposure, weight).interval(level)
        return float(low[0]), float(high[0])

    def simulate(
        self,
        trials: float | None = None,
        draws: int = 1000,
        *,
        seed: int = 0,
        exposure: float | None = None,
        weight: float | None = None,
        expected: bool | None = None,
    ) -> Floats:
        """Possible successes, counts or mean values of the next sample, each from its own draw of talent."""
        check_draws(draws, seed)
        check_simulated(draws)
        rng = np.random.default_rng(seed)
        return self._next(expected, trials, exposure, weight).draw(draws, np.zeros(1, np.intp), rng)[:, 0]

    def curves(self, points: int = 400) -> Curves:
        """The prior, the record's likelihood and the posterior, for drawing."""
        if points < _FEWEST_POINTS:
            raise Error(f"points is {points}. Give a whole number, {_FEWEST_POINTS} or more.")
        family, mixtures = self.family, [self.mixture]
        if self.prior and self.record and self.record[1] > 0:
            # The likelihood is the posterior from a flat start, which for counts is as if one event had been seen.
            y, n = np.array(self.record)[:, None]
            luck, dispersion = self.mixture.row_luck, self.mixture.moment_matched().dispersion[0, 0]
            inflation = self.prior.inflation(y, n, luck.row_size_in(n)) if luck else 1
            y, n = family.discounted(y, n, dispersion * inflation)
            size = n + 2 * family.size_offset
            mean = (y + 1) / size if family.counts else self.record[0]
            mixtures += [self.prior, ConjugateMixture.of(self.luck, mean, size)]
        ends = np.array([mixture.interval(0.998) for mixture in mixtures])[..., 0]
        # Each curve has its own share of the points, so that a narrow one is drawn as well as a wide one.
        spans = [*ends, (ends.min(), ends.max())]
        rate = np.unique(family.clip(np.concatenate([np.linspace(a, b, points // len(spans)) for a, b in spans])))
        posterior, *before = (mixture.density(rate) for mixture in mixtures)
        prior, likelihood = before or (None, None)
        return Curves(rate, prior, likelihood, posterior)

    def _size(self, *given: float | None, empty: bool = False) -> float:
        name = self.family.columns[1]
        n = 1.0 if not self.family.counts and all(x is None for x in given) else _one(name, *given)
        if n < 0 or (n == 0 and not empty):
            raise DataError(f"{name} is {n:g}, but it must be {'0 or more' if empty else 'above 0'}.")
        return n

    def _settlement(self, line: float | Sequence[float], expected: bool | None, *given: float | None) -> Settlement:
        lines = np.array(lines_of(line, columns=False), np.float64)
        return settlement(self._next(expected, *given).take(np.zeros(len(lines), np.intp)), lines)

    def _next(self, expected: bool | None, *given: float | None) -> ConjugatePredictive:
        projected = self.usual_trials is not None and all(x is None for x in given)
        n = np.array([np.nan if projected else self._size(*given)])
        if not self.family.counts:
            return ConjugatePredictive(self.mixture, n)
        workload, whole = self.workload or NO_WORKLOAD, self.family.bounded
        uncertain = (n % 1 > 0) & workload.marks_expected(whole) if expected is None else np.array([expected])
        return predictive_for(self.mixture, workload.coming(n, uncertain, whole))


def _one(name: str, *given: float | None) -> float:
    """The number that was given under any one of its names."""
    numbers = [x for x in given if x is not None]
    if len(numbers) != 1:
        raise Error(f"Give the {name} once, as {name}=...")
    return _number(name, numbers[0])


def _number(name: str, value: object) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise Error(f"{name} is {value!r}, but it must be a finite number.")
    return float(value)
