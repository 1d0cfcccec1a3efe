"""The symbolic analysis of a sparse Cholesky factor: the order of elimination, and the kernel for each part.

Kernels are chosen by their estimated cost: rounds of independent pivots (Luby's algorithm), then a Schur complement
or a frontal method.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import ModelError
from truetalent.numerics.belief_kernel import BeliefKernel
from truetalent.numerics.border import pairs_within
from truetalent.numerics.cholesky_kernels import Edges, Front, FrontalKernel, Kernel, PivotKernel, SchurKernel
from truetalent.numerics.codes import factorize
from truetalent.numerics.filter_kernel import FilterKernel
from truetalent.numerics.iterative_kernel import IterativeKernel
from truetalent.numerics.probe_kernel import ProbeKernel

MAX_DENSE = 8_000  # levels that are all tied to one another, once the largest effect is taken out
MAX_FILL = 300_000_000  # numbers in the factor
_MAX_PAIRS, _MAX_PAIRS_PER_ENTRY = 3_000_000, 4  # in one round, whichever is more: each takes 100 bytes to plan
_ROUND_COST, _PAIR_COST = 1e5, 15  # in nanoseconds
_DEAR, _WORTHWHILE = (
    3e6,
    0.95,
)  # the cost of a front from which more rounds are tried, and the share that each may leave
_TINY = 64  # so few variables are quickest as one dense matrix
_FEW = 12  # neighbours of a variable that is cheaper to eliminate in a round than in a front
_WINDOW = 48  # variables that a front eliminates, at least
_WIDE = 500  # variables in a front, from which Cuthill-McKee is worth trying


@dataclass(frozen=True, eq=False)
class VariableSet:
    """Effects that have the same levels."""

    starts: list[int]  # each effect's first variable
    levels: int
    times: Floats | None = None  # of each level, for effects in time, whose levels run by entity and then by time

    def members(self) -> Ints:
        return np.add.outer(np.array(self.starts, np.intp), np.arange(self.levels))


class SymbolicFactor(NamedTuple):
    size: int  # variables
    entries: int  # with the diagonal, the fill and the last one, which is 0
    kernels: list[Kernel]

    @property
    def work(self) -> int:
        """About how many numbers one factor holds."""
        last = self.kernels[-1]
        if isinstance(last, FrontalKernel):
            return self.entries + sum(len(front.variables) * front.eliminated for front in last.fronts)
        if isinstance(last, FilterKernel):
            return self.entries + sum(last.slots * (last.slots + 2 * len(step.variables)) for step in last.steps)
        return self.entries + (len(last.rest) ** 2 if type(last) is SchurKernel else 0)

    @property
    def iterative(self) -> bool:
        return isinstance(self.kernels[-1], IterativeKernel)

    @property
    def probes(self) -> int:
        """The random vectors from which the log determinant is estimated, if it is."""
        last = self.kernels[-1]
        return last.probes if isinstance(last, ProbeKernel) else 0

    def with_probes(self, probes: int) -> "SymbolicFactor":
        """An iterative factor with so many, or by belief propagation if with none."""
        (last,) = self.kernels
        assert isinstance(last, SchurKernel)
        parts = last.members, last.blocks, last.links, last.rest, last.inside, last.run
        return self._replace(kernels=[ProbeKernel(*parts, probes) if probes else BeliefKernel(*parts)])


def number_pairs(size: int, pairs: Sequence[tuple[Ints, Ints]]) -> tuple[Edges, list[Ints]]:
    """The distinct pairs of different variables, and the entry of each pair given."""
    none = np.zeros(0, np.intp)
    if not pairs:
        return Edges(none, none, none), []
    low, high = (np.concatenate([end(*pair) for pair in pairs]) for end in (np.minimum, np.maximum))
    entries, apart = low.copy(), np.flatnonzero(low != high)
    low, high = low[apart], high[apart]
    if (low[1:] > low[:-1]).all():  # as with one factor's intercepts and slopes
        codes = rows = np.arange(len(low))
    else:
        ends = [factorize([end], [size]) for end in (low, high)]  # fewer codes often save the sort
        codes, rows = factorize([codes for codes, _ in ends], [len(rows) for _, rows in ends])
    entries[apart] = size + codes
    edges = Edges(low[rows], high[rows], size + np.arange(len(rows)))
    stops = accumulate((len(left) for left, _ in pairs), initial=0)
    return edges, [entries[start:stop] for start, stop in pairwise(stops)]


class Stage(NamedTuple):
    """What some rounds of pivots leave, and their cost. Costs are about the nanoseconds of a factor and its inverse."""

    kernels: list[Kernel]
    alive: Bools
    edges: Edges
    entries: int
    cost: float = 0.0

    def degrees(self) -> Ints:
        return np.bincount(np.append(self.edges.left, self.edges.right), minlength=len(self.alive))

    def without(self, chosen: Bools) -> "Stage":
        kernel, edges, entries = pivot_kernel(chosen, self.edges, self.entries)
        cost = self.cost + _ROUND_COST + _PAIR_COST * len(kernel.pairs.entry)
        return Stage([*self.kernels, kernel], self.alive & ~chosen, edges, entries, cost)


class Plan(NamedTuple):
    """An exact factor whose cost is known before it is built. It ends in a front if it has an order."""

    stage: Stage
    cost: float
    members: Ints
    order: Ints | None = None
    widths: Floats = np.zeros(1)

    @property
    def within_limits(self) -> bool:
        return bool(self.widths.max() <= MAX_DENSE and self.widths.sum() <= MAX_FILL)

    def symbolic(self) -> SymbolicFactor:
        (kernels, alive, edges, entries, _), widths = self.stage, self.widths
        if not self.within_limits:
            raise ModelError(
                f"The effects tie {widths.max():,.0f} levels to one another at once, and need {widths.sum():,.0f} "
                f"numbers to factor; the limits are {MAX_DENSE:,} and {MAX_FILL:,}. Drop or coarsen the second largest "
                "effect, or fit the data in parts."
            )
        if self.order is None:
            return SymbolicFactor(len(alive), entries + 1, [*kernels, _schur_kernel(self.members, alive, edges)])
        return SymbolicFactor(len(alive), entries + 1, [*kernels, _frontal_kernel(self.order, edges, len(alive))])


def analyse_pattern(variable_sets: Sequence[VariableSet], edges: Edges) -> SymbolicFactor:
    return plan_elimination(variable_sets, edges).symbolic()


def plan_elimination(variable_sets: Sequence[VariableSet], edges: Edges, hopeless: float = np.inf) -> Plan:
    """Take cheap rounds while they pay, and end with a Schur complement or a moving front.

    A plan whose cost is past `hopeless` is not worth improving.
    """
    size = sum(len(variable_set.starts) * variable_set.levels for variable_set in variable_sets)
    stage = Stage([], np.ones(size, bool), edges, size + len(edges.entry))
    dense_endings, most_pairs = [], max(_MAX_PAIRS, _MAX_PAIRS_PER_ENTRY * len(edges.entry))
    while True:
        dense, remaining = _dense_ending(variable_sets, stage), int(stage.alive.sum())
        members, schur = dense.members, dense.cost - stage.cost
        if (members.size and remaining - members.size <= _TINY) or schur < 1e6:
            return dense
        dense_endings.append(dense)
        degrees = stage.degrees()
        pairs = float(np.sum(degrees[members] ** 2.0)) / 2 if members.size > remaining / 3 else np.inf
        if pairs < min(most_pairs, schur / 80):
            chosen = np.zeros(size, bool)
            chosen[members[0]] = True
        else:
            chosen = independent_set(stage.alive & (degrees <= _FEW), degrees, stage.edges)
            least = members.size if schur < np.inf else remaining / 16
            if remaining <= _TINY or not least < chosen.sum() < remaining:
                break
        stage = stage.without(chosen)
    if schur <= 1e8 and all(variable_set.times is None for variable_set in variable_sets):
        return dense
    dense, frontal = min(dense_endings, key=lambda plan: plan.cost), _frontal_ending(variable_sets, stage)
    if dense.cost <= frontal.cost:
        return dense
    return _with_dearer_rounds(variable_sets, frontal, most_pairs) if frontal.cost < hopeless else frontal


def _dense_ending(variable_sets: Sequence[VariableSet], stage: Stage) -> Plan:
    members, remaining = largest_block_diagonal(variable_sets, stage.alive, stage.edges), int(stage.alive.sum())
    rest = remaining - members.size
    cost = 0.04 * rest**3 if members.size > remaining / 8 and rest <= MAX_DENSE else np.inf
    return Plan(stage, stage.cost + cost, members)


def _frontal_ending(variable_sets: Sequence[VariableSet], stage: Stage) -> Plan:
    order, widths = _narrowest_order(variable_sets, stage.alive, stage.edges)
    return Plan(stage, stage.cost + 0.15 * float(np.sum(widths**2)), order[:0], order, widths)


def _with_dearer_rounds(variable_sets: Sequence[VariableSet], best: Plan, most_pairs: float) -> Plan:
    """Go on with the variables that have fewest neighbours, while that makes the whole cheaper.

    Many short series that meet a few others, as players meet defences, are best taken out altogether.
    """
    while best.cost > _DEAR:
        stage, degrees = best.stage, best.stage.degrees()
        chosen = independent_set(stage.alive & (degrees <= np.median(degrees[stage.alive])), degrees, stage.edges)
        pairs = np.sum(degrees[chosen] ** 2.0) / 2
        if pairs > min(most_pairs, (best.cost - stage.cost) / (4 * _PAIR_COST)) or (chosen == stage.alive).all():
            break
        plan = _frontal_ending(variable_sets, stage.without(chosen))
        if plan.cost > _WORTHWHILE * best.cost:
            break
        best = plan
    return best


def iterative_pattern(variable_sets: Sequence[VariableSet], edges: Edges, probes: int = 0) -> SymbolicFactor:
    """With no fill. `factor_choice` says whether it is accurate enough."""
    alive = np.ones(sum(len(one.starts) * one.levels for one in variable_sets), bool)
    kernel = _schur_kernel(largest_block_diagonal(variable_sets, alive, edges), alive, edges)
    return SymbolicFactor(len(alive), len(alive) + len(edges.entry) + 1, [kernel]).with_probes(probes)


def largest_block_diagonal(variable_sets: Sequence[VariableSet], alive: Bools, edges: Edges) -> Ints:
    """The most variables, (q, groups), of one set whose levels have no entries between them."""
    tables = [variable_set.members() for variable_set in variable_sets]
    if not alive.all():
        tables = [table[alive[table].any(axis=1)] for table in tables]
        tables = [table[:, alive[table].all(axis=0)] for table in tables]
    for table in sorted(tables, key=lambda table: -table.size):
        group = np.full(len(alive), -1)
        group[table] = np.arange(table.shape[1])
        left, right = group[edges.left], group[edges.right]
        if not np.count_nonzero((left != right) & (np.minimum(left, right) >= 0)):
            return table
    return np.zeros((0, 0), np.intp)


def block_diagonal_part(symbolic: SymbolicFactor, members: Ints, edges: Edges) -> SymbolicFactor:
    """The factor of only these blocks, from the same entries. Its solves leave the other variables as they are."""
    inside = np.isin(np.arange(symbolic.size), members)
    kernel = _schur_kernel(members, inside, edges.take(inside[edges.left] & inside[edges.right]))
    return symbolic._replace(kernels=[kernel])


def independent_set(free: Bools, degrees: Ints, edges: Edges) -> Bools:
    """Variables among the free ones with no entry between them, preferring few neighbours (Luby's algorithm)."""
    rank, chosen = degrees + np.random.default_rng(0).random(len(free)), np.zeros(len(free), bool)
    left, right, _ = edges
    for _ in range(3):
        live = free[left] & free[right]
        left, right, best = left[live], right[live], free.copy()
        best[np.where(rank[left] < rank[right], right, left)] = False
        chosen |= best
        free = free & ~best
        free[right[best[left]]] = free[left[best[right]]] = False
    return chosen


def pivot_kernel(chosen: Bools, edges: Edges, entries: int) -> tuple[PivotKernel, Edges, int]:
    """The kernel, the edges that it leaves, and the new number of entries."""
    size, on_left = len(chosen), chosen[edges.left]
    touching = on_left | chosen[edges.right]
    pivot, other = np.where(on_left, edges.left, edges.right), np.where(on_left, edges.right, edges.left)
    links = Edges((np.cumsum(chosen) - 1)[pivot], other, edges.entry).take(touching)
    links, kept = links.take(np.argsort(links.left, kind="stable")), edges.take(~touching)
    later, second = pairs_within(links.left, 1)
    first = np.repeat(np.arange(len(later)), later)
    joined, (old, new) = number_pairs(size, [(kept.left, kept.right), (links.right[first], links.right[second])])
    numbers = np.full(len(joined.entry), -1)
    numbers[old - size] = kept.entry
    fill = np.flatnonzero(numbers < 0)
    numbers[fill] = entries + np.arange(len(fill))
    kernel = PivotKernel(np.flatnonzero(chosen), links, Edges(first, second, numbers[new - size]))
    return kernel, joined._replace(entry=numbers), entries + len(fill)


def lower_triangle(place: Ints, variables: Ints, edges: Edges) -> Edges:
    """The diagonal and the edges of some variables, by place, as a lower triangle."""
    left, right, own = place[edges.left], place[edges.right], place[variables]
    later, earlier = np.maximum(left, right), np.minimum(left, right)
    return Edges(np.append(own, later), np.append(own, earlier), np.append(variables, edges.entry))


def _schur_kernel(members: Ints, alive: Bools, edges: Edges) -> SchurKernel:
    """Sort the entries into those within a block of `members`, from a block to the rest, and among the rest."""
    size, groups = members.shape
    effect, place = np.full(len(alive), -1), np.zeros(len(alive), np.intp)
    effect[members], place[members] = np.arange(size)[:, None], np.arange(groups)
    rest = np.flatnonzero(alive & (effect < 0))
    place[rest] = np.arange(len(rest))
    on_left, on_right = effect[edges.left] >= 0, effect[edges.right] >= 0
    blocks = np.full((size, size, groups), -1)
    blocks.reshape(size * size, groups)[:: size + 1] = members
    left, right, entry = edges.take(on_left & on_right)
    blocks[effect[left], effect[right], place[left]] = blocks[effect[right], effect[left], place[left]] = entry
    flat = members.ravel()
    run = slice(flat[0], flat[-1] + 1) if len(flat) and (flat[1:] - flat[:-1] == 1).all() else None
    if not len(rest):
        return SchurKernel(members, blocks, Edges(rest, rest, members[:, :0]), rest, Edges(rest, rest, rest), run)
    own, other = np.where(on_left, edges.left, edges.right), np.where(on_left, edges.right, edges.left)
    own, other, entry = Edges(own, other, edges.entry).take(on_left != on_right)
    codes, rows = factorize([place[own], place[other]], [groups, len(rest)])
    table = np.full((size, len(rows)), -1)
    table[effect[own], codes] = entry
    links = Edges(place[own[rows]], place[other[rows]], table)
    return SchurKernel(members, blocks, links, rest, lower_triangle(place, rest, edges.take(~on_left & ~on_right)), run)


def _entering(order: Ints, edges: Edges, size: int) -> tuple[Ints, Ints]:
    """Each variable's turn, and for each turn, the turn at which that variable joins the front."""
    turn, enters = np.zeros(size, np.intp), np.arange(len(order))
    turn[order] = enters
    left, right = turn[edges.left], turn[edges.right]
    np.minimum.at(enters, np.maximum(left, right), np.minimum(left, right))
    return turn, enters


def _narrowest_order(variable_sets: Sequence[VariableSet], alive: Bools, edges: Edges) -> tuple[Ints, Floats]:
    """The order that keeps the front narrowest (by time, by entity, or reverse Cuthill-McKee), and its widths."""
    variables, size = np.flatnonzero(alive), len(alive)
    if len(variables) <= _TINY:
        return variables, np.arange(len(variables), 0.0, -1)
    by_time, by_entity = np.full((2, size), -np.inf)
    for variable_set in variable_sets:
        if variable_set.times is not None:
            by_time[variable_set.members()] = variable_set.times
            by_entity[variable_set.members()] = np.linspace(0, 1, variable_set.levels)
    orders, ends = [], (edges.left, edges.right)
    for key in (by_time, by_entity):
        lasting, timed = np.isinf(key), key.copy()
        for one, other in ends, ends[::-1]:  # what does not move in time goes after its last neighbour
            np.maximum.at(key, one[lasting[one]], timed[other[lasting[one]]])
        key[np.isinf(key)] = np.inf
        orders.append(variables[np.lexsort((lasting[variables], key[variables]))])

    def widths(order: Ints) -> Floats:
        enters = _entering(order, edges, size)[1]
        return np.cumsum(np.bincount(enters, minlength=len(order)) - 1.0) + 1

    if min(widths(order).max() for order in orders) > _WIDE:
        from scipy.sparse import csgraph, csr_array

        graph = csr_array((np.ones(len(edges.left)), ends), shape=(size, size))
        banded = csgraph.reverse_cuthill_mckee(graph).astype(np.intp)
        orders.append(banded[alive[banded]])
    order = min(orders, key=lambda order: float(np.sum(widths(order) ** 2)))
    return order, widths(order)


def _frontal_kernel(order: Ints, edges: Edges, size: int) -> FrontalKernel:
    """Cut the order into fronts, each with every variable that its eliminations touch."""
    turn, enters = _entering(order, edges, size)
    lower = lower_triangle(turn, order, edges)
    lower, joining = lower.take(np.argsort(lower.right, kind="stable")), np.argsort(enters, kind="stable")
    joined = np.append(0, np.cumsum(np.bincount(enters, minlength=len(order))))
    fronts, start, left = [], 0, np.zeros(0, np.intp)
    while start < len(order):
        stop = start + max(_WINDOW, len(left) // 5)
        stop = stop if stop + max(_WINDOW, len(left)) // 2 < len(order) else len(order)
        window = np.sort(np.append(left, joining[joined[start] : joined[stop]]))
        later, earlier, entry = lower.take(slice(*np.searchsorted(lower.right, [start, stop])))
        own = Edges(np.searchsorted(window, later), earlier - start, entry)
        fronts.append(Front(order[window], stop - start, np.searchsorted(window, left), own))
        start, left = stop, window[stop - start :]
    return FrontalKernel(fronts)
