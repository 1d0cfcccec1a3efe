"""What differs between two recordings, of what kind, and by how much."""

import difflib
import math
import re
import statistics
from dataclasses import dataclass, replace

from pinned.values import STANDARD_ERRORS

ROUNDING = 1e-6
# Polars and DuckDB add up lazy frames in no fixed order, so even two runs of one program differ by up to this.
JITTER = 1e-12
# No number is measured against less than this, so that 1e-17 for 0 is rounding.
LEAST_SCALE = 1e-6
NUMBER = re.compile(r"[-+−]?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?")
REAL = {
    "lost": "Lost answers",
    "number": "Changed numbers (size: relative to the number, its column or its standard error)",
    "distribution": "Changed distributions (size: in Monte Carlo standard errors)",
    "text": "Changed text",
}
HARMLESS = {
    "added": "Added answers",
    "stream": "Other draws from the same distribution, or other values of what is not identified",
    "rounding": "Rounding",
}


@dataclass(frozen=True)
class Difference:
    kind: str
    path: tuple  # the case, the question, and then the fields of its answer
    size: float = 0.0
    detail: str = ""

    @property
    def real(self):
        return self.kind in REAL


@dataclass(frozen=True)
class Yardstick:
    tolerance: float
    scale: float = 0.0
    error: float | list | None = None  # the Monte Carlo standard error, for what depends on a random stream


def differences(old, new, tolerance=ROUNDING):
    found = compare(old, new, (), Yardstick(tolerance))
    return (one for one in found if not (one.kind == "rounding" and 0 < one.size < JITTER))


def compare(old, new, path, yardstick):
    if old == new and not isinstance(old, dict):  # equal mappings may hold their columns in another order
        return
    if isinstance(old, dict) and isinstance(new, dict):
        if "(value)" in old and "(value)" in new:
            yield from compare(old["(value)"], new["(value)"], path, marked(yardstick, old, new))
        else:
            yield from compare_fields(old, new, path, yardstick)
    elif isinstance(old, list) and isinstance(new, list):
        yield from compare_items(old, new, path, yardstick)
    elif isinstance(old, str) and isinstance(new, str):
        yield compare_texts(old, new, path, yardstick)
    elif is_number(old) and is_number(new):
        if not (math.isnan(old) and math.isnan(new)):
            yield compare_numbers(old, new, path, yardstick)
    else:
        yield Difference("stream" if yardstick.error == math.inf else "number", path, math.inf, change(old, new))


def marked(yardstick, old, new):
    if "(scale)" in old:
        return replace(yardstick, scale=old["(scale)"] if math.isfinite(old["(scale)"]) else 0.0)
    errors = old["(error)"], new.get("(error)", old["(error)"])
    if all(isinstance(error, list) for error in errors) and len(errors[0]) == len(errors[1]):
        return replace(yardstick, error=list(map(math.hypot, *errors)))
    return replace(yardstick, error=math.hypot(*errors) if all(map(is_number, errors)) else errors[0])


def compare_fields(old, new, path, yardstick):
    for name in old:
        if name in new:
            yield from compare(old[name], new[name], (*path, name), yardstick)
        elif "(types)" not in path:
            error = new.get(f"{name} raises") or new.get("the case raises")
            yield Difference("lost", (*path, name), detail=f"now {short(error, 200)}" if error else "")
    for name in (name for name in new if name not in old and "(types)" not in path):
        complaint = name.split(" #")[0].endswith((" raises", " warns"))
        yield Difference("text" if complaint else "added", (*path, name), detail=short(new[name]) if complaint else "")
    if path[-1:] == ("(types)",):
        orders = [name for name in old if name in new], [name for name in new if name in old]
        if orders[0] != orders[1]:
            yield Difference("text", path, detail=f"the columns are now in the order {', '.join(orders[1])}")


def compare_items(old, new, path, yardstick):
    """The largest difference of each kind. A number near 0 is measured against the median size in its list."""
    if len(old) != len(new):
        kind = "stream" if yardstick.error == math.inf else "number"
        yield Difference(kind, path, math.inf, f"{len(old)} items -> {len(new)}")
        return
    sizes = [abs(value) for value in old if is_number(value) and math.isfinite(value)]
    yardstick = replace(yardstick, scale=max(yardstick.scale, statistics.median(sizes or [0])))
    largest = {}
    for place, pair in enumerate(zip(old, new, strict=True)):
        own = replace(yardstick, error=yardstick.error[place]) if isinstance(yardstick.error, list) else yardstick
        for found in compare(*pair, (*path, place), own):
            if found.kind not in largest or found.size > largest[found.kind].size:
                largest[found.kind] = found
    yield from largest.values()


def relative(old, new, scale=0.0):
    if not (math.isfinite(old) and math.isfinite(new)):
        return math.inf
    return abs(new - old) / max(abs(old), abs(new), scale, LEAST_SCALE)


def compare_numbers(old, new, path, yardstick):
    size, detail = relative(old, new, yardstick.scale), f"{old:.9g} -> {new:.9g}"
    if size <= yardstick.tolerance:
        return Difference("rounding", path, size, detail)
    if yardstick.error is None:
        return Difference("number", path, size, detail)
    if yardstick.error == math.inf:
        return Difference("stream", path, 0.0, detail)
    errors = abs(new - old) / yardstick.error if yardstick.error > 0 and math.isfinite(size) else math.inf
    return Difference("stream" if errors <= STANDARD_ERRORS else "distribution", path, errors, detail)


def compare_texts(old, new, path, yardstick):
    """Texts that differ only in their figures are judged by those."""
    if yardstick.error is not None and words(old) == words(new):
        return Difference("stream", path)
    if NUMBER.sub("#", old) == NUMBER.sub("#", new):
        pairs = [(a, b) for a, b in zip(NUMBER.findall(old), NUMBER.findall(new), strict=True) if a != b]
        if all(rounded_apart(a, b, yardstick.tolerance) for a, b in pairs):
            return Difference("rounding", path, 0.0, change(*pairs[0]))
    return Difference("text", path, detail=first_change(old, new))


def words(text):
    """In no order, since other draws rank things otherwise."""
    return set(re.findall(r"[^\W\d]+", NUMBER.sub(" ", text)))


def rounded_apart(old, new, tolerance):
    """Whether two printed figures could be one number. One that falls near a half may flip the last decimal."""
    values = [float(figure.replace(",", "").replace("−", "-")) for figure in (old, new)]
    decimals = [len(figure.partition(".")[2]) for figure in (old, new)]
    if relative(*values) <= tolerance:
        return decimals[0] == decimals[1] or max(decimals) > 6
    return decimals[0] == decimals[1] >= 3 and abs(values[0] - values[1]) < 1.5 * 10 ** -decimals[0]


def first_change(old, new):
    """The first run of words that differs, with a few on either side."""
    before, after = old.split(), new.split()
    for action, i, j, k, m in difflib.SequenceMatcher(None, before, after).get_opcodes():
        if action != "equal":
            return change(" ".join(before[max(i - 3, 0) : j + 3]), " ".join(after[max(k - 3, 0) : m + 3]))
    return "only the spacing"


def is_number(value):
    return isinstance(value, int | float) and not isinstance(value, bool)


def change(old, new):
    return f"{short(old)} -> {short(new)}"


def short(value, most=90):
    text = repr(value)
    return text if len(text) <= most else text[: most - 3] + "..."
