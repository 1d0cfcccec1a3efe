"""Betting prices as people type them (+150, EVEN, 5/2, 1,91), to decimal prices and back."""

from fractions import Fraction

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats
from truetalent.errors import DataError
from truetalent.io.cells.blanks import without_blanks
from truetalent.io.cells.numbers import read_cells, trimmed

FORMATS = {
    "american": "+100 or more, or -100 or less, such as +150, -110 or EVEN",
    "decimal": "above 1, such as 2.5 or 1.91",
    "fractional": "a fraction, such as 5/2, 10/11 or evens",
}

_EVEN = r"^(ev|evs|evn|evens?|even money)\.?( ?[jc]?f(av)?)?$"
_NOT_OFFERED = r"^(off|otb|nl|sp|susp\.?|suspended|closed|locked)$"
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
# A racecard marks favourites F, JF or CF; "2/1 on" is 1/2.
_FRACTION = rf"^(?<win>{_NUMBER}) ?(?:[/⁄:–-]|to) ?(?<stake>{_NUMBER})(?<on> on)?(?: against)?(?: ?[jc]?f(?:av)?)?$"
_SIGNED = r"^[+−–(-] ?[0-9]"
_LARGEST_DENOMINATOR = 100  # of a fair fraction, which is then within half a per cent


class Quotes:
    """A column of prices, whose format may not yet be known. Each different cell is looked at once."""

    def __init__(self, column: pl.Series) -> None:
        if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary):
            raise DataError(f"{column.name} holds {column.dtype} values. Give a column of prices.")
        cells = without_blanks(trimmed(column)).str.to_lowercase().str.replace_all(r"\s+", " ")
        cells = cells.set(cells.str.contains(_NOT_OFFERED), None).fill_null("")
        text = cells.unique().sort()
        self._places = text.search_sorted(cells).to_numpy()
        self._blank, self._even = (text == "").to_numpy(), text.str.contains(_EVEN).to_numpy()
        self._signed = text.str.contains(_SIGNED).to_numpy()

        parts = text.str.extract_groups(_FRACTION).struct.unnest()
        win, stake = (parts[name].cast(pl.Float64) for name in ("win", "stake"))
        self._fraction = (stake / win).zip_with(parts["on"].is_not_null(), win / stake).to_numpy()

        # Anything but a number could pass for a clock time or a date.
        plain = text.set(text.str.contains("[/:a-z%$€£]|[0-9][–-][0-9]"), None).str.replace(r"^([+−–-]) ", "$1")
        numbers = read_cells(plain, lambda: "", lambda _: None).values
        self._number = numbers.to_numpy() if numbers.dtype == pl.Float64 else np.full(len(text), np.nan)

    @property
    def blank(self) -> Bools:
        return np.asarray(self._blank[self._places])

    def votes(self) -> dict[str, int]:
        """How many cells can be of only that format, or nearly so. A bare 150 could be American or decimal."""
        decimal = ~self._signed & (self._number < 100)
        signs = {"american": self._signed, "decimal": decimal, "fractional": ~np.isnan(self._fraction)}
        return {name: int(sign[self._places].sum()) for name, sign in signs.items()}

    def decimal(self, format: str) -> Floats:
        """NaN where a cell is blank, or is no price of this format."""
        number = self._number
        if format == "american":
            size = np.where(np.abs(number) >= 100, np.abs(number), np.nan)
            gain = np.where(number > 0, size / 100, 100 / size)
        elif format == "decimal":
            gain = np.where(self._signed, np.nan, number - 1)
        else:  # a board shows 3/1 as 3
            gain = np.where(~self._signed & (number == np.floor(number)), number, self._fraction)
        gain = np.where(self._even, 1.0, gain)
        return np.asarray(np.where((gain > 0) & np.isfinite(gain), 1 + gain, np.nan)[self._places])


def in_format(name: str, prices: Floats, format: str) -> pl.Series:
    """Decimal prices as a column of this format: numbers, or text for fractions."""
    gain = prices - 1
    if format == "decimal":
        return pl.Series(name, prices, nan_to_null=True)
    if format == "american":
        with np.errstate(divide="ignore"):
            american = np.where(gain.round(9) >= 1, 100 * gain, -100 / gain)
        return pl.Series(name, american, nan_to_null=True)
    gains = pl.Series(name, gain, nan_to_null=True).round_sig_figs(4)
    fractions = {one: _fraction(one) for one in gains.drop_nulls().unique()}
    return gains.replace_strict(fractions, default=None, return_dtype=pl.String) if fractions else gains.cast(pl.String)


def _fraction(gain: float) -> str:
    """The smaller of its two numbers is the one that is kept simple."""
    larger, smaller = Fraction(max(gain, 1 / gain)).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
    return f"{larger}/{smaller}" if gain >= 1 else f"{smaller}/{larger}"
