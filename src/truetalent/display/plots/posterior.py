"""Plots of a posterior: a histogram of each parameter's draws, and a predictive check."""

from typing import Any

import numpy as np

from truetalent.arrays import Floats
from truetalent.display import wording as w
from truetalent.display.plots.canvas import BLUE, INK, Canvas, PlotKind, plain
from truetalent.display.plots.model_result import CURVE, EFFECTS, RESIDUALS, SMOOTH
from truetalent.display.plots.ranking import RANKS
from truetalent.errors import Error, unknown
from truetalent.results.posterior import Posterior

_MAX_SHOWN = 10
_INTERVAL: Any = {"color": BLUE, "linewidth": 2.5, "marker": "o", "markevery": [1], "clip_on": False, "zorder": 4}


def posterior(result: Posterior, canvas: Canvas, name: Any) -> None:
    if name is not None and name not in result.params:
        raise Error(unknown("parameter", name, result.params))
    if name is None and len(result.params) > 1:
        _ridges(result, canvas)
        return
    name = name or next(iter(result.params))
    ax, (heights, edges) = canvas.ax, _histogram(result, name)
    ax.stairs(heights, edges, fill=True, color=BLUE, alpha=0.3, label="Draws")
    low, high = result.interval(name)
    ax.plot([low, result.params[name], high], [0, 0, 0], label=_described(result, name), **_INTERVAL)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    canvas.finish(f"The posterior of {plain(name, 30)}", plain(name))


def _ridges(result: Posterior, canvas: Canvas) -> None:
    """The levels of one parameter share a scale. Others have their own, so each row's numbers stand beside it."""
    ax, names = canvas.ax, list(result.params)[:_MAX_SHOWN]
    owners = {name: result.layout.owner(name) if name in result.layout.places else name for name in names}
    histograms = {name: _histogram(result, name) for name in names}
    for place, name in zip(canvas.rows(names, inches=0.62), names, strict=True):
        heights, edges = histograms[name]
        kin = np.array([histograms[other][1] for other in names if owners[other] == owners[name]])
        low, high = result.interval(name)
        floor, across = place + 0.3, (edges - kin.min()) / np.ptp(kin)
        ax.stairs(floor - 0.75 * heights, across, baseline=floor, fill=True, color=BLUE, alpha=0.3)
        ax.plot(np.interp([low, result.params[name], high], edges, across), [floor] * 3, **_INTERVAL)
    labels = [f"{plain(name, 30)}\n{_described(result, name)}" for name in names]
    ax.set_yticks(range(len(names)), labels, fontsize=10)
    ax.set_xticks([])
    ax.spines["bottom"].set_visible(False)
    title = "Posteriors" if len(names) == len(result.params) else f"The first {len(names)} posteriors"
    canvas.finish(title, f"Draws, mean and {w.width(result.level)} interval")


def check(result: Posterior, canvas: Canvas, name: Any) -> None:
    table, outcome = result.predictive_check(name), plain(name or result.main_outcome, 30)
    canvas.band(table.select("value", "mean", "low", "high"), f"Replicates, {w.width(result.level)}")
    canvas.ax.plot(table["value"], table["observed"], "o", color=INK, markersize=4.5, label="Observed", zorder=4)
    canvas.x_scale(table["value"])
    canvas.finish(f"Could the model have made this {outcome}?", outcome, "Rows")


def _histogram(result: Posterior, name: str) -> tuple[Floats, Floats]:
    draws = result.draws[name][np.isfinite(result.draws[name])]
    tail = min(0.005, (1 - result.level) / 4)
    counts, edges = np.histogram(draws, 40, tuple(np.quantile(draws, [tail, 1 - tail])) if len(draws) else None)
    return counts / max(counts.max(), 1), edges


def _described(result: Posterior, name: str) -> str:
    mean, low, high = (w.measured(x, result.se[name], 3) for x in (result.params[name], *result.interval(name)))
    return f"{mean} ({low} to {high})"


KINDS = {
    "posterior": PlotKind(posterior, "The draws of each parameter, on a scale that only its own levels share."),
    "curve": CURVE,
    "smooth": SMOOTH,
    "check": PlotKind(
        check,
        "The rows were drawn again from the posterior many times. If the model is right, most dots lie in the band.",
        lambda result: [None] if result.has_data else [],
    ),
    "residuals": RESIDUALS,
    "effects": EFFECTS,
    "ranks": RANKS,
}
