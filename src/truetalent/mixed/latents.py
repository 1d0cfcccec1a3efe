"""A problem rewritten in its latents, which take the effects' places in the vector of unknowns."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError, ModelError, listed
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.custom import DensityOnly, LogDensity
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import COLUMN, CONSTANT, LEVEL, PARAMETER, ZERO, Node, leaf
from truetalent.language.model import Effect
from truetalent.language.processes import working_scale
from truetalent.language.program import evaluate
from truetalent.mixed.compression import rotated_term
from truetalent.mixed.effects import EffectBlock, LatentForm, Standardised, floored_sd, latent, standardise
from truetalent.model.problem import Problem
from truetalent.model.term import Term
from truetalent.numerics.ordering import VariableSet
from truetalent.numerics.scatter import gather

_MAX_SMALL = 400  # levels in all, whose covariance is cheap to hold as one matrix


class SmallEffects(NamedTuple):
    """Independent normal effects with few levels, each of whose sds is a parameter with no other job."""

    latents: Ints
    sds: Ints
    members: Floats  # (sds, latents): 1 where it is that latent's


class Latents:
    """Each effect's line as a block with its latent form, and each likelihood with those written into it."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.layout, effects = problem, problem.layout, problem.model.effects
        self.parameters = len(self.layout.names)
        self.size = sum(len(self.layout.levels[name]) for effect in effects for name in effect.names)
        self.standard = np.zeros(self.size)  # 1 for a latent whose density is the standard normal
        self._densities: list[Term] = []  # of the others
        self._lines = {name: effect for effect in effects for name in effect.names}
        self._blocks: dict[Effect, tuple[EffectBlock, LatentForm]] = {}
        self.blocks = [self._block(effect, ()) for effect in effects]
        self.normal = all(form.density is None for _, form in self.blocks)
        self.values = dict(problem.values)
        self.distributions = [self._expand(line.distribution, self.values, ()) for line in problem.model.likelihoods]
        self.barriers: list[Term] = []  # that stand in for the ends of ranges, once those are smoothed

    def span(self, name: str) -> slice:
        """Where an effect sits among the latents."""
        span = self.layout.span(name)
        return slice(span.start - self.parameters, span.stop - self.parameters)

    def spans(self) -> list[slice]:
        return [self.span(name) for name in self._lines]

    def shared(self) -> Bools:
        """Which of all the unknowns are the coefficients of a smooth that every row has."""
        shared, layout = np.zeros(self.parameters + self.size, bool), self.layout
        shared[[layout.starts[name] for name in self.problem.model.basis_effects if len(layout.levels[name]) == 1]] = (
            True
        )
        return shared

    def variable_sets(self) -> list[VariableSet]:
        """The effects, gathered by the columns that index them, for the ordering of the factor."""
        sets: dict[Any, VariableSet] = {}
        for block, form in self.blocks:
            names, times = block.effect.names, form.series.times if form.series else None
            key: Any = frozenset(index for name in names for index in self.problem.model.indexes[name]), times is None
            if names[0] in self.problem.model.basis_effects:  # so that no quadrature takes a basis for one group
                key = names
            variable_set = sets.setdefault(key, VariableSet([], len(block.levels), times))
            variable_set.starts.extend(self.span(name).start for name in names)
        return list(sets.values())

    def terms(self) -> list[Term]:
        """The likelihood lines, and then every density of latents other than the standard normal."""
        problem, terms = self.problem, []
        rows = self.values, problem.data.n, problem.weights
        for line, distribution in zip(problem.model.likelihoods, self.distributions, strict=True):
            outcomes, term = line.outcomes, None
            if type(distribution) is Normal and not latents_in([distribution.args[1]]):
                mean, sd = distribution.args
                if self.size >= problem.data.n:  # the effects could fit every row, and the sd then rightly falls to 0
                    loadings = at_zero_latents([g.derivative(mean, mark.args[0]) for mark in latents_in([mean])])
                    sd = f.sign(sd) * floored_sd(sd * sd, g.total(x * x for x in loadings))
                if problem.model.smooths:  # whose dense columns make every row dear
                    term = rotated_term(outcomes[0] - mean, sd, *rows)
                distribution, outcomes = Standardised.of(outcomes[0], mean, sd), ()
            terms.append(term or Term.of(distribution, outcomes, *rows).merged())
            if not np.isfinite(terms[-1].constant):
                return problem.terms  # which refuses the row
        return terms + self.barriers + self._densities

    @cached_property
    def centred(self) -> list[Distribution]:
        """Each likelihood's distribution with every latent at 0."""
        return [line.with_arguments(at_zero_latents(argument_nodes(line))) for line in self.distributions]

    @cached_property
    def variance_parameters(self) -> Bools:
        """The parameters that shape only the covariance of the outcomes."""
        means = [line.args[:1] if type(line) is Normal else argument_nodes(line) for line in self.centred]
        return ~self.layout.mask(node for nodes in means for node in nodes)

    @cached_property
    def sd_parameters(self) -> Bools:
        """Those of them that are, as they stand, the sd of a normal outcome or effect."""
        sds = [line.args[1] for line in self.centred if type(line) is Normal]
        sds += [scale for _, form in self.blocks if form.density is None for scale in form.scales]
        return self.layout.mask(node for node in sds if not node.args) & self.variance_parameters

    @cached_property
    def small_effects(self) -> SmallEffects:
        """Those with the fewest levels first, for as long as there is room."""
        model, owners = self.problem.model, np.full(self.size, -1)
        others = [node for line in model.likelihoods for node in argument_nodes(line.distribution)]
        for block, _ in self.blocks:
            line, name = block.distribution, block.effect.names[0]
            plain = type(line) is Normal and line.args[1].op in (PARAMETER, LEVEL)
            others += line.args[:1] if plain else argument_nodes(line)
            if plain:
                owners[self.span(name)] = block.values[line.args[1]]
        named = g.names_in(others) - self._lines.keys()
        for span in map(self.layout.span, named):
            owners[(owners >= span.start) & (owners < span.stop)] = -1
        sds, counts = np.unique(owners[owners >= 0], return_counts=True)
        order = np.argsort(counts, kind="stable")
        sds = np.sort(sds[order][np.cumsum(counts[order]) <= _MAX_SMALL])
        latents = np.flatnonzero(np.isin(owners, sds))
        return SmallEffects(latents, sds, 1.0 * (owners[latents] == sds[:, None]))

    def _expand(self, line: Distribution, values: dict[Node, Any], within: tuple[Effect, ...]) -> Distribution:
        """Write out the group effects in its arguments, and add the values of the leaves that this brings in."""
        nodes, replacements = argument_nodes(line), {}
        for node in (node for node in g.walk(nodes) if node.op is LEVEL and node.label[0] in self._lines):
            name, index = node.label
            block, form = self._block(self._lines[name], within)
            written = as_written(block, form)[block.effect.names.index(name)]
            replacements[node], renamed = _at_index(written, block.effect.names, index)
            for part, new in renamed.items():
                if part.op is LEVEL and part.label == (name, ()):
                    values[new] = values[node]
                elif new not in values:
                    values[new] = block.values[part][values[node] - self.layout.starts[name]]
        return line.with_arguments(list(_substituted(tuple(nodes), tuple(replacements.items()))))

    def _block(self, effect: Effect, within: tuple[Effect, ...]) -> tuple[EffectBlock, LatentForm]:
        """An effect's line in latents, made once. `within` are the lines whose arguments have asked for it."""
        if effect in self._blocks:
            return self._blocks[effect]
        _check(effect, within)
        levels = self.layout.levels[effect.names[0]]
        values = {node: value for node, value in self.problem.values.items() if node.op is PARAMETER}
        distribution = self._expand(self._by_level(effect, values), values, (*within, effect))
        own = [leaf(LEVEL, (name, ())) for name in effect.names]
        values |= {node: self.layout.starts[node.label[0]] + np.arange(len(levels)) for node in own}
        block = EffectBlock(effect, levels, distribution, values)
        form = standardise(distribution, block, [latent(node) for node in own])
        if form.density is not None:
            self._densities.append(Term.of(LogDensity(form.density), (), values, len(levels)))
        else:
            for node in own:
                self.standard[self.span(node.label[0])] = 1
                if form.precision:
                    self.standard[self.span(node.label[0])][form.precision.dependent] = 0
                    self._densities.append(form.precision.term(node, values))
        self._keep_legal(block)
        self._blocks[effect] = block, form
        return block, form

    def _by_level(self, effect: Effect, values: dict[Node, Any]) -> Distribution:
        """Its distribution, with one entry in `values` for each level of whatever comes from the rows."""
        nodes = argument_nodes(effect.distribution)
        edge = g.walk(nodes, stop=lambda node: not node.unknowns)
        parts = [node for node in edge if node.op is LEVEL or (node.rowwise and not node.unknowns)]
        if not parts:
            return effect.distribution
        data, name, levels = self.problem.data, effect.names[0], self.layout.levels[effect.names[0]]
        level, rows = levels.find(effect.index, data), np.full(len(levels), -1)
        rows[level[::-1]] = np.arange(data.n)[::-1]
        line = f"{name}[{', '.join(effect.index)}]"
        if rows.min() < 0:
            raise DataError(
                f"{self._named(name, rows.argmin())} never stands in {listed(effect.index)}, so no row gives the "
                f"columns that the ~ line of {line} needs for it. Add such a row, or move those terms to the "
                "likelihood."
            )
        for part in parts:
            column = np.broadcast_to(evaluate(part, self.problem.values), data.n)
            usual = column[rows]
            columns = part.label[1] if part.op is LEVEL else [n.label for n in g.walk([part]) if n.op is COLUMN]
            if not np.isfinite(column).all():
                row = data.rows[np.argmin(np.isfinite(column))]
                raise DataError(f"Row {row}: the ~ line of {line} is not finite there. Check {listed(columns)}.")
            changed = np.abs(column - usual[level]) > (0 if part.op is LEVEL else 1e-12 * np.abs(column))
            if changed.any():
                row = np.argmax(changed)
                raise DataError(
                    f"Rows {data.rows[rows[level[row]]]} and {data.rows[row]}: {listed(columns)} changes within "
                    f"{self._named(name, level[row])}, but the ~ line of {line} needs one value for each level. "
                    "Move that term to the likelihood, or add the column to the effect's index."
                )
            values[part if part.op is LEVEL else leaf(COLUMN, part)] = usual
        by_level = {part: leaf(COLUMN, part) for part in parts if part.op is not LEVEL}
        return effect.distribution.with_arguments(g.substitute(nodes, by_level))

    def _named(self, name: str, level: Any) -> str:
        return f"{name}[{self.layout.levels[name].names(slice(level, level + 1))[0]}]"

    def _keep_legal(self, block: EffectBlock) -> None:
        """Rule out arguments beyond their ranges, since scale * z would be as happy with a negative spread."""
        for words, node, legal, _ in block.distribution.arguments():
            if node.op in (PARAMETER, LEVEL, CONSTANT) or node.op.range.within(legal) or latents_in([node]):
                continue
            inside = f.both(f.at_most(legal.low, node), f.at_most(node, legal.high))
            if node.unknowns:
                barrier = LogDensity(f.where(inside, ZERO, f.LOG_ZERO))
                self._densities.append(Term.of(barrier, (), block.values, len(block.levels)))
            elif not np.all(met := evaluate(inside, block.values)):
                where, (low, high) = self._named(block.effect.names[0], np.argmin(met)), legal
                raise DataError(f"For {where}, the {words} must lie between {low:g} and {high:g}. Check its columns.")


@lru_cache(maxsize=256)
def _at_index(written: Node, names: tuple[str, ...], index: tuple[str, ...]) -> tuple[Node, dict[Node, Node]]:
    """An effect with leaves of its own for one way of indexing it; and each old leaf's new one."""
    renamed = {}
    for part in (part for part in g.walk([written]) if part.op in (COLUMN, LEVEL)):
        path = (names, index, part)
        renamed[part] = leaf(part.op, (part.label[0], path) if part.op is LEVEL else path)
    return g.substitute([written], renamed)[0], renamed


@lru_cache(maxsize=256)
def _substituted(nodes: tuple[Node, ...], replacements: tuple[tuple[Node, Node], ...]) -> list[Node]:
    return g.substitute(nodes, dict(replacements))


def _check(effect: Effect, within: tuple[Effect, ...]) -> None:
    name, distribution = effect.names[0], effect.distribution
    if effect in within:
        raise ModelError(f"{name} is described in terms of itself. Take it out of the right side of its ~ line.")
    if any(node.op is f.past and node.unknowns for node in g.walk(argument_nodes(distribution))):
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


def argument_nodes(distribution: Distribution) -> list[Node]:
    return [argument.node for argument in distribution.arguments()]


def as_written(block: EffectBlock, form: LatentForm) -> list[Node]:
    """A line's effects on the scale that the model writes them."""
    return [working_scale(block.distribution)[1](node) for node in form.working]


def latents_in(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in g.walk(nodes) if node.op is latent]


def at_zero_latents(nodes: list[Node]) -> list[Node]:
    """The nodes with every latent at 0."""
    return g.substitute(nodes, dict.fromkeys(latents_in(nodes), ZERO))


def looked_up_values(values: Mapping[Node, Any], vectors: Floats) -> dict[Node, Any]:
    """A block's values for a Program, with each unknown looked up in (starts, unknowns)."""
    return {node: gather(vectors, np.atleast_1d(value)) if node.unknowns else value for node, value in values.items()}
