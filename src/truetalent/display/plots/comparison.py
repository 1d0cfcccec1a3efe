"""The plot of a comparison: each model's score beside the best."""

from typing import Any

from truetalent.display.plots.canvas import BLUE, Canvas, PlotKind
from truetalent.results.comparison import Comparison


def scores(result: Comparison, canvas: Canvas, _: Any) -> None:
    table = result.scores
    places = canvas.rows(table["model"].to_list(), inches=0.34)
    if result.folds:
        gap, reach = table["gap"].to_numpy(), 2 * table["gap_se"].to_numpy()
        canvas.intervals(places, gap, gap - reach, gap + reach)
        canvas.reference(x=0)
    else:
        canvas.ax.plot(table["aic"], places, "o", color=BLUE)
    axis = "Held-out score less the best, with two standard errors" if result.folds else "AIC (lower is better)"
    canvas.finish("Which model fits best", axis)


KINDS = {"scores": PlotKind(scores, "The best model is at the top.")}
