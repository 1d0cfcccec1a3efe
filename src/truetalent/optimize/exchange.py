"""Search for many knots by exchange: move one at a time to its best place, with the linear parameters solved for.

Where a knot moves one column of a linear argument, each row's entry is one straight line in the knot below the row and
another above it. Running sums over the sorted rows then score every position at once (Hudson, 1966). The scores are
of the likelihood's quadratic approximation, as in a step of iteratively reweighted least squares: exact for a normal.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.program import Program, evaluate
from truetalent.model.chain_rule import RowBlock
from truetalent.model.term import Term
from truetalent.optimize.knots import Knots
from truetalent.optimize.space import ParameterSpace
from truetalent.optimize.structure import Structure

_MIN_KNOTS = 3  # fewer are searched on the likelihood itself, which is quick enough and also finds their rivals
_MAX_LINEAR = 100  # parameters, since each move factors their columns
_ROUNDING = 1e-9  # a relative difference between columns
_DEPENDENT = 1e-12  # the share of a column's sum of squares that the others leave, at which it adds nothing
_LEAST_WEIGHT = 1e-3  # of the mean, so that no row's working outcome is infinite
_SETTLED, _MAX_SWEEPS = 0.02, 20  # a gain in log density that is not worth another sweep
_RETURNED = 0.02  # in t: knots that are all this near the best's are in its basin
_HOPELESS = 3  # times its last sweep's gain; a descent that is further behind the best is given up
_PATIENCE, _MAX_KICKS = 12, 40  # for each knot: kicks in a row that gain nothing, and in all


class _Column(NamedTuple):
    """A knot's column. Each row has lines[0] + t * lines[1] if the knot is below it, and otherwise lines[2:] likewise.

    t is the knot's place between its first and last value, from -1 to 1.
    """

    place: int  # of the knot
    position: int  # among the columns
    rows: Floats  # the t at which it meets each row
    lines: Floats
    edges: Floats  # of its gaps
    centre: float
    half: float

    def at(self, t: float) -> Floats:
        below, above = self.lines[::2] + t * self.lines[1::2]
        return np.asarray(np.where(t < self.rows, below, above))

    def is_like(self, other: "_Column") -> bool:
        same = np.array_equal(self.rows, other.rows) and np.array_equal(self.edges, other.edges)
        return same and _agree(self.lines, other.lines)


class _Scan:
    """A knot's weighted column in every gap, as u + t v."""

    def __init__(self, column: _Column, roots: Floats) -> None:
        self.column = column = column._replace(lines=column.lines * roots)
        self.order = np.argsort(-column.rows, kind="stable")
        self.low, self.high = column.edges[-2::-1], column.edges[:0:-1]  # falling, as the rows are
        above = np.searchsorted(-column.rows[self.order], -(self.low + self.high) / 2) - 1  # the last such row
        self.above = slice(above[0], above[-1] + 1) if (np.diff(above) == 1).all() else above
        u, v, other_u, other_v = lines = column.lines[:, self.order]
        self.changes, self.otherwise = lines[:2] - lines[2:], lines[2:]
        before = np.array([other_u * other_u, other_u * other_v, other_v * other_v])
        self.squares = self._running(np.array([u * u, u * v, v * v]) - before) + before.sum(axis=1)[:, None]

    def _running(self, values: Floats) -> Floats:
        return np.asarray(values.cumsum(axis=-1)[..., self.above])

    def best(self, basis: Floats, residual: Floats) -> tuple[float, float]:
        """The t that takes most from a residual that is orthogonal to the rows of `basis`, and what it gains."""
        others = np.vstack([basis, residual]).take(self.order, axis=1)
        u, v = self._running(self.changes[:, None] * others) + (self.otherwise @ others.T)[..., None]
        pairs = (u, u), (u, v), (v, v)
        uu, uv, vv = self.squares - [np.einsum("ig,ig->g", one[:-1], other[:-1]) for one, other in pairs]
        # The gain is (a + b t)^2 / (uu + 2 uv t + vv t^2) / 2, which has one peak. A step has none, and stays midway.
        a, b, margin = u[-1], v[-1], 1e-3 * (self.high - self.low)
        peak = (b * uu - a * uv) / (a * vv - b * uv)
        peak = np.where(np.isnan(peak), (self.low + self.high) / 2, peak)
        t = np.array([peak.clip(self.low + margin, self.high - margin), self.low + margin])
        left = uu + t * (2 * uv + t * vv)
        gains = np.where(left > _DEPENDENT * (self.squares[0] + self.squares[2]), (a + b * t) ** 2 / left, 0)
        return float(t.flat[gains.argmax()]), float(gains.max() / 2)


class _Placing(NamedTuple):
    loss: float  # of log density, up to a constant
    t: Floats  # of each knot


class KnotExchange:
    """The argument of a term that holds all the knots, as an offset plus a column for each of the `solved`."""

    def __init__(self, term: Term, argument: int, solved: Ints, columns: list[_Column]) -> None:
        self.term, self.argument, self.solved, self.columns = term, argument, solved, columns

    @classmethod
    def of(
        cls, term: Term, structure: Structure, space: ParameterSpace, knots: Knots, theta: Floats
    ) -> "KnotExchange | None":
        """None unless every nonlinear parameter is a knot that moves one column, in the way that it needs."""
        crossings = {
            term.values[one.unknown]: one for one in structure.crossings if not np.ndim(term.values[one.unknown])
        }
        if len(knots) < _MIN_KNOTS or not len(knots) == len(structure.crossings) == np.count_nonzero(~structure.linear):
            return None
        slots = {slot for crossing in crossings.values() for slot in crossing.node.unknowns}
        holding = [k for k, inner in enumerate(term.decomposition.inners) if inner.unknowns & slots]
        solved = np.flatnonzero(space.projected & (space.box[0] == -np.inf) & (space.box[1] == np.inf))
        if len(holding) != 1 or crossings.keys() != knots.keys() or len(solved) > _MAX_LINEAR or term.timelines:
            return None
        exchange = cls(term, holding[0], solved, [])
        exchange.solved = solved[exchange._design(theta)[1:].any(axis=1)]
        for place, values in knots.items():
            gaps = evaluate(crossings[place].node, term.at(0 * theta[None]))
            rows = np.broadcast_to(np.ravel(gaps) / -crossings[place].slope, term.n)
            if (column := exchange._measured(place, rows, values, theta)) is None:
                return None
            exchange.columns.append(column)
        return exchange if len({column.position for column in exchange.columns}) == len(knots) else None

    def _design(self, theta: Floats) -> Floats:
        """The offset, and then the columns."""
        points = np.tile(theta, (1 + len(self.solved), 1))
        points[:, self.solved] = np.eye(len(points), len(self.solved), -1)
        (values,) = Program([self.term.decomposition.inners[self.argument]])(self.term.at(points))
        values = np.broadcast_to(values, (len(points), self.term.n))
        return np.vstack([values[0], values[1:] - values[0]])

    def _measured(self, place: int, rows: Floats, values: Floats, theta: Floats) -> _Column | None:
        """Its lines, from two places on each side of all the rows; None unless they also hold at one in between."""
        centre, half = (rows.max() + rows.min()) / 2, np.ptp(rows) / 2
        if len(edges := (np.unique(rows.clip(values[0], values[-1])) - centre) / half) < 2:
            return None
        inside, designs = edges[len(edges) // 2 - 1 : len(edges) // 2 + 1].mean(), []
        for t in (-3, -2, 2, 3, inside):
            designs.append(self._design(np.where(np.arange(len(theta)) == place, centre + half * t, theta)))
        each = np.array(designs)
        moved = np.flatnonzero(np.ptp(each, axis=0).max(axis=1) > _ROUNDING * np.abs(each).max(axis=(0, 2)))
        if len(moved) != 1 or moved[0] == 0 or not np.isfinite(each).all():
            return None
        far, below, above, further, between = each[:, moved[0]]
        lines = np.array([3 * below - 2 * far, below - far, 3 * above - 2 * further, further - above])
        column = _Column(place, moved[0] - 1, (rows - centre) / half, lines, edges, centre, half)
        return column if _agree(column.at(inside), between) else None

    def proposals(self, theta: Floats, rng: np.random.Generator | None, most: int) -> Floats:
        """The best placings found from this point, best first. With no `rng`, only the one that it descends to."""
        compiled, k = RowBlock(self.term).compiled, self.argument
        partials = dict(zip(compiled.keys[::-1], compiled.program(self.term.at(theta[None]))[::-1], strict=False))
        slope, bend = (np.resize(partials.get(key, 0.0), self.term.n) for key in (("first", k), ("second", k, k)))
        roots = np.sqrt(np.maximum(np.abs(bend), _LEAST_WEIGHT * np.abs(bend).mean()))
        design = self._design(theta)[1:] * roots
        outcome = theta[self.solved] @ design + slope / roots
        if not np.isfinite(outcome).all():
            return theta[None]
        search = _Search(design, outcome, [_Scan(column, roots) for column in self.columns])
        first = search.descend(np.array([(theta[c.place] - c.centre) / c.half for c in self.columns]))
        placings = sorted([first, *(search.kicked(first, rng) if rng else [])], key=lambda placing: placing.loss)
        distinct = np.flatnonzero(np.diff([placing.loss for placing in placings], prepend=-np.inf) > _SETTLED)[:most]
        points = np.tile(theta, (len(distinct), 1))
        for point, i in zip(points, distinct, strict=True):
            t = self._in_order(placings[i].t)
            point[[c.place for c in self.columns]] = [
                c.centre + c.half * x for c, x in zip(self.columns, t, strict=True)
            ]
            columns = search.placed(t)
            sizes = np.linalg.norm(columns, axis=1) + 1e-300
            point[self.solved] = np.linalg.lstsq(columns.T / sizes, outcome)[0] / sizes
        return points

    def _in_order(self, t: Floats) -> Floats:
        """Knots that differ only in their names are put in rising order."""
        kinds = np.array([next(i for i, other in enumerate(self.columns) if c.is_like(other)) for c in self.columns])
        ordered = t.copy()
        for kind in np.unique(kinds):
            ordered[kinds == kind] = np.sort(t[kinds == kind])
        return ordered


class _Search:
    """Iterated local search for the least squares of a weighted outcome."""

    def __init__(self, design: Floats, outcome: Floats, scans: list[_Scan]) -> None:
        self.design, self.outcome, self.scans = design, outcome, scans

    def placed(self, t: Floats) -> Floats:
        design = self.design.copy()
        for scan, x in zip(self.scans, t, strict=True):
            design[scan.column.position] = scan.column.at(x)
        return design

    def descend(self, t: Floats, order: Ints | None = None, best: _Placing | None = None) -> _Placing:
        """Move each knot in turn to its best place given the rest, until that stops helping or leads to `best`."""
        t, design, loss = t.copy(), self.placed(t), np.inf
        for _ in range(_MAX_SWEEPS):
            before = loss
            for j in range(len(t)) if order is None else order:
                scan = self.scans[j]
                basis = _orthonormal(np.delete(design, scan.column.position, axis=0))
                residual = self.outcome - (basis @ self.outcome) @ basis
                t[j], gain = scan.best(basis, residual)
                design[scan.column.position], loss = scan.column.at(t[j]), float(residual @ residual) / 2 - gain
            if best and loss > best.loss and np.abs(np.sort(t) - np.sort(best.t)).max() < _RETURNED:
                return best
            if before - loss < _SETTLED or (best and loss - best.loss > _HOPELESS * (before - loss)):
                break
        return _Placing(loss, t)

    def kicked(self, best: _Placing, rng: np.random.Generator) -> Iterator[_Placing]:
        """Descents from the best so far with a knot or two thrown elsewhere. Those are the last to be moved again."""
        count, failures = len(self.scans), 0
        for _ in range(_MAX_KICKS * count):
            t, order = best.t.copy(), rng.permutation(count)
            for j in order[-rng.integers(1, 4) :]:
                gap = rng.integers(len(self.scans[j].low))
                t[j] = rng.uniform(self.scans[j].low[gap], self.scans[j].high[gap])
            yield (found := self.descend(t, order, best))
            failures = 0 if found.loss < best.loss - _SETTLED else failures + 1
            best = min(best, found, key=lambda placing: placing.loss)
            if failures == _PATIENCE * count:
                return


def _orthonormal(rows: Floats) -> Floats:
    """Rows that span the same, without any for a row that the earlier ones span."""
    q, r = np.linalg.qr(rows.T)
    dependent = np.flatnonzero(r.diagonal() ** 2 <= _DEPENDENT**1.5 * np.vecdot(r.T, r.T)[: len(r)])
    return _orthonormal(np.delete(rows, dependent[0], axis=0)) if len(dependent) else q.T


def _agree(one: Floats, other: Floats) -> bool:
    return bool(np.abs(one - other).max() <= _ROUNDING * np.abs(other).max())
