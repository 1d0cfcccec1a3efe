"""Find the rows that are totals of others, by arithmetic. A label adds to the evidence, and is seldom enough.

A total's parts share its other keys or are named in its label (a margin), name it as their parent, or stand next to it
(a run). Totals are peeled off as they are proved, which leaves the next level to be compared with the parts alone.
"""

from collections.abc import Iterator
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.io.repair import words
from truetalent.io.repair.evidence import MANY, MISS, NEARLY, TRIPLE, Blocks, alone
from truetalent.io.repair.ledger import ECHO, HINT, NAMING_KEYS, PARENTS_LISTED, PLAIN, Ledger, Margin, Uses
from truetalent.io.repair.runs import beside_runs, best_layout
from truetalent.io.table import Table
from truetalent.numerics.codes import number_rows

_SURE, _DOUBT = 14, 11  # bits of evidence, to leave rows out and to refuse
_TOWERING = 0.15  # of a long block, the share past which a row called Total is likely to be one
_MOSTLY = 0.8  # of a margin's rows, the share that must agree for all to be judged alike
_HOPELESS = 4  # misses for each match, at which the matches are chance
_MATCHES = 2  # for each miss, to show that the rest of a margin are totals too
_CHILDREN = 2  # for each parent, at least


class Claim(NamedTuple):
    """Totals that could be used in place of their parts, each repeated beside every part."""

    margin: Margin
    totals: Ints
    parts: Ints
    complete: bool  # whether the parts make them up


class Totals:
    """`found` are the totals and averages. `lone` are marked like them, but have no parts and so are records."""

    def __init__(self, ledger: Ledger, among: Bools | None = None) -> None:
        among = np.ones(ledger.height, bool) if among is None else among
        self.ledger, self.among = ledger, among
        self.found, self.lone = np.zeros_like(among), np.zeros_like(among)
        self.called: dict[str, Bools] = {}  # by column, the totals that it marks
        self.claims: list[Claim] = []
        self.doubts: list[tuple[str, Ints]] = []  # a column, and the rows that it may mark as totals
        self.overlaps: list[tuple[str, Ints]] = []  # likewise, totals whose parts add up to far more
        self._proved: list[tuple[Margin, Ints]] = []  # each with the grouping that proved most of it
        watched = [name for name in ledger.watched if name in ledger.worded]
        for name in watched:
            certain = ledger.says(name, words.CERTAIN) | words.career_lines(ledger.keys[name])
            self._take(name, np.flatnonzero(certain & among))
        if ledger.is_searchable:
            self._search()
        for name in watched if self.found.any() else []:
            self._take(name, np.flatnonzero(ledger.says(name, words.OPPONENTS) & among))

    def __bool__(self) -> bool:
        return bool(self.found.any() or self.doubts or self.overlaps)

    def _search(self) -> None:
        margins = self.ledger.margins(self._live)
        while sum(map(self._prove, margins)):
            margins = self.ledger.margins(self._live)
        for name in self.ledger.worded:  # a grand total may show that subtotals are hidden among the rest
            if len(rows := np.flatnonzero(self.ledger.says(name, words.GRAND) & self.found)) == 1:
                margins.append(Margin(name, rows, PLAIN))
        if self.ledger.sized or margins:
            self._parents()
            self._runs(margins)
        for margin in margins:
            (self._settle_trades if margin.traded else self._settle)(margin)
        for margin, group in self._proved:
            self._leftovers(margin, group, proved=True)
        for margin in margins:
            if margin.label == PLAIN and not margin.traded:
                self._towering(margin)
        for name in self.ledger.worded:
            self._averages(Margin(name, np.flatnonzero(self.ledger.says(name, words.AVERAGE) & self._live), PLAIN))

    @property
    def _live(self) -> Bools:
        return self.among & ~self.found

    def _take(self, column: str, rows: Ints) -> None:
        self.found[rows] = True
        self.called.setdefault(column, np.zeros_like(self.found))[rows] = True

    def _judge(self, column: str, rows: Ints, bits: Floats) -> None:
        self._take(column, rows[bits >= _SURE])
        if len(doubtful := rows[(bits >= _DOUBT) & (bits < _SURE)]):
            self.doubts.append((column, doubtful))

    def _claim(self, margin: Margin, blocks: Blocks, chosen: Bools, complete: bool = False) -> None:
        if (chosen := chosen & self.found[blocks.rows]).any():
            self.claims.append(Claim(margin, *blocks.pairs(chosen), complete))

    def _blocks(self, margin: Margin) -> Iterator[tuple[Ints, Blocks]]:
        """The margin's rows beside their parts, in each way of grouping."""
        rows, live = margin.rows, self._live
        parts = self.ledger.parts(margin, live)
        for group in self.ledger.groupings(margin, parts, live) if len(rows) and len(parts) else []:
            blocks = Blocks.by_group(self.ledger, rows, group[rows], parts, group[parts])
            blocks.labelled = margin.label >= PLAIN
            yield group, blocks

    def _prove(self, margin: Margin) -> bool:
        """Take the rows that add up exactly, if together they are more than chance. Says whether there were any."""
        margin = margin._replace(rows=(rows := margin.rows[self._live[margin.rows]]))
        bits, heights, matches = np.full(len(rows), np.nan), np.zeros(len(rows)), []
        for group, blocks in self._blocks(margin):
            evidence = blocks.exact()
            if (new := np.isnan(bits) & (evidence >= 0)).any():
                bits[new], heights[new] = evidence[new], blocks.height[new]
                matches.append((new, blocks, group))
            if not np.isnan(bits).any():
                break
        if not matches:
            return False
        matched, (_, best, group) = bits >= 0, max(matches, key=lambda match: match[0].sum())
        # A labelled total may well have lost some parts, so only a block that outweighs it speaks against.
        misses = (~matched & (best.height > 0) & ((best.share < 1) | (margin.label < PLAIN))).sum()
        together = np.nansum(bits) - MISS * misses + margin.label
        if not margin.label:  # a size that adds up without its outcome is a design, such as arms of 2:1:1
            together -= _SURE * (~matched & np.isclose(best.share, 1)).sum()
        if margin.label or rows[0] < best.parts.min() or rows[-1] > best.parts.max():
            together += np.log2(heights.max() + 1)  # for being the largest, where a total was expected
        if margin.label < PLAIN and heights[heights > 1].sum() == 2:
            together -= TRIPLE
        if misses > matched.sum():
            together = min(together, _DOUBT if misses < _HOPELESS * matched.sum() else 0)
        self._judge(margin.column, rows, np.where(matched, np.fmax(together, alone(bits, len(group))), 0))
        if together >= _SURE and margin.label == ECHO:  # the rest may be totals that lack a part, or large towns
            large = ~matched & (best.height > 0) & (best.share >= NEARLY)
            self._judge(margin.column, rows, np.where(large, _DOUBT, 0))
        elif together >= _SURE and matched.sum() > _MATCHES * misses and margin.label != HINT:
            self._proved.append((margin, group))
        for new, blocks, grouping in matches:
            traded = margin.traded and bool(grouping.any())
            self._claim(margin, blocks, new if traded else new & blocks.short, complete=traded)
        return bool(self.found[rows].any())

    def _settle(self, margin: Margin) -> None:
        """Totals that do not add up exactly: their parts overlap, or only nearly make them up."""
        name, rows, label = margin.column, margin.rows, margin.label
        for group, blocks in self._blocks(margin):
            held, share = blocks.height > 0, blocks.share
            if 2 * len(blocks.parts) < self._live.sum() - len(rows) or not held.any():
                continue
            if self._overlap(margin, blocks, group):
                self._take(name, rows[held])
                self._claim(margin, blocks, held)
                self.overlaps.append((name, rows[held]))
                return
            if label >= HINT and _mostly((bits := blocks.near()) >= 0, held):
                # Rows that miss by the same proportion are one coincidence, so their evidence hardly adds.
                together = np.nanmedian(bits) + label + np.log2(held.sum()) * (share[held] >= 1).all()
                together -= TRIPLE * (label < PLAIN and blocks.height.sum() == 2)
                self._judge(name, rows, np.where(bits >= 0, together, 0))
                self._claim(margin, blocks, blocks.short)
                self._settle(margin._replace(rows=rows[np.isnan(bits)]))  # they may be of a higher level
                return

    def _towering(self, margin: Margin) -> None:
        """A row called Total that dwarfs the rest of a long block may have subtotals below it, as World has Asia."""
        for _, blocks in self._blocks(margin._replace(rows=margin.rows[self._live[margin.rows]])):
            held, share = blocks.height > 0, blocks.share
            if _mostly((share > _TOWERING) & (share < NEARLY) & (share * blocks.height > MANY / 2), held):
                self.overlaps.append((margin.column, blocks.rows[held]))

    def _overlap(self, margin: Margin, blocks: Blocks, group: Ints) -> bool:
        """Whether each total is a fraction of its block, or adds up only its nearest rows, as boys and girls."""
        held = blocks.height > 0
        if not _mostly(blocks.share < NEARLY, held):
            return False
        if _mostly((bits := blocks.multiple()) >= 0, held):
            by_block = np.zeros(len(group))  # equal rows beside one block are one coincidence
            np.fmax.at(by_block, group[margin.rows], bits)
            return bool(by_block.sum() + margin.label >= _SURE)
        one_each = 1 < len(margin.rows) == len(np.unique(group[margin.rows]))
        return one_each and self._beside_runs(margin, np.union1d(margin.rows, blocks.parts)).sum() > 1

    def _beside_runs(self, margin: Margin, among: Ints) -> Bools:
        """Which of a margin's rows add up the rows next to them, if together they are more than chance."""
        bits = beside_runs(self.ledger, margin.rows, among)
        together = np.nansum(bits) - MISS * np.isnan(bits).sum() + min(margin.label, _SURE)
        return (bits > 0) & bool(together >= _SURE)

    def _settle_trades(self, margin: Margin) -> None:
        """Tottenham is often nearly the sum of a player's other clubs, so nearly will not do; but 2TM is no club."""
        for group, blocks in islice(self._blocks(margin), 1):
            if (crowded := (blocks.height > 2) & (blocks.share < 1)).any():  # other seasons, with no column to say so
                rest = margin._replace(rows=margin.rows[crowded])
                self._take(margin.column, rest.rows[self._beside_runs(rest, np.union1d(margin.rows, blocks.parts))])
            if margin.label > PLAIN and group.any():
                self._leftovers(margin, group, proved=False)

    def _leftovers(self, margin: Margin, group: Ints, proved: bool) -> None:
        """The rest of a margin that is known to be of totals. Their blocks lack some parts, or hold a stranger."""
        rows, parts = margin.rows[self._live[margin.rows]], self.ledger.parts(margin, self._live)
        blocks = Blocks.by_group(self.ledger, rows, group[rows], parts, group[parts])
        # If rows with no total come several to a group, a key is missing, and a short block may be other seasons.
        heights = np.bincount(group[parts[~np.isin(group[parts], group[margin.rows])]])
        keyed = (heights == 1).sum() + len(margin.rows) >= _MOSTLY * ((heights > 0).sum() + len(margin.rows))
        short = (keyed or not margin.traded) & (blocks.height > 0) & (blocks.share >= 1)
        self._take(margin.column, rows[short | (proved & (blocks.height > 1) & (blocks.share < 1))])
        self._claim(margin, blocks, short & keyed)
        self.lone[rows] = ~self.found[rows]

    def _parents(self) -> None:
        """Totals whose name or code is what their parts have in another column. Any found bear out the rest."""
        hashes = dict(list(self.ledger.hashes.items())[:NAMING_KEYS])
        distinct = {name: set(cells.tolist()) for name, cells in hashes.items() if len(hashes) > 1}
        for own, parent in permutations(hashes, 2):
            parents, listed = len(distinct[parent]), len(distinct[own] & distinct[parent])
            if _CHILDREN * parents <= len(distinct[own]) and listed >= PARENTS_LISTED * parents:
                codes = np.unique(np.r_[hashes[own], hashes[parent]], return_inverse=True)[1]
                wanted, group = np.split(number_rows(codes, np.tile(self.ledger.season, 2))[0], 2)
                parts = np.flatnonzero(self._live & (wanted != group))
                rows = np.flatnonzero(self.among & np.isin(wanted, group[parts]))
                blocks = Blocks.by_group(self.ledger, rows, wanted[rows], parts, group[parts])
                bits = blocks.exact()
                # A town may have its region's name, if that has a total already or the town is too small to be one.
                namesake = np.isin(wanted[rows], wanted[self.found & (wanted == group)])
                namesake |= (wanted == group)[rows] & (blocks.share < NEARLY)
                telling = (bits >= 0) | (self._live[rows] & ~namesake)
                rows, bits = rows[telling], bits[telling]
                if (bits > 0).sum() > 1 and 2 * (bits >= 0).sum() > len(rows):
                    together = np.nansum(bits) - MISS * np.isnan(bits).sum()
                    evidence = np.where(bits >= 0, together, min(together, _DOUBT))
                    self._judge(own, rows, evidence * self._live[rows])

    def _runs(self, margins: list[Margin]) -> None:
        """A labelled total that is half or a third of the rest says that there are subtotals to find."""
        grand = (
            next(self._blocks(margin), None) for margin in margins if margin.label == PLAIN and len(margin.rows) == 1
        )
        rows, expected = np.flatnonzero(self._live), any(blocks.multiple()[0] > 0 for _, blocks in filter(None, grand))
        heads, bits, together = best_layout(self.ledger, rows, expected)
        together += _SURE * expected
        evidence = np.where(bits >= 0, np.fmax(together, alone(bits, len(rows))), min(together, _DOUBT))
        if (evidence >= _DOUBT).any():
            self._judge(self.ledger.naming, heads, evidence)
            self._second_breakdown(heads[self.found[heads]])

    def _second_breakdown(self, heads: Ints) -> None:
        """The largest total may be made up twice over, as a country is by its regions and then by its states."""
        if len(heads):
            top = heads[[self.ledger.values[heads, 0].argmax()]]
            bits = beside_runs(self.ledger, top, np.union1d(top, np.flatnonzero(self._live)), times=2)
            if bits[0] >= _SURE:
                self.overlaps.append((self.ledger.naming, top))

    def _averages(self, margin: Margin) -> None:
        """An average needs its label; and a place at the edge, many parts, or another like it."""
        for _, blocks in self._blocks(margin):
            if _mostly(means := blocks.averaged(), blocks.height >= 0):
                edge = (margin.rows < blocks.parts.min()) | (margin.rows > blocks.parts.max())
                self._take(margin.column, margin.rows[means & (edge | (means.sum() > 1) | (blocks.height >= MANY))])


def has_totals(table: Table, uses: Uses) -> bool:
    return bool(len(table.rows) and Totals(Ledger(table, uses)))


def _mostly(chosen: Bools, among: Bools) -> bool:
    return bool(among.any() and chosen[among].mean() >= _MOSTLY)
