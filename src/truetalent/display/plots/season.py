"""Plots of a simulated season: each team's chance of each place, and its points."""

from typing import Any

import numpy as np

from truetalent.display import wording as w
from truetalent.display.plots.canvas import GREY, INK, MAX_ROWS, Canvas, PlotKind, ends
from truetalent.results.season import Season

_LEAST_WRITTEN = 0.05  # smaller chances are left to the shading
_DARK = 0.55  # of the scale, above which a figure is written in white


def places(result: Season, canvas: Canvas, _: Any) -> None:
    top = result.places.head(MAX_ROWS)
    chances, ax = top.drop("team").to_numpy()[:, :MAX_ROWS], canvas.ax
    canvas.rows(w.names(top, ["team"]))
    rows, columns = chances.shape
    ax.pcolormesh(
        np.arange(columns + 1) + 0.5, np.arange(rows + 1) - 0.5, np.sqrt(chances), cmap="Blues", vmin=0, vmax=1
    )
    for row, column in np.argwhere(chances >= _LEAST_WRITTEN):
        chance = chances[row, column]
        colour = "white" if np.sqrt(chance) > _DARK else INK
        ax.text(column + 1, row, f"{100 * chance:.0f}", ha="center", va="center", fontsize=7, color=colour)
    ax.grid(False)
    ax.set_xticks(range(1, columns + 1, 1 + columns // 12))
    canvas.finish("Chance of each place, in percent", "Place")


def points(result: Season, canvas: Canvas, _: Any) -> None:
    shown, hidden = ends(result.table)
    rows = canvas.rows(w.names(shown, ["team"]), hidden)
    canvas.intervals(rows, shown["points"], shown["low"], shown["high"], f"At the end, {w.width(result.level)}")
    if shown["played"].sum():
        canvas.ax.plot(shown["points_so_far"], rows, "|", color=GREY, markersize=9, label="So far")
    canvas.finish("Points", "Points")


KINDS = {
    "places": PlotKind(places, "Teams that are level on points are placed by score difference."),
    "points": PlotKind(points, "The intervals allow for luck, for doubt about the ratings, and for their drift."),
}
