"""Plots of a backtest on matches: calibration, each method's score, and the running profit."""

from typing import Any

import numpy as np
import polars as pl

from truetalent.display import wording as w
from truetalent.display.plots.backtest import draw_calibration, draw_gaps
from truetalent.display.plots.canvas import BLUE, GREY, Canvas, PlotKind
from truetalent.errors import Error, unknown
from truetalent.results.match_backtest import MatchBacktest


def calibration(test: MatchBacktest, canvas: Canvas, name: Any) -> None:
    methods = test.summary["method"].to_list()
    if name is not None and name not in methods:
        raise Error(unknown("scored method", name, methods))
    shown = ["ratings", "market" if "market" in methods else "elo"] if name is None else [name]
    draw_calibration(canvas, test.bins, {method: method for method in shown})


def errors(test: MatchBacktest, canvas: Canvas, _: Any) -> None:
    scores = test.summary.filter(pl.col("method") != "mean")
    draw_gaps(canvas, scores, "rps", scores["method"].to_list(), ("Ratings, or tied with them", "Clearly apart"))
    interval = f"with the {w.width(test.level)} interval of its gap to the ratings"
    canvas.finish("Each method's error", f"Ranked probability score, {interval}")


def profit(test: MatchBacktest, canvas: Canvas, _: Any) -> None:
    if test.betting.is_empty():
        raise Error("No bets were made, so there is no profit to draw. Give `prices`.")
    bets = test.forecasts.drop_nulls("profit")
    count, luck = np.arange(1, len(bets) + 1), 2 * np.sqrt((bets["price"] - 1).cum_sum().to_numpy())
    canvas.ax.fill_between(count, -luck, luck, color=GREY, alpha=0.2, linewidth=0, label="Luck alone, at fair prices")
    canvas.ax.plot(count, bets["edge"].cum_sum(), color=GREY, linestyle="--", label="Claimed by the ratings")
    canvas.ax.plot(count, bets["profit"].cum_sum(), color=BLUE, label="What happened")
    canvas.finish("A unit on every edge", "Bets, in order", "Profit, in units")


KINDS = {
    "calibration": PlotKind(calibration, "Chances in groups. A trustworthy method's points lie on the diagonal."),
    "errors": PlotKind(errors, "Lower is better. A method whose interval reaches the dashed line is tied with ours."),
    "profit": PlotKind(
        profit,
        "The band is two standard deviations of luck.",
        subjects=lambda test: [None] * (len(test.betting) > 0),
    ),
}
