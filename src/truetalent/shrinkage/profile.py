"""The profile likelihood of t, the log of the ballast, interpolated between nodes by Hermite cubics.

One trace gives the profile interval and, with a prior and Laplace's approximation across the profile, the posterior.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.numerics.quadrature import gauss_rule


class ProfileMaximum(NamedTuple):
    """The maximum of the likelihood, and the ends of the interval of t. Each is infinite if the profile never turns."""

    t: float
    low: float
    high: float
    theta: Floats  # always finite: at the last node, if t is not


class ProfileLikelihood(NamedTuple):
    thetas: Floats  # (nodes, parameters), by rising t
    logliks: Floats  # of the log-likelihood
    slopes: Floats  # its derivative along the profile
    covariances: Floats  # of the other parameters, at each node
    log_widths: Floats  # how much of the parameter space each node stands for
    polished: ProfileMaximum | None = None  # `profile`, maximised to full precision

    def maximum(self, level: float) -> ProfileMaximum:
        t, u = self.thetas[:, 0], np.linspace(0, 1, 64, endpoint=False)
        step, low, high = np.diff(t)[:, None], self.logliks[:-1, None], self.logliks[1:, None]
        # Hermite's cubic, with its slopes limited so that a flat tail grows no bump.
        rise = high - low
        first, last = self.slopes[:-1, None] * step, self.slopes[1:, None] * step
        shrink = np.where(first * last > 0, np.minimum(1, 3 * abs(rise) / np.maximum(np.hypot(first, last), 1e-300)), 1)
        curve = low + u * rise + u * (1 - u) * ((1 - u) * (first * shrink - rise) - u * (last * shrink - rise))
        t, curve = np.append(t[:-1, None] + u * step, t[-1]), np.append(curve, self.logliks[-1])
        top = curve.max()
        best = np.inf if curve[-1] > top - 1e-9 else -np.inf if curve[0] > top - 1e-9 else t[curve.argmax()]
        if np.isfinite(best):  # where the slope of the curve passes 0
            near = slice(curve.argmax() - 1, curve.argmax() + 2)
            best = np.interp(0, -np.diff(curve[near]) / np.diff(t[near]), (t[near][1:] + t[near][:-1]) / 2)
        above = curve - top + special.ndtri((1 + level) / 2) ** 2 / 2
        i, j = np.flatnonzero(above >= 0)[[0, -1]]
        left = np.interp(0, above[[i - 1, i]], t[[i - 1, i]]) if i else -np.inf
        right = np.interp(0, above[[j + 1, j]], t[[j + 1, j]]) if j + 1 < len(t) else np.inf
        return ProfileMaximum(float(best), float(left), float(right), self.at(np.array([best]), self.thetas)[0])

    def posterior(self, log_prior: Floats, even: float) -> tuple[Floats, Floats]:
        """A few values of t and their weights: Gauss's rule for its posterior, on the scale logistic(even - t)."""
        t = self.thetas[:, 0]
        mass = special.softmax(self.logliks + self.log_widths + log_prior)
        mean = mass @ t
        sd = np.sqrt(mass @ (t - mean) ** 2)
        even = min(even, float(mean) + 1)
        x = special.expit(even - t)
        count = min(1 + int(np.searchsorted([0.02, 0.15, 0.35, 0.6], sd)), int(np.count_nonzero(mass > 1e-6)))
        if count == 1:
            return np.array([mean]), np.ones(1)
        nodes, weights = gauss_rule(x, mass, count)
        return even - special.logit(nodes), weights

    def with_prior_on(self, j: int, sd: float) -> "ProfileLikelihood":
        """With a Normal(0, sd) prior on the parameter after t numbered j. The profile stays that of the likelihood."""
        pull, value = self.covariances[:, j], self.thetas[:, 1 + j]
        total = sd**2 + pull[:, j]
        thetas = np.column_stack([self.thetas[:, 0], self.thetas[:, 1:] - pull * (value / total)[:, None]])
        covariances = self.covariances - pull[:, None] * pull[..., None] / total[:, None, None]
        log_widths = self.log_widths - (value**2 / total + np.log(total)) / 2
        return self._replace(thetas=thetas, covariances=covariances, log_widths=log_widths)

    def at(self, t: Floats, values: Floats) -> Floats:
        """Something known at each node, interpolated."""
        place = np.interp(t, self.thetas[:, 0], np.arange(len(values)))
        share = np.maximum(1 - np.abs(place[:, None] - np.arange(len(values))), 0)
        return np.tensordot(share, values, 1)
