"""A result's fields to and from what strict JSON can hold."""

import dataclasses
import datetime as dt
import math
import os
from typing import Any, Literal, TypeVar, get_origin

import msgspec
import numpy as np
import polars as pl

Kind = TypeVar("Kind")

_TYPES: dict[str, Any] = {
    "text": pl.String,
    "bool": pl.Boolean,
    "null": pl.Null,
    "date": pl.Date,
    "time": pl.Time,
    "category": pl.Categorical,
    **{f"float{bits}": getattr(pl, f"Float{bits}") for bits in (16, 32, 64)},
    **{
        f"{kind}{bits}".lower(): getattr(pl, f"{kind}{bits}")
        for kind in ("Int", "UInt")
        for bits in (8, 16, 32, 64, 128)
    },
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_MOMENT, _CLOCK = "%Y-%m-%dT%H:%M:%S%.f", "%H:%M:%S%.f"


class _Array(msgspec.Struct):
    dtype: Literal[
        "float64",
        "float32",
        "float16",
        "bool",
        "int64",
        "int32",
        "int16",
        "int8",
        "uint64",
        "uint32",
        "uint16",
        "uint8",
    ]
    shape: list[int]
    values: list[Any]


class _Column(msgspec.Struct):
    name: str
    dtype: str
    values: list[Any]
    options: list[Any] = []  # a unit and a time zone, a precision and a scale, or the choices


def plain(value: Any) -> Any:
    """Numbers that JSON lacks become "inf", "-inf" and "nan". Fields whose names start with _ are left out."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list | tuple):
        return list(value) if set(map(type, value)) <= {str, int} else [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.name, "shape": list(value.shape), "values": _numbers(value.ravel())}
    if isinstance(value, pl.DataFrame):
        return [_column(column) for column in value]
    if isinstance(value, pl.Series):
        return _column(value)
    if dataclasses.is_dataclass(value):
        return {own.name: plain(getattr(value, own.name)) for own in dataclasses.fields(value) if own.name[0] != "_"}
    if isinstance(value, dt.date | os.PathLike):
        return str(value)
    raise TypeError(f"a {type(value).__name__} has no form in JSON")


def _numbers(values: Any) -> list[Any]:
    if values.dtype == np.float32:  # by way of text, so that 0.1 is not written 0.10000000149011612
        values = pl.Series(values).cast(pl.String).cast(pl.Float64).to_numpy()
    found: list[Any] = values.tolist()
    for place in np.flatnonzero(~np.isfinite(values)).tolist():
        found[place] = str(found[place])
    return found


def _column(column: pl.Series) -> dict[str, Any]:
    dtype = column.dtype
    options: list[Any] = []
    if isinstance(dtype, pl.Datetime):
        name, options = "datetime", [dtype.time_unit, dtype.time_zone]
        column = (column.dt.convert_time_zone("UTC") if dtype.time_zone else column).dt.to_string(_MOMENT)
    elif isinstance(dtype, pl.Duration):
        name, options, column = "duration", [dtype.time_unit], column.to_physical()
    elif isinstance(dtype, pl.Decimal):
        name, options, column = "decimal", [dtype.precision, dtype.scale], column.cast(pl.String)
    elif isinstance(dtype, pl.Enum):
        name, options = "enum", dtype.categories.to_list()
    else:
        name = _NAMES[dtype.base_type()]
        if name in ("date", "time", "int128", "uint128"):
            column = column.dt.to_string(_CLOCK) if name == "time" else column.cast(pl.String)
    values = _numbers(column.fill_null(0).to_numpy()) if dtype.is_float() else column.to_list()
    for place in column.is_null().arg_true() if dtype.is_float() else ():
        values[place] = None
    return {"name": column.name, "dtype": name, **({"options": options} if options else {}), "values": values}


def rebuilt(tree: Any, kind: type[Kind]) -> Kind:
    """Checked against the annotations of `kind`."""
    return msgspec.convert(tree, kind, strict=False, dec_hook=_special)


def _special(kind: Any, tree: Any) -> Any:
    if (get_origin(kind) or kind) is np.ndarray:
        array = msgspec.convert(tree, _Array)
        return np.array(array.values, array.dtype).reshape(array.shape)
    if kind is pl.DataFrame:
        return pl.DataFrame([_series(column) for column in msgspec.convert(tree, list[_Column])])
    if kind is pl.Series:
        return _series(msgspec.convert(tree, _Column))
    raise TypeError("this is not part of a saved result")


def _series(column: _Column) -> pl.Series:
    name, values, options = column.name, column.values, column.options
    if column.dtype == "datetime":
        unit, zone = options
        moments = pl.Series(name, values, pl.String).str.to_datetime(_MOMENT, time_unit=unit)
        return moments.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else moments
    if column.dtype == "duration":
        return pl.Series(name, values, pl.Int64).cast(pl.Duration(*options))
    if column.dtype in ("decimal", "enum"):
        dtype = pl.Enum(options) if column.dtype == "enum" else pl.Decimal(*options)
        return pl.Series(name, values, pl.String).cast(dtype)
    if column.dtype in ("date", "time"):
        return pl.Series(name, values, pl.String).str.strptime(
            _TYPES[column.dtype], _CLOCK if column.dtype == "time" else "%F"
        )
    if column.dtype.startswith("float"):
        return pl.Series(name, msgspec.convert(values, list[float | None], strict=False), pl.Float64).cast(
            _TYPES[column.dtype]
        )
    return pl.Series(name, values, pl.String if column.dtype.endswith("128") else None).cast(_TYPES[column.dtype])
