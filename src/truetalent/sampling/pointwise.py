"""The fitted rows at each draw of a posterior: their log densities, and replicates of their outcomes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import Error
from truetalent.language import functions as f
from truetalent.language.distributions.base import evaluator_for
from truetalent.language.distributions.custom import DensityOnly
from truetalent.language.graph import LEVEL, SLOT, Node, derivative, leaf, names_in, substitute, total, walk
from truetalent.language.model import Effect, Likelihood
from truetalent.language.processes import Process, working_scale
from truetalent.language.program import Program
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.model.problem import Problem
from truetalent.model.term import take_values
from truetalent.numerics.quadrature import product_rule

MAX_POINTWISE = 100_000_000  # draws times rows, where all are held at once
_BLOCK = 100_000  # draws times rows worked out together
_NEWTON_STEPS, _MAX_STEP = 3, 3.0  # from a draw of an effect to its conditional mode; each at most so many sds
_NODES = 11
_W = leaf(SLOT, "working")


class LoneLevels(NamedTuple):
    """The rows that are the only ones in their level of an effect."""

    effect: Effect
    rows: Bools

    @property
    def node(self) -> Node:
        return leaf(LEVEL, (self.effect.names[0], self.effect.index))


def can_replicate(line: Likelihood) -> bool:
    """Not if it has only a density, nor if it is censored: new rows would not be cut off as the observed ones were."""
    return (
        not isinstance(line.distribution, DensityOnly) and line.distribution.predictive() == line.distribution.proper()
    )


def check_cells(draws: int, rows: int) -> None:
    if draws * rows > MAX_POINTWISE:
        raise Error(
            f"{draws:,} draws of {rows:,} rows are past the limit of {MAX_POINTWISE:,} to hold at once. "
            "Sample again with fewer draws."
        )


class Pointwise:
    """`vectors` are (draws, unknowns), with group effects as they are written."""

    def __init__(self, problem: Problem, vectors: Floats) -> None:
        self.problem, self.vectors = problem, vectors

    def _blocks(self, roots: list[Node], rows: Ints) -> Iterator[tuple[Ints, dict[Node, Any]]]:
        """Some of the rows, with the values that these nodes need there: the unknowns' as (draws, rows)."""
        problem, draws = self.problem, len(self.vectors)
        edge = walk(roots, stop=lambda node: not node.unknowns or node.op is f.past)
        data = [node for node in edge if not node.unknowns and node.rowwise]
        values = dict(zip(data, Program(data, problem.values)(problem.values), strict=True))
        places = {unknown: problem.values[unknown] for root in roots for unknown in root.unknowns - {_W}}
        pasts = [node for node in edge if node.unknowns and node.op is f.past]
        if pasts:  # they mix rows, so they are worked out for all at once
            check_cells(draws, problem.data.n)
            inside = {unknown: places[unknown] for node in pasts for unknown in node.unknowns}
            sums = Program(pasts, problem.values)(problem.values | self._looked_up(inside))
        step = max(1, _BLOCK // draws)
        for some in (rows[first : first + step] for first in range(0, len(rows), step)):
            own = take_values(values, some) | self._looked_up(take_values(places, some))
            yield some, own | {node: sums[i][..., some] for i, node in enumerate(pasts)}

    def _looked_up(self, places: dict[Node, Any]) -> dict[Node, Floats]:
        """An unknown that all the rows share is one column."""
        columns = {node: np.atleast_1d(own) for node, own in places.items()}
        return {node: self.vectors[:, own if np.ptp(own) else own[:1]] for node, own in columns.items()}

    def log_densities(self) -> Iterator[tuple[Ints, Floats]]:
        """Blocks of rows, each with (rows, draws) of the log density of all that was observed in a row.

        A level that only one row has is integrated out. Without that row nothing would be known of it, and no weights
        could take its draws so far.
        """
        lines, lone = self.problem.model.likelihoods, self.lone_levels()
        density = total(line.distribution.proper().logpdf(*line.outcomes) for line in lines)
        plain = np.ones(self.problem.data.n, bool) if lone is None else ~lone.rows
        for rows, values in self._blocks([density], np.flatnonzero(plain)):
            yield rows, self._by_row(Program([density], values)(values)[0], rows)
        if lone:
            yield from self._integrated(density, lone)

    def _by_row(self, values: Any, rows: Ints) -> Floats:
        return np.ascontiguousarray(np.broadcast_to(values, (len(self.vectors), len(rows))).T)

    def lone_levels(self) -> LoneLevels | None:
        """Those of the effect that has the most, among effects whose levels are independent and reach no other."""
        problem, model, found = self.problem, self.problem.model, []
        parents = names_in(argument.node for line in model.effects for argument in line.distribution.arguments())
        for effect in model.effects:
            name, *others = effect.names
            is_tied = others or name in parents or isinstance(effect.distribution, Process)
            if not is_tied and name not in model.basis_effects and len(model.indexes[name]) == 1:
                level = problem.layout.levels[name].find(effect.index, problem.data)
                alone = (np.bincount(level)[level] == 1) & (np.bincount(level, problem.weights)[level] == 1)
                found += [LoneLevels(effect, alone)] if alone.any() else []
        return max(found, key=lambda lone: lone.rows.sum(), default=None)

    def _integrated(self, density: Node, lone: LoneLevels) -> Iterator[tuple[Ints, Floats]]:
        """By adaptive Gauss-Hermite quadrature on the effect's working scale, at each draw of the rest."""
        to_working, to_written = working_scale(lone.effect.distribution)
        written, start = to_written(_W), to_working(lone.node)
        prior = lone.effect.distribution.logpdf(written) + f.log(f.absolute(derivative(written, _W)))
        parts = [*substitute([density], {lone.node: written}), prior]
        slopes = [derivative(part, _W) for part in parts]
        newton = [total(slopes), total(f.absolute(derivative(slope, _W)) for slope in slopes)]
        (points,), weights = product_rule([_NODES])
        log_weights = np.log(weights) + points**2 / 2 + LOG_ROOT_TAU
        for rows, values in self._blocks([start, total(parts), *newton], np.flatnonzero(lone.rows)):
            # What the effect does not touch, such as a beta function, is worked out once.
            edge = walk([total(parts), *newton], stop=lambda node: _W not in node.unknowns)
            fixed = [node for node in edge if node.args and _W not in node.unknowns]
            w, *own = Program([start, *fixed], values)(values)
            values |= zip(fixed, own, strict=True)
            step, joint = Program(newton, values), Program([total(parts)], values)
            with np.errstate(all="ignore"):
                w = np.nan_to_num(w, posinf=0, neginf=0)  # a draw may have been rounded to the end of its range
                for _ in range(_NEWTON_STEPS):
                    slope, curvature = step(values | {_W: w})
                    sd = curvature**-0.5
                    w = w + sd * np.clip(slope * sd, -_MAX_STEP, _MAX_STEP)
                logs = np.array([joint(values | {_W: w + sd * point})[0] for point in points])
                logs = np.where(np.isnan(logs), -np.inf, logs) + log_weights[:, None, None]
                top = logs.max(axis=0)
                yield rows, self._by_row(top + np.log(sd * np.exp(logs - top).sum(axis=0)), rows)

    def replicates(self, line: Likelihood, rng: np.random.Generator) -> Floats:
        """(outcomes, draws, rows) of new outcomes for the same rows, given their effects and other observed columns."""
        distribution, shape = line.distribution.predictive(), (len(self.vectors), self.problem.data.n)
        check_cells(*shape)
        nodes = [argument.node for argument in distribution.arguments()]
        slots = [leaf(SLOT, ("argument", i)) if node.rowwise or node.unknowns else node for i, node in enumerate(nodes)]
        drawn = np.empty((len(line.outcomes), *shape))
        for rows, values in self._blocks(nodes, np.arange(shape[1])):
            given = dict(zip(slots, Program(nodes, values)(values), strict=True))
            drawn[..., rows] = distribution.with_arguments(slots).draw(evaluator_for(given, (shape[0], len(rows))), rng)
        return drawn
