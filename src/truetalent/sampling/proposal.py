"""The importance proposal: a defensive mixture of multivariate t distributions, fitted to weighted draws by EM."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.sampling.diagnostics import kish_ess

_MAX_COMPONENTS = 8
_DEFENSIVE_SHARE = 0.08  # the share of draws from the wide part, which keeps the weights bounded
_WIDE_DF, _WIDE_SCALE = 3.0, 1.5  # of that part: the heaviest tails that have a variance
_CAPPED = 10  # the largest weights, which show where to look but not the shape there
_DRAWS_PER_NUMBER = 20  # effective draws for each mean and covariance of a component, before another is added
_EM_STEPS = 8  # the next round goes on from them, so they need not converge
_MIN_SHARE = 0.02  # added to each component's, so that none dies out


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """A mixture of multivariate t distributions."""

    weights: Floats  # (parts,)
    centres: Floats  # (parts, size)
    scale_factors: Floats  # (parts, size, size): each part is centre + root @ t
    dfs: Floats  # (parts,)

    @classmethod
    def around(cls, shares: Floats, centres: Floats, roots: Floats) -> "StudentMixture":
        """Near-normal parts, and for each a wide one with the tails of a t with 3 degrees of freedom."""
        dfs = np.repeat([12.0 + 4 * centres.shape[1], _WIDE_DF], len(shares))
        both = np.concatenate([shares * (1 - _DEFENSIVE_SHARE), shares * _DEFENSIVE_SHARE]) / shares.sum()
        return cls(both, np.concatenate([centres, centres]), np.concatenate([roots, _WIDE_SCALE * roots]), dfs)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        parts = rng.choice(len(self.weights), count, p=self.weights)
        draws = rng.standard_normal((count, self.centres.shape[1]))
        draws *= np.sqrt(self.dfs[parts] / rng.chisquare(self.dfs[parts]))[:, None]
        for i, (centre, root) in enumerate(zip(self.centres, self.scale_factors, strict=True)):
            draws[parts == i] = centre + draws[parts == i] @ root.T
        return draws

    @cached_property
    def _inverses(self) -> tuple[Floats, Floats]:
        size, dfs = self.centres.shape[1], self.dfs
        log_densities = special.gammaln((dfs + size) / 2) - special.gammaln(dfs / 2) - size / 2 * np.log(dfs * math.pi)
        inverses = np.linalg.inv(self.scale_factors).astype(np.float64)
        return inverses, np.log(self.weights) + log_densities - np.linalg.slogdet(self.scale_factors)[1]

    def _component_logpdfs(self, x: Floats) -> Floats:
        inverses, log_densities = self._inverses
        white = inverses @ (x.T - self.centres[..., None])
        distances, dfs = np.einsum("ijk,ijk->ik", white, white), self.dfs[:, None]
        return np.asarray(log_densities[:, None] - (dfs + x.shape[1]) / 2 * np.log1p(distances / dfs))

    def logpdf(self, x: Floats) -> Floats:
        parts = self._component_logpdfs(x)
        top = parts.max(axis=0)
        return np.asarray(top + np.log(np.exp(parts - top).sum(axis=0)))

    def refitted(self, x: Floats, weights: Floats) -> "StudentMixture":
        """By weighted EM, with as many parts as the weights can pay for."""
        weights = np.minimum(weights / np.sort(weights)[-min(_CAPPED, int(np.count_nonzero(weights)))], 1)
        ess, size, count = kish_ess(weights), x.shape[1], len(self.weights) // 2
        weights = weights * (ess / weights.sum())
        shares, centres, roots = self.weights[:count], self.centres[:count], self.scale_factors[:count]
        while len(shares) < min(_MAX_COMPONENTS, count + 2, ess / (_DRAWS_PER_NUMBER * size * (size + 3) / 2)):
            shares, centres, roots = _split(shares, centres, roots, x, weights)
        # The old shape counts for size^2 draws, so that noise in many dimensions cannot spoil a good one.
        anchors, old, memory = centres, roots, 2.0 + size * size
        for _ in range(1 if len(shares) == 1 else _EM_STEPS):
            current = StudentMixture(shares, centres, roots, np.full(len(shares), self.dfs[0]))
            members = special.softmax(current._component_logpdfs(x), axis=0) * weights
            held = members.sum(axis=1)
            shares = (held + _MIN_SHARE * ess) / (ess * (1 + _MIN_SHARE * len(held)))
            centres = (members @ x + size * anchors) / (held + size)[:, None]
            white = np.linalg.inv(old) @ (x.T - centres[..., None])  # so that bad scaling is never squared
            scatter = (white * members[:, None]) @ white.transpose(0, 2, 1) + memory * np.eye(size)
            roots = old @ np.linalg.cholesky(scatter / (held + memory)[:, None, None])
        return StudentMixture.around(shares, centres, roots)


def _split(shares: Floats, centres: Floats, roots: Floats, x: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Halve the largest part, along the direction in which the draws are most skewed."""
    i = int(np.argmax(shares))
    white = np.linalg.solve(roots[i], (x - centres[i]).T)
    white -= (white @ weights / weights.sum())[:, None]
    skew = white @ (weights * np.minimum(np.sum(white * white, axis=0), 20 + 3 * len(white)))
    step = 0.6 * roots[i] @ skew / (np.linalg.norm(skew) or 1.0)
    order = [*range(len(shares)), i]
    shares, centres, roots = shares[order], centres[order], roots[order]
    shares[[i, -1]] /= 2
    centres[[i, -1]] += [step, -step]
    return shares, centres, roots


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture on coordinates in which each group spread is a softplus, rather than an exponential, of its own.

    A spread's posterior is near normal on its own scale and often reaches 0, which gives its log a long left tail.
    """

    mixture: StudentMixture
    places: Ints  # of the spreads
    ratios: Floats  # each one's value at x = 0, over the value below which the softplus turns exponential

    def _softplus_coordinates(self, x: Floats) -> tuple[Floats, Floats]:
        """The mixture's coordinates, which agree with x to first order at 0, and the log Jacobian."""
        moved, size = x.copy(), self.ratios * np.exp(x[:, self.places])
        gain = -np.expm1(-self.ratios) / self.ratios
        bend = np.log(-np.expm1(-size))
        moved[:, self.places] = gain * (size + bend - np.log(np.expm1(self.ratios)))
        return moved, np.sum(np.log(gain * size) - bend, axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        x, gain = self.mixture.draw(count, rng), -np.expm1(-self.ratios) / self.ratios
        size = np.logaddexp(0, np.maximum(x[:, self.places] / gain + np.log(np.expm1(self.ratios)), -600))
        x[:, self.places] = np.log(size / self.ratios)
        return x

    def logpdf(self, x: Floats) -> Floats:
        moved, jacobian = self._softplus_coordinates(x)
        return self.mixture.logpdf(moved) + jacobian

    def refitted(self, x: Floats, weights: Floats) -> "Proposal":
        return replace(self, mixture=self.mixture.refitted(self._softplus_coordinates(x)[0], weights))
