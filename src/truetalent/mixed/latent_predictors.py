"""A term's log density as a function of a few predictors, each linear in the latents: offset + sum of loading * z.

Offsets and loadings depend on the parameters alone, so they are worked out once for each search for the mode.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.graph import ONE, SLOT, ZERO, Node, derivative, leaf
from truetalent.language.program import Program
from truetalent.mixed.effects import latent
from truetalent.mixed.latents import at_zero_latents, latents_in
from truetalent.model.chain_rule import density_program
from truetalent.model.decomposition import Decomposition, keeps_affine


class KeyedProgram:
    """A Program whose outputs have keys. Those that are 0 are left out."""

    def __init__(self, outputs: Mapping[Any, Node], given: Iterable[Node] = ()) -> None:
        self.nodes = {key: node for key, node in outputs.items() if node is not ZERO}
        self._program = density_program(list(self.nodes.values()), set(given))

    def __call__(self, values: Mapping[Node, Any]) -> dict[Any, Any]:
        return dict(zip(self.nodes, self._program(values), strict=True))


def _linear_parts(roots: list[Node], slots: set[Node]) -> dict[Node, Node]:
    """A new slot for each largest part that is linear in the latents, or free of them."""
    linear: set[Node] = set()
    for node in g.walk(roots):
        free = node in slots or slots.isdisjoint(node.unknowns)
        if free or (linear.issuperset(node.args) and keeps_affine(node, slots)):
            linear.add(node)
    edge = g.walk(roots, stop=lambda node: node in linear and node.op is not g.negate)
    parts = [node for node in edge if node in linear and node.unknowns and node.op is not g.negate]
    return {part: leaf(SLOT, f"c{i}") for i, part in enumerate(parts)}


class DenseBlock(NamedTuple):
    """Latents that every row shares, and whose loadings on one latent predictor differ only by columns of data.

    The sum of each column times its latent then stands for them all, as if it were one latent of the row.
    """

    predictor: int
    loading: Node
    latents: list[int]
    columns: list[Node]


def _factored(node: Node) -> tuple[Node, Node]:
    """A product as its data, and the rest."""
    if not node.unknowns:
        return node, ONE
    if node.op is g.negate:
        data, rest = _factored(node.args[0])
        return data, -rest
    if node.op in (g.multiply, g.divide):
        (data, rest), (other_data, other) = map(_factored, node.args)
        return node.op(data, other_data), node.op(rest, other)
    return ONE, node


def _dense_blocks(parts: list[Node], shared: Mapping[int, Node]) -> list[DenseBlock]:
    blocks: dict[tuple[int, Node], DenseBlock] = {}
    for a, part in enumerate(parts):
        for j, slot in shared.items():
            if (whole := derivative(part, slot)) is not ZERO:
                column, loading = _factored(whole)
                block = blocks.setdefault((a, loading), DenseBlock(a, loading, [], []))
                block.latents.append(j)
                block.columns.append(column)
    return list(blocks.values())


class LatentPredictors:
    """Keys: a, b, c are latent predictors, j a look-up of the row, and s a linear predictor of the parameters.

    A look-up is one of the row's latents; or, numbered after those, a dense block of the slots that are `shared`.
    """

    def __init__(self, decomposition: Decomposition, shared: frozenset[Node] = frozenset()) -> None:
        inners = decomposition.inners
        marks = latents_in(inners)
        self.latents = [mark.args[0] for mark in marks]
        used = {slot for inner in inners for slot in inner.unknowns} - set(self.latents)  # u - u leaves one unused
        self.of_parameters = tuple(predictor for predictor in decomposition.predictors if predictor.slot in used)
        inners = g.substitute(inners, {latent(slot): slot for slot in self.latents})
        parts = _linear_parts(inners, set(self.latents))
        self.parts, self.slots = list(parts), list(parts.values())
        inners = g.substitute(inners, parts)
        by_slot = {argument.slot: x for argument, x in zip(decomposition.arguments, inners, strict=True)}
        self.value = self.density = g.substitute([decomposition.density], by_slot)[0]
        for argument, x in zip(decomposition.arguments, inners, strict=True):
            if not x.op.range.within(argument.range):
                legal = f.both(f.at_most(argument.range.low, x), f.at_most(x, argument.range.high))
                self.value = f.where(legal, self.value, f.LOG_ZERO)
        self.offsets = Program(at_zero_latents(g.substitute(self.parts, {mark.args[0]: mark for mark in marks})))
        dense = {j: slot for j, slot in enumerate(self.latents) if slot in shared}
        self.blocks = dict(enumerate(_dense_blocks(self.parts, dense), len(self.latents)))
        self.lookups = {j: slot for j, slot in enumerate(self.latents) if j not in dense}
        self.parts = g.substitute(self.parts, dict.fromkeys(dense.values(), ZERO))
        for j, block in self.blocks.items():
            self.lookups[j] = leaf(SLOT, f"block{j}")
            self.parts[block.predictor] += block.loading * self.lookups[j]
        loadings = {(a, j): derivative(part, z) for a, part in enumerate(self.parts) for j, z in self.lookups.items()}
        self.loadings = KeyedProgram(loadings)
        self.active = sorted({a for a, _ in self.loadings.nodes})  # the latent predictors that have latents

        self._derivatives: dict[tuple[int, ...], Node] = {(): self.density}
        self._moving = {self.slots[a] for a in self.active}
        inner = {key: self._by(key) for order in (1, 2) for key in combinations_with_replacement(self.active, order)}
        edge = g.walk([self.value, *inner.values()], stop=lambda node: self._moving.isdisjoint(node.unknowns))
        # What the latents do not touch, such as Tweedie's series, is computed once too.
        untouched = [node for node in edge if node.args and self._moving.isdisjoint(node.unknowns)]
        self.latent_free = KeyedProgram({node: node for node in untouched})
        self.inner_derivatives = KeyedProgram({(): self.value} | inner, self.latent_free.nodes)
        self.quadratic = all(self._moving.isdisjoint(node.unknowns) for key, node in inner.items() if len(key) == 2)

    def _by(self, key: tuple[int, ...]) -> Node:
        key = tuple(sorted(key))
        if key not in self._derivatives:
            self._derivatives[key] = derivative(self._by(key[:-1]), self.slots[key[-1]])
        return self._derivatives[key]

    @cached_property
    def log_density(self) -> Program:
        return density_program([self.value], self.latent_free.nodes)

    @cached_property
    def first_derivatives(self) -> KeyedProgram:
        return KeyedProgram({(a,): self._by((a,)) for a in range(len(self.slots))}, self.latent_free.nodes)

    @cached_property
    def two_derivatives(self) -> KeyedProgram:
        """`outer_derivatives` without the third."""
        nodes = {key: node for key, node in self.outer_derivatives.nodes.items() if len(key) < 3}
        return KeyedProgram(nodes, self.latent_free.nodes)

    @cached_property
    def outer_derivatives(self) -> KeyedProgram:
        """Derivatives by (a,), by (a, b) both ways round, and by (a, b, c) for active b <= c."""
        every = range(len(self.slots))
        rests = [(), *((b,) for b in every), *combinations_with_replacement(self.active, 2)]
        return KeyedProgram({(a, *rest): self._by((a, *rest)) for a in every for rest in rests}, self.latent_free.nodes)

    @cached_property
    def higher_derivatives(self) -> Program:
        """The second, third and fourth, by the only active latent predictor."""
        return density_program([self._by(tuple(self.active * order)) for order in (2, 3, 4)], self.latent_free.nodes)

    @cached_property
    def jacobians(self) -> KeyedProgram:
        """The derivatives by each predictor: of a latent predictor (s, a), and of a loading (s, a, j)."""
        nodes = {(a,): part for a, part in enumerate(self.parts)} | self.loadings.nodes
        by = enumerate(predictor.slot for predictor in self.of_parameters)
        return KeyedProgram({(s, *key): derivative(node, slot) for s, slot in by for key, node in nodes.items()})

    @cached_property
    def linear_offsets(self) -> bool:
        """Whether the parameters, but for those of the loadings, enter linearly wherever there are latents."""
        nodes = self.jacobians.nodes
        in_loadings = {key[0] for key in nodes if len(key) == 3}
        return not any(node.unknowns for (s, a, *_), node in nodes.items() if s not in in_loadings and a in self.active)

    @cached_property
    def quadratic_predictors(self) -> set[int]:
        """The predictors in which the marginal log-likelihood is exactly quadratic, if every term is."""
        if any(node.unknowns for key, node in self.outer_derivatives.nodes.items() if len(key) == 2):
            return set()
        in_offsets = set(range(len(self.of_parameters))) - {key[0] for key in self.jacobians.nodes if len(key) == 3}
        slots = {self.of_parameters[s].slot for s in in_offsets}
        return in_offsets - {
            key[0] for key, node in self.jacobians.nodes.items() if not slots.isdisjoint(node.unknowns)
        }


latent_predictors_of = lru_cache(maxsize=256)(LatentPredictors)
