"""Column names, matched whatever their case and spacing."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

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

    @cached_property
    def _spellings(self) -> list[dict[str, dict[str, None]]]:
        tiers: list[dict[str, dict[str, None]]] = [{}, {}]
        for name, written, full in zip(self.names, self._written, self._full, strict=True):
            for tier, spelling in ((tiers[0], name), (tiers[0], written), (tiers[1], full)):
                for key in _keys(spelling):
                    tier.setdefault(key, {})[name] = None
        return tiers

    def find(self, name: str) -> str | None:
        if name in self._exact:
            return name
        for tier in self._spellings:
            for key in _keys(name):
                if len(names := list(tier.get(key, ()))) > 1:
                    choices = listed(map(repr, names), "or", most=20)
                    raise DataError(f"{len(names)} columns are called {name!r}. Choose {choices}.")
                if names:
                    return names[0]
        return None


def _keys(name: str) -> tuple[str, str]:
    """An underscore may stand for a space but not for nothing, so that a parameter x_1 is not the column x1."""
    folded = unicodedata.normalize("NFKC", name).casefold().rstrip(SORTED_BY)
    return "".join(folded.split()), "_".join(folded.split())
