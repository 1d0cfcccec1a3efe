"""The errors of a fit with its spreads integrated out, from which all of its intervals come.

Given the spreads, any quantity is about normal. Over their posterior its variance v varies, which makes it about
Student's t. The scale is taken at the posterior's mode. The degrees of freedom are Satterthwaite's, but measured by a
secant: along each of the posterior's axes, v is worked out again at one node far in the tail, and matched to the
inverse gamma that would rise as much. That is exact where t is, and holds where a spread is near 0 and tangents fail.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.fitting.context import LARGE, FitContext
from truetalent.fitting.spread_prior import Ray, SpreadPrior, distances_to_root
from truetalent.fitting.spreads import (
    RestrictedAdjustment,
    arguments_in,
    distributions_of,
    location_factor,
    spread_parameters,
)
from truetalent.language.distributions.positive import LogNormal
from truetalent.language.distributions.real import Normal
from truetalent.language.distributions.roles import SCALES, SD_POWERS
from truetalent.language.graph import PARAMETER, Node, divide, multiply
from truetalent.language.model import Model
from truetalent.mixed.conditional_effects import ConditionalEffects
from truetalent.model.layout import Layout
from truetalent.model.objective import Objective, ObjectiveSum
from truetalent.optimize.estimate import Estimate
from truetalent.optimize.newton import maximise
from truetalent.optimize.space import ParameterSpace

Z_95 = 1.959964  # a 95% interval's reach, in sds
NODE_ROOT = 2.0  # the likelihood root at each node: about as far out as the ends of a 95% interval
TANGENT_ROOT = 1e-3  # nodes this near make the secant a tangent, and the degrees of freedom those of lmerTest
MIN_DF, MAX_DF = 1.0, 1e9  # the last is as good as normal
# A spread is taken as known if it could change no interval's width by more than this share. In a large fit, where the
# work would be felt, that is the share of about 25 well-measured levels, and leaves a 95% interval covering over 93%.
_NEGLIGIBLE, _NEGLIGIBLE_IF_LARGE = 0.01, 0.07
_MAX_NODES, _MAX_NODE_ENTRIES = 64, 20_000_000  # the best known spreads past these are taken as known too
_MAX_ERROR = 2.0  # of a spread's log or logit, where the posterior is all but flat
_REACH = 8.0  # logs or logits, within which the mode and the nodes are sought
_CLEAR_SLOPE = 0.05  # of the adjustment; under it, the locations cannot say which way a spread adds variance
_TOLERANCE, _LARGE_TOLERANCE, _MAX_STEPS = 1e-3, 0.05, 30


@dataclass(frozen=True, eq=False)
class SpreadNode:
    """The errors of the locations and the effects, if the spreads were known to be these."""

    theta: Floats
    covariance_factor: Floats
    effects: ConditionalEffects | None  # None if they are as at the estimates


@dataclass(frozen=True, eq=False)
class Ceilings:
    """For some levels, the events in their own rows, and the log of the number expected there."""

    places: Ints  # of the levels among the unknowns, in order
    counts: Floats
    logs: Floats  # at the centre
    variances: Floats
    covariances: Floats  # (levels, unknowns)


class StudentErrors(NamedTuple):
    variance: Floats  # the square of the scale
    given_spreads: Floats  # the part of it that would remain if the spreads were known
    df: Floats


@dataclass(frozen=True, eq=False)
class Uncertainty:
    centre: Floats  # the parameters at the spreads' posterior mode
    covariance_factor: Floats  # (parameters, directions); the first directions are the errors with the spreads known
    locations: int  # how many those are
    spreads: Bools
    low: Floats  # each parameter's natural range
    high: Floats
    effects: ConditionalEffects | None = None  # at the centre, if that is not the estimate
    nodes: list[SpreadNode] = field(default_factory=list)
    residual_df: float = np.inf  # where one spread scales all the errors, and so needs no node
    root: float = NODE_ROOT  # how far out the nodes are
    rivals: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (other likely fits, parameters and effects)
    rival_weights: Floats = field(default_factory=lambda: np.zeros(0))  # the rest of 1 is the best optimum's
    ceilings: Ceilings | None = None

    @classmethod
    def at_estimate(cls, estimate: Estimate, spreads: Bools, space: ParameterSpace | None = None) -> Self:
        """With the spreads taken as known to be their estimates, apart from their own errors."""
        factor = estimate.covariance_factor
        low, high = (space.low, space.high) if space else np.array([[-np.inf], [np.inf]]) + 0 * estimate.theta
        return cls(estimate.theta, factor, factor.shape[1], spreads, low, high)

    def shifted(self, shift: Floats, context: FitContext) -> Self:
        """With its centre moved, and the effects following."""
        effects = self.effects or (context.marginal.conditional_effects(self.centre) if context.marginal else None)
        effects = effects and replace(effects, mean=effects.mean + effects.jacobian @ shift)
        return replace(self, centre=self.centre + shift, effects=effects)

    def without_rows(self, model: Model, layout: Layout, estimate: Estimate, n: float) -> Self:
        """What the estimate alone can tell: the closed form, or else a node for each sd from its standard error."""
        if scaled := self.scaled(model, layout, estimate, n):
            return scaled
        lines, nodes = distributions_of(model), []
        errors = np.hypot.reduce(self.covariance_factor, axis=1, initial=0)
        for place in np.flatnonzero(self.spreads & layout.mask(arguments_in(lines, SCALES)) & (errors > 0)):
            theta = self.centre.copy()
            theta[place] += NODE_ROOT * errors[place] * (1 + min(errors[place] / abs(theta[place]), 1))
            nodes.append(SpreadNode(theta, self.covariance_factor, None))
        return replace(self, nodes=nodes)

    def scaled(self, model: Model, layout: Layout, estimate: Estimate, n: float) -> Self | None:
        """In closed form, if one spread is a factor of every row's luck and there is nothing else: least squares' t."""
        scales = [a for line in model.likelihoods for a in line.distribution.arguments() if a.role in SD_POWERS]
        if model.effects or len(model.likelihoods) != 1 or len(scales) != 1 or self.spreads.sum() != 1:
            return None
        place, power = int(self.spreads.argmax()), SD_POWERS[scales[0].role]
        if not _has_factor(scales[0].node, layout.names[place]) or layout.names[place] in estimate.diagnoses:
            return None
        factor = location_factor(estimate.covariance_factor, self.spreads)
        df = max(n - factor.shape[1], MIN_DF)
        stretch, centre = np.sqrt(n / df), estimate.theta.copy()
        centre[place] *= stretch**power
        own = estimate.covariance_factor @ estimate.covariance_factor[place]
        own = own / np.sqrt(own[place]) * np.where(self.spreads, stretch**power, _is_smooth(estimate))
        factor = stretch * np.column_stack([factor, own])
        return replace(self, centre=centre, covariance_factor=factor, locations=factor.shape[1] - 1, residual_df=df)

    def errors(self, slopes: Floats | slice) -> StudentErrors:
        """Of linear functions of the parameters, with these (functions, parameters) slopes, or of a run of them."""

        def squares(factor: Floats) -> Floats:
            return np.square(factor[slopes] if isinstance(slopes, slice) else slopes @ factor)

        own = squares(self.covariance_factor)
        variance, given = own.sum(axis=1), own[:, : self.locations].sum(axis=1)
        changes = [squares(node.covariance_factor).sum(axis=1) - given for node in self.nodes]
        df = self.df(variance, np.reshape(changes, (len(self.nodes), len(given))))
        return StudentErrors(variance, given, df)

    def df(self, variance: Floats, changes: Floats) -> Floats:
        """From a variance and its change at each node (nodes, ...). A fall on one side means a rise on the other."""
        if not len(changes):
            return np.broadcast_to(min(self.residual_df, MAX_DF), variance.shape)
        with np.errstate(all="ignore"):
            rise = np.log1p(np.nan_to_num(np.abs(changes) / variance, posinf=0))
            inverse = (rise + np.expm1(-rise)).sum(axis=0) / self.root**2 + 1 / self.residual_df
            df = np.clip(1 / inverse, MIN_DF, MAX_DF)
        step = 10 ** (np.floor(np.log10(df)) - 2)  # to three digits, so that rows share their quantiles of t
        return np.asarray(np.rint(df / step) * step)


def _is_smooth(estimate: Estimate) -> bool:
    """If it is not, the slope at the optimum is not 0, and the locations only seem to follow the spreads."""
    return {"kink", "edge"}.isdisjoint(estimate.diagnoses.values())


def _has_factor(node: Node, name: str) -> bool:
    """Whether it is this parameter times something of the data alone."""
    while node.op in (multiply, divide):
        one, other = node.args
        if (one.unknowns and other.unknowns) or (node.op is divide and other.unknowns):
            return False
        node = one if one.unknowns else other
    return node.op is PARAMETER and node.label == name


class SpreadPosterior:
    """A fit's spreads given its rows. Nothing is worked out until it is asked for."""

    def __init__(self, context: FitContext, estimate: Estimate) -> None:
        self.context, self.estimate, self.space = context, estimate, context.space
        problem, marginal = context.problem, context.marginal
        centred = marginal.exact.latents.centred if marginal else None
        self.spreads = spread_parameters(problem.model, problem.layout, centred)
        diagnoses = np.array([estimate.diagnoses.get(name, "") for name in problem.layout.names], str)
        exact_fit = (
            (diagnoses == "limit") & (estimate.reported == 0) & (estimate.theta > self.space.box[0])
        )  # has no top
        movable = np.isin(diagnoses, ["", "unidentified"]) | (self.spreads & (diagnoses == "limit"))
        self.free = movable & (self.space.floor < self.space.ceiling) & ~exact_fit.any()
        self.large = context.objective.rows > LARGE
        self.tolerance = max(_LARGE_TOLERANCE if self.large else _TOLERANCE, context.tolerance)
        self._diagnosed = diagnoses != ""
        if context.linear and self.large:
            context.linear.anchor(estimate)

    @cached_property
    def places(self) -> Ints:
        """The spreads that are worth integrating out, best known first.

        A log sd of variance v is biased by v times the locations that compete with it, and t adds about 2 v.
        """
        estimate, units = self.estimate, self.space.units(self.estimate.theta)[0]
        variances = np.square(estimate.covariance_factor / units[:, None]).sum(axis=1)
        variances[self._diagnosed] = np.inf
        least = _NEGLIGIBLE_IF_LARGE if self.large else _NEGLIGIBLE if self.context.marginal else 0
        locations = np.count_nonzero(self.free & ~self.spreads)
        places = np.flatnonzero(self.free & self.spreads & ((locations + 2) * variances > least))
        most = np.clip(_MAX_NODE_ENTRIES // max(estimate.covariance_factor.size, 1), 1, _MAX_NODES)
        places = places[np.argsort(variances[places], kind="stable")][-most:]
        if self.large and (2 * variances[places] < least).any():  # few of the locations compete, as a rule
            with np.errstate(all="ignore"):
                adjustment = RestrictedAdjustment(self.context, estimate, self.spreads, places)
                competing = np.abs(adjustment.derivatives(estimate.theta[None]).gradient[0] * units)
            places = places[((competing + 2) * variances)[places] > least]
        return places

    @cached_property
    def adjustment(self) -> RestrictedAdjustment:
        return RestrictedAdjustment(self.context, self.estimate, self.spreads, self.places)

    @property
    def restricted(self) -> Objective:
        """The restricted log-likelihood, plus the log priors that the model wrote."""
        return ObjectiveSum(self.context.objective, self.adjustment)

    @cached_property
    def prior(self) -> SpreadPrior:
        return SpreadPrior(self.context, self.estimate, self.places)

    def maximise(self, objective: Objective, start: Floats, reach: float = np.inf) -> tuple[Floats, float]:
        """The optimum and its value, with each diagnosed parameter held, and each spread within reach of its start."""
        ends = np.sort(self.space.move(start + np.zeros((2, 1)), np.array([[-reach], [reach]]) + 0 * start), axis=0)
        ends = np.where(self.spreads & (reach < np.inf), np.clip(ends, *self.space.box), self.space.box)
        floor, ceiling = np.where(self.free, ends, start)
        optimum = maximise(objective, self.space, start[None], (floor, ceiling), self.tolerance, _MAX_STEPS)
        return optimum.theta[0], float(optimum.value[0])

    @cached_property
    def restricted_estimate(self) -> Estimate:
        """The maximum of the restricted likelihood, with the errors of the usual one to guide a profile."""
        theta, value = self.maximise(self.restricted, self.prior.start())
        (at_estimate,) = self.restricted.value(self.estimate.theta[None])
        if not value > at_estimate:  # as where a spread is best at its limit
            return replace(self.estimate, log_density=float(at_estimate))
        diagnoses = dict(self.estimate.diagnoses)
        names = self.context.problem.layout.names
        for knee in self.prior.knees:
            if self.prior.heights(theta[None], knee)[0] > -_REACH and diagnoses.get(names[knee.place]) == "limit":
                del diagnoses[names[knee.place]]
        return replace(self.estimate, theta=theta, log_density=value, diagnoses=diagnoses)

    @cached_property
    def closed_form(self) -> Uncertainty | None:
        """Least squares' t, where that is exact or as good as any."""
        problem, plain = self.context.problem, Uncertainty.at_estimate(self.estimate, self.spreads, self.space)
        normal = all(type(line.distribution) in (Normal, LogNormal) for line in problem.model.likelihoods)
        if problem.model.priors or (not normal and len(self.places)):
            return None
        n = problem.data.n if problem.weights is None else float(problem.weights.sum())
        return plain.scaled(problem.model, problem.layout, self.estimate, n)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        if self.closed_form:
            return self.closed_form
        plain = Uncertainty.at_estimate(self.estimate, self.spreads, self.space)
        if not len(self.places):
            return plain
        with np.errstate(all="ignore"):
            return self._integrated(plain) or plain

    def _integrated(self, plain: Uncertainty) -> Uncertainty | None:
        """None if the posterior has no finite curvature, as at the edge of what is legal."""
        space = self.space
        posterior = ObjectiveSum(self.restricted, self.prior)
        centre, _ = self.maximise(posterior, self.prior.start(), _REACH)
        top, axes = self._axes(posterior, centre)
        if axes is None:
            return None
        units, rays = space.units(centre)[0], []
        slopes = self.adjustment.derivatives(centre[None]).gradient[0] * units
        sides = np.where(np.abs(slopes) > _CLEAR_SLOPE, np.sign(slopes), self.prior.inward)  # towards more variance
        for axis, place in zip(axes.T[-len(self.places) :], self.places, strict=True):
            rays.append(Ray(sides[place] * axis / units, NODE_ROOT, _REACH * abs(units[place] / axis[place])))
        found = distances_to_root(self.context, posterior, centre, top, rays, NODE_ROOT)
        distances = np.array([distance or ray.farthest for distance, ray in zip(found, rays, strict=True)])
        steps = distances[:, None] * [ray.direction for ray in rays]
        ends = np.clip(space.move(centre + 0 * steps, steps), *space.box)
        # The curvature of a skewed posterior overstates its width.
        axes[:, -len(rays) :] *= np.minimum(1, distances / NODE_ROOT)
        ends = np.where(self.spreads, ends, centre) if self.adjustment.curved else ends
        own, *factors = self.adjustment.moved_to(centre, axes).covariance_factors(np.array([centre, *ends]))
        source = self.context.linear.products if self.context.linear else self.context.marginal
        effects, *others = (source.conditional_effects(theta) if source else None for theta in (centre, *ends))
        nodes = list(map(SpreadNode, np.where(self.spreads, ends, centre), factors, others))
        factor = np.hstack([own, axes])
        return replace(
            plain, centre=centre, covariance_factor=factor, locations=own.shape[1], effects=effects, nodes=nodes
        )

    def _axes(self, posterior: Objective, centre: Floats) -> tuple[float, Floats | None]:
        """The value there, and (parameters, spreads): uncorrelated errors of the spreads, with the locations following.

        The last are those of `places`, each with the better known spreads held (a Cholesky factor).
        """
        order = np.append(np.setdiff1d(np.flatnonzero(self.free & self.spreads), self.places), self.places)
        (units, bends), locations = self.space.units(centre), self.adjustment.basis
        own, count = np.diag(units)[:, order], locations.shape[1]
        basis = np.hstack([locations, own])
        (top,), (gradient,), (curvature,), _ = posterior.derivatives(centre[None], basis[None], exact=True)
        if not np.isfinite(curvature).all():
            return top, None
        follow = -np.linalg.pinv(curvature[:count, :count], hermitian=True) @ curvature[:count, count:]
        follow *= _is_smooth(self.estimate)
        precision = curvature[count:, count:] + curvature[count:, :count] @ follow
        sizes, vectors = np.linalg.eigh(precision - np.diag(gradient[count:] * bends[order]))
        covariance = (vectors / np.maximum(np.abs(sizes), _MAX_ERROR**-2)) @ vectors.T
        return top, (own + locations @ follow) @ np.linalg.cholesky(covariance)
