"""Several talents of each entity: conjugate marginals joined by a Gaussian copula, and figures made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import COLUMN, Node, leaf, walk
from truetalent.language.program import evaluate
from truetalent.shrinkage.mixture import ConjugateMixture

_POINTS = 1024  # of the rule for a figure's interval, whose ends are then good to about 2% of its width
_VALUES_AT_ONCE = 200_000  # rows times points
_KNOT = 1.96  # the normal score, on each side, at which a marginal's quantile is exact
_JITTER = 1e-9  # lets two statistics be perfectly correlated


@dataclass(frozen=True, eq=False)
class JointRates:
    """For the same rows, each statistic's talent."""

    rates: Mapping[str, ConjugateMixture]
    correlation: Floats  # of their normal scores: (statistics, statistics), or that for each row

    def __len__(self) -> int:
        return len(next(iter(self.rates.values())))

    def take(self, rows: Ints | slice) -> "JointRates":
        correlation = self.correlation if self.correlation.ndim == 2 else self.correlation[rows]
        return JointRates({name: rate.take(rows) for name, rate in self.rates.items()}, correlation)

    def only(self, names: Sequence[str]) -> "JointRates":
        at = np.array([list(self.rates).index(name) for name in names], np.intp)
        return JointRates({name: self.rates[name] for name in names}, self.correlation[..., at[:, None], at])

    def summaries(self, derived: Mapping[str, Node], level: float) -> dict[str, tuple[Floats, Floats, Floats]]:
        """Each statistic and figure with its interval. A figure is its formula at the statistics' means."""
        found = {name: (rate.mean, *rate.interval(level)) for name, rate in self.rates.items()}
        return found | {name: self._figure(node, level) for name, node in derived.items()}

    def at(self, scores: Floats, rows: slice = slice(None)) -> dict[str, Floats]:
        """(rows, points) of each talent, from independent standard normals: (statistics, points), or that by row."""
        correlation = self.correlation if self.correlation.ndim == 2 else self.correlation[rows]
        joined = np.linalg.cholesky(correlation + _JITTER * np.eye(len(self.rates))) @ scores
        talents = {}
        for i, (name, rate) in enumerate(self.rates.items()):
            low, middle, high = self._knots[name][:, rows, None]
            z = joined[..., i, :] / _KNOT
            link = middle + z * (high - low) / 2 + np.abs(z) * np.minimum(np.abs(z), 1) * ((high + low) / 2 - middle)
            talents[name] = rate.family.clip(rate.family.inverse_link(link))
        return talents

    @cached_property
    def _knots(self) -> dict[str, Floats]:
        """Three quantiles of each talent's link. A parabola joins them, and lines from the median carry on beyond."""
        chances = special.ndtr([-_KNOT, 0, _KNOT])
        return {
            name: rate.family.link(rate.family.clip(np.array([rate.quantile(chance) for chance in chances])))
            for name, rate in self.rates.items()
        }

    def _figure(self, node: Node, level: float) -> tuple[Floats, Floats, Floats]:
        """By quasi-Monte Carlo, on the same points for every row. NaN where the formula has no value."""
        used = self.only([part.label for part in walk([node]) if part.op is COLUMN])
        value = evaluate(node, {leaf(COLUMN, name): rate.mean for name, rate in used.rates.items()})
        ends, step = np.empty((2, len(self))), _VALUES_AT_ONCE // _POINTS
        places = np.array([1 - level, 1 + level]) / 2 * _POINTS - 0.5
        for rows in (slice(start, start + step) for start in range(0, len(self), step)):
            talents = used.at(normal_points(len(used.rates), _POINTS), rows)
            values = evaluate(node, {leaf(COLUMN, name): x for name, x in talents.items()})
            values = np.sort(values, axis=1)[
                :, np.clip([np.floor(places), np.ceil(places)], 0, _POINTS - 1).astype(int)
            ]
            with np.errstate(invalid="ignore"):
                ends[:, rows] = (values[:, 0] + places % 1 * (values[:, 1] - values[:, 0])).T
        value = np.where(np.isfinite(value), value, np.nan)
        return value, np.minimum(ends[0], value), np.maximum(ends[1], value)


@cache
def normal_points(dimensions: int, count: int) -> Floats:
    """(dimensions, count) standard normals: a Latin hypercube of mirrored pairs, turned to be exactly uncorrelated."""
    rng, scores = np.random.default_rng(0), special.ndtri((np.arange(count // 2) + 0.5) / count)
    half = np.array([rng.permutation(scores) * rng.choice([-1, 1], len(scores)) for _ in range(dimensions)])
    points = np.hstack([half, -half])
    return np.asarray(np.linalg.solve(np.linalg.cholesky(points @ points.T / count), points))
