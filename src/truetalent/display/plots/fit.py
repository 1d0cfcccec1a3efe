"""Plots of a fit: a profile likelihood, and its parameters with their intervals."""

from typing import Any

import numpy as np
import polars as pl

from truetalent.display import wording as w
from truetalent.display.plots.canvas import BLUE, RED, Canvas, PlotKind, ends, plain
from truetalent.display.plots.model_result import CURVE, EFFECTS, RESIDUALS, SMOOTH
from truetalent.display.plots.ranking import RANKS
from truetalent.results.fit import Fit

_QUICK_ROWS = 5000  # with more, a report draws a profile only where it has a rival to show


def profile(fit: Fit, canvas: Canvas, name: Any) -> None:
    name = name or fit.parameter_to_profile
    ax, traced = canvas.ax, fit.profile(name)
    ax.plot(traced.values, traced.heights, color=BLUE, linewidth=2)
    best = f"Best: {w.measured(fit.params[name], fit.se[name])}"
    ax.plot([fit.params[name]], [0], "o", color=BLUE, markersize=7, label=best, zorder=4)
    if traced.rivals:
        values, heights = zip(*traced.rivals, strict=True)
        label = f"Rival: {w.measured(values[0], fit.se[name])}" if len(values) == 1 else "Rivals"
        ax.plot(values, heights, "s", color=RED, markersize=7, label=label, zorder=4)
    canvas.reference(y=traced.cutoff, label=f"Edge of the {w.width(fit.level)} interval")
    floor = min([4 * traced.cutoff, *(1.5 * height for _, height in traced.rivals)])
    if ax.get_ylim()[0] < floor:
        ax.set_ylim(floor, -0.06 * floor)
    canvas.finish(f"How well each value of {plain(name, 24)} fits", plain(name), "Log-likelihood, less the best")


def parameters(fit: Fit, canvas: Canvas, _: Any) -> None:
    """Each is divided by the far end of its own interval, since a knot and a slope share no scale."""
    shown, hidden = ends(fit.table.filter(pl.col("estimate").is_finite()))
    names = [f"{w.shortened(name, 14)} = {w.figure(x, 4)}" for name, x in shown.select("name", "estimate").rows()]
    places = canvas.rows(names, hidden, inches=0.3)
    value, reach = shown["estimate"].to_numpy(), 2 * np.nan_to_num(shown["se"].to_numpy())
    canvas.intervals(places, *(np.array([value, value - reach, value + reach]) / (np.abs(value) + reach + 1e-300)))
    canvas.reference(x=0)
    canvas.ax.set(xticks=[0], xlim=(-1.1, 1.1))
    canvas.finish("How far each parameter is from 0", "Estimate and two standard errors, each on its own scale")


KINDS = {
    "curve": CURVE,
    "smooth": SMOOTH,
    "profile": PlotKind(
        profile,
        "At each value, the other parameters are fitted again.",
        lambda fit: [None] if fit.has_data and (fit.rivals or (fit.n <= _QUICK_ROWS and not fit.bound.effects)) else [],
    ),
    "residuals": RESIDUALS,
    "effects": EFFECTS,
    "ranks": RANKS,
    "parameters": PlotKind(
        parameters,
        "A bar that crosses the dashed line could have either sign.",
        lambda fit: [None] * (not fit.has_data),
    ),
}
