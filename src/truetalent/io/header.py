"""Column names, matched whatever their case and spacing."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import combinations, pairwise, product

from truetalent.errors import DataError, FileError, listed

MAX_COLUMNS = 20_000
SORTED_BY = "▲▼"  # what a site leaves after the name of the column that it sorted by


class Header:
    """A repeated name is told apart by the over-header above it (Total Cmp), or else by a number (Cmp 2)."""

    def __init__(self, written: Sequence[str], over: Sequence[str] = ()) -> None:
        if len(written) > MAX_COLUMNS:
            raise FileError(f"The table has {len(written):,} columns; the limit is {MAX_COLUMNS:,}. Keep fewer.")
        self._written = [name or f"column {i}" for i, name in enumerate(written, 1)]
        above = [*over, *[""] * len(written)]
        self._full = [f"{top} {name}" if top else name for top, name in zip(above, self._written, strict=False)]
        counts, full_counts = Counter(self._written), Counter(self._full)
        taken = {*counts, *full_counts}
        numbers: Counter[str] = Counter()
        self.names: list[str] = []
        for name, full in zip(self._written, self._full, strict=True):
            if counts[name] > 1:
                name = full
                while name in counts or full_counts[name] > 1 or (name != full and name in taken):
                    numbers[full] += 1
                    name = f"{full} {numbers[full]}"
                taken.add(name)
            self.names.append(name)
        self._exact = set(self.names)
        self._aliases: list[tuple[str, str]] = []  # further spellings, each with the name that it stands for
        self.leading: dict[str, str] = {}  # headings that stand for the first of their columns, with its name
        self.others = ""  # a sentence on the file's other tables, where a missing column may be

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[str]]) -> "Header":
        """A column takes its lowest heading for a name, and answers to any two or more of them, in order.

        A heading that is level with the first column's name is a name too, and lower ones only qualify it.
        """
        if len(rows) == 1:
            return cls(rows[0])
        columns = list(zip(*rows, strict=True))
        paths = [list(dict.fromkeys(filter(None, path))) for path in zip(*_spread(rows), strict=True)]
        lead = next((cells for cells in columns if any(cells)), ("",))
        level = lead.index(next(filter(None, reversed(lead)), ""))
        tops = rows[level] if level < len(rows) - 1 else [""] * len(paths)
        covers, written = Counter(heading for path in paths for heading in path), Counter(tops)
        alone = [covers[top] == 1 for top in tops]
        header = cls(
            [top if own else "".join(path[-1:]) for top, path, own in zip(tops, paths, alone, strict=True)],
            ["" if own else " ".join(path[:-1]) for path, own in zip(paths, alone, strict=True)],
        )
        for name, top, path, own in zip(header.names, tops, paths, alone, strict=True):
            some = (" ".join(some) for count in range(2, len(path) + 1) for some in combinations(path, count))
            header._aliases += [(spelling, name) for spelling in some]
            if not own and len(path) > 1 and covers[path[0]] == 1:  # a name above its unit
                header._aliases.append((path[0], name))
            if own and not (len(path[-1]) == 1 and path[-1].islower()):  # a unit, m or s, would hide a parameter
                header._aliases.append((path[-1], name))
            elif top and not own and written[top] == 1:
                header.leading[top] = name
        return header

    @cached_property
    def _spellings(self) -> list[dict[str, dict[str, None]]]:
        tiers: list[dict[str, dict[str, None]]] = [{}, {}, {}]
        for name, written, full in zip(self.names, self._written, self._full, strict=True):
            for tier, spelling in ((tiers[0], name), (tiers[0], written), (tiers[1], full)):
                for key in _keys(spelling):
                    tier.setdefault(key, {})[name] = None
        for spelling, name in (*self.leading.items(), *self._aliases):
            for key in _keys(spelling):
                tiers[2].setdefault(key, {})[name] = None
        return tiers

    def find(self, name: str) -> str | None:
        if name in self._exact:
            return name
        for tier, key in product(self._spellings, _keys(name)):
            if key in tier:
                if len(names := list(tier[key])) > 1:
                    choices = listed(map(repr, names), "or", most=20)
                    raise DataError(f"{len(names)} columns are called {name!r}. Choose {choices}.")
                return names[0]
        return None


def _spread(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """With the text of each merged cell, which stands only in its first column, in all the columns under it."""
    spread = [list(cells) for cells in rows]
    for level, cells in enumerate(spread[:-1]):
        if not any(a == b != "" for a, b in pairwise(cells)):
            for i in range(1, len(cells)):
                same_parent = all(upper[i] == upper[i - 1] for upper in spread[:level])
                if not cells[i] and same_parent and any(lower[i] for lower in rows[level + 1 :]):
                    cells[i] = cells[i - 1]
    return spread


@lru_cache(maxsize=4096)
def _keys(name: str) -> tuple[str, str]:
    """An underscore may stand for a space but not for nothing, so that a parameter x_1 is not the column x1."""
    folded = unicodedata.normalize("NFKC", name).casefold().rstrip(SORTED_BY)
    return "".join(folded.split()), "_".join(folded.split())
