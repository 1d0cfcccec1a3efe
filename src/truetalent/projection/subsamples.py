"""Aggregated or subsampled rows on which to estimate the parameters. The fitted model is then run on every row."""

from collections.abc import Callable

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import ZERO
from truetalent.numerics.codes import number_rows, run_starts
from truetalent.projection.filtering import FormulaEvaluator
from truetalent.projection.panel import PanelRows

Subsample = Callable[[str], Floats]  # a column or formula, by name

_CUTS = (48, 24, 12, 8, 6, 4)  # into how many slots a period may be cut, finest first
_AVERAGED = ("par", "foreseen", "cold")  # and each formula that ends in "level": they differ from row to row
_CONTEXTS = {"context": "foreseen", "context_level": "foreseen_level"}  # each is averaged as the rate that it gives
_MAX_OVERSHOOT = 3  # times as many bins as are enough, past which entities are sampled
_AMPLE_ROWS = 1_000_000  # in those bins, past which no more than enough are kept
_MOST_PAIRS = 50_000  # more would not sharpen the estimate of luck


class TimeBins:
    """Each entity's rows added up within slots of time. A bin knows only what its first row knew."""

    def __init__(self, evaluator: FormulaEvaluator, width: float, most: int) -> None:
        """A width of 0 gives a bin for each time. Past `most` bins, `evaluator` keeps a sample of entities."""
        firsts = bin_starts(evaluator.rows, width)
        keep = np.add.reduceat(evaluator["n"], firsts) > 0
        if keep.sum() > most:  # whole entities, the same on every call
            entity = number_rows(evaluator.rows["entity"][firsts])[0]
            counts = np.bincount(entity, keep)
            order = np.random.default_rng(0).permutation(len(counts))
            chosen = np.isin(entity, order[: np.searchsorted(np.cumsum(counts[order]), most) + 1])
            sizes = np.diff(firsts, append=len(evaluator["n"]))
            evaluator = evaluator.among(np.flatnonzero(np.repeat(chosen, sizes)))
            firsts, keep = np.cumsum(sizes[chosen]) - sizes[chosen], keep[chosen]
        self.evaluator, self.firsts, self.kept = evaluator, firsts, np.flatnonzero(keep)
        self.n = self.total(evaluator["n"])

    @classmethod
    def finest(cls, evaluator: FormulaEvaluator, period: float, enough: int) -> "TimeBins":
        """The finest bins that number about `enough`, or else quarters of a period."""
        widths = [0, *(period / cut for cut in _CUTS)]
        while len(widths) > 1:  # by halving the list, as each count is a pass over the rows
            middle = (len(widths) - 1) // 2
            fits = (
                np.count_nonzero(np.add.reduceat(evaluator["n"], bin_starts(evaluator.rows, widths[middle]))) <= enough
            )
            widths = widths[: middle + 1] if fits else widths[middle + 1 :]
        affordable = _AMPLE_ROWS * len(bin_starts(evaluator.rows, widths[0])) // len(evaluator["n"])
        return cls(evaluator, widths[0], min(max(affordable, enough), _MAX_OVERSHOOT * enough))

    def rows(self, name: str) -> Floats:
        return self.evaluator[name]

    def to_rows(self, x: Floats) -> Floats:
        """Each bin's value on each of its rows, and 0 on those of bins that are not kept."""
        by_bin = np.zeros(len(self.firsts))
        by_bin[self.kept] = x
        return np.repeat(by_bin, np.diff(self.firsts, append=len(self.evaluator["n"])))

    def total(self, x: Floats) -> Floats:
        return np.add.reduceat(x, self.firsts)[self.kept]

    def mean(self, x: Floats) -> Floats:
        return self.total(x * self.evaluator["n"]) / self.n

    def first(self, x: Floats) -> Floats:
        return x[self.firsts[self.kept]]

    def __call__(self, name: str) -> Floats:
        """A column or formula by bin: summed if it is counted, averaged if it is a condition, or else the first."""
        if name in _CONTEXTS and self.evaluator.before.formulas["context"] is not ZERO:
            link = self.evaluator.family.link
            return np.asarray(link(self(_CONTEXTS[name])) - link(self("level")))
        x = self.evaluator[name]
        if name in ("y", "n"):
            return self.total(x)
        if name == "time":  # exact where a bin has one time, so that it still ties with others
            return self.first(x) + self.mean(x - np.repeat(x[self.firsts], np.diff(self.firsts, append=len(x))))
        return self.mean(x) if name in _AVERAGED or name.endswith("level") else self.first(x)


class RowPairs:
    """Each row with its entity's row `lag` later, as a bin of two. Arrays over their rows are (2, pairs)."""

    def __init__(self, evaluator: FormulaEvaluator, lag: int) -> None:
        tried = np.flatnonzero(evaluator["n"] > 0)
        pairs = np.array([tried[:-lag], tried[lag:]])
        pairs = pairs[:, np.equal(*evaluator.rows["entity"][pairs])]
        self.evaluator, self.pairs = evaluator, pairs[:, :: 1 + pairs.shape[1] // _MOST_PAIRS]
        self.n = self.total(self.rows("n"))

    def rows(self, name: str) -> Floats:
        return np.asarray(self.evaluator[name][self.pairs])

    def to_rows(self, x: Floats) -> Floats:
        return x

    def total(self, x: Floats) -> Floats:
        return np.asarray(x.sum(axis=0))


def bin_starts(rows: PanelRows, width: float) -> Ints:
    """Each bin's first row. No bin crosses from one season to the next."""
    slots = np.floor((rows["time"] - rows["time"].min()) / width) if width else rows["time"]
    return run_starts(rows["entity"], slots, *([rows["season"]] if "season" in rows else []))


def league_totals(evaluator: FormulaEvaluator, width: float, mix: Floats) -> Subsample:
    """The whole league's rows added up within slots of time, each as far as it has a say in the league's rate.

    `mix` is what those who played on each date added to the link of that rate. It is taken out.
    """
    time, family, trials_by_date = evaluator.dated("time"), evaluator.family, evaluator.date_totals("league_n")
    slot, _ = number_rows(np.floor((time - time.min()) / width))
    y, n = (np.bincount(slot, x) for x in (evaluator.date_totals("league_y"), trials_by_date))
    y, n, played = y[n > 0], n[n > 0], n > 0

    def mean(x: Floats) -> Floats:
        return np.asarray(np.bincount(slot, x * trials_by_date)[played] / n)

    mixes, trials = mean(mix), np.maximum(np.rint(n), 1) if family.bounded else n
    rate = family.inverse_link(family.link(family.clip(y / n)) - mixes + np.average(mixes, weights=n))
    made = np.rint(trials * rate) if family.counts else trials * rate
    totals = {"y": made, "league_y": made, "n": trials, "league_n": trials}
    return lambda name: totals[name] if name in totals else mean(evaluator.dated(name))


def latest_rows(evaluator: FormulaEvaluator, most: int) -> Subsample:
    """The most recent rows, as they are."""
    rows = np.flatnonzero(evaluator["n"] > 0)
    if len(rows) > most:
        time = evaluator["time"][rows]
        rows = rows[time >= np.partition(time, -most)[-most]]
    return lambda name: evaluator[name][rows]
