"""The posterior predictive distribution of a later sample (beta-binomial, negative binomial, normal), and Bayes's
rule.
"""

from functools import cache
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.counts import NegBinomial
from truetalent.language.distributions.rates import BetaBinomial
from truetalent.language.graph import COLUMN, leaf
from truetalent.language.program import Program, evaluate
from truetalent.numerics.inversion import invert_cdf
from truetalent.shrinkage.mixture import ConjugateMixture

_INPUTS = [leaf(COLUMN, name) for name in ("y", "n", "mean", "size")]


def _compound_distribution(luck: str) -> Distribution:
    _, n, mean, size = _INPUTS
    return BetaBinomial(n, mean, size) if luck == "binomial" else NegBinomial(n * mean, mean * size)


@cache
def _program(luck: str, what: str) -> Program:
    return Program([getattr(_compound_distribution(luck), what)(_INPUTS[0])])


def _evaluate(luck: str, what: str, *inputs: Any) -> Floats:
    found: Floats = _program(luck, what)(dict(zip(_INPUTS, np.broadcast_arrays(*inputs), strict=True)))[0]
    return found


def log_marginal_likelihoods(mixture: ConjugateMixture, y: Floats, n: Floats) -> Floats:
    """Each component's log-likelihood of a record, up to a constant that all the components share."""
    seen = (n > 0)[:, None]
    n = np.where(n > 0, n, 1.0)
    if mixture.luck == "normal":
        return np.where(seen, ConjugatePredictive(mixture, n)._logpdfs(y), 0.0)
    dispersion = mixture.average(mixture.dispersion)[:, None]
    loglik = _evaluate(
        mixture.luck, "logpdf", y[:, None] / dispersion, n[:, None] / dispersion, mixture.means, mixture.sizes
    )
    return np.where(seen, loglik, 0.0)


def bayes_update(mixture: ConjugateMixture, y: Floats, n: Floats) -> ConjugateMixture:
    """Bayes's rule: the record moves each component, and favours the components that foresaw it."""
    if mixture.means.shape[1] > 1 and n.any():
        mixture = mixture.reweighed(log_marginal_likelihoods(mixture, y, n))
    return mixture.add(y, n)


class ConjugatePredictive:
    """Each entity's successes, count or mean value in `n` more trials, exposure or weight. Every n is above 0."""

    def __init__(self, mixture: ConjugateMixture, n: Any) -> None:
        self.mixture, self.n = mixture, np.broadcast_to(np.asarray(n, np.float64), len(mixture))
        n, sizes, dispersion = self.n[:, None], mixture.sizes, mixture.dispersion
        # Luck that is wider than the family's own is carried by a smaller size, with the same total variance.
        if mixture.luck == "normal":
            self._sizes = 1 / (1 / sizes + dispersion / n)
        elif mixture.luck == "poisson":
            self._sizes = 1 / (1 / sizes + (dispersion - 1) / n)
        else:
            wider = np.minimum((dispersion - 1) / np.maximum(n - 1, 1), 0.99)
            self._sizes = sizes * (1 - wider) / (1 + sizes * wider)

    @property
    def mean(self) -> Floats:
        return self.mixture.mean if self.mixture.luck == "normal" else self.mixture.mean * self.n

    def _components(self, what: str, y: Any) -> Floats:
        return _evaluate(
            self.mixture.luck, what, np.reshape(y, (-1, 1)), self.n[:, None], self.mixture.means, self._sizes
        )

    def _logpdfs(self, y: Any) -> Floats:
        if self.mixture.luck != "normal":
            return self._components("logpdf", y)
        miss = np.reshape(y, (-1, 1)) - self.mixture.means
        logpdfs: Floats = (np.log(self._sizes / (2 * np.pi)) - self._sizes * miss**2) / 2
        return logpdfs

    def logpdf(self, y: Any) -> Floats:
        return np.asarray(special.logsumexp(self._logpdfs(y), b=self.mixture.weights, axis=1))

    def cdf(self, y: Any) -> Floats:
        """The chance of y or less."""
        if self.mixture.luck == "normal":
            return self.rates().cdf(y)
        below: Floats = np.minimum((self.mixture.weights * np.exp(self._components("logcdf", y))).sum(axis=1), 1)
        return below

    def odds(self, line: Any) -> tuple[Floats, Floats, Floats]:
        """The chances of over, under and exactly the line."""
        at_most = self.cdf(line)
        under = at_most if self.mixture.luck == "normal" else np.minimum(self.cdf(np.ceil(line) - 1), at_most)
        return 1 - at_most, under, at_most - under

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def quantile(self, chance: float) -> Floats:
        """For counts, the least whole number with at least this chance of not being passed."""
        if self.mixture.luck == "normal":
            return self.rates().quantile(chance)
        rates = self.rates().moment_matched()
        found: Floats = np.round(self.n * rates.quantile(chance))
        chance *= 1 - 1e-12  # so that rounding cannot step past a count that meets it exactly
        below, left = self.cdf(found), np.arange(len(found))
        # That guess is seldom off by more than one or two, and a step costs one term of the sum behind `cdf`.
        for _ in range(5):
            up = below[left] < chance
            mass = np.exp(self._take(left).logpdf(found[left] + up))
            down = ~up & (below[left] - mass >= chance) & (found[left] > 0)
            found[left] += 1.0 * up - down
            below[left] += mass * up - mass * down
            left = left[down | (below[left] < chance)]
            if not len(left):
                return found
        found[left] = invert_cdf(
            self._take(left).cdf, chance, found[left], 0.05 * (self.n * rates.sd)[left], discrete=True
        )
        return found

    def _take(self, rows: Ints) -> "ConjugatePredictive":
        return ConjugatePredictive(self.mixture.take(rows), self.n[rows])

    def draw(self, rng: np.random.Generator) -> Floats:
        mixture = self.mixture
        part = (
            np.arange(len(mixture)),
            (mixture.weights.cumsum(axis=1)[:, :-1] < rng.random((len(mixture), 1))).sum(axis=1),
        )
        mean, size = mixture.means[part], self._sizes[part]
        if mixture.luck == "normal":
            return np.asarray(rng.normal(mean, size**-0.5))
        values = dict(
            zip(_INPUTS[1:], (np.ceil(self.n) if mixture.family.size_offset else self.n, mean, size), strict=True)
        )
        return _compound_distribution(mixture.luck).draw(lambda node: evaluate(node, values), rng)[0]

    def rates(self) -> ConjugateMixture:
        """The later sample's rate as a continuous distribution: exact for normal luck, a close guess for counts."""
        mixture, sizes, n = self.mixture, self._sizes, self.n[:, None]
        if mixture.luck != "normal":
            sizes = sizes * np.maximum(n - mixture.family.size_offset, 0.1) / (sizes + n)
        return ConjugateMixture.of(mixture.luck, mixture.means, sizes, weights=mixture.weights)
