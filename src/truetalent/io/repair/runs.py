"""Totals that nothing marks but their place: directly above or below the rows that they add up, to any depth."""

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.io.repair.evidence import MISS, TRIPLE, Blocks
from truetalent.io.repair.ledger import Ledger

_TELLING = 3  # bits; a weaker match is met too often to be counted
_DEEPEST = 8  # levels of subtotals
_SLACK = 0.02  # by which a run of rounded parts may pass its total


def best_layout(ledger: Ledger, rows: Ints, expected: bool) -> tuple[Ints, Floats, float]:
    """Totals are tried above their parts and below, in the table's order and season by season, by two measures."""
    orders = [
        rows,
        *(
            [rows[np.argsort(ledger.season[rows], kind="stable")]]
            if np.count_nonzero(np.diff(ledger.season)) > ledger.season.max()
            else []
        ),
    ]
    leads = range(min(2, ledger.values.shape[1]))
    layouts = [
        _heads(ledger, way, lead, expected) for order in orders for way in (order, order[::-1]) for lead in leads
    ]
    heads, bits, together = max(layouts, key=lambda layout: (len(layout[0]) > 0, layout[2]))
    return heads, bits, together - TRIPLE * (len(rows) == 3)


def beside_runs(ledger: Ledger, rows: Ints, among: Ints) -> Floats:
    """The evidence that each of the rows adds up some run of those after it, or of those before."""
    ways = [_runs(ledger, among[::step], 0).exact(free=True)[::step][np.searchsorted(among, rows)] for step in (1, -1)]
    return max(ways, key=np.nansum)


def _heads(ledger: Ledger, rows: Ints, lead: int, expected: bool) -> tuple[Ints, Floats, float]:
    """The rows that add up those after them, each one's evidence, and the evidence for the layout as a whole.

    The lowest blocks are found first, and then folded into their heads. Some run will add up by chance in any long
    table, so what counts is that the blocks cover it. A head that only outweighs its run has NaN for evidence.
    """
    evidence: dict[int, float] = {}
    for _ in range(_DEEPEST):
        blocks = _runs(ledger, rows, lead)
        blocks.labelled = expected
        bits = blocks.exact(free=True)
        new = ~np.isin(rows, list(evidence)) & (blocks.height > 0)
        telling = new & (bits >= (1 if expected else _TELLING))
        if not (evidence or telling.any()):
            break
        before = np.r_[0, np.cumsum(telling)]
        lowest = before[blocks.stop] == before[blocks.start]  # the others must wait for the blocks inside theirs
        heads = telling | (new & lowest & ((bits >= 0) | (blocks.height > 1)))
        top, end = np.ones(len(rows), bool), 0
        for at in np.flatnonzero(heads).tolist():
            if at >= end:
                evidence[int(rows[at])], end = bits[at], blocks.stop[at]
                top[at + 1 : end] = False
        if top.all():
            break
        rows = rows[top]
    found, bits = np.array(list(evidence), np.intp), np.array(list(evidence.values()))
    unexplained = np.isin(rows, found, invert=True).sum() + np.isnan(bits).sum()
    return found, bits, float(np.nansum(bits) - MISS * unexplained)


def _runs(ledger: Ledger, rows: Ints, lead: int) -> Blocks:
    """Each row beside the run after it that comes nearest to its size, without passing it by more than rounding."""
    size = np.maximum(ledger.values[rows, lead], 0)
    running = np.cumsum(size)
    stop = np.searchsorted(running, running + size * (1 + 1e-9), "right")
    further = running[np.minimum(stop, len(rows) - 1)]
    over, under = further - running - size, running + size - running[stop - 1]
    stop = np.where((over < under) & (over <= _SLACK * size), np.searchsorted(running, further, "right"), stop)
    start = np.arange(1, len(rows) + 1)
    return Blocks(ledger, rows, rows, start, np.where(size > 0, stop, start))
