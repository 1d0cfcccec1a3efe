"""Draw several statistics' outcomes together, each from its own predictive distribution, by a Gaussian copula.

A row's normal score for a statistic is part talent, which the entity's rows share, and part luck. The outcome is the
quantile at that score of a sample from the statistic's own distribution, so the copula cannot change any marginal.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.numerics.codes import number_rows
from truetalent.numerics.symmetric import nearest_correlation
from truetalent.predict.predictive import shared_fraction
from truetalent.shrinkage.joint_rates import JointRates
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.predictive import ConjugatePredictive

_FEWEST_RANKED = 200  # draws, from which their own ranks stand for their quantiles and no sampling error is added
_SMALLEST_SAMPLE = 24  # whose order statistics keep over nine tenths of a correlation
_LUMPINESS = 0.18  # a count of variance v has about the squared correlation v / (v + this) with its normal score
_ROUNDING = 1e-12

# A statistic's trials, given the outcomes drawn so far: (rows,), or (draws, rows) where they vary, and NaN where
# unknown. With them comes what multiplies its rate, since a busy row is often a good one.
TrialsOf = Callable[[str, Mapping[str, Floats]], tuple[Floats, Floats]]


def draw_together(
    joint: JointRates,
    luck_correlation: Floats,
    entity: Ints,
    expected: Mapping[str, Floats],
    trials_of: TrialsOf,
    draws: int,
    rng: np.random.Generator,
    seed: int,
) -> dict[str, Floats]:
    """(draws, rows) of each statistic's outcome, drawn in the order of `joint`. `expected` are the mean trials.

    Calls with the same `seed` draw the same errors in the league's rates.
    """
    _, firsts, owner = np.unique(entity, return_index=True, return_inverse=True)
    talent = _correlated(joint.take(firsts).correlation, len(firsts), draws, rng)
    league = _correlated(joint.take(firsts[:1]).correlation, 1, draws, np.random.default_rng(seed))
    luck = _correlated(_for_scores(luck_correlation, joint, expected), len(entity), draws, rng)
    drawn: dict[str, Floats] = {}
    for i, (name, rates) in enumerate(joint.rates.items()):
        common = (rates.shared.loadings**2).sum(axis=1) / rates.sd**2 if rates.shared else np.zeros(len(entity))
        common = np.clip(common, 0, 1)[:, None]
        own = np.sqrt(1 - common) * talent[owner, i] + np.sqrt(common) * league[:, i]
        n, lift = trials_of(name, drawn)
        drawn[name] = _at_scores(rates, n.T, lift.T, own, luck[:, i], rng).T
    return drawn


def _correlated(correlation: Floats, rows: int, draws: int, rng: np.random.Generator) -> Floats:
    """(rows, statistics, draws) of standard normals."""
    size = correlation.shape[-1]
    root = np.linalg.cholesky(correlation + 1e-9 * np.eye(size)).astype(np.float32)
    return np.asarray(root @ rng.standard_normal((rows, size, draws), np.float32))


def _for_scores(correlation: Floats, joint: JointRates, expected: Mapping[str, Floats]) -> Floats:
    """By row, the correlation of normal scores that leaves this one between the outcomes. Small counts lose some."""
    kept = np.ones((len(joint), len(joint.rates)))
    for i, (name, rates) in enumerate(joint.rates.items()):
        if rates.family.counts:
            variance = np.nan_to_num(expected[name]) * rates.family.variance(rates.mean) + _ROUNDING
            kept[:, i] = np.sqrt(variance / (variance + _LUMPINESS))
    return nearest_correlation(correlation / (kept[:, :, None] * kept[:, None, :]))


def _at_scores(
    rates: ConjugateMixture, n: Floats, lift: Floats, talent: Floats, luck: Floats, rng: np.random.Generator
) -> Floats:
    """(rows, draws) of outcomes. Each distinct pair of a row and its trials has a sorted sample of its own."""
    rows, draws = talent.shape
    n = n.reshape(rows, -1)
    possible = n >= 0 if rates.family.counts else n > 0
    row, n = np.repeat(np.arange(rows), n.shape[1]), np.where(possible, n, 1).ravel()
    pair, firsts = number_rows(row, n)
    rates, family = rates.take(row[firsts]), rates.family
    if (lift != 1).any():
        lifted = np.minimum(
            rates.means * np.nan_to_num(lift.ravel()[firsts, None], nan=1), (rates.means + family.high) / 2
        )
        rates = replace(rates, means=family.clip(lifted))
    pair, predictive = pair.reshape(possible.shape), ConjugatePredictive(rates, n[firsts])
    with np.errstate(all="ignore"):
        share = np.nan_to_num(np.minimum(predictive.talent.sd / predictive.rates().sd, 1))[pair]
    scores = share * talent + np.sqrt(1 - share**2) * luck
    if len(firsts) == rows and (size := draws) >= _FEWEST_RANKED:
        places = np.empty(scores.shape, np.intp)
        np.put_along_axis(places, scores.argsort(axis=1), np.arange(draws), axis=1)
    else:
        size = max(2 * rows * draws // len(firsts), _SMALLEST_SAMPLE)  # so that few are picked twice
        places = np.minimum(special.ndtr(scores) * size, size - 1).astype(np.intp)
    sample = np.ascontiguousarray(predictive.draw(size, np.arange(len(firsts)), rng).T)
    sample.sort(axis=1)
    return np.where(possible, sample[pair, places], np.nan)


class DrawnOutcome:
    """The `Predictive` of an outcome that is known by its (draws, rows), and by such draws of its expectation."""

    def __init__(self, drawn: Floats, expectations: Callable[[], Floats]) -> None:
        self.drawn, self.expectations = drawn, expectations

    def expectation(self, level: float) -> Sequence[Floats]:
        mean, (low, high) = self.drawn.mean(axis=0), _central(self.expectations(), level)
        return mean, np.minimum(low, mean), np.maximum(high, mean)

    def fraction(self) -> Floats:
        return shared_fraction(self.drawn)

    def interval(self, level: float) -> Sequence[Floats]:
        return _central(self.drawn, level)

    def cdf_and_mass(self, y: Floats) -> Sequence[Floats]:
        """Of the draws that have a value, as a bet on a rate is void without any trials."""
        gap, slack, valued = self.drawn - y, _ROUNDING * np.maximum(np.abs(y), 1), np.isfinite(self.drawn).sum(axis=0)
        valued = np.where((valued > 0) & np.isfinite(y), valued, np.nan)
        return (gap <= slack).sum(axis=0) / valued, (np.abs(gap) <= slack).sum(axis=0) / valued

    def logpdf(self, *y: Floats) -> Floats:
        raise NotImplementedError


def _central(drawn: Floats, level: float) -> list[Floats]:
    return list(np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf"))
