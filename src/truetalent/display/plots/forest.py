"""The forest plot: each record with its own interval and its talent, over the mean and a new entity's range."""

import numpy as np
import polars as pl

from truetalent.display import wording as w
from truetalent.display.plots.canvas import BLUE, INK, RED, Canvas
from truetalent.results.regression import Regression

CAPTION = "Each record alone, with a square for its weight, above its talent. The diamond is the mean's interval."
_MAX_ROWS = 50  # a review lists every study, so this is longer than other lists
_APART = 0.17  # of a row, from its middle to the record and to the talent


def draw(fitted: Regression, canvas: Canvas, population: int) -> None:
    ax, table, level = canvas.ax, fitted.forest(population), w.width(fitted.level)
    pooled = fitted.pooling.row(population, named=True)
    hidden = max(len(table) - _MAX_ROWS, 0)
    if hidden:  # the gap falls in the middle of all rows, of which two are the summary's
        table = pl.concat([table.head(_MAX_ROWS // 2 + 1), table.tail(_MAX_ROWS // 2 - 1)])
    names = [*map(w.printable, fitted.titles(table, by=False)), "Mean", f"A new {w.noun(fitted.entity)}"]
    *rows, mean, new = canvas.rows(names, hidden, inches=0.3)
    for label in ax.get_yticklabels()[-2:]:
        label.set_fontweight("bold")
    places = np.array(rows)
    ax.hlines(places - _APART, table["observed_low"], table["observed_high"], color=INK, linewidth=1)
    areas = 8 + 62 * table["weight_share"].to_numpy() / table["weight_share"].max()
    ax.scatter(table["observed"], places - _APART, areas, INK, marker="s", linewidths=0, label=f"Observed, {level}")
    canvas.intervals(places + _APART, table["talent"], table["low"], table["high"], f"Talent, {level}")
    low, middle, high = pooled["low"], pooled["mean"], pooled["high"]
    ax.fill([low, middle, high, middle], mean + np.array([0, -0.35, 0, 0.35]), color=RED, zorder=3)
    ax.hlines(new, pooled["new_low"], pooled["new_high"], color=RED, linewidth=5, alpha=0.4)
    ax.axvline(middle, color=BLUE, linewidth=0.8, linestyle=":", zorder=1)
    rate = w.talent_format(table, fitted.luck)
    canvas.said.append(f"The mean is {rate(middle)}, from {rate(low)} to {rate(high)}")
    left, right = ax.get_xlim()
    if left < 0 < right and not fitted.family.counts:
        canvas.reference(x=0)
