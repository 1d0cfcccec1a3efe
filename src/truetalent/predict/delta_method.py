"""The delta method: from the covariance of a fit's parameters and effects to that of each row's linear predictors."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.fitting.uncertainty import MAX_DF
from truetalent.language.graph import LEVEL, PARAMETER, SLOT, ZERO, Node, derivative, leaf
from truetalent.language.program import Program
from truetalent.predict.history import pasts_in
from truetalent.predict.levels import slot_kind
from truetalent.predict.linear_predictors import Ceiling, FittedLevels, NormalPredictors, SharedScale
from truetalent.predict.linearisation import Linearisation, data_slot
from truetalent.predict.outcomes import Values
from truetalent.predict.unknowns import CANCELLED, NormalApproximation

_INFINITE_LOG = 800.0  # a finite log that is as good as infinite
_NULL_STEP = 1e-4  # along an undetermined direction: small enough to be linear, and far above rounding
_UNCHANGED = 1e-9  # a relative change over that step that is only rounding
_UNBOUNDED_SD = 30.0  # an error this large on a log or logit scale says that the estimate has run off to infinity

Slopes = dict[Node, Floats]  # one input's derivatives, by each unknown


class GradientProgram:
    """The inputs, their derivatives, and then the data."""

    def __init__(self, inputs: tuple[Node, ...], data: tuple[Node, ...]) -> None:
        slopes = [{by: derivative(node, by) for by in sorted(node.unknowns, key=repr)} for node in inputs]
        self.keys = [(i, by) for i, partials in enumerate(slopes) for by, d in partials.items() if d is not ZERO]
        outputs = [*inputs, *(slopes[i][by] for i, by in self.keys), *data]
        self.fresh = [by for by in dict.fromkeys(by for _, by in self.keys) if slot_kind(by) == "fresh"]
        self.pasts = pasts_in(outputs)
        self.program = Program(outputs, self.pasts)


gradient_program = lru_cache(maxsize=64)(GradientProgram)


def pair_slot(one: Node, other: Node) -> Node:
    """Stands for the covariance of two fitted levels, with the parameters held: a row for `each_effects`."""
    return leaf(SLOT, ("pair", frozenset((one, other))))


class DeltaMethod:
    """Some rows' inputs as straight-line functions of the unknowns. `places` says where those sit in the vector."""

    def __init__(
        self, linearisation: Linearisation, fit: NormalApproximation, values: Values, places: Values, rows: int
    ) -> None:
        self.linearisation, self.fit, self.values, self.places, self.rows = linearisation, fit, values, places, rows
        self.size, self.compiled = len(linearisation.inputs), gradient_program(linearisation.inputs, linearisation.data)
        self.computed = self.compiled.program(values)
        self.inputs = dict(zip(linearisation.inputs, self.computed, strict=False))
        data = self.computed[self.size + len(self.compiled.keys) :]
        self.data = {data_slot(i): _at(x, 0) for i, x in enumerate(data)}
        self.centre, self.slopes = self._line(self.computed, 0)
        self.unbounded: Bools = np.zeros(rows, bool)
        self.loadings = [self.along(fit.covariance_factor, slopes) for slopes in self.slopes]
        if len(weights := fit.uncertainty.rival_weights):
            self._mix_rivals(weights)

    def _mix_rivals(self, weights: Floats) -> None:
        """Give each input the mean and variance of a mixture over the optima, by a loading for each of them."""
        best = self._line(self.computed, -1)[0]
        gaps = np.array([best, *(self._line(self.computed, 1 + k)[0] for k in range(len(weights)))]) - best
        gaps, weights = np.where(np.isfinite(gaps), gaps, 0), np.append(1 - weights.sum(), weights)
        mean = np.tensordot(weights, gaps, 1)
        self.centre += mean
        for i, own in enumerate(self.loadings):
            between = np.sqrt(weights)[:, None] * (gaps[:, i] - mean[i])
            self.loadings[i] = np.vstack([np.broadcast_to(own, (len(own), self.rows)), between])

    def _line(self, computed: list[Floats], vector: int) -> tuple[Floats, list[Slopes]]:
        """The inputs and their slopes, at one of the vectors that the program was run on."""
        centre = np.empty((self.size, self.rows))
        slopes: list[Slopes] = [{} for _ in range(self.size)]
        for (i, by), slope in zip(self.compiled.keys, computed[self.size :], strict=False):
            slopes[i][by] = _at(slope, vector)
        for i, x in enumerate(_at(x, vector) for x in computed[: self.size]):
            centre[i] = x
            if self.linearisation.linked[i] and np.isinf(x).any():  # a rate of exactly 0 stays so
                centre[i] = np.clip(x, -_INFINITE_LOG, _INFINITE_LOG)
                slopes[i] = {by: np.where(np.isinf(x), 0.0, slope) for by, slope in slopes[i].items()}
        return centre, slopes

    def along(self, moves: Floats, slopes: Slopes, absolute: bool = False) -> Floats:
        """(directions, rows or 1): how an input changes as the unknowns make these moves."""
        size: Callable[[Any], Any] = np.abs if absolute else np.asarray
        partials = {by: size(slope) for by, slope in slopes.items() if slot_kind(by) != "fresh"}
        parameters = [by for by in partials if by.op is PARAMETER]
        design = np.empty((len(parameters), max((len(partials[by]) for by in parameters), default=1)))
        for row, by in zip(design, parameters, strict=True):
            row[:] = partials.pop(by)
        change = size(moves[[self.fit.layout.places[by.label] for by in parameters]]).T @ design
        for by, slope in partials.items():
            change = change + slope * size(moves.take(self.places[by], axis=0)).T
        return np.asarray(change)

    def _fitted_levels(self, one: Slopes, other: Slopes, vector: int) -> Any:
        """Their part in the covariance of two inputs, with the parameters held."""
        pairs = product(*([by for by in slopes if slot_kind(by) == "known"] for slopes in (one, other)))
        return sum(one[a] * other[b] * self.values[pair_slot(a, b)][vector] for a, b in pairs)

    def _unfitted_levels(self, one: Slopes, other: Slopes) -> Any:
        return sum(one[z] * other[z] for z in self.compiled.fresh if z in one and z in other)

    def predictors(self) -> NormalPredictors:
        """Their covariance adds that of the parameters, of fitted levels given those, and of unfitted levels."""
        size, slopes = self.size, self.slopes
        expected, estimated = self._line(self.computed, -1) if len(self.fit.vectors) > 1 else (self.centre, slopes)
        covariance = np.empty((size, size, self.rows))
        fresh = np.zeros(covariance.shape) if self.compiled.fresh else None
        for i, j in combinations_with_replacement(range(size), 2):
            levels = self._fitted_levels(slopes[i], slopes[j], 0) + self._unfitted_levels(slopes[i], slopes[j])
            np.add(_dots(self.loadings[i], self.loadings[j]), levels, out=covariance[i, j])
            if i != j:
                covariance[j, i] = covariance[i, j]
            if fresh is not None:
                fresh[i, j] = fresh[j, i] = self._unfitted_levels(estimated[i], estimated[j])
        if self.fit.has_run_off:
            kept = 0.0 if fresh is None else fresh
            variances = np.einsum("iir->ir", covariance - kept)[np.array(self.linearisation.linked, bool)]
            self.unbounded = (variances > _UNBOUNDED_SD**2).any(axis=0)
            covariance = np.where(self.unbounded, kept, covariance)
        df, scales = self._degrees_of_freedom(np.einsum("iir->ir", covariance))
        shapes, sharpness = self._shapes(covariance, slopes, 0), self.linearisation.sharpness
        predictors = NormalPredictors(
            self.data, self.centre, expected, covariance, fresh, df, scales, shapes, sharpness
        )
        fitted_levels = self._levels_at_estimates(estimated, fresh)
        return replace(predictors, fitted_levels=fitted_levels, ceilings=self._ceilings(covariance))

    def _ceilings(self, covariance: Floats) -> dict[int, list[Ceiling]]:
        """For each input that has a link, one from each of its levels whose own counts are known."""
        known = self.fit.uncertainty.ceilings
        ceilings: dict[int, list[Ceiling]] = {}
        for i, slopes in enumerate(self.slopes):
            if not (known and self.linearisation.linked[i]):
                continue
            shared = np.broadcast_to(self.along(known.covariances.T, slopes), (len(known.places), self.rows))
            for by in (by for by in slopes if slot_kind(by) == "known"):
                places = np.broadcast_to(self.places[by], self.rows)
                level = np.searchsorted(known.places[:-1], places)
                rest = covariance[i, i] - 2 * shared[level, np.arange(self.rows)] + known.variances[level]
                share = np.where(known.places[level] == places, np.sqrt(np.abs(rest) / covariance[i, i]), np.nan)
                ceilings.setdefault(i, []).append(Ceiling(known.counts[level], known.logs[level], share))
        return ceilings

    def _levels_at_estimates(self, estimated: list[Slopes], fresh: Floats | None) -> FittedLevels | None:
        """None unless some input has a link, and some has a fitted level to average over."""
        slopes = [
            {by: x for by, x in own.items() if slot_kind(by) == "known" and self.fit.is_averaged(by.label[1])}
            for own in estimated
        ]
        if not (any(slopes) and any(self.linearisation.linked)):
            return None
        covariance = np.zeros((self.size, self.size, self.rows))
        for i, j in combinations_with_replacement(range(self.size), 2):
            covariance[i, j] = covariance[j, i] = self._fitted_levels(slopes[i], slopes[j], -1)
        covariance += 0 if fresh is None else fresh
        return FittedLevels(covariance, self._shapes(covariance, slopes, -1), self.linearisation.linked)

    def _degrees_of_freedom(self, variances: Floats) -> tuple[dict[int, Floats], list[SharedScale]]:
        """Those of each input that is not as good as normal, and those of each outcome whose luck is estimated."""
        uncertainty, (centres, changes) = self.fit.uncertainty, self._at_nodes()
        dfs = {i: uncertainty.df(variances[i], changes[:, i]) for i in range(self.size)}
        scales = []
        for spread in (spread for spread in self.linearisation.scales if variances[spread.scale].any()):
            scale, power, location = spread
            if not len(changes):  # with no nodes, every variance has the same freedom
                scales.append(SharedScale(spread, dfs[scale]))
                continue
            variance = np.exp(2 / power * self.centre[scale])
            change = np.exp(2 / power * centres[:, scale]) - variance
            if location is not None:
                variance, change = variance + variances[location], change + changes[:, location]
            scales.append(SharedScale(spread, uncertainty.df(variance, change)))
        return {i: df for i, df in dfs.items() if (df if len(changes) else df[:1]).min() < MAX_DF}, scales

    def _at_nodes(self) -> tuple[Floats, Floats]:
        """(nodes, inputs, rows): the inputs with the spreads at each node, and how much their variances then change."""
        centres, changes = np.empty((2, len(self.fit.nodes), self.size, self.rows))
        if not self.fit.nodes:
            return centres, changes
        thetas, spreads = np.array([node.theta for node in self.fit.nodes]), self.fit.uncertainty.spreads
        values = {node: x[:1] if np.ndim(x) == 2 else x for node, x in self.values.items()}
        for by in (by for by in values if by.op in (PARAMETER, LEVEL)):
            places = np.atleast_1d(self.fit.layout.places[by.label] if by.op is PARAMETER else self.places[by])
            if spreads[places].any():
                values[by] = thetas[:, places]

        def variance(loadings: Floats, slopes: Slopes, vector: int) -> Any:
            levels = self._fitted_levels(slopes, slopes, vector) + self._unfitted_levels(slopes, slopes)
            return _dots(loadings, loadings) + levels

        computed, locations = self.compiled.program(values), self.fit.uncertainty.locations
        for k, node in enumerate(self.fit.nodes):
            centres[k], slopes = self._line(computed, k)
            for i, own in enumerate(slopes):
                changes[k, i] = variance(self.along(node.covariance_factor, own), own, 1 + k)
        for i, own in enumerate(self.slopes):
            changes[:, i] -= variance(self.loadings[i][:locations], own, 0)
        return centres, changes

    def _shapes(self, covariance: Floats, slopes: list[Slopes], vector: int) -> dict[int, Floats]:
        """Third and fourth cumulants add, over the fitted levels whose partials quadrature knows them."""
        shapes: dict[int, Floats] = {}
        effects = self.fit.each_effects[vector] if self.fit.effects else None
        if effects and effects.skew.any():
            for i, by in ((i, by) for i, own in enumerate(slopes) for by in own if slot_kind(by) == "known"):
                share = slopes[i][by] * np.sqrt(self.values[pair_slot(by, by)][vector] / covariance[i, i])
                levels = self.places[by] - len(self.fit.layout.names)
                cumulants = np.nan_to_num([share**3 * effects.skew[levels], share**4 * effects.kurtosis[levels]])
                shapes[i] = shapes.get(i, 0) + cumulants
        return shapes

    def undetermined(self, predictors: NormalPredictors, function: Callable[[Values], list[Floats]]) -> Bools:
        """For each value of the function, the rows in which it changes along a direction that the fit does not."""
        moves = np.zeros((self.size, self.fit.null_space.shape[1], self.rows))
        for slopes, move in zip(self.slopes, moves, strict=True):
            net, gross = (self.along(self.fit.null_space, slopes, absolute) for absolute in (False, True))
            move[:] = np.where(np.abs(net) > CANCELLED * gross, _NULL_STEP * net, 0)
        up, down = (
            np.array(np.broadcast_arrays(*function(predictors.at(x)), moves.sum(axis=0))[:-1]) for x in (moves, -moves)
        )
        return np.asarray((np.abs(up - down) > _UNCHANGED * np.abs(up).sum(axis=0)).any(axis=1))

    def deviations(self, errors: Floats, effects: Floats | None, fresh: Values) -> Floats:
        """(inputs, draws, rows), from draws of the parameters' standard errors, of fitted levels and of fresh slots."""
        deviations, first = np.zeros((self.size, len(errors), self.rows)), len(self.fit.layout.names)
        for i, deviation in enumerate(deviations):
            deviation += np.where(self.unbounded, 0, errors @ self.loadings[i])
            for by, slope in self.slopes[i].items():
                if slot_kind(by) == "fresh":
                    deviation += slope * fresh[by]
                elif slot_kind(by) == "known" and effects is not None:
                    deviation += slope * effects[:, self.places[by] - first]
        return deviations


def _dots(one: Floats, other: Floats) -> Floats:
    if other.shape[1] == 1:
        return np.asarray(other[:, 0] @ one)
    return _dots(other, one) if one.shape[1] == 1 else np.asarray(np.einsum("dr,dr->r", one, other))


def _at(x: Floats, vector: int) -> Floats:
    """A program's output at one of its vectors of unknowns. It has no such axis if it is the same at all of them."""
    return x[vector if len(x) > 1 else 0] if x.ndim == 2 else x.ravel()
