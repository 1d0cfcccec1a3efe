"""Plots of a regression with `adjust`. All but the first are those of its equivalent records."""

from typing import Any

from truetalent.display import wording as w
from truetalent.display.plots import regression
from truetalent.display.plots.canvas import GREY, RED, Canvas, PlotKind, ends, plain
from truetalent.display.views.base import in_polars
from truetalent.results.leaguetable import LeagueTable


def shrinkage(fitted: LeagueTable, canvas: Canvas, _: Any) -> None:
    ax, (shown, hidden) = canvas.ax, ends(fitted.estimates)
    places = canvas.rows(list(map(w.printable, fitted.titles(shown))), hidden)
    observed, adjusted = (shown[name].to_numpy() for name in ("observed", "adjusted"))
    ax.hlines(places, observed, adjusted, color=GREY, linewidth=0.8, linestyle=":")
    ax.hlines(places, adjusted, shown["talent"], color=RED, linewidth=0.8, alpha=0.6)
    ax.plot(observed, places, "x", color=GREY, markersize=5, label="Observed", zorder=3)
    ax.plot(adjusted, places, "o", color=RED, markerfacecolor="white", markersize=6, label="Adjusted", zorder=3)
    canvas.intervals(places, shown["talent"], shown["low"], shown["high"], f"Talent, {w.width(fitted.level)}")
    if len(fitted.summary) == 1:
        canvas.reference(x=fitted.mean, label="Average")
    canvas.finish("From records to talent, on the same cases", plain(w.measure(fitted.counted.given), 50))


def funnel(fitted: LeagueTable, canvas: Canvas, name: Any) -> None:
    regression.funnel(in_polars(fitted.standardised), canvas, name, adjusted=True)


def shape(fitted: LeagueTable, canvas: Canvas, name: Any) -> None:
    regression.shape(in_polars(fitted.standardised), canvas, name)


def forest(fitted: LeagueTable, canvas: Canvas, name: Any) -> None:
    regression.KINDS["forest"].draw(in_polars(fitted.standardised), canvas, name)


KINDS = regression.KINDS | {
    "forest": regression.KINDS["forest"]._replace(draw=forest),
    "shrinkage": regression.KINDS["shrinkage"]._replace(
        draw=shrinkage, caption="Each record is adjusted for its conditions, and then pulled toward what was expected."
    ),
    "funnel": PlotKind(funnel, "If all were equally good, nearly every adjusted record would lie in the shaded band."),
    "shape": PlotKind(shape, f"The records are adjusted. {regression.KINDS['shape'].caption}"),
}
