"""Plots of a projection: the ranking, one career, the steps to an estimate, and the age curve."""

import math
from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.plots import steps
from truetalent.display.plots.canvas import BLUE, Canvas, PlotKind, ends, plain
from truetalent.display.plots.ranking import RANKS
from truetalent.errors import Error
from truetalent.results.projection import Projection

_MAX_DOTS = 50  # single games would swamp the band


def ranking(result: Projection, canvas: Canvas, _: Any) -> None:
    shown, hidden = ends(result.current)
    places = canvas.rows(list(map(w.printable, result.names.titles(shown, result.entity))), hidden)
    canvas.intervals(places, shown["talent"], shown["low"], shown["high"], f"Talent, {w.width(result.level)}")
    canvas.reference(x=result.league, label=w.everyone(result.entity))
    canvas.finish(f"Talent as of {w.label(result.at)}", _measure(result))


def career(result: Projection, canvas: Canvas, name: Any) -> None:
    key = result.current.select(result.entity).row(0) if name is None else name
    ax, rows = canvas.ax, result.career(key)
    played = _pooled(rows.drop_nulls("observed"), pl.col("time").rle_id())
    canvas.band(rows.select("time", "talent", "low", "high"), f"Talent as known then, {w.width(result.level)}")
    ax.plot(
        rows["time"].to_numpy()[-1:], rows["talent"][-1:], "D", color=BLUE, label=f"At {w.label(result.at)}", zorder=5
    )
    run = math.ceil(len(played) / _MAX_DOTS)
    if run > 1:
        played = _pooled(played, pl.int_range(pl.len()) // run)
    if len(played):
        label = "Observed" if run == 1 else f"Observed, in runs of {run:,}"
        canvas.dots(played["time"].to_numpy(), played["observed"].to_numpy(), label, sizes=played["trials"].to_numpy())
    canvas.x_scale(rows["time"])
    canvas.finish(plain(result[key].name, 44), "" if result.dated else plain(result.reader.time), _measure(result, 36))


def _pooled(rows: pl.DataFrame, run: pl.Expr) -> pl.DataFrame:
    """Each run of rows as one record, at its middle time."""
    trials = pl.col("trials")
    return rows.group_by(run.alias("run"), maintain_order=True).agg(
        pl.col("time").get(pl.len() // 2), (pl.col("observed") * trials).sum() / trials.sum(), trials.sum()
    )


def age(result: Projection, canvas: Canvas, _: Any) -> None:
    if result.age_curve is None:
        raise Error("This projection has no age curve. Name the column of ages, with `age`.")
    band = "" if result.age_curve["low"].fill_nan(None).is_null().all() else f", {w.width(result.level)}"
    canvas.band(result.age_curve.cast(pl.Float64), f"An average entity{band}")
    low, high = result.peak_age_interval or (-math.inf, math.inf)
    if result.peak_age is not None and math.isfinite(high - low):
        label = f"Peak at {w.figure(result.peak_age)} ({w.figure(low)} to {w.figure(high)})"
        canvas.reference(x=result.peak_age, label=label)
    canvas.finish("How talent changes with age", plain(result.reader.age), _measure(result, 36))


def explain(result: Projection, canvas: Canvas, name: Any) -> None:
    row = result.current[:1] if name is None else result.row_of(name)
    table, title = result.explain(row.select(result.entity).row(0)), result.names.titles(row, result.entity)[0]
    steps.waterfall(canvas, table, row.select("low", "high").row(0), result.level, title, _measure(result))


def _measure(result: Projection, most: int = 50) -> str:
    return plain(w.measure(result.reader.counted.given), most)


KINDS = {
    "ranking": PlotKind(ranking, "The top and the bottom of those who were seen lately, in neutral conditions."),
    "ranks": RANKS,
    "career": PlotKind(career, "Each estimate uses only earlier rows. Larger dots had more trials."),
    "explain": PlotKind(explain, steps.CAPTION),
    "age": PlotKind(
        age, "Fitted within careers, since only the good last.", lambda p: [] if p.age_curve is None else [None]
    ),
}
