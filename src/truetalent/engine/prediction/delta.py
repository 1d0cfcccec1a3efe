"""The delta method: from the errors of a fit's parameters and effects to those of each row's inputs."""

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.engine.prediction.clouds import Doubt, NormalCloud, Values
from truetalent.engine.prediction.history import pasts_in
from truetalent.engine.prediction.levels import role
from truetalent.engine.prediction.stages import Spread, Stages, data_slot
from truetalent.engine.prediction.unknowns import Approximation
from truetalent.language.graph import PARAMETER, SLOT, ZERO, Node, derivative, leaf, total
from truetalent.language.program import Program

_NEVER = 800.0  # a finite log that is as good as infinite
_LEAST_FREEDOM = 3.0  # that an uncertain population spread can leave
_ENDLESS = 30.0  # an error this large on a log or logit scale says that the estimate has run off to infinity


class Plan:
    """The inputs, the variance that unfitted levels give each, and the derivatives of both."""

    def __init__(self, inputs: tuple[Node, ...]) -> None:
        slopes = [{by: derivative(node, by) for by in sorted(node.unknowns, key=repr)} for node in inputs]
        fresh = [total(d * d for by, d in own.items() if role(by) == "fresh") for own in slopes]
        slopes += [
            {by: derivative(node, by) for by in sorted(node.unknowns, key=repr) if not role(by)} for node in fresh
        ]
        self.keys = [(i, by) for i, own in enumerate(slopes) for by, d in own.items() if d is not ZERO]
        outputs = [*inputs, *(slopes[i][by] for i, by in self.keys)]
        self.pasts = pasts_in(outputs)
        self.program = Program(outputs, self.pasts)


plan_of = lru_cache(maxsize=64)(Plan)


def pair_slot(one: Node, other: Node) -> Node:
    """Stands for the covariance of two fitted levels, with the parameters held."""
    return leaf(SLOT, ("pair", frozenset((one, other))))


class Linearised:
    """Some rows' inputs as straight-line functions of the unknowns. `places` says where those sit in the vector."""

    def __init__(self, stages: Stages, fit: Approximation, values: Values, places: Values, rows: int) -> None:
        self.stages, self.fit, self.values, self.places, self.rows = stages, fit, values, places, rows
        self.size, plan = len(stages.inputs), plan_of(stages.inputs)
        outputs = [np.ravel(x) for x in plan.program(values)]
        self.centre = np.array([np.broadcast_to(x, rows) for x in outputs[: self.size]]).reshape(self.size, rows)
        self.slopes: list[dict[Node, Floats]] = [{} for _ in range(2 * self.size)]
        # A rate of exactly 0 has a log with no slope, and stays 0.
        pinned = {i: np.isinf(x) for i, x in enumerate(self.centre) if stages.linked[i] and np.isinf(x).any()}
        for (i, by), slope in zip(plan.keys, outputs[self.size :], strict=True):
            self.slopes[i][by] = np.where(pinned[i], 0.0, slope) if i in pinned else slope
        for i in pinned:
            self.centre[i] = np.where(pinned[i], np.copysign(_NEVER, self.centre[i]), self.centre[i])
        found = Program(stages.data, pasts_in(stages.data))(values)
        self.data = {data_slot(i): x for i, x in enumerate(found)}
        self.loadings = [self._along(fit.spread, i) for i in range(2 * self.size)]
        self.endless: Bools = np.zeros(rows, bool)

    def _along(self, moves: Floats, i: int, absolute: bool = False) -> Floats:
        """(rows or 1, directions): how an input changes as the unknowns make these moves."""
        size: Callable[[Any], Any] = np.abs if absolute else np.asarray
        own = {by: size(slope) for by, slope in self.slopes[i].items() if role(by) != "fresh"}
        found = np.zeros((1, moves.shape[1]))
        if parameters := [by for by in own if by.op is PARAMETER]:
            design = np.array(np.broadcast_arrays(*(own.pop(by) for by in parameters)))
            found = design.T @ size(moves[[self.places[by] for by in parameters]])
        for by, slope in own.items():
            found = found + slope[:, None] * size(moves[self.places[by]])
        return found

    def cloud(self) -> NormalCloud:
        size, rows = self.size, self.rows
        covariance, fresh = np.zeros((2, size, size, rows))
        for i, j in combinations_with_replacement(range(size), 2):
            one, other = self.slopes[i], self.slopes[j]
            fresh[i, j] = fresh[j, i] = sum(
                d * other[by] for by, d in one.items() if role(by) == "fresh" and by in other
            )
            covariance[i, j] = fresh[i, j] + _dots(self.loadings[i], self.loadings[j])
            for a, b in ((a, b) for a in one if role(a) == "known" for b in other if role(b) == "known"):
                covariance[i, j] += one[a] * other[b] * self.values[pair_slot(a, b)]
            covariance[j, i] = covariance[i, j]
        if "unbounded" in self.fit.estimate.doubts.values():
            self.endless = (np.einsum("iir->ir", covariance - fresh)[list(self.stages.linked)] > _ENDLESS**2).any(
                axis=0
            )
            covariance = np.where(self.endless, fresh, covariance)
        doubts = [self._doubt(spread, covariance, fresh) for spread in self.stages.spreads]
        lean = np.zeros((size, rows))
        if self.fit.lean is not None:
            for i in range(size):
                lean[i] = self._along(self.fit.lean[:, None], i)[:, 0]
        return NormalCloud(self.data, self.centre, covariance, fresh, lean, [doubt for doubt in doubts if doubt])

    def _doubt(self, spread: Spread, covariance: Floats, fresh: Floats) -> Doubt | None:
        """Satterthwaite's degrees of freedom, 2 V² / var(V). For least squares they are exactly n - p."""
        members, scale, power = spread
        known = unfitted = doubt = luck = np.zeros(self.rows)
        if members:
            lead = members[0]
            known, unfitted = covariance[lead, lead] - fresh[lead, lead], fresh[lead, lead]
            doubt = _dots(*[self.loadings[self.size + lead]] * 2) / 2
        inflation, own = 1.0, np.full(self.rows, np.inf)
        if scale is not None and covariance[scale, scale].any():
            n = self.fit.n
            inflation = n / max(n - self.fit.spent([self.stages.inputs[i] for i in members]), 1)
            own = np.maximum(power**2 / (2 * inflation * covariance[scale, scale]), 1)
            luck = np.exp(2 * self.centre[scale] / power)
        elif scale is not None or not doubt.any():
            return None

        def freedom(measured: Floats) -> Floats:
            whole = measured + unfitted
            found = np.nan_to_num(1 / ((measured / whole) ** 2 / own + doubt / whole / whole), nan=1e6)
            found = np.clip(found, np.minimum(own, _LEAST_FREEDOM), 1e6)
            step = 10 ** (np.floor(np.log10(found)) - 2)
            return np.asarray(np.rint(found / step) * step)

        return Doubt(spread, inflation, freedom(known + luck), freedom(known))

    def undetermined(self, cloud: NormalCloud, function: Callable[[Values], list[Floats]]) -> Bools:
        """For each value of the function, the rows in which it changes along a direction that the fit does not."""
        moves = np.zeros((self.size, self.fit.flat.shape[1], self.rows))
        for i, move in enumerate(moves):
            net, gross = (self._along(self.fit.flat, i, absolute) for absolute in (False, True))
            move[:] = np.where(np.abs(net) > 1e-4 * gross, 1e-4 * net, 0).T
        up, down = (
            np.array(np.broadcast_arrays(*function(cloud.at(x)), moves.sum(axis=0))[:-1]) for x in (moves, -moves)
        )
        return np.asarray((np.abs(up - down) > 1e-9 * np.abs(up).sum(axis=0)).any(axis=1))

    def deviations(self, errors: Floats, effects: Floats | None, fresh: Values) -> Floats:
        """(inputs, draws, rows), from draws of the parameters' standard errors, of fitted levels and of fresh slots."""
        found, first = np.zeros((self.size, len(errors), self.rows)), len(self.fit.layout.names)
        for i, deviation in enumerate(found):
            deviation += np.where(self.endless, 0, errors @ self.loadings[i].T)
            for by, slope in self.slopes[i].items():
                if role(by) == "fresh":
                    deviation += slope * fresh[by]
                elif role(by) == "known" and effects is not None:
                    deviation += slope * effects[:, self.places[by] - first]
        return found


def _dots(one: Floats, other: Floats) -> Floats:
    return np.asarray(np.einsum("rd,rd->r", *np.broadcast_arrays(one, other)))
