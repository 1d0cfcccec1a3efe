"""The delta method: from the covariance of a fit's parameters and effects to that of each row's linear predictors."""

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.language.graph import PARAMETER, SLOT, ZERO, Node, derivative, leaf, total
from truetalent.language.program import Program
from truetalent.predict.history import pasts_in
from truetalent.predict.levels import slot_kind
from truetalent.predict.linear_predictors import NormalPredictors, Satterthwaite
from truetalent.predict.linearisation import EstimatedScale, Linearisation, data_slot
from truetalent.predict.outcomes import Values
from truetalent.predict.unknowns import CANCELLED, NormalApproximation

_INFINITE_LOG = 800.0  # a finite log that is as good as infinite
_MIN_DF = 3.0  # that an uncertain population spread can leave
_MAX_DF = 1e6  # as good as normal
_NULL_STEP = 1e-4  # along an undetermined direction: small enough to be linear, and far above rounding
_UNCHANGED = 1e-9  # a relative change over that step that is only rounding
_UNBOUNDED_SD = 30.0  # an error this large on a log or logit scale says that the estimate has run off to infinity


class GradientProgram:
    """The inputs, the variance that unfitted levels give each, the derivatives of both, and then the data."""

    def __init__(self, inputs: tuple[Node, ...], data: tuple[Node, ...]) -> None:
        slopes = [{by: derivative(node, by) for by in sorted(node.unknowns, key=repr)} for node in inputs]
        fresh = [total(d * d for by, d in partials.items() if slot_kind(by) == "fresh") for partials in slopes]
        slopes += [
            {by: derivative(node, by) for by in sorted(node.unknowns, key=repr) if not slot_kind(by)} for node in fresh
        ]
        self.keys = [(i, by) for i, partials in enumerate(slopes) for by, d in partials.items() if d is not ZERO]
        outputs = [*inputs, *(slopes[i][by] for i, by in self.keys), *data]
        self.fresh = [by for by in dict.fromkeys(by for _, by in self.keys) if slot_kind(by) == "fresh"]
        self.pasts = pasts_in(outputs)
        self.program = Program(outputs, self.pasts)


gradient_program = lru_cache(maxsize=64)(GradientProgram)


def pair_slot(one: Node, other: Node) -> Node:
    """Stands for the covariance of two fitted levels, with the parameters held."""
    return leaf(SLOT, ("pair", frozenset((one, other))))


class DeltaMethod:
    """Some rows' inputs as straight-line functions of the unknowns. `places` says where those sit in the vector."""

    def __init__(
        self, linearisation: Linearisation, fit: NormalApproximation, values: Values, places: Values, rows: int
    ) -> None:
        self.linearisation, self.fit, self.values, self.places, self.rows = linearisation, fit, values, places, rows
        self.size, self.compiled = len(linearisation.inputs), gradient_program(linearisation.inputs, linearisation.data)
        computed = self.compiled.program(values)
        outputs = [x[0] if x.ndim == 2 else x.ravel() for x in computed]
        self.centre = np.empty((self.size, rows))
        self.slopes: list[dict[Node, Floats]] = [{} for _ in range(2 * self.size)]
        self.data = {data_slot(i): x for i, x in enumerate(outputs[self.size + len(self.compiled.keys) :])}
        self.unbounded: Bools = np.zeros(rows, bool)
        for (i, by), slope in zip(self.compiled.keys, outputs[self.size :], strict=False):
            self.slopes[i][by] = slope
        for i, x in enumerate(outputs[: self.size]):
            self.centre[i] = x
            if linearisation.linked[i] and np.isinf(x).any():  # a rate of exactly 0 stays so
                self.centre[i] = np.clip(x, -_INFINITE_LOG, _INFINITE_LOG)
                self.slopes[i] = {by: np.where(np.isinf(x), 0.0, slope) for by, slope in self.slopes[i].items()}
        self.inputs = dict(zip(linearisation.inputs, computed, strict=False))
        self.loadings = [self._along(fit.covariance_factor, i) for i in range(2 * self.size)]

    def _along(self, moves: Floats, i: int, absolute: bool = False) -> Floats:
        """(directions, rows or 1): how an input changes as the unknowns make these moves."""
        size: Callable[[Any], Any] = np.abs if absolute else np.asarray
        partials = {by: size(slope) for by, slope in self.slopes[i].items() if slot_kind(by) != "fresh"}
        parameters = [by for by in partials if by.op is PARAMETER]
        design = np.empty((len(parameters), max((len(partials[by]) for by in parameters), default=1)))
        for row, by in zip(design, parameters, strict=True):
            row[:] = partials.pop(by)
        change = size(moves[[self.fit.layout.places[by.label] for by in parameters]]).T @ design
        for by, slope in partials.items():
            change = change + slope * size(moves.take(self.places[by], axis=0)).T
        return np.asarray(change)

    def predictors(self) -> NormalPredictors:
        """Their covariance adds that of the parameters, of fitted levels given those, and of unfitted levels."""
        size, rows = self.size, self.rows
        covariance = np.empty((size, size, rows))
        fresh = np.zeros((size, size, rows)) if self.compiled.fresh else None
        for i, j in combinations_with_replacement(range(size), 2):
            one, other = self.slopes[i], self.slopes[j]
            covariance[i, j] = _dots(self.loadings[i], self.loadings[j])
            for a, b in product(*([by for by in partials if slot_kind(by) == "known"] for partials in (one, other))):
                covariance[i, j] += one[a] * other[b] * self.values[pair_slot(a, b)]
            if fresh is not None:
                fresh[i, j] = fresh[j, i] = sum(
                    one[z] * other[z] for z in self.compiled.fresh if z in one and z in other
                )
                covariance[i, j] += fresh[i, j]
            covariance[j, i] = covariance[i, j]
        if "unbounded" in self.fit.estimate.diagnoses.values():
            kept = 0.0 if fresh is None else fresh
            variances = np.einsum("iir->ir", covariance - kept)[np.array(self.linearisation.linked, bool)]
            self.unbounded = (variances > _UNBOUNDED_SD**2).any(axis=0)
            covariance = np.where(self.unbounded, kept, covariance)
        corrections = [self._satterthwaite(scale, covariance, fresh) for scale in self.linearisation.scales]
        expected = self.centre
        if len(self.fit.vectors) > 1:
            expected = np.empty((size, rows))
            for i, x in enumerate(self.inputs.values()):
                expected[i] = np.atleast_2d(x)[-1]
        applied = [correction for correction in corrections if correction]
        shapes, sharpness = self._shapes(covariance), self.linearisation.sharpness
        return NormalPredictors(self.data, self.centre, expected, covariance, fresh, applied, shapes, sharpness)

    def _shapes(self, covariance: Floats) -> dict[int, Floats]:
        """Third and fourth cumulants add, over the fitted levels whose partials quadrature knows them."""
        shapes: dict[int, Floats] = {}
        effects = self.fit.effects
        if effects and effects.skew.any():
            for i, by in (key for key in self.compiled.keys if slot_kind(key[1]) == "known"):
                share = self.slopes[i][by] * np.sqrt(self.values[pair_slot(by, by)] / covariance[i, i])
                levels = self.places[by] - len(self.fit.layout.names)
                cumulants = np.nan_to_num([share**3 * effects.skew[levels], share**4 * effects.kurtosis[levels]])
                shapes[i] = shapes.get(i, 0) + cumulants
        return shapes

    def _satterthwaite(self, spread: EstimatedScale, covariance: Floats, fresh: Floats | None) -> Satterthwaite | None:
        """Satterthwaite's degrees of freedom, 2 V² / var(V). For least squares they are exactly n - p."""
        members, scale, power = spread
        inflation, scale_df, luck = 1.0, np.full(1, np.inf), 0.0
        if scale is not None:
            variance = _dots(self.loadings[scale], self.loadings[scale])
            if not variance.any():
                return None
            used = self.fit.df_used([self.linearisation.inputs[i] for i in members])
            inflation = self.fit.n / max(self.fit.n - used, 1)
            scale_df = np.maximum(power**2 / (2 * inflation * variance), 1)
        if fresh is None or not members or not fresh[members[0], members[0]].any():
            df = _rounded(scale_df, self.rows)
            return None if scale is None else Satterthwaite(spread, inflation, df, df)
        lead = members[0]
        # Half the variance of the estimate of what unfitted levels add to the variance.
        correction = _dots(self.loadings[self.size + lead], self.loadings[self.size + lead]) / 2
        if scale is None and not correction.any():
            return None
        whole, unfitted = covariance[lead, lead], fresh[lead, lead]
        luck = luck if scale is None else np.exp(2 * self.centre[scale] / power)
        dfs = [1 / ((1 - unfitted / v) ** 2 / scale_df + correction / v / v) for v in (whole + luck, whole)]
        outcome_df, mean_df = (_rounded(np.maximum(df, np.minimum(scale_df, _MIN_DF)), self.rows) for df in dfs)
        return Satterthwaite(spread, inflation, outcome_df, mean_df)

    def undetermined(self, predictors: NormalPredictors, function: Callable[[Values], list[Floats]]) -> Bools:
        """For each value of the function, the rows in which it changes along a direction that the fit does not."""
        moves = np.zeros((self.size, self.fit.null_space.shape[1], self.rows))
        for i, move in enumerate(moves):
            net, gross = (self._along(self.fit.null_space, i, absolute) for absolute in (False, True))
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


def _rounded(df: Floats, rows: int) -> Floats:
    """To three digits, so that rows share their quantiles of t."""
    df = np.fmin(df, _MAX_DF)
    step = 10 ** (np.floor(np.log10(df)) - 2)
    return np.broadcast_to(np.rint(df / step) * step, rows)
