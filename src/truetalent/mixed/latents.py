"""The non-centred parameterisation: each effect is centre + scale * z on its working scale, and z is integrated out.

The Laplace approximation does not change under this map, but an sd of 0 and a correlation of 1 become ordinary points.
The latents take the effects' places in the vector of unknowns.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.errors import DataError, ModelError, listed
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.custom import DensityOnly, LogDensity
from truetalent.language.distributions.positive import Gamma, LogNormal
from truetalent.language.distributions.rates import Beta
from truetalent.language.distributions.real import LocationScale, Normal
from truetalent.language.graph import COLUMN, CONSTANT, LEVEL, ONE, PARAMETER, REAL, ZERO, Node, Primitive, leaf
from truetalent.language.model import Effect
from truetalent.language.processes import AR1, Correlated, Process, working_scale
from truetalent.language.program import evaluate
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.model.dataset import level_name
from truetalent.model.problem import Problem
from truetalent.model.term import Term
from truetalent.numerics.ordering import VariableSet

latent = Primitive("latent", lambda z: z, lambda *_: [1])  # marks a latent, and keeps it out of the linear predictors
_MIN_VARIANCE_SHARE = (
    1e-7  # a step's or a residual's variance, as a share of the effect's; less would cost the factor its digits
)


class Standardised(Distribution):
    """A normal density, given its standardised residual and the log of its sd."""

    def arguments(self) -> list[Any]:
        return LogDensity(self.args[0]).arguments() + LogDensity(self.args[1]).arguments()

    def logpdf(self, *y: Node) -> Node:
        return -0.5 * (self.args[0] * self.args[0]) - self.args[1] - LOG_ROOT_TAU

    @classmethod
    def of(cls, y: Node, mean: Node, sd: Node) -> "Standardised":
        return cls((y - mean) / sd, f.log(sd))


@dataclass(eq=False)
class EffectGroup:
    """An effect's ~ line, as a table with a row for each level. Its nodes are of the leaves in `values`."""

    effect: Effect
    levels: int
    values: dict[Node, Any]
    distribution: Distribution = field(init=False)
    working: list[Node] = field(default_factory=list)  # each effect, on its working scale
    scales: list[Node] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)  # the density of the latents that are not standard normal
    standard: Bools | bool = True
    times: Floats | None = None
    since: Floats | None = None  # for each level in time, how long after the first of its series
    pinned: bool = False  # whether each series starts at 0
    normal: bool = True

    def written(self) -> list[Node]:
        return [working_scale(self.distribution)[1](node) for node in self.working]


class Latents:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.layout = problem, problem.layout
        self.parameters = len(self.layout.names)
        self._lines = {name: effect for effect in problem.model.effects for name in effect.names}
        self._groups: dict[Effect, EffectGroup] = {}
        self.groups = [self._group(effect, ()) for effect in problem.model.effects]
        self.size = sum(len(group.effect.names) * group.levels for group in self.groups)
        self.values = dict(problem.values)
        self.distributions = []  # of each likelihood line, in latents
        self.barriers: list[Term] = []  # that stand in for the ends of ranges, once those are smoothed
        for line in problem.model.likelihoods:
            nodes = self._expand([argument.node for argument in line.distribution.arguments()], self.values, ())
            self.distributions.append(line.distribution.with_arguments(nodes))

    def span(self, name: str) -> slice:
        """Where an effect sits among the latents."""
        span = self.layout.span(name)
        return slice(span.start - self.parameters, span.stop - self.parameters)

    def variable_sets(self) -> list[VariableSet]:
        found: dict[Any, VariableSet] = {}
        for group in self.groups:
            names = group.effect.names
            key = frozenset(index for name in names for index in self.problem.model.indexes[name]), group.times is None
            variable_set = found.setdefault(key, VariableSet([], group.levels, group.times))
            variable_set.starts.extend(self.span(name).start for name in names)
        return list(found.values())

    def terms(self) -> list[Term]:
        """The likelihood lines, and then every density of latents other than the standard normal."""
        problem, terms = self.problem, []
        for line, distribution in zip(problem.model.likelihoods, self.distributions, strict=True):
            outcomes = line.outcomes
            if type(distribution) is Normal and not latents_in([distribution.args[1]]):
                mean, sd = distribution.args
                if self.size >= problem.data.n:  # the effects could fit every row, and the sd then rightly falls to 0
                    loadings = at_zero_latents([g.derivative(mean, mark.args[0]) for mark in latents_in([mean])])
                    sd = f.sign(sd) * _floored_sd(sd * sd, _MIN_VARIANCE_SHARE * g.total(x * x for x in loadings))
                distribution, outcomes = Standardised.of(outcomes[0], mean, sd), ()
            terms.append(Term.of(distribution, outcomes, self.values, problem.data.n, problem.weights).merged())
            if not np.isfinite(terms[-1].constant):
                return problem.terms  # which refuses the row
        return terms + self.barriers + [term for group in self.groups for term in group.terms]

    def _expand(self, nodes: list[Node], values: dict[Node, Any], within: tuple[Effect, ...]) -> list[Node]:
        """Write out the group effects in these nodes, and add the values of the leaves that this brings in."""
        replacements = {}
        for node in (node for node in g.walk(nodes) if node.op is LEVEL and node.label[0] in self._lines):
            name, index = node.label
            group = self._group(self._lines[name], within)
            level, written = values[node] - self.layout.starts[name], group.written()[group.effect.names.index(name)]
            renamed = {}
            for part in (part for part in g.walk([written]) if part.op in (COLUMN, LEVEL)):
                path = (group.effect.names, index, part)
                renamed[part] = leaf(part.op, (part.label[0], path) if part.op is LEVEL else path)
                values[renamed[part]] = group.values[part][level]
            replacements[node] = g.substitute([written], renamed)[0]
        return g.substitute(nodes, replacements)

    def _group(self, effect: Effect, within: tuple[Effect, ...]) -> EffectGroup:
        if effect in self._groups:
            return self._groups[effect]
        name, given = effect.names[0], effect.distribution
        if effect in within:
            raise ModelError(f"{name} is described in terms of itself. Take it out of the right side of its ~ line.")
        _check(effect)
        values = {node: value for node, value in self.problem.values.items() if node.op is PARAMETER}
        group = EffectGroup(effect, len(self.layout.levels[name]), values)
        nodes = self._by_level(group, [argument.node for argument in given.arguments()])
        group.distribution = given.with_arguments(self._expand(nodes, values, (*within, effect)))
        own = [leaf(LEVEL, (name, ())) for name in effect.names]
        values |= {node: self.layout.starts[node.label[0]] + np.arange(group.levels) for node in own}
        if isinstance(group.distribution, Process):
            self._series(group, group.distribution, own[0])
        else:
            _standardise(group, [latent(node) for node in own])
        self._keep_legal(group)
        self._groups[effect] = group
        return group

    def _by_level(self, group: EffectGroup, nodes: list[Node]) -> list[Node]:
        """The same nodes, with one value for each level of whatever comes from the rows."""
        edge = g.walk(nodes, stop=lambda node: not node.unknowns)
        parts = [node for node in edge if node.op is LEVEL or (node.rowwise and not node.unknowns)]
        if not parts:
            return nodes
        data, name, index = self.problem.data, group.effect.names[0], group.effect.index
        level, rows = self.layout.levels[name].find(index, data), np.full(group.levels, -1)
        rows[level[::-1]] = np.arange(data.n)[::-1]
        line = f"{name}[{', '.join(index)}]"
        if rows.min() < 0:
            raise DataError(
                f"{self._named(name, rows.argmin())} never stands in {listed(index)}, so no row gives the columns that "
                f"the ~ line of {line} needs for it. Add such a row, or move those terms to the likelihood."
            )
        for part in parts:
            column = np.broadcast_to(evaluate(part, self.problem.values), data.n)
            usual = column[rows]
            columns = part.label[1] if part.op is LEVEL else [n.label for n in g.walk([part]) if n.op is COLUMN]
            for row in np.flatnonzero(~np.isfinite(column))[:1]:
                raise DataError(
                    f"Row {data.rows[row]}: the ~ line of {line} is not finite there. Check {listed(columns)}."
                )
            slack = 0 if part.op is LEVEL else 1e-12 * np.abs(column)
            for row in np.flatnonzero(np.abs(column - usual[level]) > slack)[:1]:
                raise DataError(
                    f"Rows {data.rows[rows[level[row]]]} and {data.rows[row]}: {listed(columns)} changes within "
                    f"{self._named(name, level[row])}, but the ~ line of {line} needs one value for each level. "
                    "Move that term to the likelihood, or add the column to the effect's index."
                )
            group.values[part if part.op is LEVEL else leaf(COLUMN, part)] = usual
        return g.substitute(nodes, {part: leaf(COLUMN, part) for part in parts if part.op is not LEVEL})

    def _named(self, name: str, level: Any) -> str:
        levels = self.layout.levels[name]
        return f"{name}[{level_name(v[code] for v, code in zip(levels.values, levels.codes[:, level], strict=True))}]"

    def _keep_legal(self, group: EffectGroup) -> None:
        """scale * z would be as happy with a negative spread, so give it no chance."""
        for words, node, (low, high), _ in group.distribution.arguments():
            if (
                node.op in (PARAMETER, LEVEL, CONSTANT)
                or node.op.range.within(g.Range(low, high))
                or latents_in([node])
            ):
                continue
            legal = f.both(f.at_most(low, node), f.at_most(node, high))
            if node.unknowns:
                group.terms.append(
                    Term.of(LogDensity(f.where(legal, ZERO, f.LOG_ZERO)), (), group.values, group.levels)
                )
            elif not np.all(met := evaluate(legal, group.values)):
                where = self._named(group.effect.names[0], np.argmin(met))
                raise DataError(f"For {where}, the {words} must lie between {low:g} and {high:g}. Check its columns.")

    def _series(self, group: EffectGroup, process: Process, own: Node) -> None:
        name, time = group.effect.names[0], group.effect.index[-1]
        levels = self.layout.levels[name]
        for text in (value for value in levels.values[-1] if isinstance(value, str)):
            raise DataError(
                f"The last index of {name} is its time, but {time} holds text, such as {text!r}. "
                f"Write {name}[entity, time], with numbers or dates for the time."
            )
        group.times = times = np.array(levels.values[-1], np.float64)[levels.codes[-1]]
        for odd in times[~np.isfinite(times) | (isinstance(process, AR1) & (times != np.floor(times)))][:1]:
            remedy = "AR1 needs whole-number times; Drift takes any." if np.isfinite(odd) else "Times must be finite."
            raise DataError(f"{time} holds {odd:g}. {remedy}")
        group.standard = first = np.append(True, np.diff(levels.codes[:-1], axis=1).any(axis=0))
        group.since = times - times[first][np.cumsum(first) - 1]
        later = np.flatnonzero(~first)
        gaps = times[later] - times[later - 1]
        group.pinned = pinned = process.initial_variance() is ZERO
        # A walk whose steps differ in size is not one series times a number.
        scale = ONE if pinned and process.args[0].rowwise else process.args[0]
        unit = process.with_arguments([ONE, *process.args[1:]]) if scale is not ONE else process
        moves, gap, before = leaf(COLUMN, "moves"), leaf(COLUMN, "gap"), leaf(LEVEL, (name, "before"))
        group.values[moves] = 1.0 - first
        group.working, group.scales = [scale * latent(own) * (moves if pinned else ONE)], [process.args[0]]
        if not len(later):
            return
        source = {node: value[later] if np.ndim(value) else value for node, value in group.values.items()}
        source |= {gap: gaps, before: source[own] - 1, moves: group.values[moves][later - 1]}
        carry, variance = unit.transition(gap)
        least = (
            _MIN_VARIANCE_SHARE * unit.transition(g.constant(np.median(gaps)))[1]
            if pinned
            else g.constant(_MIN_VARIANCE_SHARE)
        )
        sd = _floored_sd(variance, least)
        step = Standardised.of(latent(own), carry * latent(before) * (moves if pinned else ONE), sd)
        group.terms.append(Term.of(step, (), source, len(later)))


def _floored_sd(variance: Node, least: Node) -> Node:
    """The sd for a variance that is kept, smoothly, above the least."""
    return f.sqrt(f.sqrt(variance * variance + least * least))


def _check(effect: Effect) -> None:
    name, distribution = effect.names[0], effect.distribution
    if any(node.op is f.past and node.unknowns for node in g.walk(a.node for a in distribution.arguments())):
        raise ModelError(f"A past() with parameters cannot stand in the ~ line of {name}. Move it to the likelihood.")
    if isinstance(distribution, DensityOnly):
        raise ModelError(
            f"{distribution.name} cannot describe the effect {name}. Use a named distribution, such as Normal(0, sd), "
            "or leave the line out for a free parameter at each level."
        )
    if distribution.discrete or distribution.atom:
        raise ModelError(
            f"An effect is continuous, so {name} cannot be {distribution.name}. Try Normal, Beta or Gamma."
        )
    if any(edge.op is not CONSTANT for edge in distribution.endpoints()):
        raise ModelError(f"The limits of the effect {name} must be numbers. Stretch a Beta effect instead.")


def _standardise(group: EffectGroup, z: list[Node]) -> None:
    distribution = group.distribution
    if isinstance(distribution, Correlated):
        group.working = [
            g.total(a * b for a, b in zip(row, z, strict=False)) for row in distribution.covariance_cholesky()
        ]
        group.scales = list(distribution.args[: len(z)])
        return
    if isinstance(distribution, LocationScale | LogNormal):
        centre, scale = distribution.args[-2:]
        group.standard = group.normal = isinstance(distribution, Normal | LogNormal)
        density = distribution.with_arguments([*distribution.args[:-2], ZERO, ONE]).logpdf(z[0])
    else:
        group.standard = group.normal = False
        (to_working, to_written), (middle, scale) = working_scale(distribution), distribution.location_scale()
        centre, w = to_working(middle), leaf(g.SLOT, "working")
        stretch = _log_jacobian(distribution, w)
        if distribution.support() != REAL:  # as for a lognormal, so that a wide spread is tempered
            ratio = scale * f.exp(-g.substitute([stretch], {w: centre})[0])
            scale = f.sqrt(f.log1p(ratio * ratio))
        density = distribution.logpdf(to_written(w)) + stretch + f.log(scale)
        density = g.substitute([density], {w: centre + scale * z[0]})[0]
        if isinstance(distribution, Beta | Gamma):  # so narrow, they are normal, and their own formulas lose all digits
            density = f.where(f.less(scale, 1e-3), Normal(ZERO, ONE).logpdf(z[0]), density)
    group.working, group.scales = [centre + scale * z[0]], [scale]
    if not group.normal:
        group.terms.append(Term.of(LogDensity(density), (), group.values, group.levels))


def _log_jacobian(distribution: Distribution, w: Node) -> Node:
    """The log of how fast an effect changes with its working value."""
    low, high = distribution.support()
    if np.isfinite(high - low):
        return float(np.log(high - low)) - f.softplus(w) - f.softplus(-w)
    return w if np.isfinite(low) or np.isfinite(high) else ZERO


def latents_in(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in g.walk(nodes) if node.op is latent]


def at_zero_latents(nodes: list[Node]) -> list[Node]:
    """The nodes with every latent at 0."""
    return g.substitute(nodes, dict.fromkeys(latents_in(nodes), ZERO))


def looked_up_values(values: Mapping[Node, Any], vectors: Floats) -> dict[Node, Any]:
    """A group's values for a Program, with each unknown looked up in (starts, unknowns)."""
    return {node: vectors[:, np.atleast_1d(value)] if node.unknowns else value for node, value in values.items()}
