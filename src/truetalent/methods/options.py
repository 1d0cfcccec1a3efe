"""Checks of the options that several verbs take."""

from numbers import Integral

from truetalent.errors import Error


def check_whole(name: str, value: object, least: int = 1) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or (number := int(value)) < least:  # type: ignore[call-overload]
        raise Error(f"{name} is {value!r}, but it must be a whole number, {least} or more.")
    return int(number)
