"""Totals that nothing marks but their place: directly above or below the rows that they add up, to any depth."""

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.io.repair.evidence import MISS, ROUNDED, TRIPLE, Blocks, alone
from truetalent.io.repair.ledger import Ledger
from truetalent.numerics.codes import number_rows

_TELLING = 3  # bits; a weaker match is met too often to be counted
_ROUNDS = 16  # of folding; a level of subtotals takes one or two
_COVERED = 0.25  # of the rows, the least that the lowest blocks must hold for the search to go on
_SHORT = 100  # rows, among which weak matches alone may add up to a layout
_TRIED = 300  # rows, to see whether they might


def best_layout(ledger: Ledger, rows: Ints, expected: bool) -> tuple[Ints, Floats, float]:
    """Totals are tried above their parts and below, in the table's order and season by season, by two measures."""
    leads = [lead for lead in range(min(2, ledger.values.shape[1])) if expected or _could_add_up(ledger, rows, lead)]
    if not leads:
        return rows[:0], np.zeros(0), 0.0
    orders = [rows]
    group = _cycle(ledger)
    if np.count_nonzero(np.diff(group)) > group.max():  # its values are interleaved
        orders.append(rows[np.argsort(group[rows], kind="stable")])
    layouts = [
        _heads(ledger, way, lead, expected) for order in orders for way in (order, order[::-1]) for lead in leads
    ]
    heads, bits, together = max(layouts, key=lambda layout: (len(layout[0]) > 0, layout[2]))
    return heads, bits, together - TRIPLE * (len(rows) == 3)


def _could_add_up(ledger: Ledger, rows: Ints, lead: int) -> bool:
    """Whether this measure is no design's, and some row is as large as two others together."""
    sizes = ledger.values[rows, lead]
    return len(rows) > 2 and not ledger.designed[lead] and (1 + ROUNDED) * sizes.max() >= 2 * sizes.min()


def _cycle(ledger: Ledger) -> Ints:
    """The seasons; or else the first key, if its labels come round in one order, as in each section of a report."""
    if ledger.season.any() or not ledger.keys:
        return ledger.season
    codes: Ints = ledger.codes(next(iter(ledger.keys)))
    _, successions = number_rows(codes[:-1], codes[1:])
    return codes if len(successions) <= 2 * (codes.max() + 1) else ledger.season


def beside_runs(ledger: Ledger, rows: Ints, among: Ints, times: int = 1) -> Floats:
    """The evidence that some run of those after each of the rows, or of those before, adds up to so many times it."""
    places = np.searchsorted(among, rows)
    ways = [(among, places), (among[::-1], len(among) - 1 - places)]
    return max((_runs(ledger, order, 0, times, at).exact(times, free=True) for order, at in ways), key=np.nansum)


def _heads(ledger: Ledger, rows: Ints, lead: int, expected: bool) -> tuple[Ints, Floats, float]:
    """The rows that add up those after them, each one's evidence, and the evidence for the layout as a whole.

    The lowest blocks are found first, and then folded into their heads. Some run will add up by chance in any long
    table, so what counts is that the blocks cover it. A head that only outweighs its run has NaN for evidence.
    """
    evidence: dict[int, float] = {}
    for _ in range(_ROUNDS if len(rows) > 2 and _is_promising(ledger, rows, lead, expected) else 0):
        blocks = _runs(ledger, rows, lead)
        blocks.labelled = expected
        bits = blocks.exact(free=True)
        new = ~np.isin(rows, list(evidence)) & (blocks.height > 0)
        telling = new & (bits >= (1 if expected else _TELLING))
        if not (evidence or telling.any()):
            break
        heads = _next_heads(blocks, bits, new, telling)
        top, end = np.ones(len(rows), bool), 0
        for at in np.flatnonzero(heads).tolist():
            if at >= end:
                evidence[int(rows[at])], end = bits[at], blocks.stop[at]
                top[at + 1 : end] = False
        if top.all():
            break
        rows = rows[top]
    found, bits = np.array(list(evidence), np.intp), np.array(list(evidence.values()))
    if not evidence:
        return found, bits, -MISS * len(rows)
    unexplained = np.isin(rows, found, invert=True).sum() + np.isnan(bits).sum()
    return found, bits, float(np.nansum(bits) - MISS * unexplained)


def _next_heads(blocks: Blocks, bits: Floats, new: Bools, telling: Bools) -> Bools:
    """The heads to fold now. One that only outweighs its run comes last, since if false it would hide true parts."""

    def hold_none(marked: Bools) -> Bools:
        before = np.r_[0, np.cumsum(marked)]
        return before[blocks.stop] == before[blocks.start]  # type: ignore[no-any-return]

    fits = new & (bits >= 0)
    outweighs = new & ~fits & (blocks.height > 1) & hold_none(fits)
    # A head waits for any sure head in its block, and for its last part, if that has parts beyond the block.
    ready = telling & hold_none(telling & (alone(bits, len(bits)) > 0)) & ~(telling | outweighs)[blocks.stop - 1]
    exact = ready | (fits & ~telling & hold_none(telling))
    return exact if exact.any() else outweighs


def _is_promising(ledger: Ledger, rows: Ints, lead: int, expected: bool) -> bool:
    """Whether some run adds up; and in a long table, whether runs cover much of it, or one is sure.

    The longest are judged by a sample and by their largest rows.
    """
    sizes = np.maximum(ledger.values[rows, lead], 0)
    possible = np.append((1 + ROUNDED) * sizes[:-2] >= sizes[1:-1] + sizes[2:], [False, False])  # to head two or more
    at, sampled = np.arange(len(rows)), 0
    if len(rows) > 2 * _TRIED and not expected:
        tried = np.random.default_rng(0).choice(len(rows), _TRIED, replace=False)  # even steps could miss every head
        at, sampled = np.append(tried, np.argpartition(-sizes, _TRIED)[:_TRIED]), int(possible[tried].sum())
    at = at[possible[at]]
    if not len(at) or not (blocks := _runs(ledger, rows, lead, at=at)).may_tell():
        return False
    if expected or len(rows) <= _SHORT:
        return True
    bits = blocks.exact(free=True)
    held = blocks.height * (bits >= _TELLING)
    covered = max(held[:sampled].sum() / _TRIED, held[sampled:].sum() / len(rows))
    return bool(covered >= _COVERED or (alone(bits, len(rows)) > 0).any())


def _runs(ledger: Ledger, rows: Ints, lead: int, times: int = 1, at: Ints | None = None) -> Blocks:
    """Each row, or those `at` some places, beside the run after it that comes nearest to so many times its size.

    The run may pass it only by rounding.
    """
    at, sizes = np.arange(len(rows)) if at is None else at, np.maximum(ledger.values[rows, lead], 0)
    running, size = np.cumsum(sizes), sizes[at] * times
    wanted = running[at] + size
    stop = np.searchsorted(running, wanted + size * 1e-9, "right")
    further = running[np.minimum(stop, len(rows) - 1)]
    over, under = further - wanted, wanted - running[stop - 1]
    stop = np.where((over < under) & (over <= ROUNDED * size), np.searchsorted(running, further, "right"), stop)
    return Blocks(ledger, rows[at], rows, at + 1, np.where(size > 0, stop, at + 1))
