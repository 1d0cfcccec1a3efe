"""Starting values for a mixed model: a surrogate with no effects, and then moment estimates of their variances."""

from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Argument, Distribution, Evaluate, InitialValues, scale_of
from truetalent.language.distributions.real import Normal
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import LEVEL, POSITIVE, REAL, Node, Range, name_of, names_in
from truetalent.language.processes import AR1, Correlated, Drift, working_scale
from truetalent.language.program import Program, evaluate
from truetalent.mixed.effects import EffectBlock, Series
from truetalent.mixed.joint_density import MIN_DAMPED_PRECISION, JointDensity
from truetalent.mixed.latents import Latents, argument_nodes, at_zero_latents, looked_up_values
from truetalent.model.decomposition import linear_combinations, split_link
from truetalent.model.problem import Problem
from truetalent.model.term import Term
from truetalent.optimize.space import ParameterSpace

_USUAL = 0.3  # an effect's spread, as a share of the outcome's, or on the scale of a link
_UNEVEN = 3.0  # the most information of a level over the least, from which a spread may have two peaks
_FEW_LEVELS = 150
_SCANNED, _NARROWEST = 32, 1e-12  # values of a variance, and the least as a share of the greatest
_MIN_RESIDUAL_SHARE = 0.2  # of a normal outcome's variance, since the effects' estimates may overlap


class PseudoObservation(Distribution):
    """A made-up observation that holds an expression near a value."""

    def __init__(self, node: Node, legal: Range, target: float) -> None:
        super().__init__(node)
        self.legal, self.target = legal, target

    def _key(self) -> tuple[Any, ...]:
        return *super()._key(), self.legal, self.target

    def arguments(self) -> list[Argument]:
        return [Argument("start", self.args[0], self.legal, Role.OTHER)]

    def with_arguments(self, nodes: list[Node]) -> "PseudoObservation":
        return PseudoObservation(nodes[0], self.legal, self.target)

    def logpdf(self, *y: Node) -> Node:
        x = self.args[0]
        miss = f.log(x) - np.log(self.target) if self.legal == POSITIVE else (x - self.target) / (self.target or 1)
        return -0.5 * (miss * miss)

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        return [self.target]


def surrogate_terms(latents: Latents) -> list[Term]:
    """The likelihood with every latent at 0, and a pseudo-observation for each parameter that this leaves out."""
    problem, terms = latents.problem, []
    for line, centred in zip(problem.model.likelihoods, latents.centred, strict=True):
        terms.append(Term.of(centred, line.outcomes, latents.values, problem.data.n, problem.weights).merged())
    fitted = names_in(node for line in latents.centred for node in argument_nodes(line))
    left_out = set(problem.model.parameters) - fitted
    # A smooth's coefficients share their sd, and the smoothest has nearly all of its size.
    wiggles = {name for smooth in problem.model.smooths for name in smooth.effects[:-1]}
    for block, form in (pair for pair in latents.blocks if pair[0].effect.names[0] not in wiggles):
        arguments, nodes = block.distribution.arguments(), at_zero_latents(argument_nodes(block.distribution))
        loose = [bool(names_in([node]) - fitted) for node in nodes]
        targets = _usual_arguments(problem, block, form.series)
        for node, argument, target, free in zip(nodes, arguments, targets, loose, strict=True):
            # Beta(a, b) has both in its centre, which settles only their ratio.
            if node.unknowns and target is not None and (free or not (form.density is None or any(loose))):
                n = len(block.levels) if node.rowwise else 1
                pull = PseudoObservation(node, argument.range, float(np.mean(target)))
                terms.append(Term.of(pull, (), block.values, n, np.full(n, 1 / n)))
                left_out -= names_in([node])
    for node in {unknown for root in problem.model.roots for unknown in root.unknowns}:
        if name_of(node) in left_out:  # such as a in a * u[g], where 0 is a saddle
            pull = PseudoObservation(node, REAL, _USUAL)
            terms.append(Term.of(pull, (), problem.values, problem.data.n if node.rowwise else 1))
    return terms


def _noticeable_change(problem: Problem, name: str) -> float:
    """About how large a change in an effect the outcome would notice."""
    for line in problem.model.likelihoods:
        for node in (node for node in argument_nodes(line.distribution) if name in names_in([node])):
            _, link, inner = split_link(node)
            parts = linear_combinations([inner])[inner]
            slopes = [x for part, x in parts.items() if part.op is LEVEL and name_of(part) == name]
            if not slopes:
                return 1.0
            size = 1.0 if link else scale_of(np.asarray(evaluate(line.outcomes[0], problem.values)))
            return size / (float(np.sqrt(np.mean(evaluate(slopes[0], problem.values) ** 2))) or 1.0)
    child = next(line for line in problem.model.effects if name in names_in(argument_nodes(line.distribution)))
    return _noticeable_change(problem, child.names[0])


def _usual_arguments(problem: Problem, block: EffectBlock, series: Series | None) -> InitialValues:
    """Those that give an effect the usual spread, no correlations, and a memory between one gap and a whole series."""
    distribution = block.distribution
    sizes = [_USUAL * _noticeable_change(problem, name) for name in block.effect.names]
    if isinstance(distribution, Correlated):
        return [*sizes, *[0.0] * (len(distribution.args) - len(sizes))]
    if series:
        gap, span = _gap_and_span(series)
        if isinstance(distribution, Drift | AR1):
            return [sizes[0], np.sqrt(gap * span) if isinstance(distribution, Drift) else 0.5 ** (1 / gap)]
        return [sizes[0] / np.sqrt(span)]
    scores, w = np.linspace(-1.6, 1.6, 9), g.leaf(g.COLUMN, "w")  # their sd is about 1
    working = scores * (sizes[0] if distribution.support() == REAL else _USUAL)
    sample = evaluate(working_scale(distribution)[1](w), {w: working})
    return distribution.initial_values(lambda node: np.full(len(scores), np.mean(evaluate(node, block.values))), sample)


def _scores(joint: JointDensity, theta: Floats) -> tuple[Floats, Floats]:
    """Each latent's score and information from the rows alone, with all of them at 0."""
    likelihoods = range(min(len(joint.latents.problem.model.likelihoods), len(joint.terms)))
    zeros = np.zeros((1, joint.size))
    _, (score,), (entries,) = joint.latent_derivatives(joint.linear_maps(theta[None]), zeros, True, likelihoods)
    return score, entries[: joint.size] - np.maximum(joint.standard, MIN_DAMPED_PRECISION)


def with_moment_estimates(joint: JointDensity, space: ParameterSpace, theta: Floats) -> Floats:
    """Set each spread so that the levels' scores vary as they would: E score^2 = h + spread^2 h^2."""
    latents, problem, better = joint.latents, joint.latents.problem, theta.copy()
    (score, information), explained = _scores(joint, theta), 0.0
    for block, form in latents.blocks:
        reach = form.series.since if form.series and form.series.pinned else 1.0
        for span, scale in zip(map(latents.span, block.effect.names), form.scales, strict=True):
            ratio = _moment_estimate(score[span] ** 2 * reach, information[span] * reach)
            if np.isfinite(ratio) and _multiply(latents, space, block.values, scale, np.sqrt(ratio), theta, better):
                explained += ratio * np.sum(information[span] * reach)
    line, *others = latents.centred
    if not others and type(line) is Normal:  # its sd has so far stood for the effects' too
        rows = problem.data.n if problem.weights is None else problem.weights.sum()
        share = max(1 - explained / rows, _MIN_RESIDUAL_SHARE)
        _multiply(latents, space, latents.values, line.args[1], np.sqrt(share), theta, better)
    return better


def other_spreads(joint: JointDensity, space: ParameterSpace, theta: Floats) -> Floats:
    """The same start with a spread that suits its best known levels, or its worst, where those may disagree."""
    latents, starts = joint.latents, []
    groups = [pair for pair in latents.blocks if pair[0].effect.names[0] not in latents.problem.model.basis_effects]
    score, information = _scores(joint, theta) if groups else np.zeros((2, 0))
    for block, form in groups:
        for span, scale in zip(map(latents.span, block.effect.names), form.scales, strict=True):
            for ratio in [] if form.series else _rival_ratios(score[span], information[span]):
                other = theta.copy()
                if _multiply(latents, space, block.values, scale, np.sqrt(ratio), theta, other):
                    starts.append(other)
    return np.clip(np.reshape(starts, (len(starts), len(theta))), *space.box)


def _rival_ratios(score: Floats, information: Floats) -> list[float]:
    """Multiples of a variance that lie on the slopes of its several peaks, if it may have several.

    Each level's likelihood is taken for normal, about a common mean. Levels that are equally well known give one
    peak. With a few very uneven ones, other parameters move between the peaks too, so both ends are tried as well.
    """
    score, information = (x[(information > 0) & np.isfinite(score + information)] for x in (score, information))
    if len(score) < 2 or information.max() < _UNEVEN * information.min():
        return []
    low, high = 0.1 / information.max(), np.max((score**2 + information) / information**2)
    ratios, logliks = np.geomspace(max(low, _NARROWEST * high), high, _SCANNED), []
    for ratio in ratios:
        kept = 1 / (1 + ratio * information)
        logliks.append(ratio * kept @ score**2 + (kept @ score) ** 2 / (kept @ information) + np.log(kept).sum())
    rising = np.diff(logliks, prepend=-np.inf, append=-np.inf) > 0
    peaks = ratios[rising[:-1] & ~rising[1:]]
    ends = [low, high] if len(score) < min(_FEW_LEVELS, information.max() / information.min()) else []
    return [*peaks, *ends] if len(peaks) > 1 else ends


def other_half_lives(latents: Latents, space: ParameterSpace, theta: Floats) -> Floats:
    """The same start with each effect in time fading much faster, and much more slowly."""
    starts = []
    for block, form in latents.blocks:
        if form.series and isinstance(block.distribution, Drift | AR1):
            memory, (gap, span) = block.distribution.args[1], _gap_and_span(form.series)
            for change, rho in [(np.sqrt(gap / span) / 2, -0.3), (2 * np.sqrt(span / gap), 0.5 ** (1 / span))]:
                other = theta.copy()
                if isinstance(block.distribution, Drift):
                    _multiply(latents, space, block.values, memory, change, theta, other)
                elif memory.unknowns and not memory.args:
                    other[latents.layout.span(name_of(memory))] = rho
                if np.any(other != theta):
                    starts.append(other)
    return np.reshape(starts, (len(starts), len(theta)))


def _multiply(
    latents: Latents, space: ParameterSpace, source: dict[Node, Any], node: Node, by: float, theta: Floats, into: Floats
) -> bool:
    """Multiply an expression, by moving a parameter that scales it about equally in every row. False if none does."""
    (node,) = at_zero_latents([node])
    leaves = [part for part in g.walk([node]) if part in source]
    values = looked_up_values({part: source[part] for part in leaves}, theta[None])
    for unknown in (part for part in leaves if part.unknowns):
        span = latents.layout.span(name_of(unknown))
        positive = space.low[span.start] == 0 and space.high[span.start] == np.inf
        if latents.variance_parameters[span.start] and (positive or node.op is f.exp):
            size, slope = Program([node, g.derivative(node, unknown)], values)(values)
            slope = slope / size * (values[unknown] if positive else 1)
            if np.ptp(slope) < abs(slope.mean()) / 2:
                step = np.log(by) / slope.mean()
                into[span] = theta[span] * np.exp(step) if positive else theta[span] + step
                return True
    return False


def _gap_and_span(series: Series) -> tuple[float, float]:
    """The usual time between an entity's levels, and the usual length of its series."""
    later = series.since > 0
    if not later.any():
        return 1.0, 1.0
    return float(np.median(np.diff(series.times)[later[1:]])), 2 * float(np.mean(series.since[later]))


def _moment_estimate(squares: Floats, information: Floats) -> float:
    """The multiple of the variance that suits the scores, by Fisher scoring; never under its own standard error."""
    ratio: Any = 1.0
    squares = np.where(information > 0, squares, 0)  # a level with no curvature would ask for a spread without end
    for _ in range(6):
        inflation = (1 + ratio * information) ** 2
        precision = (information / inflation) @ information
        ratio = max(np.sum((squares - information) / inflation) / precision, np.sqrt(2 / precision))
    return float(ratio)
