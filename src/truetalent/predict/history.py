"""past() on new rows, continued from the rows that were fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.language import functions as f
from truetalent.language.graph import TIMELINE, Node, walk
from truetalent.language.model import Model, labels_in, numbers_in
from truetalent.language.program import Program
from truetalent.model.dataset import Dataset, Labels
from truetalent.model.layout import with_timelines
from truetalent.model.past import Timeline, matching_rows

_AT_ONCE = 2_000_000  # draws times rows


def pasts_in(roots: Sequence[Node]) -> list[Node]:
    """The outermost calls of past()."""
    return [node for node in walk(roots, stop=lambda node: node.op is f.past) if node.op is f.past]


@dataclass(frozen=True, eq=False)
class History:
    """The fitted rows, in only the columns that past() reads."""

    numbers: list[Floats]  # in the order of `numbers_in`
    codes: dict[str, Ints]
    levels: dict[str, list[str | int | float]]

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "History | None":
        if not (pasts := pasts_in(model.roots)):
            return None
        labels = {name: data.labels[name] for name in labels_in(pasts)}
        return cls(
            [data.numbers[node] for node in numbers_in(pasts)],
            {name: label.codes for name, label in labels.items()},
            {name: label.levels for name, label in labels.items()},
        )


class _Counting(NamedTuple):
    """A timeline in which some rows only look on."""

    timeline: Timeline
    counts: Bools

    def sums(self, x: Any, rate: Any, order: int) -> Floats:
        return self.timeline.sums(np.where(self.counts, x, 0.0), rate, order)


class ContinuedHistory:
    """The fitted rows and then the new ones, each counted once. A new row counts only if it has been played."""

    def __init__(self, history: History, model: Model, new: Dataset) -> None:
        pasts = pasts_in(model.roots)
        columns, blank = numbers_in(pasts), np.full(new.n, np.nan)
        self._old = old = len(history.numbers[0])
        numbers = {
            node: np.concatenate([values, new.numbers.get(node, blank)])
            for node, values in zip(columns, history.numbers, strict=True)
        }
        labels = {name: _joined(history, name, new) for name in history.codes}
        self._data = Dataset(numbers, labels, np.arange(old + new.n))
        played = np.ones(new.n, bool)
        for node in [*columns, *numbers_in(outcome for line in model.likelihoods for outcome in line.outcomes)]:
            played &= ~np.isnan(new.numbers.get(node, blank))
        for label in labels.values():
            played &= label.codes[old:] > 0
        self._counts = np.concatenate([np.ones(old, bool), played])
        if played.any():
            times = numbers_in(node.label[1] for node in walk(pasts) if node.op is TIMELINE)
            self._count_once([*map(numbers.__getitem__, times), *(label.codes for label in labels.values())])

    def _count_once(self, keys: list[Any]) -> None:
        """A new row that repeats a fitted one is passed over; one that corrects a fitted one takes its place."""
        new = np.flatnonzero(self._counts[self._old :]) + self._old
        old, partners = matching_rows([key[: self._old] for key in keys], [key[new] for key in keys])
        if not len(old):
            return
        columns = [*keys, *self._data.numbers.values()]
        old_cells, new_cells = [column[old] for column in columns], [column[new] for column in columns]
        corrected = np.bincount(partners)[partners] == 1  # of several rows at one time, nothing says which is meant
        corrected[matching_rows(old_cells, new_cells)[0]] = False
        self._counts[old[corrected]] = False
        self._counts[new[matching_rows(new_cells, old_cells)[0]]] = False

    def sums(self, pasts: Sequence[Node], parameters: Mapping[Node, Floats], rows: Ints) -> dict[Node, Floats]:
        """Each past() for some of the new rows. Parameters are numbers, or (draws, 1)."""
        rows = rows + self._old
        needed = self._counts & self._related(pasts, rows)
        needed[rows] = True
        chosen = np.flatnonzero(needed)
        values = with_timelines(pasts, self._data.take(chosen))
        counts, places = self._counts[chosen], np.searchsorted(chosen, rows)
        values |= {node: _Counting(value, counts) for node, value in values.items() if node.op is TIMELINE}
        fixed = [node for node in pasts if not any(np.ndim(parameters[unknown]) for unknown in node.unknowns)]
        values |= parameters
        sums = {node: value[places] for node, value in zip(fixed, Program(fixed, values)(values), strict=True)}
        if varying := [node for node in pasts if node not in sums]:
            program, step, parts = Program(varying, values), max(1, _AT_ONCE // len(chosen)), []
            for i in range(0, len(next(iter(parameters.values()))), step):
                draws = {node: value[i : i + step] for node, value in parameters.items()}
                parts.append([value[:, places] for value in program(values | draws)])
            sums |= dict(zip(varying, np.concatenate(parts, axis=1), strict=True))
        return sums

    def _related(self, pasts: Sequence[Node], rows: Ints) -> Any:
        """The rows that can matter to these: all, unless every past() keeps within one column's groups."""
        groups = [node.label[0] for node in walk(pasts) if node.op is TIMELINE]
        related: Any = True
        for name, (codes, levels) in self._data.labels.items():
            if all(name in by for by in groups):
                related = related & (np.bincount(codes[rows], minlength=len(levels)) > 0)[codes]
        return related


def _joined(history: History, name: str, new: Dataset) -> Labels:
    """The old and new labels in one numbering, with 0 for a blank."""
    codes, levels = (new.labels.get(name) or Labels(np.full(new.n, -1), [])).after(history.levels[name])
    return Labels(np.concatenate([history.codes[name], codes]) + 1, [None, *levels])
