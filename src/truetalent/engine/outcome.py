"""What a later sample will show: talent's uncertainty and that sample's own luck, together."""

from functools import cache
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.engine.belief import Belief
from truetalent.language.graph import COLUMN, leaf
from truetalent.language.program import Program

_INPUTS = [leaf(COLUMN, name) for name in ("y", "n", "mean", "size")]


@cache
def _program(luck: str, what: str) -> Program:
    from truetalent.language import distributions as d

    y, n, mean, size = _INPUTS
    family = d.BetaBinomial(n, mean, size) if luck == "binomial" else d.NegBinomial(n * mean, mean * size)
    return Program([getattr(family, what)(y)])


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
    if belief.means.shape[1] > 1:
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

    def take(self, rows: Ints) -> "Outcome":
        return Outcome(self.belief.take(rows), self.n[rows])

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
            return self._smooth().cdf(y)
        return np.minimum((self.belief.weights * np.exp(self._parts("logcdf", y))).sum(axis=1), 1)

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
            return self._smooth().quantile(chance)
        probe = np.round(self.n * self._smooth().merged().quantile(chance))
        low, high = np.full(len(probe), -np.inf), np.full(len(probe), np.inf)
        left, stride = np.arange(len(probe)), 1
        while len(left):  # stride away from the guess until the answer is bracketed, then halve
            short = self.take(left).cdf(probe) < chance
            low[left[short]], high[left[~short]] = probe[short], probe[~short]
            left = left[high[left] - low[left] > np.maximum(1, 1e-15 * np.abs(probe))]
            below, above = low[left], high[left]
            middle = np.floor((below + above) / 2)
            probe = np.where(np.isinf(above), below + stride, np.where(np.isinf(below), above - stride, middle))
            stride *= 2
        return high

    def _smooth(self) -> Belief:
        """The later sample's rate as a continuous distribution: exact for normal luck, a close guess for counts."""
        belief, sizes, n = self.belief, self._sizes, self.n[:, None]
        if belief.luck != "normal":
            sizes = sizes * np.maximum(n - belief.kind.extra, 0.1) / (sizes + n)
        return Belief.of(belief.luck, belief.means, sizes, weights=belief.weights)
