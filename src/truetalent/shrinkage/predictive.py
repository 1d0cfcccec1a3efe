"""The predictive distribution of a later sample (beta-binomial, negative binomial, normal), and Bayes's rule."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language import functions as f
from truetalent.language.distributions.base import Distribution, evaluator_for
from truetalent.language.distributions.clumped import Clumped
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.language.distributions.mixtures import FractionalTrials
from truetalent.language.distributions.positive import Gamma
from truetalent.language.distributions.tweedie import Tweedie
from truetalent.language.graph import COLUMN, ZERO, Node, constant, leaf
from truetalent.language.program import Program, evaluate
from truetalent.predict.outcomes import MixtureOutcome
from truetalent.shrinkage.luck import GAMMA_TAIL
from truetalent.shrinkage.mixture import ConjugateMixture
from truetalent.shrinkage.trials import ComingTrials

_Y, _N, _MEAN, _SIZE, _DISPERSION = (leaf(COLUMN, name) for name in ("y", "n", "mean", "size", "dispersion"))
_SWING, _CLUMP = leaf(COLUMN, "swing"), leaf(COLUMN, "clump")
_MAX_SWING = 0.99  # at 1, a sample's trials would all succeed or all fail
_MIN_TRIALS = 0.1  # beyond the first, so that the rate of a single trial still has a beta distribution


def _sample_size(family: ConjugateFamily, n: Node) -> Node:
    """The size of the rate that holds during one sample of n: that of talent, less for luck beyond the family's own.

    Such luck moves the sample's rate about talent, with a variance of `share` times that of one trial. Dispersion's
    part of that fades with n, and the swing's does not. Clumps make their own part of the dispersion.
    """
    extra = _DISPERSION - _CLUMP if family.counts else _DISPERSION
    share = extra / f.maximum(n - 1, 1) if family.bounded else extra / (n + f.equal(n, 0))
    share += _SWING
    if family.bounded:
        share = f.minimum(share, _MAX_SWING)
    elif family.amounts:
        share = f.log1p(share)
    return _SIZE * (1 - family.size_offset * share) / (1 + _SIZE * share)


@cache
def _sample_distribution(family: ConjugateFamily, fractional: bool, clumped: bool, tail: float) -> Distribution:
    def given(n: Node) -> Distribution:
        return family.compound(n, _MEAN, _sample_size(family, n), dispersion=ZERO)

    if clumped:
        return Clumped(*given(_N).args, _CLUMP)
    if family.amounts and tail <= GAMMA_TAIL:
        relative = f.expm1(1 / _sample_size(family, _N))
        if tail == GAMMA_TAIL:
            return Gamma(_MEAN, 1 / relative)
        return Tweedie(_MEAN, relative * f.power(_MEAN, 2 - tail), constant(tail))
    return FractionalTrials.of(_N, given) if fractional else given(_N)


def _luck_in(talent: ConjugateMixture, n: Floats) -> dict[Node, Any]:
    """Of a whole sample of n, whose swing is less than a row's where it takes several rows."""
    family, luck = talent.family, talent.row_luck
    if not luck:
        return {_DISPERSION: talent.dispersion.T, _SWING: 0.0, _CLUMP: 1.0}
    swing = luck.added(family, talent.mean, luck.row_size_in(n)) / np.where(
        n > family.size_offset, n - family.size_offset, 1
    )
    return {_DISPERSION: talent.dispersion.T * luck.scale(family, talent.mean), _SWING: swing, _CLUMP: luck.clump}


class ConjugatePredictive(MixtureOutcome):
    """The `Predictive` of each row's successes, count or mean value in `n` more trials, exposure or weight.

    Its points are the components of the row's talent. Trials need not be whole, and only a weight must be above 0.
    """

    def __init__(self, talent: ConjugateMixture, n: Any) -> None:
        self.talent, self.family = talent, talent.family
        self.n = np.broadcast_to(np.asarray(n, np.float64), len(talent))
        self._mix(self._given(self.n, talent.means.T, talent.sizes.T), talent.weights.T)

    def _given(self, n: Floats, means: Floats, sizes: Floats) -> dict[Node, Any]:
        return {_N: n, _MEAN: means, _SIZE: sizes} | _luck_in(self.talent, n)

    def _mix(self, values: dict[Node, Any], weights: Floats) -> None:
        talent = self.talent
        tail = talent.row_luck.tail if talent.row_luck else GAMMA_TAIL
        fractional = self.family.bounded and bool((values[_N] % 1).any())
        distribution = _sample_distribution(self.family, fractional, bool(values[_CLUMP] > 1), tail)
        super().__init__(distribution, values, weights, len(talent))

    def take(self, rows: Ints) -> "ConjugatePredictive":
        return ConjugatePredictive(self.talent.take(rows), self.n[rows])

    def expectation(self, level: float) -> Sequence[Floats]:
        return [self.family.outcome(rate, self.n) for rate in (self.talent.mean, *self.talent.interval(level))]

    def logpdf(self, *y: Floats) -> Floats:
        logpdfs = evaluate(self.distribution.logpdf(_Y), self.values | {_Y: y[0]})
        if self.family.amounts:
            logpdfs = np.where((y[0] < 0) | ((y[0] == 0) & (not self.distribution.atom)), -np.inf, logpdfs)
        return np.asarray(special.logsumexp(logpdfs, b=self.weights, axis=0))

    def quantiles(self, chances: Sequence[float]) -> list[Floats]:
        exact = self.family.low == -np.inf
        return list(map(self.rates().quantile, chances)) if exact else super().quantiles(chances)

    def _approximate_quantile(self, chance: float) -> Floats:
        return np.asarray(self.family.outcome(self.rates().moment_matched().quantile(chance), self.n))

    def rates(self) -> ConjugateMixture:
        """The sample's own rate as a continuous distribution: exact for normal luck, matched in variance for counts."""
        sizes = evaluate(_sample_size(self.family, _N), self.values | {_CLUMP: 1.0})
        if self.family.counts:
            sizes = sizes * np.maximum(self.n - self.family.size_offset, _MIN_TRIALS) / (sizes + self.n)
        return ConjugateMixture.of(self.talent.luck, self.talent.means, sizes.T, weights=self.talent.weights)

    def draw(self, draws: int, entity: Ints, rng: np.random.Generator, centres: Floats | None = None) -> Floats:
        """(draws, rows) of outcomes. In each draw the rows of one entity share its talent, and have their own luck.

        `centres` are the (draws, coefficients) standard normals of the doubt that the entities share, if they do.
        """
        if centres is None or not self.talent.shared:
            means, sizes, dispersion = self.talent.draw_shared(draws, entity, rng)
        else:
            loadings = self.talent.shared.loadings
            means, sizes, dispersion = self.talent.without((loadings**2).sum(axis=1)).draw_shared(draws, entity, rng)
            means = np.clip(means + centres @ loadings.T, *self.family.toward_limits(means))
        if self.talent.row_luck:
            dispersion = dispersion * self.talent.row_luck.scale(self.family, self.talent.mean)
        values = self._drawn(means, sizes, rng) | {_DISPERSION: dispersion}
        return self.distribution.draw(evaluator_for(values, means.shape), rng)[0]

    def _drawn(self, means: Floats, sizes: Floats, rng: np.random.Generator) -> dict[Node, Any]:
        return self.values | {_MEAN: means, _SIZE: sizes}


class UnknownTrialsPredictive(ConjugatePredictive):
    """The same, summed over each row's trials as well. Its points are (nodes of the trials, components)."""

    def __init__(self, talent: ConjugateMixture, trials: ComingTrials) -> None:
        self.talent, self.family, self.trials, self.n = talent, talent.family, trials, trials.mean
        self._rule = trials.rule(whole=self.family.bounded)
        n, weights, lift = (x[:, None] for x in self._rule)
        self._mix(self._given(n, self._lifted(talent.means.T, lift), talent.sizes.T), weights * talent.weights.T)

    def take(self, rows: Ints) -> "UnknownTrialsPredictive":
        return UnknownTrialsPredictive(self.talent.take(rows), self.trials.take(rows))

    def _approximate_quantile(self, chance: float) -> Floats:
        return MixtureOutcome._approximate_quantile(self, chance)

    def _lifted(self, means: Floats, lift: Floats) -> Floats:
        """A chance is lifted at most halfway to 1."""
        return np.asarray(self.family.clip(np.minimum(means * lift, (means + self.family.high) / 2)))

    def _drawn(self, means: Floats, sizes: Floats, rng: np.random.Generator) -> dict[Node, Any]:
        node, percentile = np.zeros(means.shape, np.intp), rng.random(means.shape)
        for cumulative in self._rule.weights.cumsum(axis=0)[:-1]:
            node += cumulative < percentile
        n, lift = (np.take_along_axis(x, node, axis=0) for x in (self._rule.n, self._rule.lift))
        return self._given(n, self._lifted(means, lift), sizes)


def predictive_for(talent: ConjugateMixture, trials: ComingTrials) -> ConjugatePredictive:
    if trials.variance.any():
        return UnknownTrialsPredictive(talent, trials)
    return ConjugatePredictive(talent, trials.mean)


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


def favoured(talent: ConjugateMixture, y: Floats, n: Floats) -> ConjugateMixture:
    """With each component weighed by how well it foresaw the record. An amount of 0 has no density to compare."""
    if talent.family.amounts:
        y, n = np.where(y > 0, y, 1), n * (y > 0)
    return talent.reweighed(log_marginal_likelihoods(talent, y, n)) if talent.means.shape[1] > 1 and n.any() else talent


def bayes_update(talent: ConjugateMixture, y: Floats, n: Floats) -> ConjugateMixture:
    """Bayes's rule: the record moves each component, and favours the components that foresaw it."""
    talent.family.check_records(y, n)
    if talent.row_luck:
        y, n = talent.family.discounted(y, n, talent.inflation(y, n, talent.row_luck.row_size_in(n)))
    return favoured(talent, y, n).add(y, n)
