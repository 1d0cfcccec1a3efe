"""Validate what was counted, row by row: whole counts, no more successes than trials, a rate on one scale."""

import re
from collections.abc import Callable

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.errors import DataError
from truetalent.io.readers.source import Source
from truetalent.io.requests.counted import Counted, as_operand
from truetalent.io.requests.request import quoted
from truetalent.io.requests.translate import pair_part
from truetalent.language.graph import Node, divide, multiply, walk

MAX_COUNT = 2.0**53  # past it, a float no longer holds every whole number
MAX_VALUE = 1e100  # its square, times a weight as large, must not overflow

_GAMES = ("gp", "games", "games_played", "games played", "90s", "g", "matches")


class RecordValidator:
    """Turns the outcome and size columns into y and n, or refuses the first row that cannot be."""

    def __init__(self, source: Source, counted: Counted, nodes: tuple[Node, Node], place: Callable[[int], str]) -> None:
        self.source, self.counted, self.nodes, self.place = source, counted, nodes, place
        self.keywords, self.texts = list(counted.given), list(counted.given.values())
        self.notes: list[str] = []

    def _refuse(self, bad: Bools, say: Callable[[int], str]) -> None:
        if count := int(bad.sum()):
            others = f" {count:,} rows are like this." if count > 1 else ""
            raise DataError(f"{self.place(i := int(bad.argmax()))}: {say(i)}{others}")

    def checked(self, a: Floats, b: Floats, percent: bool) -> tuple[Floats, Floats]:
        counted, first, second = self.counted, self.texts[0], self.texts[-1]
        for side, x in enumerate((a, b)[: len(self.texts)]):
            self._check_size(side, x)
        if counted.se:
            self._refuse(
                b < MAX_VALUE**-0.5,
                lambda i: f"{second} is {_shown(b[i])}. A standard error must be above zero; correct or blank it.",
            )
            return a, 1 / (b * b)
        if counted.value:
            return a, b
        if counted.count:
            self._refuse(
                (a > 0) & (b == 0),
                lambda i: f"{first} is {_shown(a[i])} but {second} is 0. A count needs some exposure; correct the row.",
            )
            return self._whole(0, a), b
        if counted.rate:
            return self._from_rate(a, self._whole(1, b), 100 if percent else 1)
        if len(self.texts) == 1:
            return self._alone(a, b)
        y, other = self._whole(0, a, halves=True), self._whole(1, b, halves=bool(counted.failures))
        if counted.failures:
            self._refuse((y + other) % 1 > 0, lambda i: self._fraction(0, a, i))
            return y, y + other
        self._refuse(
            y > other,
            lambda i: (
                f"{first} is {_shown(a[i])} but {second} is {_shown(b[i])}. "
                "Successes cannot exceed trials; are the two columns swapped?"
            ),
        )
        return y, other

    def _check_size(self, side: int, x: Floats) -> None:
        keyword, text = self.keywords[side], self.texts[side]
        most = MAX_VALUE if self.counted.value or keyword == "exposure" else MAX_COUNT
        self._refuse(abs(x) > most, lambda i: f"{text} is {x[i]:g}, past the limit of {most:.0e}. Use larger units.")
        if keyword != "value":
            remedy = "Give it as value" if side == 0 and (x < 0).mean() > 0.1 else "Correct the row, or blank the cell"
            self._refuse(x < 0, lambda i: f"{text} is {_shown(x[i])}, but {keyword} cannot be negative. {remedy}.")

    def _alone(self, a: Floats, b: Floats) -> tuple[Floats, Floats]:
        text = self.texts[0]
        if self.nodes[0].op is not pair_part:
            self._refuse(
                (a > 0) & (a != 1),
                lambda i: (
                    f"{text} is {_shown(a[i])}. Alone, successes must be 0 or 1, or cells such as 6-11. "
                    "Give trials or failures too."
                ),
            )
            return a, b
        self._refuse(
            (a > b) | (b > MAX_COUNT),
            lambda i: (
                f"{text} is {_shown(a[i])}-{_shown(b[i])}, but such cells are read as made-attempted. "
                "If they are wins and losses, name the column W-L."
            ),
        )
        return a, b

    def _from_rate(self, rate: Floats, n: Floats, scale: int) -> tuple[Floats, Floats]:
        text = self.texts[0]
        self._refuse(
            rate > scale,
            lambda i: (
                f"{text} is {_shown(rate[i] * (100 / scale))}%, and a share of trials cannot pass 100%. "
                "Correct the row, or give a rate that has no ceiling as value, with weight."
            ),
        )
        if (doubtful := int((~_whole_successes(rate, n, scale)).sum())) > 0.1 * len(n):
            self.notes.append(
                f"In {doubtful:,} rows, no whole number of successes in {self.texts[1]} gives {text}, so the nearest "
                "was taken. Check that these are the trials behind this rate."
            )
        return np.floor(rate * n / scale + 0.5), n

    def _whole(self, side: int, x: Floats, halves: bool = False) -> Floats:
        """A product, such as a per-game average times games, is rounded; but its halves may stand, as ties."""
        product = any(node.op in (multiply, divide) for node in walk([self.nodes[side]]))
        nearest = np.rint(2 * x) / 2 if halves and product else np.rint(x)
        off = abs(x - nearest) > 1e-6
        if not off.any():
            return nearest
        if not product:
            self._refuse(off, lambda i: self._fraction(side, x, i))
        self.notes.append(f"{self.texts[side]} was rounded to whole numbers.")
        return np.floor(x + 0.5)

    def _fraction(self, side: int, x: Floats, i: int) -> str:
        keyword, text = self.keywords[side], self.texts[side]
        start = f"{text} is {_shown(x[i])}, but {keyword} must be whole."
        if keyword == "successes" and ("%" in text or np.nanmax(x) <= 1):
            return f"{start} If it is a rate, give it as rate, with trials."
        games = next((name for word in _GAMES for name in self.source.names if name.lower() == word), "games")
        totals = [
            f'{word}="{as_operand(self.source, written)} * {quoted(games)}"'
            for word, written in self.counted.given.items()
            if word not in ("rate", "exposure")
        ]
        other = " A measure that is not a count goes in value, with weight." * (keyword == "count")
        return f"{start} If these are per-game averages, turn them into totals: {', '.join(totals)}.{other}"


def _shown(number: float) -> str:
    return f"{number:,.12g}"


def is_percent(counted: Counted, rate: Floats, n: Floats) -> bool:
    """Whether bare numbers run from 0 to 100. Where both scales could hold, the one that makes whole successes wins."""
    known = (n > 0) & (n <= MAX_COUNT) & (rate > 0) & (rate <= MAX_COUNT)
    rate, n = rate[known][:10_000], n[known][:10_000]
    if not len(rate):
        return bool(counted.percent)
    as_fraction, as_percent = (_whole_successes(rate, n, scale).mean() for scale in (1, 100))
    if rate.max() > 1:
        # One slip among fractions must be refused, not turn every other row into a hundredth of itself.
        return bool((rate > 1).mean() > 0.1 or as_percent >= as_fraction - 0.1 or as_fraction < 0.5)
    if as_percent < 0.95 or not (counted.percent or re.search(r"(?i)%|pct|percent", counted.rate or "")):
        return False
    # With many trials and few digits any rate fits, and a fit proves nothing.
    chance = np.log(np.minimum(1, n * _last_place(rate) / 100)).sum()
    return bool(counted.percent or chance < np.log(0.001))


def _whole_successes(rate: Floats, n: Floats, scale: int) -> Bools:
    """Where some whole number of successes would be printed as this rate."""
    successes = rate * n / scale
    return ~(abs(successes - np.rint(successes)) > 0.501 * _last_place(rate) * n / scale)


def _last_place(rate: Floats) -> float:
    rate = rate[:10_000]
    return next((10.0**-d for d in range(6) if not (abs(rate - rate.round(d)) > 1e-9).any()), 1e-6)


def scale_note(counted: Counted, percent: bool) -> str:
    if percent:
        return f"{counted.rate} was read as per cent, from 0 to 100."
    return f"{counted.rate} was read as a fraction, from 0 to 1."
