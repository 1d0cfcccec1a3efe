"""What a later sample will show: talent's uncertainty and that sample's own luck, together."""

from functools import cache
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.engine.talent.belief import Belief
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.counts import NegBinomial
from truetalent.language.distributions.inversion import invert
from truetalent.language.distributions.rates import BetaBinomial
from truetalent.language.graph import COLUMN, leaf
from truetalent.language.program import Program, evaluate

_INPUTS = [leaf(COLUMN, name) for name in ("y", "n", "mean", "size")]


def _family(luck: str) -> Distribution:
    _, n, mean, size = _INPUTS
    return BetaBinomial(n, mean, size) if luck == "binomial" else NegBinomial(n * mean, mean * size)


@cache
def _program(luck: str, what: str) -> Program:
    return Program([getattr(_family(luck), what)(_INPUTS[0])])


def _evaluate(luck: str, what: str, *inputs: Any) -> Floats:
    found: Floats = _program(luck, what)(dict(zip(_INPUTS, np.broadcast_arrays(*inputs), strict=True)))[0]
    return found


def evidence(belief: Belief, y: Floats, n: Floats) -> Floats:
    """Each part's log-likelihood of a record, up to a constant that all the parts share."""
    seen = (n > 0)[:, None]
    n = np.where(n > 0, n, 1.0)
    if belief.luck == "normal":
        return np.where(seen, Outcome(belief, n)._logpdfs(y), 0.0)
    noise = belief.average(belief.noise)[:, None]
    loglik = _evaluate(belief.luck, "logpdf", y[:, None] / noise, n[:, None] / noise, belief.means, belief.sizes)
    return np.where(seen, loglik, 0.0)


def updated(belief: Belief, y: Floats, n: Floats) -> Belief:
    """Bayes's rule: the record moves each part, and favours the parts that foresaw it."""
    if belief.means.shape[1] > 1 and n.any():
        belief = belief.reweighed(evidence(belief, y, n))
    return belief.add(y, n)


class Outcome:
    """Each entity's successes, count or mean value in `n` more trials, exposure or weight. Every n is above 0."""

    def __init__(self, belief: Belief, n: Any) -> None:
        self.belief, self.n = belief, np.broadcast_to(np.asarray(n, np.float64), len(belief))
        n, sizes, noise = self.n[:, None], belief.sizes, belief.noise
        # Luck that is wider than the family's own is carried by a smaller size, with the same total variance.
        if belief.luck == "normal":
            self._sizes = 1 / (1 / sizes + noise / n)
        elif belief.luck == "poisson":
            self._sizes = 1 / (1 / sizes + (noise - 1) / n)
        else:
            wider = np.minimum((noise - 1) / np.maximum(n - 1, 1), 0.99)
            self._sizes = sizes * (1 - wider) / (1 + sizes * wider)

    @property
    def mean(self) -> Floats:
        return self.belief.mean if self.belief.luck == "normal" else self.belief.mean * self.n

    def _parts(self, what: str, y: Any) -> Floats:
        return _evaluate(
            self.belief.luck, what, np.reshape(y, (-1, 1)), self.n[:, None], self.belief.means, self._sizes
        )

    def _logpdfs(self, y: Any) -> Floats:
        if self.belief.luck != "normal":
            return self._parts("logpdf", y)
        miss = np.reshape(y, (-1, 1)) - self.belief.means
        logpdfs: Floats = (np.log(self._sizes / (2 * np.pi)) - self._sizes * miss**2) / 2
        return logpdfs

    def logpdf(self, y: Any) -> Floats:
        return np.asarray(special.logsumexp(self._logpdfs(y), b=self.belief.weights, axis=1))

    def cdf(self, y: Any) -> Floats:
        """The chance of y or less."""
        if self.belief.luck == "normal":
            return self.rates().cdf(y)
        below: Floats = np.minimum((self.belief.weights * np.exp(self._parts("logcdf", y))).sum(axis=1), 1)
        return below

    def odds(self, line: Any) -> tuple[Floats, Floats, Floats]:
        """The chances of over, under and exactly the line."""
        at_most = self.cdf(line)
        under = at_most if self.belief.luck == "normal" else np.minimum(self.cdf(np.ceil(line) - 1), at_most)
        return 1 - at_most, under, at_most - under

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def quantile(self, chance: float) -> Floats:
        """For counts, the least whole number with at least this chance of not being passed."""
        if self.belief.luck == "normal":
            return self.rates().quantile(chance)
        rates = self.rates().merged()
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
        found[left] = invert(self._take(left).cdf, chance, found[left], 0.05 * (self.n * rates.sd)[left], discrete=True)
        return found

    def _take(self, rows: Ints) -> "Outcome":
        return Outcome(self.belief.take(rows), self.n[rows])

    def draw(self, rng: np.random.Generator) -> Floats:
        belief = self.belief
        part = (
            np.arange(len(belief)),
            (belief.weights.cumsum(axis=1)[:, :-1] < rng.random((len(belief), 1))).sum(axis=1),
        )
        mean, size = belief.means[part], self._sizes[part]
        if belief.luck == "normal":
            return np.asarray(rng.normal(mean, size**-0.5))
        values = dict(zip(_INPUTS[1:], (np.ceil(self.n) if belief.kind.extra else self.n, mean, size), strict=True))
        return _family(belief.luck).draw(lambda node: evaluate(node, values), rng)[0]

    def rates(self) -> Belief:
        """The later sample's rate as a continuous distribution: exact for normal luck, a close guess for counts."""
        belief, sizes, n = self.belief, self._sizes, self.n[:, None]
        if belief.luck != "normal":
            sizes = sizes * np.maximum(n - belief.kind.extra, 0.1) / (sizes + n)
        return Belief.of(belief.luck, belief.means, sizes, weights=belief.weights)
