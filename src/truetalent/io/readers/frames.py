"""Convert the caller's frames and dicts to tables, and results back to the caller's kind, through Narwhals."""

import datetime as dt
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from truetalent.errors import DataError
from truetalent.io.engines import is_known_zone
from truetalent.io.header import Header
from truetalent.io.table import Lazy, Table, collect, engine_errors, reason


def as_kind(frame: pl.DataFrame, frame_kind: str, index: Any = None) -> Any:
    """A table as the caller's kind of frame. It is a copy, so that changing it leaves the result alone.

    `index` has pandas' labels of the rows that this table answers, so that assigning a column lands on those rows.
    """
    if frame_kind == "pyarrow":
        return frame.to_arrow()
    if frame_kind == "pandas":
        import pandas as pd  # type: ignore[import-untyped]

        # Polars' own conversion needs PyArrow, which a pandas user may not have.
        columns = {column.name: column.to_numpy() for column in frame}
        if index is not None:  # pandas cannot group or sort by a name that is both a column and an index
            index = index.set_names([None if name in columns else name for name in index.names])
        return pd.DataFrame(columns, index, copy=True)
    return frame.clone()


def open_frame(data: Any) -> tuple[Table | Lazy, str]:
    """The table, and the kind of frame in which answers go back."""
    if isinstance(data, pl.DataFrame):
        return _table(data.columns, data.to_series, len(data)), "polars"
    if isinstance(data, pl.LazyFrame):
        return open_lazy(data, pl), "polars"
    if isinstance(data, Mapping):
        return _from_columns(data), "polars"
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        return _from_pandas(data), "pandas"
    if (arrow := sys.modules.get("pyarrow")) and isinstance(data, arrow.Table | arrow.RecordBatch):
        return _table(data.column_names, lambda i: _series(data.column_names[i], data[i]), len(data)), "pyarrow"
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return from_records(data), "polars"
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return open_lazy(frame, nw), "polars"
    if isinstance(frame, nw.DataFrame):
        return Table.of(frame.to_polars()), "polars"
    raise DataError(
        f"data is of type {type(data).__name__}, which is not a table. Give a path, a dict of columns, "
        "a pandas, Polars or PyArrow table, or a Polars, DuckDB, Spark or Dask lazy frame."
    )


def open_lazy(frame: Any, lib: Any) -> Lazy:
    with engine_errors():
        names = frame.collect_schema().names()
    return Lazy(Header(names), lib, lambda _: frame, lambda: Table.of(collect(frame)), 1 if lib is pl else None)


def from_records(records: Sequence[Mapping[Any, Any]]) -> Table:
    keys = list(dict.fromkeys(key for record in records for key in record))
    names = [str(key) for key in keys]
    return _table(names, lambda i: _series(names[i], [record.get(keys[i]) for record in records]), len(records))


def _table(written: Sequence[str], get: Callable[[int], pl.Series], height: int, over: Sequence[str] = ()) -> Table:
    header = Header(written, over)
    places = {name: i for i, name in enumerate(header.names)}
    return Table(header, lambda name: get(places[name]), np.arange(1, height + 1))


def _from_columns(data: Mapping[Any, Any]) -> Table:
    names, columns = [str(name) for name in data], list(data.values())
    for name, column in zip(names, columns, strict=True):
        if isinstance(column, str | bytes | Mapping | set) or not hasattr(column, "__len__"):
            raise DataError(f"{name} is not a column. In a dict, give each name a list with one value for each row.")
        if getattr(column, "ndim", 1) != 1:
            raise DataError(f"{name} has {column.ndim} dimensions. Give each name one value for each row.")
        if len(column) != len(columns[0]):
            raise DataError(
                f"{name} has {len(column):,} values but {names[0]} has {len(columns[0]):,}. Make them the same length."
            )
    return _table(names, lambda i: _series(names[i], columns[i]), len(columns[0]) if columns else 0)


def _from_pandas(data: Any) -> Table:
    """A named index counts as columns, and the upper level of a two-level header as an over-header."""
    index = [level for level in data.index.names if level is not None and level not in data.columns]
    parts = [name if isinstance(name, tuple) else (name,) for name in (*index, *data.columns)]
    words = [[str(word) for word in part if word != "" and not str(word).startswith("Unnamed: ")] for part in parts]
    names, over = ["".join(part[-1:]) for part in words], tuple(" ".join(part[:-1]) for part in words)

    def get(i: int) -> pl.Series:
        values = data.index.get_level_values(index[i]) if i < len(index) else data.iloc[:, i - len(index)]
        return _series(names[i], values)

    return _table(names, get, len(data), over)


def _series(name: str, values: Any) -> pl.Series:
    """One column of pandas, PyArrow, NumPy or plain Python."""
    try:
        if hasattr(values, "isna"):
            return _from_pandas_array(name, getattr(values, "array", values))
        if type(values).__module__.startswith("pyarrow"):
            return _from_arrow(name, values)
        if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "iufb":
            return pl.Series(name, values.data).set(pl.Series(np.ma.getmaskarray(values)), None)
        if isinstance(values, np.ma.MaskedArray) or (isinstance(values, np.ndarray) and values.dtype == object):
            values = values.tolist()
        if isinstance(values, np.ndarray) and values.dtype.kind in "Mm" and values.dtype != "datetime64[D]":
            values = values.astype(f"{values.dtype.kind}8[us]")
        return _from_objects(name, values) if isinstance(values, list | tuple) else pl.Series(name, values)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(f"{name} cannot be read ({reason(error)}). Give it numbers, dates or text.") from None


def _from_pandas_array(name: str, values: Any) -> pl.Series:
    """Without PyArrow, unless the array is already held by it."""
    if "arrow" in type(values).__name__.lower():
        return _from_arrow(name, values.__arrow_array__())
    if values.dtype == "category":
        codes = pl.Series(values.codes).cast(pl.Int64).replace(-1, None)
        levels = _series(name, values.categories)
        return (_in_order(levels) if values.ordered else levels).gather(codes)
    if zone := getattr(values.dtype, "tz", None):
        if not is_known_zone(str(zone)):
            return _series(name, values.tz_localize(None).to_numpy())
        return _series(name, values.tz_convert(None).to_numpy()).dt.convert_time_zone(str(zone))
    blank, plain = np.asarray(values.isna()), getattr(values.dtype, "numpy_dtype", values.dtype)
    if not isinstance(plain, np.dtype) or plain.kind == "O":
        return _from_objects(name, np.where(blank, None, np.asarray(values, object)).tolist())  # type: ignore[call-overload]
    if plain.kind in "iub" and blank.any():
        return _series(name, np.ma.MaskedArray(values.to_numpy(plain, na_value=0), blank))
    return _series(name, np.asarray(values, plain))


def _from_arrow(name: str, values: Any) -> pl.Series:
    if (zone := getattr(values.type, "tz", None)) and not is_known_zone(zone):
        from pyarrow import compute  # type: ignore[import-untyped]

        values = compute.local_timestamp(values)
    if getattr(values.type, "ordered", False):
        whole = values.combine_chunks() if hasattr(values, "combine_chunks") else values
        return _in_order(pl.Series(name, whole.dictionary)).gather(pl.Series(whole.indices).cast(pl.Int64))
    return pl.Series(name, values)


def _in_order(levels: pl.Series) -> pl.Series:
    """Ordered categories as an enum, unless they are numbers or dates that are in order anyway."""
    if levels.dtype != pl.String and levels.is_sorted():
        return levels
    text = levels.cast(pl.String)
    return text.cast(pl.Enum(text.drop_nulls().unique(maintain_order=True)))


def _from_objects(name: str, values: Any) -> pl.Series:
    """Values of mixed types go by their text, so that none is coerced or lost unseen."""
    types = set(map(type, values)) - {type(None)}
    if types in ({int}, {float}, {str}, {bool}, set()):
        return pl.Series(name, values)
    values = [value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value for value in values]
    values = [None if _is_blank(value) else value for value in values]
    types = set(map(type, values)) - {type(None)}
    if float in types and types <= {int, float, bool}:
        return pl.Series(name, values, pl.Float64)
    if types and all(issubclass(kind, dt.datetime) for kind in types):
        return _from_times(name, values)
    if len(types) == 1 and (column := pl.Series(name, values)).dtype != pl.Object:
        return column
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)


def _from_times(name: str, times: list[dt.datetime | None]) -> pl.Series:
    """In their zone if they share a named one, and otherwise each by its own clock, which Polars would move to UTC."""
    zone, *others = {str(time.tzinfo) for time in times if time}
    if not others and is_known_zone(zone):
        return pl.Series(name, times).dt.convert_time_zone(zone)
    return pl.Series(name, [time and time.replace(tzinfo=None) for time in times], pl.Datetime("us"))


def _is_blank(value: Any) -> bool:
    """NaN, or pandas' NA or NaT."""
    return value != value if isinstance(value, float) else type(value).__name__ in ("NAType", "NaTType")
