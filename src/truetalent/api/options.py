"""Checks of the options that several verbs take."""

from collections.abc import Callable, Mapping
from functools import cache
from inspect import signature
from numbers import Integral, Real
from typing import Any

import numpy as np

from truetalent.errors import Error


def check_whole(name: str, value: object, least: int = 1) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or (number := int(value)) < least:  # type: ignore[call-overload]
        raise Error(f"{name} is {value!r}, but it must be a whole number, {least} or more.")
    return int(number)


def check_trials(name: str, value: object) -> None:
    if not isinstance(value, Real) or not float(value) >= 0:
        raise Error(f"`{name}` is {value!r}, but it must be a number of trials, 0 or more.", about=name)


def check_columns(**given: object) -> None:
    """For the options that take one column, or none."""
    for name, value in given.items():
        if not isinstance(value, str | None):
            raise Error(f"{name} is {str(value)[:60]}, but it must be one column's name or an expression, as text.")


def call_of(verb: Callable[..., Any], given: Mapping[str, Any], path: str | None = None) -> dict[str, Any]:
    """A result's `call`: the verb, its file, and the options that differ from their defaults, as plain values."""
    call: dict[str, Any] = {"verb": verb.__name__}
    for name, default in _defaults(verb).items():
        if name == "data":
            call[name] = path
        elif name not in ("executor", "model") and (value := _plain(given[name])) != default:
            call[name] = value
    return call


@cache
def _defaults(verb: Callable[..., Any]) -> dict[str, Any]:
    return {name: _plain(parameter.default) for name, parameter in signature(verb).parameters.items()}


def _plain(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, np.generic | np.ndarray):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float) else str(value)
