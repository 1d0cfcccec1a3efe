"""Smaller copies of the rows to fit on. The fitted model is then run on every row."""

from collections.abc import Callable

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.engine.talent.luck import Luck
from truetalent.engine.timeline import moments
from truetalent.engine.tracking.base import heads
from truetalent.engine.tracking.sheet import Sheet

Copy = Callable[[str], Floats]  # a column or formula, by name

_CUTS = (48, 24, 12, 8, 6, 4)  # into how many slots a period may be cut, finest first


class Bins:
    """Each entity's rows added up within slots of time. A bin knows only what its first row knew."""

    def __init__(self, sheet: Sheet, kind: Luck, width: float, most: int) -> None:
        self.sheet, self.kind = sheet, kind
        self.firsts = _firsts(sheet, width)
        keep = np.add.reduceat(sheet["n"], self.firsts) > 0
        if keep.sum() > most:  # whole entities, the same on every call
            entity = np.unique(sheet.rows["entity"][self.firsts], return_inverse=True)[1]
            counts = np.bincount(entity, keep)
            order = np.random.default_rng(0).permutation(len(counts))
            keep &= np.isin(entity, order[: np.searchsorted(np.cumsum(counts[order]), most) + 1])
        self.kept = np.flatnonzero(keep)
        self.n = self.total(sheet["n"])

    @classmethod
    def finest(cls, sheet: Sheet, kind: Luck, period: float, enough: int) -> "Bins":
        """The finest bins that number about `enough`, or else quarters of a period."""
        widths = [0, *(period / cut for cut in _CUTS)]
        while len(widths) > 1:  # by halving the list, as each count is a pass over the rows
            middle = (len(widths) - 1) // 2
            fits = np.count_nonzero(np.add.reduceat(sheet["n"], _firsts(sheet, widths[middle]))) <= enough
            widths = widths[: middle + 1] if fits else widths[middle + 1 :]
        return cls(sheet, kind, widths[0], 3 * enough)

    def total(self, x: Floats) -> Floats:
        return np.add.reduceat(x, self.firsts)[self.kept]

    def mean(self, x: Floats) -> Floats:
        return self.total(x * self.sheet["n"]) / self.n

    def first(self, x: Floats) -> Floats:
        return x[self.firsts[self.kept]]

    def __call__(self, name: str) -> Floats:
        if name == "context" and self.sheet.formulas[name] != "0":
            return np.asarray(self.kind.link(self("par")) - self.kind.link(self("level")))
        x = self.sheet[name]
        if name in ("y", "n"):
            return self.total(x)
        if name == "time":  # exact where a bin has one time, so that it still ties with others
            return self.first(x) + self.mean(x - np.repeat(x[self.firsts], np.diff(self.firsts, append=len(x))))
        return self.mean(x) if name in ("par", "level", "cold") else self.first(x)


def _firsts(sheet: Sheet, width: float) -> Ints:
    rows = sheet.rows
    slots = np.floor((rows["time"] - rows["time"].min()) / width) if width else rows["time"]
    return heads(rows["entity"], slots, *([rows["season"]] if "season" in rows else []))


def pooled(sheet: Sheet, width: float) -> Copy:
    """The whole league's rows added up within slots of time."""
    time = sheet["time"]
    slot, _ = moments(np.zeros(len(time), np.intp), np.floor((time - time.min()) / width))
    n = np.bincount(slot, sheet["n"])

    def column(name: str) -> Floats:
        summed = name in ("y", "n")
        totals = np.bincount(slot, sheet[name] if summed else sheet[name] * sheet["n"])[n > 0]
        return np.asarray(totals if summed else totals / n[n > 0])

    return column


def latest(sheet: Sheet, most: int) -> Copy:
    """The most recent rows, as they are."""
    rows = np.flatnonzero(sheet["n"] > 0)
    if len(rows) > most:
        time = sheet["time"][rows]
        rows = rows[time >= np.partition(time, -most)[-most]]
    return lambda name: sheet[name][rows]
