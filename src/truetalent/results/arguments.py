"""An argument of the wrong type gets one of our own errors, worded from the function's annotations."""

import datetime as dt
import os
import reprlib
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import isfunction, signature
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from truetalent.errors import Error, listed

P = ParamSpec("P")
T = TypeVar("T")

Time = str | float | dt.date | np.datetime64
Key = Time | tuple[Any, ...]  # a label, or one for each of several columns

# For each annotation: what serves as it, and what the user would call it.
_TYPES: dict[Any, tuple[Any, str]] = {
    NoneType: (NoneType, ""),
    bool: (bool | np.bool_, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
    dt.date: (dt.date, "a date"),
    np.datetime64: (np.datetime64, "a date"),
    tuple: (tuple, "a tuple"),
    np.ndarray: (np.ndarray, "a list"),
    os.PathLike: (os.PathLike, "a path"),
    Mapping: (Mapping, "a dict"),
    Sequence: (list | tuple | range | np.ndarray, "a list"),
}


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """For a public function. Types are looked at only once a call has failed, so that whatever works is allowed, and
    the function's own, more exact, messages come first. A switch is the exception, since "no" would pass for True."""
    switches = [name for name, annotation in function.__annotations__.items() if annotation is bool]

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in switches:
            switch = kwargs.get(name)
            if switch is not None and not (isinstance(switch, Integral | np.bool_) and switch in (0, 1)):
                raise _refusal(name, switch, bool)
        try:
            return function(*args, **kwargs)
        except Error:
            raise
        except Exception as failure:
            for name, value in _by_name(function, args, kwargs).items():
                if not _fits(value, annotation := function.__annotations__.get(name)):
                    raise _refusal(name, value, annotation) from failure
            raise

    return call


def checked_constructor(cls: type[T]) -> type[T]:
    """For a dataclass that users make for themselves."""
    cls.__init__ = checked(cls.__init__)  # type: ignore[method-assign]
    return cls


class CheckedMethods:
    """Every public method of a subclass is `checked`."""

    def __init_subclass__(cls) -> None:
        for name, method in list(vars(cls).items()):
            if isfunction(method) and (name in ("__getitem__", "__contains__") or not name.startswith("_")):
                setattr(cls, name, checked(method))


def _by_name(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    """None of them where a keyword is unknown or missing, which Python's own error says best."""
    try:
        return signature(function).bind(*args, **kwargs).arguments
    except TypeError:
        return {}


def _choices(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _fits(value: Any, annotation: Any) -> bool:
    """An annotation that is not in the table, such as Any, takes anything."""
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return False
    for choice in _choices(annotation):
        kind = get_origin(choice) or choice
        if kind not in _TYPES:
            return True
        if isinstance(value, _TYPES[kind][0]):
            items = (value.ravel() if isinstance(value, np.ndarray) else value) if kind is Sequence else ()
            if all(_fits(item, get_args(choice)[0]) for item in items):
                return True
    return False


def _refusal(name: str, value: Any, annotation: Any) -> Error:
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return Error(f"{name} is too large a number to work with. Give a smaller one.")
    kinds = [get_origin(choice) or choice for choice in _choices(annotation)]
    wanted = listed(dict.fromkeys(filter(None, (_TYPES[kind][1] for kind in kinds))), "or")
    plain = isinstance(value, str | Real | list | tuple | dict | None)
    given = reprlib.repr(value) if plain else f"of type {type(value).__name__}"
    remedy = " Leave out the quotes." if isinstance(value, str) and {bool, int, float} & set(kinds) else ""
    if isinstance(value, list) and Sequence not in kinds:
        remedy = " Give one at a time."
    return Error(f"{name} is {given}, but it must be {wanted}.{remedy}")
