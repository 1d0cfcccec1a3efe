"""Estimates, errors, tests and intervals of averages: by the delta method for a fit, and from a posterior's draws."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtr

from truetalent.arrays import Bools, Floats, Ints
from truetalent.fitting.uncertainty import MAX_DF
from truetalent.language.graph import SLOT, Node, Range, derivative, leaf
from truetalent.language.model import ALIAS_ROUNDING, Model
from truetalent.language.processes import Correlated, Process, working_scale
from truetalent.language.program import evaluate
from truetalent.mixed.conditional_effects import ConditionalEffects, cornish_fisher
from truetalent.numerics.quadrature import product_rule
from truetalent.predict.averages import Average, Linear
from truetalent.predict.estimates import standard_errors
from truetalent.predict.inference import Inference, infer
from truetalent.predict.linearisation import data_slot, input_slot, linearise
from truetalent.predict.marginal import replaced
from truetalent.predict.outcomes import student_quantile
from truetalent.predict.queries import Query
from truetalent.predict.unknowns import CANCELLED, EFFECT_POINTS, Draws, NormalApproximation, Unknowns

_ROUNDING = 1e-12  # a slope this small beside the terms that it is the sum of is 0
_DECIMALS = 12  # of a credibility, so that it is 0 at an sd of 0
_X = leaf(SLOT, ("effect", 0))


class Summary(NamedTuple):
    """NaN throughout for a cell that is not estimable."""

    estimate: Floats
    se: Floats
    low: Floats
    high: Floats
    tests: dict[str, Floats]  # df, statistic and p for a fit; chance_above for a posterior
    estimable: Bools


class Summariser:
    """The vector of unknowns is followed by a 0 for each term of each alias, and a NaN for levels that are missing.

    An alias is a sum of terms that is 0 in every fitted row. It could be added to the linear predictor without
    changing the fit, so a quantity is estimable only if that would leave it unchanged too.
    """

    def __init__(
        self, unknowns: Unknowns, integrated: Callable[[], Unknowns], alias_sizes: Sequence[int], level: float
    ) -> None:
        """`integrated` gives the errors to go by where spreads or effects are involved. They differ under REML."""
        self._integrated = integrated
        self.unknowns, self.level, self.size = unknowns, level, len(unknowns.vector)
        self._aliases = np.repeat(np.arange(len(alias_sizes)), alias_sizes)
        self._tail = np.append(np.zeros(len(self._aliases)), np.nan)

    def _linear(self, average: Average, vector: Floats) -> Linear:
        values, slopes, gross = average.linear(np.append(vector, self._tail))
        return Linear(values, csr_array(slopes.multiply(abs(slopes) > _ROUNDING * gross)), gross)

    def _drawn(self, average: Average) -> Floats:
        vectors = self.unknowns.vectors
        return average.drawn(np.hstack([vectors, np.tile(self._tail.astype(vectors.dtype), (len(vectors), 1))]))

    def _estimable(self, at: Linear) -> Bools:
        count = len(self._aliases)
        sums = csr_array((np.ones(count), (np.arange(count), self._aliases)), (count, count))
        terms = at.slopes[:, self.size : -1]
        estimable = ~np.isnan(at.values) & ((abs(terms @ sums) > ALIAS_ROUNDING * (abs(terms) @ sums)).sum(axis=1) == 0)
        if isinstance(self.unknowns, NormalApproximation):
            slopes, null_space = at.slopes[:, : self.size], self.unknowns.null_space
            estimable &= ~(np.abs(slopes @ null_space) > CANCELLED * (abs(slopes) @ np.abs(null_space))).any(axis=1)
        return np.asarray(estimable)

    def summary(self, average: Average, legal: Range, null: float = 0.0, is_slope: bool = False) -> Summary:
        """A fit's interval is worked out through the link that `predict` would use for a quantity of this range.

        Its test is that the quantity is 0 on that scale. A posterior's is that it exceeds `null`.
        """
        with np.errstate(all="ignore"):
            if isinstance(self.unknowns, Draws):
                summary = self._of_draws(average, null)
            else:
                summary = self._of_fit(self.unknowns, average, legal, is_slope)
        estimate, se, low, high, tests, estimable = summary
        estimate, se, low, high = np.where(estimable, [estimate, se, low, high], np.nan)
        tests = {name: np.where(estimable, column, np.nan) for name, column in tests.items()}
        return Summary(estimate, se, low, high, tests, estimable)

    def _of_draws(self, average: Average, null: float) -> Summary:
        draws = self._drawn(average)
        low, high = np.quantile(draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)
        estimable = self._estimable(self._linear(average, self.unknowns.vector))
        tests = {"chance_above": (draws > null).mean(axis=0)}
        return Summary(draws.mean(axis=0), draws.std(axis=0, ddof=1), low, high, tests, estimable)

    def _of_fit(self, fit: NormalApproximation, average: Average, legal: Range, is_slope: bool) -> Summary:
        inner, back = self._linked(average, legal)
        at, first = self._linear(inner, fit.vectors[-1]), len(fit.layout.names)
        has_effects = at.slopes[:, first : self.size].nnz > 0
        if has_effects or at.slopes[:, np.flatnonzero(fit.uncertainty.spreads)].nnz:
            fit = cast(NormalApproximation, self._integrated())

        # A slope steps as a knot passes each row, and is flat between. So its secant over a standard error is taken.
        steps = np.nan_to_num(standard_errors(fit.estimate, fit.layout)) * fit.layout.mask(
            inner.thresholds if is_slope else []
        )

        def function(theta: Floats) -> tuple[Floats, Floats]:
            def linear(move: Floats | float) -> Linear:
                return self._linear(inner, np.append(theta + move, fit.vectors[-1, first:]))

            here = at if np.array_equal(theta, fit.vectors[-1, :first]) else linear(0.0)
            slopes = here.slopes[:, :first].toarray()
            for place in np.flatnonzero(steps):
                move = steps * (np.arange(first) == place)
                slopes[:, place] = (linear(move).values - linear(-move).values) / (2 * steps[place])
            return here.values, slopes

        if has_effects:
            link = _with_effects(fit, at, self._linear(inner, fit.vectors[0]), self.level)
            (points, weights), sd = product_rule([EFFECT_POINTS]), np.sqrt(_of_levels(fit, at.slopes))
            estimate = weights @ back(link.estimate + points[0, :, None] * sd)
        else:
            link = infer(fit, function, self.level)
            estimate = back(link.estimate)
        step = 1e-6 * np.where(link.se > 0, link.se, 1)
        se = link.se * np.abs(back(link.estimate + step) - back(link.estimate - step)) / (2 * step)
        is_exact = abs(at.slopes).sum(axis=1) == 0
        low, high = np.where(is_exact, estimate, np.sort([back(link.low), back(link.high)], axis=0))
        tests = {"df": link.df, "statistic": link.statistic, "p": link.p}
        return Summary(estimate, link.se if inner is average else se, low, high, tests, self._estimable(at))

    def _linked(self, average: Average, legal: Range) -> tuple[Average, Any]:
        """The average on the scale of its link, and the function that takes that back."""
        linearisation = linearise(Query((), (average.node,)), legal, False)
        if linearisation.linked != (True,):
            return average, lambda x: x
        data = {data_slot(i): evaluate(node, average.cells.numbers) for i, node in enumerate(linearisation.data)}
        (outer,) = linearisation.outer.targets
        return average.of(linearisation.inputs[0]), lambda x: evaluate(outer, data | {input_slot(0): x})

    def credibility(self, model: Model, name: str, places: Ints, average: Callable[[Node], Average]) -> Floats:
        """The weight that an effect puts on each cell's own record: 1 less the share of its variance that remains.

        The parameters are held. Each variance is multiplied by the slope of the effect's log or logit, if it has
        limits, which makes this Bühlmann's Z for normal and for gamma effects alike.
        """
        unknowns = self.unknowns
        line = next(line for line in model.effects if name in line.names)
        population, (inward, written) = line.distribution, working_scale(line.distribution)
        if isinstance(population, Process):
            return np.full(len(places), np.nan)
        if isinstance(population, Correlated):
            centre, variance = (
                moments[line.names.index(name)] for moments in (population.mean(), population.variance())
            )
        else:
            centre, scale = population.location_scale()
            variance = scale * scale
        slope = derivative(inward(_X), _X)
        prior = average(variance * replaced(slope, {_X: centre}))
        first = len(prior.layout.names)
        with np.errstate(all="ignore"):
            if isinstance(unknowns, Draws):
                mean, squares = _given_parameters(unknowns.vectors[:, :first], unknowns.vectors[:, places])
                remaining = (squares / self._drawn(prior)).mean(axis=0)
            else:
                effects, levels, (points, weights) = (
                    unknowns.estimated_effects,
                    places - first,
                    product_rule([EFFECT_POINTS]),
                )
                assert effects
                deviates = cornish_fisher(points[0, :, None], effects.skew[levels], effects.kurtosis[levels])
                nodes = effects.mean[levels] + np.sqrt(effects.covariance(levels, levels)) * deviates
                values = evaluate(written(_X), {_X: nodes})
                mean = weights @ values
                remaining = weights @ np.square(values - mean) / self._linear(prior, unknowns.vectors[-1]).values
            return np.asarray(
                np.clip(np.nan_to_num(1 - remaining * evaluate(slope, {_X: mean})), 0, 1).round(_DECIMALS)
            )


def _given_parameters(theta: Floats, effects: Floats) -> tuple[Floats, Floats]:
    """Effects' means, and each draw's squared residual from their regression on the parameters."""
    basis = np.linalg.qr(np.column_stack([np.ones(len(theta)), theta - theta.mean(axis=0)])).Q
    residuals = effects - basis @ (basis.T @ effects)
    return effects.mean(axis=0), np.square(residuals) * len(theta) / (len(theta) - basis.shape[1])


def _conditional_variance(effects: ConditionalEffects | None, slopes: Any) -> Floats:
    """Of functions with these sparse (functions, effects) slopes, with the parameters held."""
    assert effects
    pairs = (abs(slopes).T @ abs(slopes)).tocoo()
    rows, columns = pairs.row.astype(np.intp), pairs.col.astype(np.intp)
    covariance = csr_array((effects.covariance(rows, columns), (rows, columns)), pairs.shape)
    return np.asarray((slopes @ covariance).multiply(slopes).sum(axis=1))


def _of_levels(fit: NormalApproximation, slopes: Any) -> Floats:
    """The variance from the levels that a mean is averaged over, as it is in `predict`."""
    first, averaged = len(fit.layout.names), np.zeros(len(fit.vector))
    for name in (name for line in fit.model.effects for name in line.names):
        averaged[fit.layout.span(name)] = fit.is_averaged(name)
    own = csr_array(slopes[:, first : len(averaged)].multiply(averaged[first:]))
    return _conditional_variance(fit.estimated_effects, own)


def _with_effects(fit: NormalApproximation, at: Linear, centre: Linear, level: float) -> Inference:
    """For functions of effects as well as parameters. The error and the interval are those of `fit.effect_errors`."""
    first, effects, slopes = len(fit.layout.names), fit.effects, centre.slopes[:, : len(fit.vector)]
    assert effects
    by_effect, squares = slopes[:, first:], np.square(slopes @ fit.covariance_factor)
    own = _conditional_variance(effects, by_effect)
    variance, given = own + squares.sum(axis=1), own + squares[:, : fit.uncertainty.locations].sum(axis=1)
    at_nodes = [
        _conditional_variance(node.effects, by_effect) + np.square(slopes @ node.covariance_factor).sum(axis=1)
        for node in fit.nodes
    ]
    df, sd = fit.uncertainty.df(variance, np.reshape(at_nodes, (-1, len(own))) - given), np.sqrt(variance)
    used = np.unique(by_effect.indices).astype(np.intp)
    shares = by_effect[:, used].multiply(np.sqrt(effects.covariance(used, used))).tocsr()
    skew = shares.power(3) @ effects.skew[used] / own**1.5
    kurtosis = shares.power(4) @ effects.kurtosis[used] / own**2
    z = ndtri((1 + level) / 2)
    deviates = cornish_fisher(np.array([[-z], [z]]), np.nan_to_num(skew), np.nan_to_num(kurtosis))
    low, high = centre.values + sd * deviates * student_quantile(df, (1 + level) / 2) / z
    statistic = centre.values / sd
    df = np.where(df < MAX_DF, df, np.inf)
    return Inference(at.values, sd, df, statistic, 2 * stdtr(df, -np.abs(statistic)), low, high)
