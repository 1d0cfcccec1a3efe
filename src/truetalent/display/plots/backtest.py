"""Plots of a backtest: each method's error, its calibration, and a ranking against what happened."""

import math
from itertools import cycle
from typing import Any

import numpy as np
import polars as pl

from truetalent.display import wording as w
from truetalent.display.plots.canvas import BLUE, GREY, INK, SERIES, Canvas, PlotKind, plain
from truetalent.errors import Error, unknown
from truetalent.results.backtest import Backtest

_MAX_POINTS = 30  # past a few dozen, a line through each prediction is only a scribble


def errors(test: Backtest, canvas: Canvas, _: Any) -> None:
    scores = test.summary.drop_nulls("rmse")
    draw_gaps(
        canvas, scores, "rmse", [test.labels[name] for name in scores["method"]], ("Best, or tied with it", "Worse")
    )
    canvas.finish("Each method's error", f"Typical miss, with the {w.width(test.level)} range of its gap to the best")


def draw_gaps(canvas: Canvas, scores: pl.DataFrame, score: str, names: list[str], legend: tuple[str, str]) -> None:
    """Each method's score, with the interval of its gap to the one that they are all measured against."""
    places, tied = canvas.rows(names, inches=0.34), scores["tied"].to_numpy()
    base = scores[score][0] - scores["gap"][0]
    for chosen, colour, marker, label in ((tied, BLUE, "o", legend[0]), (~tied, GREY, "s", legend[1])):
        if chosen.any():
            own = scores.filter(chosen)
            ends = base + own["gap_low"], base + own["gap_high"]
            canvas.intervals(places[chosen], own[score], *ends, label, colour, marker)
    canvas.reference(x=base)


def calibration(test: Backtest, canvas: Canvas, name: Any) -> None:
    draw_calibration(canvas, test.bins, {method: test.labels[method] for method in _methods(test, name, 3)})


def draw_calibration(canvas: Canvas, bins: pl.DataFrame, labels: dict[str, str]) -> None:
    for (method, label), (colour, marker, _) in zip(labels.items(), cycle(SERIES)):
        own = bins.filter(method=method)
        canvas.errors(own["predicted"], own["actual"], own["low"], own["high"], plain(label, 24), colour, marker)
    middle = bins["actual"][0]
    canvas.ax.axline((middle, middle), slope=1, color=GREY, linewidth=1, linestyle="--", label="Perfect", zorder=1)
    canvas.finish("Did the predictions come true?", "Predicted", "What happened")


def ranking(test: Backtest, canvas: Canvas, name: Any) -> None:
    ax, ranked = canvas.ax, test.ranking(name).drop_nulls("rank")
    cases = ranked.filter(method=ranked["method"][0])
    canvas.dots(cases["rank"], cases["actual"], "What happened", sizes=cases["trials"].to_numpy())
    ax.plot(cases["rank"], cases["observed"], color=INK, linewidth=2, label="Earlier record")
    run = math.ceil(len(cases) / _MAX_POINTS)
    for method, (colour, _, style) in zip(_methods(test, None, len(SERIES), but="raw"), SERIES, strict=False):
        own = ranked.filter(method=method).group_by((pl.col("rank") - 1).floordiv(run).alias("run"))
        line = own.agg(pl.col("rank", "predicted").mean()).sort("rank")
        ax.plot(line["rank"], line["predicted"], color=colour, linestyle=style, label=plain(test.labels[method], 24))
    if len(cases) > 100:
        low, high = np.quantile(np.concatenate([cases["actual"], cases["observed"]]), [0.02, 0.98])
        if low < high:
            ax.set_ylim(*np.clip(ax.get_ylim(), low - 0.25 * (high - low), high + 0.25 * (high - low)))
    canvas.x_scale(cases["rank"])
    title = f"The earlier ranking, and what followed: {plain(ranked['split'][0], 12)}"
    canvas.finish(title, "Rank by earlier record", "Rate" if test.family.counts else "Value")


def _methods(test: Backtest, name: Any, most: int, but: str = "") -> list[str]:
    """The one that is named; or the best, and the simple ones that it is measured against."""
    scored = {test.labels[method]: method for method in test.summary.drop_nulls("rmse")["method"] if method != but}
    if name is not None:
        if name not in scored:
            raise Error(unknown("scored method", name, scored))
        return [scored[name]]
    methods = list(scored.values())
    return list(dict.fromkeys([*methods[:1], *(m for m in ("raw", "auto", "mean") if m in methods), *methods]))[:most]


KINDS = {
    "errors": PlotKind(
        errors, "Lower is better. A method whose interval reaches the dashed line is tied with the best."
    ),
    "calibration": PlotKind(calibration, "Predictions in groups. A trustworthy method's points lie on the diagonal."),
    "ranking": PlotKind(
        ranking,
        "Lines are predictions, averaged over neighbours. The wildest dots may lie outside.",
    ),
}
