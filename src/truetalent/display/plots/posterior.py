"""The draws of each parameter."""

from typing import Any

import numpy as np

from truetalent.display import wording as w
from truetalent.display.plots.canvas import BLUE, GREY, Canvas, Kind, plain
from truetalent.display.plots.modelled import CURVE, EFFECTS, RESIDUALS
from truetalent.errors import Error, unknown
from truetalent.results.posterior import Posterior

_MOST_SHOWN = 10


def posterior(found: Posterior, canvas: Canvas, name: Any) -> None:
    """One row for each parameter, each on a scale of its own, so its numbers are written under it."""
    if name is not None and name not in found.params:
        raise Error(unknown("parameter", name, found.params))
    ax, names = canvas.ax, [name] if name else list(found.params)[:_MOST_SHOWN]
    for place, one in zip(canvas.rows(names, inches=0.62), names, strict=True):
        low, high = found.interval(one)
        draws = found.draws[one][np.isfinite(found.draws[one])]
        start, end = np.quantile(draws, [0.002, 0.998]) if len(draws) else (0, 0)
        counts, edges = np.histogram(draws, 40, (start, end))
        across, tops = np.linspace(0, 1, len(edges)), place + 0.1 - 0.58 * counts / max(counts.max(), 1)
        ax.stairs(tops, across, baseline=place + 0.1, fill=True, color=BLUE, alpha=0.3)
        marks = (np.array([low, found.params[one], high]) - edges[0]) / (edges[-1] - edges[0])
        ax.plot(marks, [place + 0.1] * 3, color=BLUE, linewidth=2.5, marker="o", markevery=[1], clip_on=False)
        spots = np.clip(marks, [0, 0.26, 0.42], [0.58, 0.74, 1])
        spots = [min(spots[0], spots[1] - 0.16), spots[1], max(spots[2], spots[1] + 0.16)]
        for spot, value, colour in zip(spots, (low, found.params[one], high), (GREY, BLUE, GREY), strict=True):
            ax.text(spot, place + 0.19, w.measured(value, found.se[one]), ha="center", va="top", size=9, color=colour)
    ax.set(xticks=[], xlim=(-0.07, 1.07), ylim=(len(names) - 0.5, -0.55))
    ax.spines["bottom"].set_visible(False)
    some = f"first {len(names)} of {len(found.params):,}" if not name and len(names) < len(found.params) else ""
    title = f"Posterior of {plain(name, 30)}" if name else f"Posteriors{some and ': the ' + some}"
    canvas.finish(title, f"Mean and {w.width(found.level)} interval")


KINDS = {
    "posterior": Kind(posterior, "The draws of each parameter, on a scale of its own."),
    "curve": CURVE,
    "residuals": RESIDUALS,
    "effects": EFFECTS,
}
