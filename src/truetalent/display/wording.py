"""Format numbers and names as people read them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES
from truetalent.results.sport import PLAYERS, is_sport

Format = Callable[[Any], str]

# Control codes would drive a terminal, and direction marks would reorder the rest of a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_NOUNS = re.compile(
    rf"{PLAYERS}|region|state|row|variant|arm|group|store|school|hospital|surgeon|provider|clinic|district|site"
    r"|experiment|test|campaign|product|study|county|country|company|facility|city|town|ward|doctor|zone"
)
_SMALLEST, _LARGEST = 1e-5, 1e13  # beyond these, a number is written with an exponent
_MAX_MEASURED = 100_000  # numbers of a column, which are enough to choose its decimals
_MAX_DECIMALS = 9
_LEAST_P = 1e-15  # a smaller one says more of the approximation than of the data


def printable(text: object, keep: str = "") -> str:
    """Text with its control codes, other than those to keep, spelt out."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], str(text))


def shortened(text: str, most: int) -> str:
    """With the middle cut out, since long names often differ only at their ends."""
    tail = (most - 3) // 3
    return text if len(text) <= most else f"{text[: most - 3 - tail]}...{text[-tail:]}"


def label(value: object) -> str:
    """A name, id, year or date: never rounded, and with no thousands separator."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else printable(value)


def names(frame: pl.DataFrame, columns: Sequence[str]) -> list[str]:
    """Each row's name, from the columns that identify it."""
    return [", ".join(map(label, row)) for row in frame[list(dict.fromkeys(columns))].iter_rows()]


def figure(x: float, digits: int = 3) -> str:
    """To about that many significant digits, but never rounded past the units."""
    if not math.isfinite(x):
        return "unknown" if math.isnan(x) else "infinity" if x > 0 else "-infinity"
    if x and not _SMALLEST <= abs(x) < _LARGEST:
        return f"{x:.{digits - 1}e}"
    return f"{x:,.{0 if x == round(x) else _decimals(x, digits)}f}"


def ballast_range(low: float, high: float, level: float) -> str:
    """A ballast's interval, to no more digits than it deserves."""
    digits = 2 if high > 1.5 * low else 3
    least, most = (figure(float(f"{end:.{digits}g}"), digits) for end in (low, high))
    return f"{width(level)}: {least} or more" if high == math.inf else f"{width(level)}: {least} to {most}"


def percent(chance: float, decimals: int = 0) -> str:
    """Never rounded to certainty."""
    least = 10.0**-decimals
    if 0 < chance < least / 200:
        return f"<{least:.{decimals}f}%"
    if 1 - least / 200 < chance < 1:
        return f">{100 - least:.{decimals}f}%"
    return f"{chance:.{decimals}%}"


def price(price: float | str) -> str:
    """A fraction, an American price or a decimal one, as its size shows."""
    if isinstance(price, str):
        return price
    return f"{price:+.0f}" if abs(price) >= 100 else f"{price:.2f}"


def p_value(p: float) -> str:
    return "<0.0001" if p < 0.0001 else f"{p:.4f}"


def p_is(p: float) -> str:
    return f"p < {_LEAST_P:g}" if p < _LEAST_P else f"p = {p:.2g}"


def width(level: float) -> str:
    """An interval's level: 95%, 99.5%."""
    return f"{100 * level:.6g}%"


def counted(n: float, one: str, many: str = "") -> str:
    return f"{figure(n)} {one if n == 1 else many or one + 's'}"


def size(n: float, luck: str, adjective: str = "") -> str:
    """An amount of evidence: 162 trials, 74 average trials, 1,200 units of exposure."""
    units = CONJUGATE_FAMILIES[luck].size_units
    unit = units.replace("s", "", 1) if n == 1 else units
    return " ".join(filter(None, [figure(n), adjective, unit]))


def everyone(columns: Sequence[str]) -> str:
    """What to call a figure of all the entities together."""
    return "League" if is_sport(columns) else "Overall"


def league(luck: str, columns: Sequence[str]) -> str:
    return f"{everyone(columns)} {'rate' if CONJUGATE_FAMILIES[luck].counts else 'mean'}"


def noun(columns: Sequence[str]) -> str:
    """What one entity is, where its column's name is a known noun."""
    name = re.sub(r"[ _]?(id|name)$", "", columns[0].lower()) if len(columns) == 1 else ""
    return name if _NOUNS.fullmatch(name) else "entity"


def entities(n: int, columns: Sequence[str]) -> str:
    one = noun(columns)
    return counted(n, one, re.sub("y$", "ie", one) + "s")


def measure(given: Mapping[str, str]) -> str:
    """What a rate is a rate of, from the keywords that said what was counted."""
    top = next(given[name] for name in ("successes", "rate", "count", "value") if name in given)
    under = given.get("trials") or given.get("exposure")
    if "failures" in given:
        under = f"{top} + {given['failures']}"
    if "rate" in given or not under:
        return top
    return " / ".join(f"({part})" if re.search(r"[-+*/]", part) else part for part in (top, under))


def fixed(decimals: int, bare: bool = False) -> Format:
    """With that many decimals. A bare proportion has no leading zero: .362."""

    def written(x: float) -> str:
        if not abs(x) < _LARGEST or decimals > _MAX_DECIMALS:
            return figure(x, 4)
        text = f"{x:z,.{decimals}f}"
        return text.replace("0.", ".", 1) if bare and text.startswith(("0.", "-0.")) else text

    return written


def scale(values: Any, gaps: Any = (), bare: bool = False, digits: int = 3) -> Format:
    """One format for numbers that are read together: `digits` of a typical one, and two of a typical gap."""
    decimals = max(_decimals(_typical(values), digits), min(_decimals(_typical(gaps), 2), _MAX_DECIMALS))
    return fixed(decimals, bare)


def talent_format(table: pl.DataFrame, luck: str) -> Format:
    """For the rates of a table that has talent and its interval."""
    return scale(table["talent"], table["high"] - table["low"], bare=CONJUGATE_FAMILIES[luck].bounded)


SHARE = fixed(2, bare=True)


def column_format(column: pl.Series) -> Format:
    """Whole numbers as they are, and others to three digits."""
    values = column.cast(pl.Float64).to_numpy()
    fractional = (np.any(np.floor(some) < some) for some in (values[:_MAX_MEASURED], values))
    return scale(values) if any(fractional) else fixed(0)


def measured(x: float, error: float, digits: int = 4) -> str:
    """An estimate to that many digits, or to the second digit of its error if that is finer."""
    if not (x and math.isfinite(x) and 0 < error < math.inf):
        return figure(x, digits)
    needed = math.floor(math.log10(abs(x))) - math.floor(math.log10(error)) + 2
    return figure(x, min(max(needed, digits), 12))


def _typical(values: Any) -> float:
    """The median size of those that are finite and not 0, or of a sample of them."""
    values = np.asarray(values, np.float64).ravel()
    if len(values) > _MAX_MEASURED:
        sample = values[np.random.default_rng(0).integers(len(values), size=_MAX_MEASURED)]
        if math.isfinite(typical := _typical(sample)):
            return typical
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if len(sizes) else math.inf


def _decimals(x: float, digits: int) -> int:
    """How many show that many significant digits of x."""
    return max(0, digits - 1 - int(f"{x:.{digits - 1}e}".split("e")[1])) if math.isfinite(x) else 0
