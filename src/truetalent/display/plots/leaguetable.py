"""Plots of a regression with `adjust`. All but the first are those of its equivalent records."""

from typing import Any

from truetalent.display.plots import regression
from truetalent.display.plots.canvas import Canvas, PlotKind
from truetalent.display.views.base import in_polars
from truetalent.results.leaguetable import LeagueTable


def shrinkage(fitted: LeagueTable, canvas: Canvas, _: Any) -> None:
    regression.shrinkage(fitted, canvas, None, adjusted=True)


def funnel(fitted: LeagueTable, canvas: Canvas, name: Any) -> None:
    regression.funnel(in_polars(fitted.standardised), canvas, name, adjusted=True)


def shape(fitted: LeagueTable, canvas: Canvas, name: Any) -> None:
    regression.shape(in_polars(fitted.standardised), canvas, name)


def forest(fitted: LeagueTable, canvas: Canvas, name: Any) -> None:
    regression.forest(in_polars(fitted.standardised), canvas, name)


KINDS = regression.KINDS | {
    "forest": regression.KINDS["forest"]._replace(draw=forest),
    "shrinkage": regression.KINDS["shrinkage"]._replace(
        draw=shrinkage, caption="Each record is adjusted for its conditions, and then pulled toward what was expected."
    ),
    "funnel": PlotKind(funnel, "If all were equally good, nearly every adjusted record would lie in the shaded band."),
    "shape": PlotKind(shape, f"The records are adjusted. {regression.KINDS['shape'].caption}"),
}
