"""The uncertain inputs of some rows, from a normal approximation or from draws, in the three forms that are asked of
them: an interval, weighted points to integrate over, and random draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Bools, Floats, Ints
from truetalent.engine.effects.summary import bent
from truetalent.engine.layout import distinct
from truetalent.engine.prediction import rules
from truetalent.engine.prediction.stages import Spread, input_slot
from truetalent.language.graph import Node

Values = dict[Node, Any]  # each with rows on its last axis, and points on the one before
Whereabouts = Callable[[Values], list[Floats]]  # a centre and a spread for each outcome, in turn
Points = Iterator[tuple[Ints, Values, Floats]]  # some of the rows, their values, and the weights as (points, 1)

AT_ONCE = 131_072  # points times rows
_STRATA = 1000
_SIDES = np.array([[-1.0], [1.0]])


def taken(values: Values, rows: Any) -> Values:
    return {node: value[..., rows] if np.shape(value)[-1:] > (1,) else value for node, value in values.items()}


class Mean(NamedTuple):
    at: Callable[[Values], Floats]  # its value at each point
    inputs: list[int]  # those that it depends on
    slow: bool


class Doubt(NamedTuple):
    """How well one line's spread is known, row by row. Its errors have the tails of Student's t."""

    spread: Spread
    inflation: float  # of its variances, for the bias of maximum likelihood
    freedom: Floats  # degrees of freedom, for the outcome
    mean_freedom: Floats


def student(freedom: Floats, chance: float) -> Floats:
    """Quantiles of t. Degrees of freedom come rounded, so few are distinct."""
    if not freedom.strides[0] or freedom.min() == freedom.max():
        return np.asarray(special.stdtrit(freedom[:1], chance))
    values, places = np.unique(freedom, return_inverse=True)
    return np.asarray(special.stdtrit(values, chance)[places])


@dataclass(frozen=True)
class NormalCloud:
    data: Values
    centre: Floats  # (inputs, rows)
    expected: Floats  # the same at the estimates, which differ for skewed effects and for parameters at a limit
    covariance: Floats  # (inputs, inputs, rows)
    fresh: Floats | None  # the part of that which is due to levels and times that were not fitted
    doubts: list[Doubt]
    shapes: dict[int, Floats]  # the (2, rows) skewness and kurtosis of the inputs whose effects have any
    sharpness: int  # as in Stages

    def take(self, rows: Ints) -> "NormalCloud":
        """Some rows, for their points."""
        doubts = [doubt._replace(freedom=doubt.freedom[rows]) for doubt in self.doubts]
        centre, covariance = self.centre.take(rows, axis=1), self.covariance.take(rows, axis=2)
        shapes = {i: shape[:, rows] for i, shape in self.shapes.items()}
        return NormalCloud(taken(self.data, rows), centre, centre, covariance, None, doubts, shapes, self.sharpness)

    def at(self, deviations: Floats) -> Values:
        """Deviations are (inputs, points, rows)."""
        return self.data | {input_slot(i): x for i, x in enumerate(self.centre[:, None] + deviations)}

    def certain(self) -> "NormalCloud":
        """With all that was fitted taken as known."""
        covariance = np.zeros(self.covariance.shape) if self.fresh is None else self.fresh
        return replace(self, centre=self.expected, covariance=covariance, doubts=[], shapes={})

    def summary(self, mean: Mean, chance: float) -> list[Floats]:
        """Its value, averaged over what was not fitted, and its values at the likeliest inputs that lie this far out
        on each side. The ends are thus always possible values, and a monotone function of the inputs gets theirs."""
        if self.sharpness > 1:
            return self._drawn_summary(mean, chance)
        (size, rows), middle = self.centre.shape, np.empty(self.centre.shape[1])
        if self.fresh is None:
            middle[:] = mean.at(self.data | {input_slot(i): self.expected[i, None] for i in mean.inputs})
        else:
            counts = np.where(np.einsum("iir->ir", self.fresh) > 0, 21 if size < 4 else 7, 1)
            for part, values, weights in self.certain()._gridded(counts):
                middle[part] = (mean.at(values) * weights).sum(axis=0)
        if len(mean.inputs) > 1:
            factor = _cholesky(self.covariance)
            steps = 0.5 * np.concatenate([factor, -factor], axis=1)
            up, down = np.split(np.broadcast_to(mean.at(self.at(steps)), steps.shape[1:]), 2)
            slopes = np.nan_to_num((up - down) / np.abs(up - down).max(axis=0))
            direction = np.einsum("ijr,jr->ir", factor, slopes / np.maximum(np.linalg.norm(slopes, axis=0), 1))
        values = dict(self.data)
        for i in mean.inputs:
            doubt = next((doubt for doubt in self.doubts if i in doubt.spread.members), None)
            reach = student(doubt.mean_freedom, chance) * np.sqrt(doubt.inflation) if doubt else special.ndtri(chance)
            step = reach * (direction[i] if len(mean.inputs) > 1 else np.sqrt(self.covariance[i, i]))
            values[input_slot(i)] = self.centre[i] + self._bent(i, step * _SIDES)
        one, other = np.broadcast_to(mean.at(values), (2, rows))
        return [middle, np.minimum(np.minimum(one, other), middle), np.maximum(np.maximum(one, other), middle)]

    def _drawn_summary(self, mean: Mean, chance: float) -> list[Floats]:
        """Past a corner no one direction leads to the ends, so they are percentiles, and the value is the average."""
        size, rows = self.centre.shape
        half, found = special.ndtri(rules.scattered(size, _STRATA)), np.empty((3, rows))
        for part in np.array_split(np.arange(rows), 1 + 2 * _STRATA * rows // AT_ONCE):
            cloud = self.take(part)
            values = cloud.drawn(np.einsum("ijr,jk->ikr", _cholesky(cloud.covariance), np.hstack([half, -half])))
            inputs = np.array([values[input_slot(i)] for i in range(size)])
            found[:, part] = DrawnCloud(cloud.data, inputs).summary(mean, chance)
        return list(found)

    def points(self, whereabouts: Whereabouts | None, exact: bool) -> Points:
        """As many points as each row needs, by how far each direction moves an outcome against its own luck."""
        size, rows = self.centre.shape
        sharpness = np.full((size, rows), 0.3)
        if not self.covariance.any():
            sharpness[:] = 0
        elif whereabouts:
            steps = _cholesky(self.covariance)[:, :, None] * np.array([-3.0, -1, 1, 3])[:, None]
            found = whereabouts(self.drawn(steps.reshape(size, -1, rows)))
            found = [np.broadcast_to(x, (4 * size, rows)).reshape(size, 4, rows) for x in found]
            sharpness[:] = 0
            for centre, spread in zip(found[::2], found[1::2], strict=True):
                luck = np.maximum(spread[:, 1:] + spread[:, :-1], 1e-300)
                moves = np.hypot(np.diff(centre, axis=1), 2 * np.diff(spread, axis=1)) / luck
                sharpness = np.fmax(sharpness, np.fmax.reduce(moves, axis=1))
        return self._gridded(rules.enough(sharpness * self.sharpness))

    def _gridded(self, counts: Ints) -> Points:
        size, rows = self.centre.shape
        kinds, firsts = distinct([np.zeros(rows, np.intp), *counts], [1, *(counts.max(axis=1, initial=0) + 1).tolist()])
        for kind, first in enumerate(firsts):
            points, weights = rules.grid(counts[:, first].tolist())
            own, step = np.flatnonzero(kinds == kind), max(1, AT_ONCE // len(weights))
            for part in (own[i : i + step] for i in range(0, len(own), step)):
                cloud = self if len(part) == rows else self.take(part)
                if len(weights) == 1 and not self.doubts:
                    yield part, cloud.at(np.zeros((size, 1, 1))), weights[:, None]
                else:
                    deviations = np.einsum("ijr,jk->ikr", _cholesky(cloud.covariance), points)
                    yield part, cloud.drawn(deviations), weights[:, None]

    def drawn(self, deviations: Floats) -> Values:
        """From normal deviations, which are changed in place to allow for skewed effects and for estimated spreads."""
        for i in self.shapes:
            deviations[i] = self._bent(i, deviations[i])
        for (members, scale, power), inflation, freedom, _ in self.doubts:
            lead = members[0] if scale is None else scale
            variance = np.maximum(self.covariance[lead, lead], 1e-300)
            z = deviations[lead] / np.sqrt(variance)
            if scale is None:
                deviations[members] *= _student_ratio(z, freedom)
                continue
            factor = np.sqrt(inflation / _chi_squared(-np.sign(power) * z, freedom))
            shared = (self.covariance[members, scale] / variance)[:, None] * deviations[scale]
            deviations[members] = shared + factor * (deviations[members] - shared)
            deviations[scale] = power * np.log(factor)
        return self.at(deviations)

    def _bent(self, i: int, deviations: Floats) -> Floats:
        if i not in self.shapes:
            return deviations
        sd = np.sqrt(np.maximum(self.covariance[i, i], 1e-300))
        return np.asarray(sd * bent(deviations / sd, self.shapes[i][0], self.shapes[i][1]))


def _cholesky(covariance: Floats) -> Floats:
    """Row by row, where the matrices may be singular."""
    factor = np.zeros(covariance.shape)
    for j in range(len(factor)):
        rest = covariance[j:, j] - np.einsum("ikr,kr->ir", factor[j:, :j], factor[j, :j])
        live: Bools = rest[0] > 1e-12 * covariance[j, j]
        factor[j:, j] = np.where(live, rest / np.sqrt(np.where(live, rest[0], 1)), 0)
    return factor


def _chi_squared(z: Floats, freedom: Floats) -> Floats:
    """χ² over its freedom, at the same percentile as z: by Wilson and Hilferty's cube, unless the freedom is small."""
    z = np.clip(z, -6, 6)
    found = (1 - 2 / (9 * freedom) + z * np.sqrt(2 / (9 * freedom))) ** 3
    if (few := freedom < 15).any():
        found[:, few] = special.gammaincinv(freedom[few] / 2, special.ndtr(z[:, few])) * 2 / freedom[few]
    return np.asarray(found)


def _student_ratio(z: Floats, freedom: Floats) -> Floats:
    """t/z at the same percentile, by the Cornish-Fisher series."""
    s = z * z
    return np.asarray(
        1
        + (
            (s + 1) / 4
            + ((5 * s * s + 16 * s + 3) / 96 + ((3 * s + 19) * s * s + 17 * s - 15) / 384 / freedom) / freedom
        )
        / freedom
    )


@dataclass(frozen=True)
class DrawnCloud:
    data: Values
    inputs: Floats  # (inputs, draws, rows)

    def _values(self, inputs: Floats) -> Values:
        return self.data | {input_slot(i): x for i, x in enumerate(inputs)}

    def certain(self) -> "DrawnCloud":
        return DrawnCloud(self.data, self.inputs.mean(axis=1, keepdims=True))

    def summary(self, mean: Mean, chance: float) -> list[Floats]:
        inputs = self.inputs[:, :: max(1, self.inputs.shape[1] // _STRATA) if mean.slow else 1]
        found = np.broadcast_to(mean.at(self._values(inputs)), inputs.shape[1:])
        ordered, rank = np.sort(np.ascontiguousarray(found.T)), (1 - chance) * (len(found) - 1)
        nearer, share = int(rank), rank % 1
        further = min(nearer + 1, len(found) - 1)
        low, high = (x[:, nearer] * (1 - share) + x[:, further] * share for x in (ordered, ordered[:, ::-1]))
        return [found.mean(axis=0), low, high]

    def points(self, whereabouts: Whereabouts | None, exact: bool) -> Points:
        """Every draw, or if they need not be `exact`, draws that are evenly spaced in the last outcome's centre."""
        inputs = self.inputs
        if whereabouts and not exact and inputs.shape[1] > 2 * _STRATA:
            centre = np.broadcast_to(whereabouts(self._values(inputs))[-2], inputs.shape[1:])
            ranks = ((np.arange(_STRATA) + 0.5) * len(centre) / _STRATA).astype(np.intp)
            inputs = np.take_along_axis(inputs, np.argsort(centre.T)[:, ranks].T[None], axis=1)
        draws = inputs.shape[1] if len(inputs) else 1
        yield np.arange(inputs.shape[2]), self._values(inputs), np.full((draws, 1), 1 / draws)


Cloud = NormalCloud | DrawnCloud
