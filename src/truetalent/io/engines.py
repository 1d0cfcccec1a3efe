"""Bring a Narwhals lazy frame's rows into Polars, with the meaning that its own engine gives them."""

from contextlib import suppress
from functools import cache
from typing import Any

import polars as pl


@cache
def is_known_zone(zone: str) -> bool:
    """Polars knows the named zones, and offsets of whole hours."""
    with suppress(pl.exceptions.PolarsError):
        pl.Series([0], dtype=pl.Datetime).dt.convert_time_zone(zone)
        return True
    return False


def to_polars(frame: Any) -> pl.DataFrame:
    """Arrow drops two things that are put back here: the session's time zone, and the order of an enum."""
    import narwhals as nw

    engine, schema = frame.implementation, frame.collect_schema()
    if nw.Enum in schema.dtypes() and not engine.is_duckdb():
        frame = frame.collect(backend="pandas").lazy()  # Dask learns its categories only by reading them
        schema = frame.collect_schema()
    restored, intervals = [], []
    for i, (name, dtype) in enumerate(schema.items()):
        if isinstance(dtype, nw.Datetime) and (zone := dtype.time_zone):
            if engine.is_spark_like():  # Narwhals remembers a session's first zone, which the user may have changed
                zone = frame.to_native().sparkSession.conf.get("spark.sql.session.timeZone")
            if is_known_zone(zone):
                restored.append(pl.nth(i).dt.convert_time_zone(zone))
            else:
                frame = frame.with_columns(nw.col(name).dt.replace_time_zone(None))
        elif isinstance(dtype, nw.Enum) and all(isinstance(level, str) for level in dtype.categories):
            restored.append(pl.nth(i).cast(pl.String).cast(pl.Enum(dtype.categories)))
        elif isinstance(dtype, nw.Duration) and engine.is_duckdb():
            intervals.append(name)
            restored.append(pl.nth(i).cast(pl.Duration("us")))
    if engine.is_duckdb():
        return _from_duckdb(frame.to_native(), intervals).with_columns(restored)
    native: pl.DataFrame = frame.collect(backend="polars").to_native()
    return native.with_columns(restored)


def _from_duckdb(relation: Any, intervals: list[str]) -> pl.DataFrame:
    """By Arrow's C interface, which needs no PyArrow. Polars cannot take an interval, so it comes as microseconds."""
    for name in ('"{}"'.format(name.replace('"', '""')) for name in intervals):
        relation = relation.project(f"* REPLACE (epoch_us({name}) AS {name})")
    return pl.DataFrame(relation)
