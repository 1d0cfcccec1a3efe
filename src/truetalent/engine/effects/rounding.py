"""Round what the effects run into: the corners and steps of min, max, abs and conditions, and the ends of ranges.

Each is rounded over a share of how far the effects leave it uncertain in that row. That gives the integrand slopes and
a peak, and changes the integral by about the square of the share (for steps and ends, by the share itself).
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.latents import Latents, filled, latent
from truetalent.engine.form import peel
from truetalent.engine.term import Term
from truetalent.errors import ModelError
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.custom import LogDensity
from truetalent.language.graph import COLUMN, Node, leaf
from truetalent.language.program import Program

_FAR = 4  # how much further than the draws an end may lie, and still be rounded


class End(NamedTuple):
    place: int  # among its distribution's arguments
    argument: Node
    at: Node
    inward: int

    @property
    def room(self) -> Node:
        return (self.argument - self.at) * self.inward


class Rounding:
    def __init__(self, latents: Latents) -> None:
        self.latents = latents
        arguments = [argument for line in latents.distributions for argument in line.arguments()]
        self._moved: set[Node] = set()  # the nodes that have latents in them
        for node in g.walk(argument.node for argument in arguments):
            if not self._moved.isdisjoint(node.args) or node.op is latent:
                self._moved.add(node)
        if any(node.op is f.floor for node in self._moved):
            raise ModelError("A group effect cannot stand inside floor() or %. Use a condition, or a smooth curve.")
        nodes = [node for node in g.walk(argument.node for argument in arguments) if node in self._moved]
        self.corners = {node: gap for node in nodes if (gap := f.gap(node)) is not None}
        lines = zip(latents.distributions, latents.problem.model.likelihoods, strict=True)
        self._ends = [
            [end for end in _ends(line, given.outcomes[0]) if end.argument in self._moved] for line, given in lines
        ]
        self.ends = [end.room for ends in self._ends for end in ends]
        levels = {u.label[0] for gap in (*self.corners.values(), *self.ends) for u in gap.unknowns if u.op is g.LEVEL}
        self.effects = [name for line in latents.problem.model.effects for name in line.names if name in levels]

    def widths(self, theta: Floats, z: Floats, shifts: Floats, share: float, most: float) -> Floats:
        """(corners and then ends, rows), from draws z + shifts of the latents. An end that is out of reach gets 0.

        No corner is rounded over more than the share `most` of its spread among the rows.
        """
        n = self.latents.problem.data.n
        program, found = Program([*self.corners.values(), *self.ends]), []
        for draws in (z + shifts, z + _FAR * shifts):
            vectors = np.hstack([np.tile(theta, (len(draws), 1)), draws])
            gaps = program(filled(self.latents.values, vectors))
            found.append(np.nan_to_num([np.broadcast_to(gap, (len(draws), n)) for gap in gaps], posinf=0, neginf=0))
        near, far = (gaps.reshape(-1, len(shifts), n) for gaps in found)
        widths, count = share * near.std(axis=1), len(self.corners)
        widths[:count] = np.fmin(widths, most * near.std(axis=(1, 2))[:, None])[:count]
        widths += 1e-6 * np.abs(near).mean(axis=(1, 2))[:, None] + 1e-100
        widths[count:] *= (far.min(axis=1) < 0)[count:]
        return np.asarray(widths)

    def rounded(self, widths: Floats) -> Latents:
        latents, n = copy(self.latents), self.latents.problem.data.n
        leaves = [leaf(COLUMN, ("width", i)) for i in range(len(widths))]
        latents.values = latents.values | dict(zip(leaves, widths, strict=True))
        width, count = dict(zip(self.corners, leaves, strict=False)), len(self.corners)
        reached = {room: leaves[i] for i, room in enumerate(self.ends, count) if widths[i].any()}
        latents.distributions, latents.walls = [], []
        for line, ends in zip(self.latents.distributions, self._ends, strict=True):
            nodes = self._smoothed([argument.node for argument in line.arguments()], width)
            for end in (end for end in ends if end.room in reached):
                # Past the end, the argument stays just legal while the chance of being there fades away.
                own, i = reached[end.room], end.place
                inside = (nodes[i] - end.at) * end.inward / f.where(own, own, g.ONE)
                nodes[i] = f.where(own, end.at + end.inward * own * f.softplus(inside), nodes[i])
                fade = LogDensity(-f.softplus(-inside) * f.unequal(own, 0))
                latents.walls.append(Term.of(fade, (), latents.values, n).merged())
            latents.distributions.append(line.given(nodes))
        return latents

    def _smoothed(self, roots: list[Node], width: dict[Node, Node]) -> list[Node]:
        new: dict[Node, Node] = {}
        for node in g.walk(roots, stop=lambda node: node not in self._moved):
            if node not in self._moved:
                new[node] = node
                continue
            args = [new[arg] for arg in node.args]
            chance = node.args[0] in self._moved and node.args[0].op in f.CONDITIONS
            if node in self.corners:
                new[node] = _round(node.op, args, width[node])
            elif node.op is f.where and chance:
                new[node] = args[0] * args[1] + (1 - args[0]) * args[2]
            elif node.op is f.equal and chance and args[1] is g.ZERO:
                new[node] = 1 - args[0]
            elif node.op in (f.both, f.either):
                new[node] = args[0] * args[1] if node.op is f.both else args[0] + args[1] - args[0] * args[1]
            else:
                new[node] = node.op(*args, label=node.label)
        return [new[root] for root in roots]


def _round(op: g.Primitive, args: list[Node], width: Node) -> Node:
    a, b = args if len(args) > 1 else (args[0], -args[0])
    if op in (f.less, f.at_most):
        return f.logistic((b - a) / (4 * width))  # wider, since a density makes a step steeper still
    width = width if len(args) > 1 else 2 * width
    above = width * f.softplus((a - b) / width)
    return a - above if op is f.minimum else b + above


def _ends(line: Distribution, outcome: Node) -> Iterator[End]:
    """Those that an argument could pass. One that limits the outcome, as Uniform's do, ends at the outcome."""
    for place, (_, node, legal) in enumerate(line.arguments()):
        safe = node.op.range.within(legal) or ((link := peel(node)[1]) and link.range.within(legal))
        for at, edge, inward in zip(legal, line.edges()[::-1], (1, -1), strict=True):
            if node is edge:
                yield End(place, node, outcome, inward)
            elif np.isfinite(at) and not safe:
                yield End(place, node, g.constant(at), inward)
