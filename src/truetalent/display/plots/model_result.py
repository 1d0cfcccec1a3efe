"""Plots that a fit and a posterior share: the fitted curve, smooths, residuals and effects."""

from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.plots.canvas import BLUE, INK, SERIES, Canvas, PlotKind, ends, plain
from truetalent.display.views.model_result import EFFECT
from truetalent.errors import Error, unknown
from truetalent.results.model_result import ModelResult

_BAND = ("mean", "low", "high")


def curve(model: ModelResult, canvas: Canvas, name: Any) -> None:
    drawn = model.curve(name)
    line, bins, fitted = drawn.line, drawn.bins, f"Model, {w.width(model.level)}"
    data = "Data, adjusted" if drawn.adjusted else "Data"
    low, high = ((bins["y"] + z * bins["se"]).to_numpy() for z in (-2, 2))
    title = f"{plain(drawn.y, 26)} by {plain(drawn.x or 'its fitted mean', 18)}"
    if drawn.held:
        title += f", at {plain(drawn.held, 40)}"
    if line["x"].dtype == pl.String:
        shown, hidden = ends(line.join(bins, on="x", how="left").sort("mean", descending=True, maintain_order=True))
        places = canvas.rows(shown["x"].to_list(), hidden)
        canvas.intervals(places, shown["mean"], shown["low"], shown["high"], fitted)
        canvas.ax.plot(shown["y"], places, "o", color=INK, markerfacecolor="none", label=data, zorder=5)
        canvas.finish(title, plain(drawn.y))
        return
    canvas.band(line, fitted if drawn.x else "Model")
    canvas.errors(bins["x"].to_numpy(), bins["y"], low, high, data + (", about 95%" if (high > low).any() else ""))
    canvas.x_scale(bins["x"])
    canvas.finish(title, plain(drawn.x or "Fitted mean"), plain(drawn.y, 36))


def smooth(model: ModelResult, canvas: Canvas, name: Any) -> None:
    """The name is a smooth's, or a tuple of that and the levels of its factor to show."""
    name, *wanted = name if isinstance(name, tuple) else [name or next(iter(model.smooths), None)]
    table = model.smooth(name)
    *keys, x = table.columns[: -len(_BAND)]
    curves = _chosen(table, keys, wanted).partition_by(keys) if keys else [table]
    for i, one in enumerate(curves[: len(SERIES)]):
        canvas.band(one.select(x, *_BAND), plain(w.names(one.head(1), keys)[0], 24) if keys else "", i)
    canvas.reference(y=0)
    canvas.x_scale(table[x])
    some = f", {len(SERIES)} of {len(curves)} levels" if len(curves) > len(SERIES) else ""
    canvas.finish(f"The smooth {plain(name, 30)}{some}", plain(x), f"Effect, with its {w.width(model.level)} interval")


def _chosen(table: pl.DataFrame, keys: list[str], wanted: list[Any]) -> pl.DataFrame:
    """The rows whose first key is among those wanted; all of them, if none is."""
    if not wanted:
        return table
    known = w.names(table, keys[:1])
    if absent := [level for level in map(w.label, wanted) if level not in known]:
        raise Error(unknown(keys[0], absent[0], dict.fromkeys(known)))
    return table.filter(pl.Series(known).is_in(list(map(w.label, wanted))))


def residuals(model: ModelResult, canvas: Canvas, name: Any) -> None:
    table = model.residuals(outcome=name)
    canvas.dots(table["fitted"].to_numpy(), table["residual"].to_numpy(), "Rows")
    canvas.ax.axhspan(-1.96, 1.96, color=BLUE, alpha=0.1, linewidth=0, zorder=0, label="Where 95% belong")
    canvas.reference(y=0)
    canvas.finish(
        "What the model leaves unexplained", f"Fitted {plain(name or model.outcomes[0])}", "Quantile residual"
    )


def effects(model: ModelResult, canvas: Canvas, name: Any) -> None:
    """The name is an effect's, or a tuple of that and the levels to show."""
    if name is None and not model.indexed:
        raise Error("This model has no effects to draw. One is written with an index, as in skill[player].")
    name, *wanted = name if isinstance(name, tuple) else [name or next(iter(model.groups or model.indexed))]
    table = model.effects(name)
    keys = table.columns[: -len(EFFECT)]
    table = _chosen(table, keys, wanted)
    if name in model.in_time:
        _in_time(table, keys, canvas, name, model.level)
        return
    shown, hidden = ends(table.sort("mean", descending=True, maintain_order=True))
    places = canvas.rows(w.names(shown, keys), hidden)
    canvas.intervals(places, shown["mean"], shown["low"], shown["high"])
    canvas.finish(
        f"{plain(name, 20)}, by {plain(', '.join(keys), 24)}", f"Effect, with its {w.width(model.level)} interval"
    )


def _in_time(table: pl.DataFrame, keys: list[str], canvas: Canvas, name: str, level: float) -> None:
    """The few series that have the most times."""
    series = sorted(table.partition_by(keys[:-1]) if keys[1:] else [table], key=len, reverse=True)
    for i, one in enumerate(series if len(series) <= len(SERIES) else series[:3]):
        label = plain(w.names(one.head(1), keys[:-1])[0], 24) if keys[1:] else ""
        canvas.band(one.select(keys[-1], "mean", "low", "high"), label, i)
    canvas.x_scale(table[keys[-1]])
    canvas.finish(f"{plain(name, 30)} through time", plain(keys[-1]), f"Effect, with its {w.width(level)} interval")


CURVE = PlotKind(
    curve,
    "The line is the model; each dot averages nearby rows. Adjusted data have the other columns' effects taken out.",
    lambda model: (model.curve_columns[:2] or [None]) if model.has_data else [],
)
SMOOTH = PlotKind(smooth, "One smooth by itself, on the scale on which it enters the model.", lambda m: m.smooths[:6])
RESIDUALS = PlotKind(
    residuals,
    "If the model is right, these are a level, even cloud, whatever its distribution.",
    lambda model: [None] if model.has_data else [],
)
EFFECTS = PlotKind(effects, "The estimate for each level.", lambda model: list(model.groups or model.indexed)[:4])
