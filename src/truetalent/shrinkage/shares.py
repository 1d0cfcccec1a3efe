"""What the rows show of how counts fit together: shares of one total, and counts that are part of another.

Nobody says that a walk is not a strikeout. But if the two never add up to more than their common trials, in any row,
then neither should their estimates or their draws.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.shrinkage.parts import Part, Records, clear_counts, learn_parts

_ROUNDING = 1e-9
_NEARLY_ALL = 1 - 1e-9  # so that rounding cannot take a sum over one


@dataclass(frozen=True, eq=False)
class Shares:
    bounded: list[str]  # the statistics that are successes of trials
    groups: list[list[str]]  # statistics with the same trials, whose successes never add up to more than those
    whole: list[bool]  # whether each group's always add up to just that
    parts: list[Part]
    # Two statistics, of which the first's trials are among the second's; then any shares of the second's trials that
    # are never among the first's, as a walk is no at-bat.
    nested: list[list[str]]

    @classmethod
    def learn(cls, records: Mapping[str, tuple[ConjugateFamily, Floats, Floats]]) -> "Shares":
        """From each statistic's family, y and n. A group grows from each share that is in none, largest first."""
        y = {name: made for name, (family, made, _) in records.items() if family.counts}
        n = {name: tried for name, (_, _, tried) in records.items()}
        shares = sorted((name for name in y if records[name][0].bounded), key=lambda name: -y[name].sum())
        parts = learn_parts({name: (y[name], n[name]) for name in y}, shares)
        groups, whole = list[list[str]](), []
        for name in shares:
            if any(name in group for group in groups):
                continue
            group, left = _group_of(name, shares, y, n, [])
            if not (is_whole := bool((left < _ROUNDING).all())):  # then a part is no rival of the count that holds it
                group, _ = _group_of(name, shares, y, n, clear_counts(parts))
            if len(group) > 1:
                groups.append(group)
                whole.append(is_whole)
        return cls(shares, groups, whole, parts, _nested(shares, y, n))

    def still_true(self, records: Records) -> "Shares":
        """Without what these further rows of y and n disprove."""
        groups, whole = [], []
        for group, is_whole in zip(self.groups, self.whole, strict=True):
            n = records[group[0]][1]
            full = np.all([records[name][1] == n for name in group], axis=0)
            left = (n - sum(records[name][0] for name in group))[full]
            if (left > -_ROUNDING).all():
                groups.append(group)
                whole.append(is_whole and bool((left < _ROUNDING).all()))
        nested = [rule for rule in self.nested if _is_nested(records[rule[0]][1], _left(records, rule[1], rule[2:]))]
        return Shares(self.bounded, groups, whole, [part for part in self.parts if part.holds(records)], nested)

    def within_total(self, rates: Mapping[str, Floats]) -> dict[str, Floats]:
        """The rates, with a group's scaled down where they add to over one, and to just one where they are whole."""
        rates = dict(rates)
        for group, whole in zip(self.groups, self.whole, strict=True):
            total = sum(rates[name] for name in group) / _NEARLY_ALL
            rates |= {name: rates[name] / (total if whole else np.maximum(total, 1)) for name in group}
        return rates


def _group_of(
    name: str, shares: list[str], y: Mapping[str, Floats], n: Mapping[str, Floats], within: list[tuple[str, str]]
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


def _left(records: Records, outer: str, apart: list[str]) -> Floats:
    """One statistic's trials less some counts; NaN where it has none, since they may have been blank."""
    n = records[outer][1]
    return np.where(n > 0, n - sum(records[name][0] for name in apart), np.nan)


def _is_nested(inner: Floats, room: Floats) -> bool:
    return not (inner > room + _ROUNDING).any()
