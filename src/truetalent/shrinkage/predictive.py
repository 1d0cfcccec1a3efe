"""The predictive distribution of a later sample (beta-binomial, negative binomial, normal), and Bayes's rule."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language import functions as f
from truetalent.language.distributions.base import Distribution, evaluator_for
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.language.distributions.mixtures import ExpectedTrials
from truetalent.language.graph import COLUMN, ZERO, Node, leaf
from truetalent.language.program import Program, evaluate
from truetalent.predict.outcomes import MixtureOutcome
from truetalent.shrinkage.mixture import ConjugateMixture

_Y, _N, _MEAN, _SIZE, _DISPERSION = (leaf(COLUMN, name) for name in ("y", "n", "mean", "size", "dispersion"))
_MAX_SWING = 0.99  # at 1, a sample's trials would all succeed or all fail
_MIN_TRIALS = 0.1  # beyond the first, so that the rate of a single trial still has a beta distribution


def _sample_size(family: ConjugateFamily, n: Node) -> Node:
    """The size of the rate that holds during one sample of n: that of talent, less for luck beyond the family's own.

    Such luck is a swing of the sample's rate about talent, with a variance of `swing` times that of one trial. Normal
    luck is all swing. The sample's variance is then `dispersion` times that of plain luck, plus talent's.
    """
    extra = _DISPERSION - 1 if family.counts else _DISPERSION
    swing = f.minimum(extra / f.maximum(n - 1, 1), _MAX_SWING) if family.bounded else extra / (n + f.equal(n, 0))
    return _SIZE * (1 - family.size_offset * swing) / (1 + _SIZE * swing)


@cache
def _sample_distribution(family: ConjugateFamily, expected_trials: bool) -> Distribution:
    def given(n: Node) -> Distribution:
        return family.compound(n, _MEAN, _sample_size(family, n), dispersion=ZERO)

    return ExpectedTrials.of(_N, given) if expected_trials else given(_N)


class ConjugatePredictive(MixtureOutcome):
    """The `Predictive` of each row's successes, count or mean value in `n` more trials, exposure or weight.

    Its points are the components of the row's talent. Trials need not be whole, and only a weight must be above 0.
    """

    def __init__(self, talent: ConjugateMixture, n: Any) -> None:
        self.talent, self.family = talent, talent.family
        self.n = np.broadcast_to(np.asarray(n, np.float64), len(talent))
        distribution = _sample_distribution(self.family, self.family.bounded and bool((self.n % 1).any()))
        values = {_N: self.n, _MEAN: talent.means.T, _SIZE: talent.sizes.T, _DISPERSION: talent.dispersion.T}
        super().__init__(distribution, values, talent.weights.T, len(talent))

    def take(self, rows: Ints) -> "ConjugatePredictive":
        return ConjugatePredictive(self.talent.take(rows), self.n[rows])

    def expectation(self, level: float) -> Sequence[Floats]:
        return [self.family.outcome(rate, self.n) for rate in (self.talent.mean, *self.talent.interval(level))]

    def logpdf(self, *y: Floats) -> Floats:
        logpdfs = evaluate(self.distribution.logpdf(_Y), self.values | {_Y: y[0]})
        return np.asarray(special.logsumexp(logpdfs, b=self.weights, axis=0))

    def quantiles(self, chances: Sequence[float]) -> list[Floats]:
        return super().quantiles(chances) if self.family.counts else list(map(self.rates().quantile, chances))

    def _approximate_quantile(self, chance: float) -> Floats:
        return self.n * self.rates().moment_matched().quantile(chance)

    def rates(self) -> ConjugateMixture:
        """The sample's own rate as a continuous distribution: exact for normal luck, matched in variance for counts."""
        sizes = evaluate(_sample_size(self.family, _N), self.values)
        if self.family.counts:
            sizes = sizes * np.maximum(self.n - self.family.size_offset, _MIN_TRIALS) / (sizes + self.n)
        return ConjugateMixture.of(self.talent.luck, self.talent.means, sizes.T, weights=self.talent.weights)

    def draw(self, draws: int, entity: Ints, rng: np.random.Generator) -> Floats:
        """(draws, rows) of outcomes. In each draw the rows of one entity share its talent, and have their own luck."""
        means, sizes, dispersion = self.talent.draw_shared(draws, entity, rng)
        values = {_N: self.n, _MEAN: means, _SIZE: sizes, _DISPERSION: dispersion}
        return self.distribution.draw(evaluator_for(values, means.shape), rng)[0]


@cache
def _record_loglik(family: ConjugateFamily) -> Program:
    return Program([family.compound(_N, _MEAN, _SIZE).logpdf(_Y)])


def log_marginal_likelihoods(talent: ConjugateMixture, y: Floats, n: Floats) -> Floats:
    """Each component's log-likelihood of a record, up to a constant that all the components share."""
    family, seen = talent.family, (n > 0)[:, None]
    # Wider luck makes a record worth fewer trials. Counts must share one worth, or their chances could not be compared.
    dispersion = talent.average(talent.dispersion)[:, None] if family.counts else talent.dispersion
    worth = np.where(seen, n[:, None], 1.0) / dispersion
    record = {_Y: y[:, None] / (dispersion if family.counts else 1), _N: worth}
    return np.where(seen, _record_loglik(family)(record | {_MEAN: talent.means, _SIZE: talent.sizes})[0], 0.0)


def bayes_update(talent: ConjugateMixture, y: Floats, n: Floats) -> ConjugateMixture:
    """Bayes's rule: the record moves each component, and favours the components that foresaw it."""
    if talent.means.shape[1] > 1 and n.any():
        talent = talent.reweighed(log_marginal_likelihoods(talent, y, n))
    return talent.add(y, n)
