"""What the rows show of how counts fit together: shares of one total, and counts that are part of another.

Nobody says that a walk is not a strikeout. But if the two never add up to more than their common trials, in any row,
then neither should their estimates or their draws.
"""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.distributions.conjugate import ConjugateFamily

_ROUNDING = 1e-9
_NEARLY_ALL = 1 - 1e-9  # so that rounding cannot take a sum over one
_CLEAR = 4  # rows in which one count would pass another if they were unrelated, for its never doing so to be a rule
_NEIGHBOURS = 8  # rows of a like size, with each of which a row is paired to count those
_SWAPS = 12  # rounds, each of which mends most of the draws that are still impossible


@dataclass(frozen=True, eq=False)
class Shares:
    bounded: list[str]  # the statistics that are successes of trials
    groups: list[list[str]]  # statistics with the same trials, whose successes never add up to more than those
    whole: list[bool]  # whether each group's always add up to just that
    within: list[list[str]]  # pairs, of which the first count is never more than the second
    # Two statistics, of which the first's trials are among the second's; then any shares of the second's trials that
    # are never among the first's, as a walk is no at-bat.
    nested: list[list[str]]

    @classmethod
    def learn(cls, records: Mapping[str, tuple[ConjugateFamily, Floats, Floats]]) -> "Shares":
        """From each statistic's family, y and n. A group grows from each share that is in none, largest first."""
        y = {name: made for name, (family, made, _) in records.items() if family.counts}
        n = {name: tried for name, (_, _, tried) in records.items()}
        shares = sorted((name for name in y if records[name][0].bounded), key=lambda name: -y[name].sum())
        within = [[a, b] for a, b in permutations(y, 2) if _is_part(y[a], y[b], n[b])]
        groups, whole = list[list[str]](), []
        for name in shares:
            if any(name in group for group in groups):
                continue
            group, left = _group_of(name, shares, y, n, [])
            if not (is_whole := bool((left < _ROUNDING).all())):  # then a part is no rival of the count that holds it
                group, _ = _group_of(name, shares, y, n, within)
            if len(group) > 1:
                groups.append(group)
                whole.append(is_whole)
        complete = [set(group) for group, is_whole in zip(groups, whole, strict=True) if is_whole]
        within = [pair for pair in within if not any(set(pair) <= x for x in complete)]
        return cls(shares, groups, whole, within, _nested(shares, y, n))

    def still_true(self, records: Mapping[str, tuple[Floats, Floats]]) -> "Shares":
        """Without what these further rows of y and n disprove."""
        groups, whole = [], []
        for group, is_whole in zip(self.groups, self.whole, strict=True):
            n = records[group[0]][1]
            full = np.all([records[name][1] == n for name in group], axis=0)
            left = (n - sum(records[name][0] for name in group))[full]
            if (left > -_ROUNDING).all():
                groups.append(group)
                whole.append(is_whole and bool((left < _ROUNDING).all()))
        within = [[a, b] for a, b in self.within if ((records[a][0] <= records[b][0]) | (records[b][1] == 0)).all()]
        nested = [rule for rule in self.nested if _is_nested(records[rule[0]][1], _left(records, rule[1], rule[2:]))]
        return Shares(self.bounded, groups, whole, within, nested)

    def within_total(self, rates: Mapping[str, Floats]) -> dict[str, Floats]:
        """The rates, with a group's scaled down where they add to over one, and to just one where they are whole."""
        rates = dict(rates)
        for group, whole in zip(self.groups, self.whole, strict=True):
            total = sum(rates[name] for name in group) / _NEARLY_ALL
            rates |= {name: rates[name] / (total if whole else np.maximum(total, 1)) for name in group}
        return rates

    def made_possible(
        self, drawn: dict[str, Floats], trials: Mapping[str, Floats], fixed: Container[str], rng: np.random.Generator
    ) -> None:
        """Mend (draws, rows) of counts in place. Those that are `fixed` have been used as trials, and must stand."""
        settled = {name for name in drawn if name in fixed}
        for group, whole in zip(self.groups, self.whole, strict=True):
            present = [name for name in group if name in drawn]
            if len(present) < 2 or not (free := [name for name in present if name not in settled]):
                continue
            room = trials[present[0]] - sum(drawn[name] for name in present if name in settled)
            rest = free.pop(0) if whole and present == group else None
            _keep_under([drawn[name] for name in free], np.broadcast_to(room, drawn[present[0]].shape), rng)
            if rest:
                drawn[rest] = room - sum(drawn[name] for name in free)
            settled |= set(present) if rest else set()
        parts = Counter(part for part, outer in self.within if part in drawn and outer in drawn)
        for part in sorted(parts.keys() - settled, key=lambda part: (parts[part], part)):  # the outermost first
            _keep_under([drawn[part]], self._room(part, drawn, trials), rng)

    def _room(self, name: str, drawn: Mapping[str, Floats], trials: Mapping[str, Floats]) -> Floats:
        """The most that one count can be, with the others as they are."""
        room = trials[name] if name in self.bounded else np.array(np.inf)
        for group in (group for group in self.groups if name in group):
            room = np.fmin(
                room, trials[name] - sum(drawn[other] for other in group if other != name and other in drawn)
            )
        for outer in (outer for part, outer in self.within if part == name and outer in drawn):
            room = np.fmin(room, drawn[outer])
        return room


def _group_of(
    name: str, shares: list[str], y: Mapping[str, Floats], n: Mapping[str, Floats], within: list[list[str]]
) -> tuple[list[str], Floats]:
    """A share and each other in turn that still fits in their trials; and the trials that they leave."""
    group, left = [name], n[name] - y[name]
    for other in shares:
        related = other == name or any({a, b} - {other} <= set(group) for a, b in within if other in (a, b))
        if not related and (y[other] <= left + _ROUNDING).all() and np.array_equal(n[other], n[name]):
            group, left = [*group, other], left - y[other]
    return group, left


def _nested(shares: list[str], y: Mapping[str, Floats], n: Mapping[str, Floats]) -> list[list[str]]:
    """See `Shares.nested`. Shares are tried largest first, and kept only if they fill most of the gap."""
    records, rules = {name: (y[name], n[name]) for name in shares}, []
    distinct = {n[name].tobytes(): name for name in shares}.values()
    for inner, outer in permutations(distinct, 2):
        if not _is_nested(n[inner], _left(records, outer, [])):
            continue
        apart: list[str] = []
        for name in (name for name in shares if np.array_equal(n[name], n[outer])):
            apart += [name] if _is_nested(n[inner], _left(records, outer, [*apart, name])) else []
        fills = 2 * sum(y[name].sum() for name in apart) > np.maximum(n[outer] - n[inner], 0).sum()
        rules.append([inner, outer, *(apart if fills else [])])
    return rules


def _left(records: Mapping[str, tuple[Floats, Floats]], outer: str, apart: list[str]) -> Floats:
    """One statistic's trials less some counts; NaN where it has none, since they may have been blank."""
    n = records[outer][1]
    return np.where(n > 0, n - sum(records[name][0] for name in apart), np.nan)


def _is_nested(inner: Floats, room: Floats) -> bool:
    return not (inner > room + _ROUNDING).any()


def _is_part(part: Floats, count: Floats, n: Floats) -> bool:
    """Whether one count never passes another, though it often would in other rows of a like size."""
    if ((part > count) & (n > 0)).any():
        return False
    order = np.argsort(n[n > 0], kind="stable")
    part, count = part[n > 0][order], count[n > 0][order]
    passed = sum(int(np.count_nonzero(part[:-lag] > count[lag:])) for lag in range(1, _NEIGHBOURS + 1))
    return passed >= _CLEAR * _NEIGHBOURS


def _keep_under(counts: list[Floats], most: Floats, rng: np.random.Generator) -> None:
    """Make the counts add up to no more than `most`, in place.

    A draw that is over trades one count with another draw of its row that has room, which changes no count's own
    distribution. What cannot be traded is cut off.
    """
    room = most - sum(counts)
    for turn in range(_SWAPS * len(counts)):
        draw, row = np.nonzero(room < 0)
        if not len(draw):
            return
        count, other = counts[turn % len(counts)], (draw + rng.integers(1, max(len(room), 2))) % len(room)
        gain = count[draw, row] - count[other, row]
        good = (gain > 0) & (gain <= room[other, row])
        for draws, sign in ((draw, -1), (other, 1)):
            count[draws[good], row[good]] += sign * gain[good]
            room[draws[good], row[good]] -= sign * gain[good]
    for count in counts:
        cut = np.minimum(count, np.nan_to_num(np.maximum(-room, 0)))
        count -= cut
        room += cut
