"""Smooth the kinks and steps (min, max, abs, conditions) and the limits of ranges that group effects run into.

Each is smoothed over a share of how far the effects leave it uncertain in that row. That gives the integrand slopes and
a peak, and changes the integral by about the square of the share (for steps and ends, by the share itself). Or a kink
is linearised: it becomes the line that suits it best over that uncertainty.
"""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np
from scipy import special

from truetalent.arrays import Floats
from truetalent.errors import ModelError
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.custom import LogDensity
from truetalent.language.graph import COLUMN, Node, leaf
from truetalent.language.program import Program
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.mixed.latents import Latents, latent, looked_up_values
from truetalent.model.decomposition import split_link
from truetalent.model.term import Term

_FAR = 4  # how much further than the draws an end may lie, and still be smoothed


class RangeLimit(NamedTuple):
    place: int  # among its distribution's arguments
    argument: Node
    at: Node
    inward: int

    @property
    def room(self) -> Node:
        return (self.argument - self.at) * self.inward


class KinkDistances(NamedTuple):
    """How far each row is from each kink and then from each end, over the latents' uncertainty."""

    mean: Floats
    sd: Floats  # 0 for an end that is out of reach

    def widths_changed(self, before: "KinkDistances") -> bool:
        ratios = np.abs(np.log((self.sd + 1e-200) / (before.sd + 1e-200)))
        return bool(np.sum(ratios > 0.3) > ratios.size / 10 or np.any(self.sd.any(axis=1) > before.sd.any(axis=1)))

    @property
    def chance_positive(self) -> Floats:
        """The chance that a gap is positive."""
        return np.asarray(special.ndtr(self.mean / (self.sd + 1e-200)))


class Smoothing:
    def __init__(self, latents: Latents) -> None:
        self.latents = latents
        arguments = [argument for line in latents.distributions for argument in line.arguments()]
        self._moved: set[Node] = set()  # the nodes that have latents in them
        nodes = g.walk(argument.node for argument in arguments)
        for node in nodes:
            if not self._moved.isdisjoint(node.args) or node.op is latent:
                self._moved.add(node)
        if any(node.op is f.floor for node in self._moved):
            raise ModelError("A group effect cannot stand inside floor() or %. Use a condition, or a smooth curve.")
        self.kinks = {node: gap for node in nodes if node in self._moved and (gap := f.kink_distance(node)) is not None}
        lines = zip(latents.distributions, latents.problem.model.likelihoods, strict=True)
        self._limits = [
            [end for end in _range_limits(line, given.outcomes[0]) if end.argument in self._moved]
            for line, given in lines
        ]
        self.limits = [end.room for ends in self._limits for end in ends]
        levels = {u.label[0] for gap in (*self.kinks.values(), *self.limits) for u in gap.unknowns if u.op is g.LEVEL}
        self.effects = [name for line in latents.problem.model.effects for name in line.names if name in levels]

    def distances(self, theta: Floats, z: Floats, shifts: Floats) -> KinkDistances:
        """From draws z + shifts of the latents."""
        n, count = self.latents.problem.data.n, len(self.kinks)
        program, found = Program([*self.kinks.values(), *self.limits]), []
        for draws in (z + shifts, z + _FAR * shifts):
            vectors = np.hstack([np.tile(theta, (len(draws), 1)), draws])
            distances = program(looked_up_values(self.latents.values, vectors))
            found.append(
                np.nan_to_num([np.broadcast_to(gap, (len(draws), n)) for gap in distances], posinf=0, neginf=0)
            )
        near, far = (distances.reshape(-1, len(shifts), n) for distances in found)
        sd = near.std(axis=1) + 1e-5 * np.abs(near).mean(axis=(1, 2))[:, None] + 1e-100
        sd[count:] *= far[count:].min(axis=1) < 0
        return KinkDistances(near.mean(axis=1), sd)

    def smoothed_latents(self, distances: KinkDistances, share: float, straight: bool) -> Latents:
        latents, n, count = copy(self.latents), self.latents.problem.data.n, len(self.kinks)
        # A line can pass an end that its kink could not, so then every end holds its argument in.
        spare = np.abs(distances.mean) / 10 * (straight and count > 0)
        columns = {"width": np.where(distances.sd > 0, share * distances.sd, spare), "reached": np.sign(distances.sd)}
        # For a normal gap, max(gap, 0) is nearest to lift + slope * gap.
        lifts = distances.sd * np.exp(-0.5 * (distances.mean / (distances.sd + 1e-200)) ** 2 - LOG_ROOT_TAU)
        columns |= {"slope": distances.chance_positive, "lift": lifts}
        latents.values = dict(latents.values)

        def column(name: str, i: int) -> Node:
            latents.values[leaf(COLUMN, (name, i))] = columns[name][i]
            return leaf(COLUMN, (name, i))

        names = ("width", "slope", "lift") if straight else ("width",)
        shapes = {kink: [column(name, i) for name in names] for i, kink in enumerate(self.kinks)}
        latents.distributions, latents.barriers, places = [], [], iter(range(count, len(lifts)))
        for line, ends in zip(self.latents.distributions, self._limits, strict=True):
            nodes = self._smoothed([argument.node for argument in line.arguments()], shapes)
            for end, i in ((end, i) for end, i in zip(ends, places, strict=False) if columns["width"][i].any()):
                # Past the end, the argument stays just legal while the chance of being there fades away.
                width, node = column("width", i), nodes[end.place]
                inside = (node - end.at) * end.inward / f.where(width, width, g.ONE)
                nodes[end.place] = f.where(width, end.at + end.inward * width * f.softplus(inside), node)
                if columns["reached"][i].any():
                    fade = LogDensity(-f.softplus(-inside) * column("reached", i))
                    latents.barriers.append(Term.of(fade, (), latents.values, n).merged())
            latents.distributions.append(line.with_arguments(nodes))
        return latents

    def _smoothed(self, roots: list[Node], shapes: dict[Node, list[Node]]) -> list[Node]:
        new: dict[Node, Node] = {}
        for node in g.walk(roots, stop=lambda node: node not in self._moved):
            if node not in self._moved:
                new[node] = node
                continue
            args = [new[arg] for arg in node.args]
            chance = node.args[0] in self._moved and node.args[0].op in f.CONDITIONS
            if node in self.kinks:
                new[node] = _smooth_kink(node.op, args, *shapes[node])
            elif node.op is f.where and chance:
                new[node] = args[0] * args[1] + (1 - args[0]) * args[2]
            elif node.op is f.equal and chance and args[1] is g.ZERO:
                new[node] = 1 - args[0]
            elif node.op in (f.both, f.either):
                new[node] = args[0] * args[1] if node.op is f.both else args[0] + args[1] - args[0] * args[1]
            else:
                new[node] = node.op(*args, label=node.label)
        return [new[root] for root in roots]


def _smooth_kink(op: g.Primitive, args: list[Node], width: Node, *line: Node) -> Node:
    a, b = args if len(args) > 1 else (args[0], -args[0])
    if op in (f.less, f.at_most):
        return f.logistic((b - a) / (4 * width))  # wider, since a density makes a step steeper still
    gap = a - b if len(args) > 1 else a
    above = (3 - len(args)) * (line[0] * gap + line[1] if line else width * f.softplus(gap / width))
    return a - above if op is f.minimum else b + above


def _range_limits(line: Distribution, outcome: Node) -> Iterator[RangeLimit]:
    """Those that an argument could pass. One that limits the outcome, as Uniform's do, ends at the outcome."""
    for place, (_, node, legal, _) in enumerate(line.arguments()):
        safe = node.op.range.within(legal) or ((link := split_link(node)[1]) and link.range.within(legal))
        for at, edge, inward in zip(legal, line.endpoints()[::-1], (1, -1), strict=True):
            if node is edge:
                yield RangeLimit(place, node, outcome, inward)
            elif np.isfinite(at) and not safe:
                yield RangeLimit(place, node, g.constant(at), inward)
