"""The plot of split-half reliability against sample size."""

from typing import Any

import numpy as np
import polars as pl

from truetalent.display import wording as w
from truetalent.display.plots.canvas import Canvas, PlotKind
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES
from truetalent.results.stability import STABLE, Stability


def reliability(result: Stability, canvas: Canvas, _: Any) -> None:
    ax, points = canvas.ax, result.points
    sizes = points["trials"].to_numpy()
    marks = [n for n in (result.ballast, result.stabilization_point) if sizes.min() / 4 < n < sizes.max() * 10]
    trials = np.geomspace(min([sizes.min(), *marks]) / 1.3, max([sizes.max(), *marks]) * 1.3, 200)
    canvas.band([trials, *result.curve(trials)], "n / (n + ballast)")
    canvas.errors(sizes, points["measured"], points["low"], points["high"], f"Measured, {w.width(result.level)}")
    for height, words in ((0.5, "the ballast"), (STABLE, "the stabilization point")):
        n = result.trials_for(height)
        if n in marks:
            canvas.reference(y=height)
            ax.text(0.01, height + 0.012, f"{w.figure(n)}: {words}", size=9.5, transform=ax.get_yaxis_transform())
    canvas.x_scale(pl.Series(trials), log=True)
    ax.set_ylim(max(min(ax.get_ylim()[0], 0), -0.3), 1)
    size = CONJUGATE_FAMILIES[result.luck].columns[1].capitalize()
    canvas.finish("How soon a record means something", f"{size} in each half", "Reliability")


KINDS = {
    "reliability": PlotKind(reliability, "The correlation between two samples of one size, and the ballast's curve.")
}
