"""NumPy arrays and Polars frames to and from what strict JSON can hold, with their types and every digit kept."""

from typing import Any

import msgspec
import numpy as np
import polars as pl

from truetalent.saving.schema.base import Array, Column, Frame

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
_ARRAY_TYPES = {name for name in _TYPES if name.startswith(("bool", "float", "int", "uint"))}
_MOMENT, _CLOCK = "%Y-%m-%dT%H:%M:%S%.f", "%H:%M:%S%.f"


def save_array(array: Any) -> Array:
    return Array(array.dtype.name, list(array.shape), _numbers(array.ravel()))


def load_array(array: Array) -> Any:
    if array.dtype not in _ARRAY_TYPES:
        raise ValueError(f"an array cannot be of the type {array.dtype[:40]!r}")
    return np.array(array.values, array.dtype).reshape(array.shape)


def save_frame(frame: pl.DataFrame) -> Frame:
    return Frame([_column(column) for column in frame])


def load_frame(frame: Frame) -> pl.DataFrame:
    return pl.DataFrame([_series(column) for column in frame.columns])


def _numbers(values: Any) -> list[Any]:
    if values.dtype == np.float32:  # by way of text, so that 0.1 is not written 0.10000000149011612
        values = pl.Series(values).cast(pl.String).cast(pl.Float64).to_numpy()
    plain: list[Any] = values.tolist()
    for place in np.flatnonzero(~np.isfinite(values)).tolist():
        plain[place] = str(plain[place])
    return plain


def _column(column: pl.Series) -> Column:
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
    return Column(column.name, name, options, values)


def _series(column: Column) -> pl.Series:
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
