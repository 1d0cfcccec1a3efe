"""Counts that every row has shown to be part of another, as threes are of shots, and draws that keep to that.

A statistic has up to three quantities: its count, its trials and its failures. Any of them may be part of another's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats

_CLEAR = 4  # rows in which one count would pass another if they were unrelated, for its never doing so to be clear
_NEIGHBOURS = 8  # rows of a like size, with each of which a row is paired to count those
_MOST_PAIRED = 5_000  # rows; a rule that they do not make clear hardly ever binds
_OTHER_UNIT = 4  # a row this many times under the smallest seen is of something shorter, such as one game
_GLANCE = 100  # rows, which disprove most rules
_SWAPS = 100  # rounds, each on the draws that are still impossible; with 24, cuts took 5% off the mean of shots made

Records = Mapping[str, tuple[Floats, Floats]]  # each statistic's y and n, which are both 0 where it is blank
Quantity = tuple[str, str]  # "count", "trials" or "failures"; and the statistic


@dataclass(frozen=True, eq=False)
class Part:
    """The same quantity of some statistics never adds up to more than a quantity of another."""

    kind: str
    stats: list[str]
    whole_kind: str
    whole: str
    least: float  # of the whole's trials, under which the rows are no guide; 0 where the rule is clear

    def holds(self, records: Records) -> bool:
        return not any(self._broken(records, rows) for rows in (slice(_GLANCE), slice(_GLANCE, None)))

    def _broken(self, records: Records, rows: slice) -> bool:
        part, whole = self._sides(records, rows)
        return bool(((part > whole) & (records[self.whole][1][rows] > 0)).any())

    def _sides(self, records: Records, rows: slice | np.ndarray) -> tuple[Floats, Floats]:
        def value(kind: str, stat: str) -> Floats:
            y, n = (x[rows] for x in records[stat])
            return y if kind == "count" else n if kind == "trials" else n - y

        return np.sum([value(self.kind, stat) for stat in self.stats], axis=0), value(self.whole_kind, self.whole)

    def weighed(self, records: Records) -> "Part":
        """It is clear if the part would often pass the whole of another row of a like size."""
        n = records[self.whole][1]
        sizes = records[self.stats[0]][1] if self.whole_kind == "trials" else n
        rows = np.flatnonzero((n > 0) & (sizes > 0))
        rows = rows[:: 1 + len(rows) // _MOST_PAIRED]
        part, whole = self._sides(records, rows[np.argsort(sizes[rows], kind="stable")])
        passed = sum(int(np.count_nonzero(part[:-lag] > whole[lag:])) for lag in range(1, _NEIGHBOURS + 1))
        return replace(self, least=0.0 if passed >= _CLEAR * _NEIGHBOURS else float(n[n > 0].min()) / _OTHER_UNIT)


def learn_parts(records: Records, bounded: Sequence[str]) -> list[Part]:
    """Among statistics that are counts. Those that are `bounded` are successes of trials."""
    sizes = {name: hash(n.tobytes()) for name, (_, n) in records.items()}
    quantities = [("count", name) for name, (y, _) in records.items() if y.any()]
    for name in {sizes[name]: name for name in sorted(records, key=bounded.__contains__)}.values():
        n = records[name][1]
        quantities += [("trials", name)] if n.any() and (name in bounded or not (n % 1).any()) else []
    quantities += [("failures", name) for name in bounded if records[name][1].any()]

    def says_more(part: Quantity, whole: Quantity) -> bool:
        """Than a statistic's own bounds, and the shares of the same trials, already do."""
        if sizes[part[1]] == sizes[whole[1]]:
            return part[0] == "count" and (whole[0] == "count" or (whole[0] == "trials" and part[1] not in bounded))
        return part[0] != "failures" or whole[0] == "failures"

    pairs = (Part(a[0], [a[1]], *b, 0.0) for a, b in permutations(quantities, 2) if says_more(a, b))
    parts = [part.weighed(records) for part in pairs if part.holds(records)]
    # Trials that are inside others are never clearly so, as rows of a like size have a like number. They stay there.
    shots = shots_within(parts)
    inside = (
        one.kind == one.whole_kind and (one.kind == "trials" or (one.stats[0], one.whole) in shots) for one in parts
    )
    kept = [
        replace(one, least=0.0) if always and {*one.stats, one.whole} <= set(bounded) else one
        for one, always in zip(parts, inside, strict=True)
    ]
    return kept + list(_sums(clear_counts(parts), records))


def clear_counts(parts: Sequence[Part]) -> list[tuple[str, str]]:
    """Each statistic whose count is clearly part of another's, and that other."""
    return [(one.stats[0], one.whole) for one in parts if one.kind == one.whole_kind == "count" and not one.least]


def shots_within(parts: Sequence[Part]) -> set[tuple[str, str]]:
    """Each statistic whose successes and failures are both among another's, and that other."""
    pairs = [(one.kind, one.stats[0], one.whole) for one in parts if one.kind == one.whole_kind]
    return {(inner, outer) for kind, inner, outer in pairs if kind == "failures" and ("count", inner, outer) in pairs}


def _sums(pairs: list[tuple[str, str]], records: Records) -> Iterator[Part]:
    """Parts that fit in their whole together, as doubles and home runs do in hits. They are tried largest first."""
    for whole in dict.fromkeys(whole for _, whole in pairs):
        fitting = Part("count", [], "count", whole, 0.0)
        for name in sorted((part for part, of in pairs if of == whole), key=lambda name: -records[name][0].sum()):
            if (more := replace(fitting, stats=[*fitting.stats, name])).holds(records):
                fitting = more
        if len(fitting.stats) > 1:
            yield fitting


class Rule(NamedTuple):
    """A sum of counts and trials, each with its sign, that is never below 0 in some rows."""

    signs: Mapping[Quantity, int]
    rows: Bools | bool = True

    def handed_down(self, whole: Quantity, part: Quantity) -> "Rule":
        """A ceiling on a whole is one on its part."""
        signs = dict(self.signs)
        signs[part] = signs.get(part, 0) + signs.pop(whole)
        return self._replace(signs={quantity: sign for quantity, sign in signs.items() if sign})


def mend(
    quantity: Quantity,
    drawn: Floats,
    rules: Sequence[Rule],
    settled: Mapping[Quantity, Floats],
    rng: np.random.Generator,
) -> None:
    """Make one quantity's (draws, rows) keep every rule with those that are settled, in place.

    A quantity that is still to come has yet to take any room. If it is to give some, its rule waits for it.
    """
    low, high = np.zeros(1), np.full(1, np.inf)
    for signs, rows in (rule for rule in rules if quantity in rule.signs):
        others = {other: sign for other, sign in signs.items() if other != quantity}
        if all(other in settled or sign < 0 for other, sign in others.items()):
            room = sum(sign * settled[other] for other, sign in others.items() if other in settled) / abs(
                signs[quantity]
            )
            room = room if np.all(rows) else np.where(rows, room, np.nan)
            low, high = (np.fmax(low, -room), high) if signs[quantity] > 0 else (low, np.fmin(high, room))
    high = np.maximum(np.floor(high), 0)
    low, high, _ = np.broadcast_arrays(np.minimum(np.ceil(low), high), high, drawn)
    _keep_between(drawn, low, high, rng)


def _keep_between(count: Floats, low: Floats, high: Floats, rng: np.random.Generator) -> None:
    """A draw that is outside trades with another of its row that can take its count. What is left is cut off.

    Trades leave the count's own distribution as it was.
    """
    draw, row = np.nonzero((count < low) | (count > high))
    for _ in range(_SWAPS):
        if not len(draw):
            return
        own, other = (draw, row), ((draw + rng.integers(1, max(len(count), 2))) % len(count), row)
        mine, theirs, least, most = count[own], count[other], low[own], high[own]
        before, after = (np.abs(x - np.clip(x, least, most)) for x in (mine, theirs))
        good = (after < before) & (np.minimum(mine, theirs) >= low[other]) & (np.maximum(mine, theirs) <= high[other])
        count[own], count[other[0][good], row[good]] = np.where(good, theirs, mine), mine[good]
        draw, row = (x[~good | (after > 0)] for x in own)
    count[draw, row] = np.clip(count[draw, row], low[draw, row], high[draw, row])
