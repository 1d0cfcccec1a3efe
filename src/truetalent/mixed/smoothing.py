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
from truetalent.mixed.effects import latent
from truetalent.mixed.joint_density import JointDensity, Mode
from truetalent.mixed.latents import argument_nodes, looked_up_values
from truetalent.model.decomposition import split_link
from truetalent.model.term import Term

_FAR = 4  # how much further than the draws an end may lie, and still be smoothed
_DRAWS = 16  # of the latents, in opposite pairs; a width needs only a rough sd
_MAX_LOG_RATIO, _MAX_SHARE_CHANGED = 0.3, 0.1  # the widths serve until this share of them is this far out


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
        newly_reached = self.sd.any(axis=1) & ~before.sd.any(axis=1)
        return bool(np.sum(ratios > _MAX_LOG_RATIO) > _MAX_SHARE_CHANGED * ratios.size or newly_reached.any())

    def is_within(self, other: "KinkDistances") -> bool:
        """Whether each row is within an sd of where the other has it, among the kinks and ends in reach."""
        return bool(np.all(np.abs(self.mean - other.mean) <= other.sd, where=other.sd > 0))

    @property
    def chance_positive(self) -> Floats:
        """The chance that a gap is positive."""
        return np.asarray(special.ndtr(self.mean / (self.sd + 1e-200)))


class Smoothing:
    """The kinks and limits that the latents of an `exact` density run into, if any."""

    def __init__(self, exact: JointDensity) -> None:
        latents = self.latents = exact.latents
        self.exact, nodes = exact, g.walk(node for line in latents.distributions for node in argument_nodes(line))
        self._moved: set[Node] = set()  # the nodes that have latents in them
        for node in nodes:
            if not self._moved.isdisjoint(node.args) or node.op is latent:
                self._moved.add(node)
        if any(node.op is f.floor for node in self._moved):
            raise ModelError("A group effect cannot stand inside floor() or %. Use a condition, or a smooth curve.")
        self.kinks = {node: gap for node in nodes if node in self._moved and (gap := f.kink_distance(node)) is not None}
        self.corners = [i for i, kink in enumerate(self.kinks) if kink.op not in f.CONDITIONS]  # the rest are steps
        lines = zip(latents.distributions, latents.problem.model.likelihoods, strict=True)
        self._limits = [
            [end for end in _range_limits(line, given.outcomes[0]) if end.argument in self._moved]
            for line, given in lines
        ]
        self.limits = [end.room for ends in self._limits for end in ends]
        self.names = g.names_in([*self.kinks.values(), *self.limits])  # of the unknowns that they depend on

    def draws(self, mode: Mode | None) -> tuple[Floats, Floats]:
        """A centre, and shifts from it that have the latents' spread about a mode, or half of their prior one."""
        normals = np.random.default_rng(0).standard_normal((1, _DRAWS // 2, self.exact.size))
        normals /= np.sqrt(np.mean(normals**2, axis=1))
        z, shifts = (mode.z[0], mode.factor.draw(normals)[0]) if mode else (np.zeros(self.exact.size), normals[0] / 2)
        return z, np.vstack([shifts, -shifts])

    def distances(self, theta: Floats, mode: Mode | None) -> KinkDistances | None:
        """Over draws of the latents. None if the search for the mode failed."""
        if mode and mode.value[0] == -np.inf:
            return None
        n, count, (z, shifts) = self.latents.problem.data.n, len(self.kinks), self.draws(mode)
        program = Program([*self.kinks.values(), *self.limits])

        def gaps(draws: Floats) -> Floats:
            values = looked_up_values(self.latents.values, np.hstack([np.tile(theta, (_DRAWS, 1)), draws]))
            each = [np.broadcast_to(gap, (_DRAWS, n)) for gap in program(values)]
            return np.nan_to_num(each, posinf=0, neginf=0).reshape(-1, _DRAWS, n)

        near, far = gaps(z + shifts), gaps(z + _FAR * shifts)
        sd = near.std(axis=1) + 1e-5 * np.abs(near).mean(axis=(1, 2))[:, None] + 1e-100
        sd[count:] *= far[count:].min(axis=1) < 0
        return KinkDistances(near.mean(axis=1), sd)

    def smoothed(self, distances: KinkDistances, share: float, straight: bool) -> JointDensity:
        """The density smoothed over this share of each distance's sd. If `straight`, its corners become lines."""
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
        # Kinks at one gap share their columns, and so the work, as do min(x, 0) and max(x, 0).
        alike = [(gap, kink.op in f.CONDITIONS) for kink, gap in self.kinks.items()]
        shapes = {kink: [column(name, alike.index(alike[i])) for name in names] for i, kink in enumerate(self.kinks)}
        latents.distributions, latents.barriers, places = [], [], iter(range(count, len(lifts)))
        for line, ends in zip(self.latents.distributions, self._limits, strict=True):
            nodes = self._smoothed(argument_nodes(line), shapes)
            for end, i in ((end, i) for end, i in zip(ends, places, strict=False) if columns["width"][i].any()):
                # Past the end, the argument stays just legal while the chance of being there fades away.
                width, node = column("width", i), nodes[end.place]
                inside = (node - end.at) * end.inward / f.where(width, width, g.ONE)
                nodes[end.place] = f.where(width, end.at + end.inward * width * f.softplus(inside), node)
                if columns["reached"][i].any():
                    fade = LogDensity(-f.softplus(-inside) * column("reached", i))
                    latents.barriers.append(Term.of(fade, (), latents.values, n).merged())
            latents.distributions.append(line.with_arguments(nodes))
        return JointDensity(latents)

    def _smoothed(self, roots: list[Node], shapes: dict[Node, list[Node]]) -> list[Node]:
        """The roots with each kink replaced, and each condition on the latents turned into a chance."""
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
    """A step becomes a logistic curve. In a corner, max(gap, 0) becomes a softplus, or the `line` (slope, lift)."""
    a, b = (args[0], -args[0]) if op is f.absolute else args
    if op in (f.less, f.at_most):
        return f.logistic((b - a) / (4 * width))  # wider, since a density makes a step steeper still
    gap, turn = (a, 2) if op is f.absolute else (a - b, 1)
    above = turn * (line[0] * gap + line[1] if line else width * f.softplus(gap / width))
    return a - above if op is f.minimum else b + above


def _range_limits(line: Distribution, outcome: Node) -> Iterator[RangeLimit]:
    """Those that an argument could pass. One that limits the outcome, as Uniform's do, ends at the outcome."""
    for place, (_, node, legal, _) in enumerate(line.arguments()):
        _, link, _ = split_link(node)
        safe = node.op.range.within(legal) or (link and link.range.within(legal))
        for at, edge, inward in zip(legal, line.endpoints()[::-1], (1, -1), strict=True):
            if node is edge:
                yield RangeLimit(place, node, outcome, inward)
            elif np.isfinite(at) and not safe:
                yield RangeLimit(place, node, g.constant(at), inward)
