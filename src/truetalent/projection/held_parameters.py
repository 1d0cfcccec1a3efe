"""Checks on the parameters that a user holds fixed."""

import math
import re
from collections.abc import Collection, Iterable
from numbers import Real

from truetalent.errors import Error, unknown

_POSITIVE = re.compile("(ballast|half_life|_sd|noise|period|step|few|spread|row_trials|season_rows|caution)$")


def checked_parameter(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise Error(f"{name} is {value!r}, but it must be a number.")
    number = float(value)
    if _POSITIVE.search(str(name)) and number <= 0:
        raise Error(f"{name} is {number:g}, but it must be above 0.")
    if str(name).endswith("doubt") and number < 0:
        raise Error(f"{name} is {number:g}, but it must be 0 or more.")
    if name == "carry" and not 0 <= number <= 1:
        raise Error(f"carry is {number:g}, but it is a share, from 0 to 1.")
    if math.isinf(number) and not str(name).endswith("half_life"):
        raise Error(f"{name} must be finite. Give a large number in its place.")
    return min(number, 1e300)


def check_names(held: Iterable[str], names: Collection[str]) -> None:
    for name in set(held).difference(names):
        raise Error(unknown("parameter of this projection", name, names))
