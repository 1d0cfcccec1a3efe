"""Plots of a backtest of several statistics: every method on each, or any plot of one statistic's own backtest."""

from itertools import cycle
from typing import Any

from truetalent.display.plots import backtest
from truetalent.display.plots.canvas import SERIES, Canvas, PlotKind, plain
from truetalent.results.line_backtest import LineBacktest


def errors(test: LineBacktest, canvas: Canvas, name: Any) -> None:
    if name is not None:
        return backtest.errors(test[name], canvas, None)
    places = canvas.rows(list(test.tests), inches=0.3)
    others = [method for method in test.means["method"] if method != test.baseline]
    for method, (colour, marker, _) in zip(others, cycle(SERIES)):
        shares = test.summary.filter(method=method)["share"].to_numpy()
        canvas.ax.plot(shares, places, marker, color=colour, markersize=6, label=plain(method, 24))
    canvas.reference(x=1, label=plain(test.baseline, 24))
    return canvas.finish("Each method's error", f"Squared error in talent, as a share of {plain(test.baseline, 24)}'s")


def calibration(test: LineBacktest, canvas: Canvas, name: Any) -> None:
    backtest.calibration(test[next(iter(test.tests)) if name is None else name], canvas, None)


def ranking(test: LineBacktest, canvas: Canvas, name: Any) -> None:
    backtest.ranking(test[next(iter(test.tests)) if name is None else name], canvas, None)


KINDS = {
    "errors": PlotKind(errors, "Further left is better. The later sample's own luck has been taken out."),
    "calibration": PlotKind(calibration, "", lambda _: []),
    "ranking": PlotKind(ranking, "", lambda _: []),
}
