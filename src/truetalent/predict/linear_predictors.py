"""The distribution of some rows' linear predictors: Student's t, skewed as the effects are, or drawn.

Each gives an interval, weighted points to integrate over, and random draws.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Bools, Floats, Ints
from truetalent.mixed.conditional_effects import cornish_fisher
from truetalent.numerics import quadrature
from truetalent.numerics.codes import factorize
from truetalent.predict.linearisation import EstimatedScale, input_slot
from truetalent.predict.outcomes import Values, student_quantile, values_in_rows

LocationsAndScales = Callable[[Values], list[Floats]]  # a centre and a spread for each outcome, in turn
Points = Iterator[tuple[Ints, Values, Floats]]  # some of the rows, their values, and the weights as (points, 1)

MAX_BLOCK_ELEMENTS = 131_072  # points times rows
_STRATA = 1000  # draws that stand for all of a posterior's where the work for each is heavy
_UNKNOWN_SHARPNESS = 0.3  # assumed of a bare density, which has no centre and spread to measure it by
_PROBES = np.array([-3.0, -1, 1, 3])  # in sds, where sharpness is measured
_FEW_INPUTS, _FINE, _COARSE = 3, 21, 7  # up to so many, each unfitted input of a mean gets the finer count of points
_LEVEL_VARIANCES, _LEVEL_POINTS = (0, 0.1), np.array([1, 3, 7])  # points for a fitted level, up to and past these
_SINGULAR = 1e-12  # a pivot that is this share of its variance is rounding
_FEW_DF = 15  # below this, Wilson and Hilferty's cube is poor in the tails
_MAX_STRETCH = 4.0  # of a normal deviate into a t's. Past it, t's tails would overflow a count through its log
_SIDES = np.array([[-1.0], [1.0]])


class MeanFunction(NamedTuple):
    at: Callable[[Values], Floats]  # its value at each point
    inputs: list[int]  # those that it depends on
    slow: bool


class SharedScale(NamedTuple):
    """A line's luck and the error of its location, with one chi-squared factor that makes their sum Student's t."""

    inputs: EstimatedScale
    df: Floats  # in each row


class FittedLevels(NamedTuple):
    """What all the levels, fitted or not, leave uncertain at the estimates. It moves a mean whose link is curved."""

    covariance: Floats
    shapes: dict[int, Floats]
    linked: tuple[bool, ...]  # as in Linearisation


class Ceiling(NamedTuple):
    """In each row, an input is the log of the events expected in a level's fitted rows, plus a remainder."""

    counts: Floats  # the events seen there
    logs: Floats  # that log, at the centre
    share: Floats  # the remainder's sd over the input's; NaN where the level sets no ceiling

    def highest(self, z: Floats, deviations: Floats) -> Floats:
        """The most that these deviations, which lie z normal sds up, can be. Jeffreys's gamma is Wilson and Hilferty's
        cube, and it starts from the events expected where the other levels raise those above the count."""
        shape = np.maximum(self.counts, np.exp(self.logs)) + 0.5
        events = shape * (1 - 1 / (9 * shape) + np.maximum(z, 0) / np.sqrt(9 * shape)) ** 3
        return np.asarray(np.log(events) - self.logs + self.share * np.maximum(deviations, 0))


@dataclass(frozen=True)
class NormalPredictors:
    """A fit's: jointly normal in each row, if the spreads were known."""

    data: Values
    centre: Floats  # (inputs, rows)
    expected: Floats  # the same at the estimates, which differ for skewed effects and for uncertain spreads
    covariance: Floats  # (inputs, inputs, rows)
    fresh: Floats | None  # at the estimates, the part of that which is due to levels and times that were not fitted
    df: dict[int, Floats]  # in each row, of the inputs that uncertain spreads make Student's t
    scales: list[SharedScale]
    shapes: dict[int, Floats]  # the (2, rows) skewness and kurtosis of the inputs whose effects have any
    sharpness: int  # as in Linearisation
    fitted_levels: FittedLevels | None = None
    ceilings: dict[int, list[Ceiling]] = field(default_factory=dict)

    def take(self, rows: Ints) -> "NormalPredictors":
        """Some rows, for their points."""
        df, scales = (
            {i: df[rows] for i, df in self.df.items()},
            [scale._replace(df=scale.df[rows]) for scale in self.scales],
        )
        centre, covariance = self.centre.take(rows, axis=1), self.covariance.take(rows, axis=2)
        shapes = {i: shape[:, rows] for i, shape in self.shapes.items()}
        ceilings = {i: [Ceiling(*(x[rows] for x in one)) for one in own] for i, own in self.ceilings.items()}
        data = values_in_rows(self.data, rows)
        return NormalPredictors(
            data, centre, centre, covariance, None, df, scales, shapes, self.sharpness, ceilings=ceilings
        )

    def at(self, deviations: Floats) -> Values:
        """Deviations are (inputs, points, rows)."""
        return self.data | {input_slot(i): x for i, x in enumerate(self.centre[:, None] + deviations)}

    def certain(self) -> "NormalPredictors":
        """With all that was fitted taken as known."""
        covariance = np.zeros(self.covariance.shape) if self.fresh is None else self.fresh
        return replace(self, centre=self.expected, covariance=covariance, df={}, scales=[], shapes={}, ceilings={})

    def summary(self, mean: MeanFunction, chance: float) -> list[Floats]:
        """Its value, averaged over the effects, and its values at the likeliest inputs that lie this far out
        on each side. The ends are thus always possible values, and a monotone function of the inputs gets theirs."""
        if self.sharpness > 1:
            return self._drawn_summary(mean, chance)
        rows, middle = self.centre.shape[1], self._average(mean)
        if len(mean.inputs) > 1:
            factor = _cholesky(self.covariance)
            steps = 0.5 * np.concatenate([factor, -factor], axis=1)
            up, down = np.split(np.broadcast_to(mean.at(self.at(steps)), steps.shape[1:]), 2)
            slopes = np.nan_to_num((up - down) / np.abs(up - down).max(axis=0))
            direction = np.einsum("ijr,jr->ir", factor, slopes / np.maximum(np.linalg.norm(slopes, axis=0), 1))
        values = dict(self.data)
        for i in mean.inputs:
            z = special.ndtri(chance)
            step = z * (direction[i] if len(mean.inputs) > 1 else np.sqrt(self.covariance[i, i]))
            normal = step * _SIDES
            ends = self._cornish_fisher(i, normal)
            ends = ends * (student_quantile(self.df[i], chance) / z) if i in self.df else ends
            values[input_slot(i)] = self.centre[i] + self._capped(i, normal, ends)
        one, other = np.broadcast_to(mean.at(values), (2, rows))
        return [middle, np.minimum(np.minimum(one, other), middle), np.maximum(np.maximum(one, other), middle)]

    def _average(self, mean: MeanFunction) -> Floats:
        """At the estimates of the parameters, over the levels that were not fitted, and any others that move it."""
        (size, rows), levels = self.centre.shape, self.fitted_levels
        levels = levels if levels and any(levels.linked[i] for i in mean.inputs) else None
        if not levels and self.fresh is None:
            value = mean.at(self.data | {input_slot(i): self.expected[i, None] for i in mean.inputs})
            return np.asarray(np.broadcast_to(value, (1, rows))[0])
        given, counts, average = self.certain(), np.ones((size, rows), np.intp), np.empty(rows)
        if levels:
            given = replace(given, covariance=levels.covariance, shapes=levels.shapes)
            for i in mean.inputs:
                counts[i] = _LEVEL_POINTS[np.searchsorted(_LEVEL_VARIANCES, levels.covariance[i, i])]
        if self.fresh is not None:
            counts[np.einsum("iir->ir", self.fresh) > 0] = _FINE if size <= _FEW_INPUTS else _COARSE
        for part, values, weights in given._gridded(counts):
            average[part] = (mean.at(values) * weights).sum(axis=0)
        return average

    def _drawn_summary(self, mean: MeanFunction, chance: float) -> list[Floats]:
        """Past a kink no one direction leads to the ends, so they are percentiles, and the value is the average."""
        size, rows = self.centre.shape
        half, summaries = special.ndtri(quadrature.kronecker_points(size, _STRATA)), np.empty((3, rows))
        for part in np.array_split(np.arange(rows), 1 + 2 * _STRATA * rows // MAX_BLOCK_ELEMENTS):
            predictors = self.take(part)
            values = predictors.drawn(
                np.einsum("ijr,jk->ikr", _cholesky(predictors.covariance), np.hstack([half, -half]))
            )
            inputs = np.array([values[input_slot(i)] for i in range(size)])
            summaries[:, part] = SampledPredictors(predictors.data, inputs).summary(mean, chance)
        return list(summaries)

    def points(self, location_scale: LocationsAndScales | None, exact: bool) -> Points:
        """As many points as each row needs, by how far each direction moves an outcome against its own luck."""
        size, rows = self.centre.shape
        sharpness = np.full((size, rows), _UNKNOWN_SHARPNESS)
        if not self.covariance.any():
            sharpness[:] = 0
        elif location_scale:
            steps = _cholesky(self.covariance)[:, :, None] * _PROBES[:, None]
            probed = location_scale(self.drawn(steps.reshape(size, -1, rows)))
            probed = [np.broadcast_to(x, (4 * size, rows)).reshape(size, 4, rows) for x in probed]
            sharpness[:] = 0
            for centre, scale in zip(probed[::2], probed[1::2], strict=True):
                luck = np.maximum(scale[:, 1:] + scale[:, :-1], 1e-300)
                moves = np.sqrt((np.diff(centre, axis=1) / luck) ** 2 + (2 * np.diff(scale, axis=1) / luck) ** 2)
                sharpness = np.fmax(sharpness, np.fmax.reduce(moves, axis=1))
        return self._gridded(quadrature.points_needed(sharpness * self.sharpness))

    def _gridded(self, counts: Ints) -> Points:
        """Gauss-Hermite product rules with these (inputs, rows) counts of points, for like rows together."""
        size, rows = self.centre.shape
        kinds, firsts = factorize(
            [np.zeros(rows, np.intp), *counts], [1, *(counts.max(axis=1, initial=0) + 1).tolist()]
        )
        for kind, first in enumerate(firsts):
            points, weights = quadrature.product_rule(counts[:, first].tolist())
            alike, step = np.flatnonzero(kinds == kind), max(1, MAX_BLOCK_ELEMENTS // len(weights))
            for part in (alike[i : i + step] for i in range(0, len(alike), step)):
                predictors = self if len(part) == rows else self.take(part)
                if len(weights) == 1 and not self.scales:
                    yield part, predictors.at(np.zeros((size, 1, 1))), weights[:, None]
                else:
                    deviations = np.einsum("ijr,jk->ikr", _cholesky(predictors.covariance), points)
                    yield part, predictors.drawn(deviations), weights[:, None]

    def drawn(self, deviations: Floats) -> Values:
        """From normal deviations, which are changed in place to allow for skewed effects and for estimated spreads."""
        normal = {i: deviations[i].copy() for i in self.ceilings}
        for i in self.shapes:
            deviations[i] = self._cornish_fisher(i, deviations[i])
        alone = dict(self.df)
        for (scale, power, location), df in self.scales:
            variance = np.maximum(self.covariance[scale, scale], 1e-300)
            factor = _chi_squared(-np.sign(power) * deviations[scale] / np.sqrt(variance), df) ** -0.5
            if location is not None:
                shared = self.covariance[location, scale] / variance * deviations[scale]
                deviations[location] = shared + factor * (deviations[location] - shared)
            deviations[scale] = power * np.log(factor)
            alone = {i: df for i, df in alone.items() if i not in (scale, location)}
        for i, df in alone.items():
            z = deviations[i] / np.sqrt(np.maximum(self.covariance[i, i], 1e-300))
            deviations[i] *= np.minimum(_student_ratio(z, df), _MAX_STRETCH)
        for i, before in normal.items():
            deviations[i] = self._capped(i, before, deviations[i])
        return self.at(deviations)

    def _capped(self, i: int, normal: Floats, deviations: Floats) -> Floats:
        """The deviations that were made from these normal ones, held under the input's ceilings."""
        capped = deviations
        for ceiling in self.ceilings.get(i, []):
            z = normal / np.sqrt(np.maximum(self.covariance[i, i], 1e-300))
            capped = np.fmin(capped, ceiling.highest(z, deviations))
        return capped

    def _cornish_fisher(self, i: int, deviations: Floats) -> Floats:
        if i not in self.shapes:
            return deviations
        sd = np.sqrt(np.maximum(self.covariance[i, i], 1e-300))
        return np.asarray(sd * cornish_fisher(deviations / sd, self.shapes[i][0], self.shapes[i][1]))


def _cholesky(covariance: Floats) -> Floats:
    """Row by row, where the matrices may be singular."""
    factor = np.zeros(covariance.shape)
    for j in range(len(factor)):
        rest = covariance[j:, j] - np.einsum("ikr,kr->ir", factor[j:, :j], factor[j, :j])
        live: Bools = rest[0] > _SINGULAR * covariance[j, j]
        factor[j:, j] = np.where(live, rest / np.sqrt(np.where(live, rest[0], 1)), 0)
    return factor


def _chi_squared(z: Floats, df: Floats) -> Floats:
    """χ² over its freedom, at the same percentile as z: by Wilson and Hilferty's cube, unless the freedom is small."""
    z = np.clip(z, -6, 6)
    ratio = (1 - 2 / (9 * df) + z * np.sqrt(2 / (9 * df))) ** 3
    few = df < _FEW_DF
    if few.any():
        ratio[:, few] = special.gammaincinv(df[few] / 2, special.ndtr(z[:, few])) * 2 / df[few]
    return np.asarray(ratio)


def _student_ratio(z: Floats, df: Floats) -> Floats:
    """t/z at the same percentile, by the Cornish-Fisher series."""
    s = z * z
    return np.asarray(
        1 + ((s + 1) / 4 + ((5 * s * s + 16 * s + 3) / 96 + ((3 * s + 19) * s * s + 17 * s - 15) / 384 / df) / df) / df
    )


@dataclass(frozen=True)
class SampledPredictors:
    """A posterior's: their value at each draw."""

    data: Values
    inputs: Floats  # (inputs, draws, rows)

    def _values(self, inputs: Floats) -> Values:
        return self.data | {input_slot(i): x for i, x in enumerate(inputs)}

    def certain(self) -> "SampledPredictors":
        return SampledPredictors(self.data, self.inputs.mean(axis=1, keepdims=True))

    def summary(self, mean: MeanFunction, chance: float) -> list[Floats]:
        inputs = self.inputs[:, :: max(1, self.inputs.shape[1] // _STRATA) if mean.slow else 1]
        means = np.broadcast_to(mean.at(self._values(inputs)), inputs.shape[1:])
        ordered, rank = np.sort(np.ascontiguousarray(means.T)), (1 - chance) * (len(means) - 1)
        nearer, share = int(rank), rank % 1
        further = min(nearer + 1, len(means) - 1)
        low, high = (x[:, nearer] * (1 - share) + x[:, further] * share for x in (ordered, ordered[:, ::-1]))
        return [means.mean(axis=0), low, high]

    def points(self, location_scale: LocationsAndScales | None, exact: bool) -> Points:
        """Every draw, or if they need not be `exact`, draws that are evenly spaced in the last outcome's centre."""
        inputs = self.inputs
        if location_scale and not exact and inputs.shape[1] > 2 * _STRATA:
            centre = np.broadcast_to(location_scale(self._values(inputs))[-2], inputs.shape[1:])
            ranks = ((np.arange(_STRATA) + 0.5) * len(centre) / _STRATA).astype(np.intp)
            inputs = np.take_along_axis(inputs, np.argsort(centre.T)[:, ranks].T[None], axis=1)
        draws = inputs.shape[1] if len(inputs) else 1
        yield np.arange(inputs.shape[2]), self._values(inputs), np.full((draws, 1), 1 / draws)


PredictorDistribution = NormalPredictors | SampledPredictors
