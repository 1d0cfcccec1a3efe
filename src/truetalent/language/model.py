"""A model: its statements as graph nodes, and what it needs from a table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from truetalent.language import functions as f
from truetalent.language.distributions.base import Distribution
from truetalent.language.graph import COLUMN, LEVEL, TEXT, TIMELINE, Node, Range, substitute, walk
from truetalent.language.smooths import Smooth

ALIAS_ROUNDING = 1e-7  # the share of an alias's terms that their sum may come to by rounding alone


class Likelihood(NamedTuple):
    names: tuple[str, ...]  # the outcomes, as written
    outcomes: tuple[Node, ...]
    distribution: Distribution


class Effect(NamedTuple):
    """A group effect's ~ line. It has several names where they are correlated."""

    names: tuple[str, ...]
    index: tuple[str, ...]  # type: ignore[assignment]
    distribution: Distribution


class Prior(NamedTuple):
    parameter: Node
    distribution: Distribution


class Alias(NamedTuple):
    """Why a formula's coefficient was dropped: these terms, its own column first, add up to 0 in every fitted row."""

    name: str
    linear_predictor: str
    terms: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Model:
    text: str
    likelihoods: tuple[Likelihood, ...]
    effects: tuple[Effect, ...]
    priors: tuple[Prior, ...]
    definitions: Mapping[str, Node]
    bounds: Mapping[str, Range]  # by parameter, or by free effect
    parameters: tuple[str, ...]  # in order of appearance; a free effect or a spline is one name here
    columns: Mapping[str, str]  # each name that was read as a column, and the column
    lookalikes: Mapping[str, str]  # parameters that look like a misspelt column, and the column
    smooths: tuple[Smooth, ...] = ()  # their coefficients are among the effects
    aliases: tuple[Alias, ...] = ()
    residuals: tuple[Node, ...] = ()  # the effects in time that stand for a whole residual, one level to a row

    @cached_property
    def basis_effects(self) -> frozenset[str]:
        """The effects that are smooths' coefficients, and describe no group."""
        return frozenset(name for smooth in self.smooths for name in smooth.effects)

    @cached_property
    def roots(self) -> list[Node]:
        lines: list[Likelihood | Effect | Prior] = [*self.likelihoods, *self.effects, *self.priors]
        outcomes = [outcome for line in self.likelihoods for outcome in line.outcomes]
        arguments = [argument.node for line in lines for argument in line.distribution.arguments()]
        aliased = [term for alias in self.aliases for term in alias.terms]
        return [*outcomes, *arguments, *self.definitions.values(), *aliased]

    @cached_property
    def nodes(self) -> list[Node]:
        return walk(self.roots)

    @cached_property
    def numbers(self) -> list[Node]:
        """The keys of `Dataset.numbers`."""
        return numbers_in(self.roots)

    @cached_property
    def labels(self) -> list[str]:
        """The keys of `Dataset.labels`."""
        return list(dict.fromkeys(labels_in(self.roots) + [name for effect in self.effects for name in effect.index]))

    @cached_property
    def indexes(self) -> dict[str, list[tuple[str, ...]]]:
        """Each effect, free or group, with the columns that index it. A group effect's own ~ line comes first."""
        indexes = {name: [effect.index] for effect in self.effects for name in effect.names}
        for name, index in (node.label for node in self.nodes if node.op is LEVEL):
            if index not in indexes.setdefault(name, []):
                indexes[name].append(index)
        return indexes

    def substituted(self, replacements: Mapping[Node, Node]) -> "Model":
        def given(distribution: Distribution) -> Distribution:
            return distribution.with_arguments(substitute([a.node for a in distribution.arguments()], replacements))

        return replace(
            self,
            likelihoods=tuple(
                Likelihood(names, tuple(substitute(outcomes, replacements)), given(distribution))
                for names, outcomes, distribution in self.likelihoods
            ),
            effects=tuple(line._replace(distribution=given(line.distribution)) for line in self.effects),
            priors=tuple(line._replace(distribution=given(line.distribution)) for line in self.priors),
            definitions=dict(zip(self.definitions, substitute(self.definitions.values(), replacements), strict=True)),
            smooths=tuple(one._replace(basis=substitute([one.basis], replacements)[0]) for one in self.smooths),
            aliases=tuple(one._replace(terms=tuple(substitute(one.terms, replacements))) for one in self.aliases),
        )


def from_table(node: Node) -> bool:
    """Whether the table works this out: a column, or anything that can involve text or blanks."""
    if node.op in f.COMPARISONS:
        two_columns = node.op in (f.equal, f.unequal) and all(arg.op is COLUMN for arg in node.args)
        return two_columns or any(arg.op is TEXT for arg in node.args)
    return node.op in (COLUMN, f.missing, f.filled)


def numbers_in(roots: Iterable[Node]) -> list[Node]:
    """What a table must supply as numbers for these nodes to be evaluated."""
    nodes = walk(roots, stop=from_table)
    nodes += walk([node.label[1] for node in nodes if node.op is TIMELINE], stop=from_table)
    return list(dict.fromkeys(filter(from_table, nodes)))


def labels_in(roots: Iterable[Node]) -> list[str]:
    """The columns that index these nodes' effects and histories."""
    groups = [
        node.label[1] if node.op is LEVEL else node.label[0] for node in walk(roots) if node.op in (LEVEL, TIMELINE)
    ]
    return list(dict.fromkeys(name for group in groups for name in group))
