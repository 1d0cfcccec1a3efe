"""The symbolic analysis for the filter kernel: its steps in time, the slots of its state, and what it would cost."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.numerics.cholesky_kernels import Edges
from truetalent.numerics.filter_kernel import FilterKernel, Step
from truetalent.numerics.ordering import (
    MAX_FILL,
    Stage,
    SymbolicFactor,
    VariableSet,
    independent_set,
    lower_triangle,
    pivot_kernel,
)

_LEAST_STEP, _STEP_SHARE = 48, 0.3  # levels in a step: at least, and as a share of the series under way
# In nanoseconds: of a step; of each entry of the state's covariance in it, and in it for each level; of a pivot.
_STEP_COST, _ENTRY_COST, _PRODUCT_COST, _PIVOT_COST = 1e6, 8, 0.16, 500


class FilterPlan(NamedTuple):
    edges: Edges
    many: Bools  # which variables belong to the many series
    step_of: Ints
    ends: Ints  # the last step to which each variable has an entry

    @classmethod
    def of(cls, variable_sets: Sequence[VariableSet], edges: Edges) -> Self | None:
        """If every effect is in time, the largest is plain chains, and it meets the others only at its own times."""
        if len(variable_sets) < 2 or any(one.times is None for one in variable_sets):
            return None
        size = sum(one.members().size for one in variable_sets)
        times, many = np.zeros(size), np.zeros(size, bool)
        for one in variable_sets:
            times[one.members()] = one.times
        many[max(variable_sets, key=lambda one: one.levels).members()[0]] = True
        chains, links = (edges.take(many[edges.left] * 1 + many[edges.right] == count) for count in (2, 1))
        rising = (chains.right == chains.left + 1) & (times[chains.left] < times[chains.right])
        if not rising.all() or (times[links.left] != times[links.right]).any():
            return None
        width = _most_at_once(times[chains.left], times[chains.right])
        cuts = np.unique(np.sort(times[~many])[:: max(_LEAST_STEP, int(_STEP_SHARE * width))])
        step_of = np.searchsorted(cuts[1:], times, side="right")
        ends = step_of.copy()
        for own, other in edges[:2], edges[1::-1]:
            np.maximum.at(ends, own, step_of[other])
        return cls(edges, many, step_of, ends)

    @property
    def cost(self) -> float:
        """About the nanoseconds of a factor and its inverse. Infinite if it would hold too many numbers."""
        lasting, levels = self.ends > self.step_of, np.bincount(self.step_of[~self.many]) * 1.0
        slots = _most_at_once(self.step_of[lasting], self.ends[lasting])
        if np.sum(slots**2 + 2 * slots * levels + levels**2) > MAX_FILL:
            return np.inf
        steps = _STEP_COST + _ENTRY_COST * slots**2 + _PRODUCT_COST * levels * (slots + levels / 2) ** 2
        return float(steps.sum() + _PIVOT_COST * self.many.sum())

    def symbolic(self) -> SymbolicFactor:
        """Rounds of pivots take all but each series' last level in a step. Then a round for each step takes those."""
        size, step_of, lasting = len(self.many), self.step_of, self.ends > self.step_of
        stage = Stage([], np.ones(size, bool), self.edges, size + len(self.edges.entry))
        while (free := stage.alive & self.many & ~lasting).any():
            stage = stage.without(independent_set(free, stage.degrees(), stage.edges))
        kernels, entries, (left, right, entry) = list(stage.kernels), stage.entries, stage.edges
        count, chained = int(step_of.max()) + 1, self.many[left] & self.many[right]
        before = np.full((2, size), -1)  # each carried level's forerunner, and their entry
        before[:, right[chained]] = left[chained], entry[chained]
        variables = _by_step(step_of, np.flatnonzero(stage.alive), count)
        slot_of, slots = self._slots([own[lasting[own]] for own in variables], before[0])
        parts, steps = _by_step(np.maximum(step_of[left], step_of[right]), np.arange(len(left)), count), []
        for now in reversed(range(count)):
            edges = stage.edges.take(parts[now])
            kernel, remaining, entries = pivot_kernel(self.many & lasting & (step_of == now), edges, entries)
            kernels.append(kernel)
            steps.append(self._step(now, variables[now], edges, remaining, slot_of, before[1]))
        return SymbolicFactor(size, entries + 1, [*kernels, FilterKernel(steps[::-1], slots)])

    def _slots(self, lasting: list[Ints], forerunners: Ints) -> tuple[Ints, int]:
        """Each level takes its forerunner's slot, or else the first that is free."""
        slot_of, busy_until = np.full(len(self.many), -1), np.zeros(0, np.intp)
        for now, own in enumerate(lasting):
            heirs, new = own[forerunners[own] >= 0], own[forerunners[own] < 0]
            slot_of[heirs] = slot_of[forerunners[heirs]]
            busy_until[slot_of[heirs]] = self.ends[heirs]
            lacking = max(len(new) - int(np.count_nonzero(busy_until <= now)), 0)
            busy_until = np.pad(busy_until, (0, lacking))
            slot_of[new] = np.flatnonzero(busy_until <= now)[: len(new)]
            busy_until[slot_of[new]] = self.ends[new]
        return slot_of, len(busy_until)

    def _step(self, now: int, own: Ints, edges: Edges, remaining: Edges, slot_of: Ints, before: Ints) -> Step:
        """From this step's entries, and those that remain after its pivots."""
        variables, carried, place = own[~self.many[own]], own[self.many[own]], np.zeros(len(self.many), np.intp)
        place[variables], place[carried] = np.arange(len(variables)), np.arange(len(carried))
        going = (self.step_of == now) & ~self.many
        inside = lower_triangle(place, variables, remaining.take(going[remaining.left] & going[remaining.right]))
        level, other, entry = _leaving(remaining, going)
        earlier = Edges(place[level], slot_of[other], entry).take(np.argsort(place[level], kind="stable"))
        level, other, entry = _leaving(edges, going)
        noise = Edges(place[level], place[other], entry).take(self.step_of[other] == now)
        held = variables[slot_of[variables] >= 0]
        carried_on = Edges(carried, slot_of[carried], before[carried])
        return Step(variables, inside, earlier, carried_on, noise, (place[held], slot_of[held]))


def _most_at_once(starts: Floats | Ints, ends: Floats | Ints) -> int:
    """Of some intervals, each of which holds its start but not its end."""
    ended = np.searchsorted(np.sort(ends), np.sort(starts), side="right")
    return int(np.max(np.arange(1, len(starts) + 1) - ended, initial=0))


def _by_step(step_of: Ints, items: Ints, count: int) -> list[Ints]:
    steps = step_of[items]
    return np.split(items[np.argsort(steps, kind="stable")], np.cumsum(np.bincount(steps, minlength=count))[:-1])


def _leaving(edges: Edges, chosen: Bools) -> Edges:
    """Those with just one end among the chosen, with that end first."""
    left, right, entry = edges.take(chosen[edges.left] != chosen[edges.right])
    return Edges(np.where(chosen[left], left, right), np.where(chosen[left], right, left), entry)
