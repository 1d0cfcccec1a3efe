"""The picture of `explain`: a waterfall from a raw record to its projection."""

import numpy as np
import polars as pl

from truetalent.display import wording as w
from truetalent.display.plots.canvas import BLUE, GREY, INK, RED, Canvas, plain

CAPTION = "From the raw record to the estimate. Each bar is what one step adds or takes away."


def waterfall(
    canvas: Canvas, steps: pl.DataFrame, interval: tuple[float, float], level: float, title: str, measure: str
) -> None:
    """`steps` has step, talent and change."""
    steps, ax = steps.drop_nulls("talent"), canvas.ax
    rates, changes = steps["talent"].to_numpy(), steps["change"].to_numpy()
    written = w.scale(rates, np.abs(changes[1:]).max(initial=0), digits=3)
    names = [
        f"{step}  {'+' if x > 0 else ''}{written(x)}" for step, x in zip(steps["step"][1:], changes[1:], strict=True)
    ]
    places = canvas.rows([f"{steps['step'][0]}  {written(rates[0])}", *names, f"estimate  {written(rates[-1])}"])
    for rising, colour, hatch, label in ((True, BLUE, "", "Raises it"), (False, RED, "////", "Lowers it")):
        if len(which := 1 + np.flatnonzero((changes[1:] >= 0) == rising)):
            style = {"color": colour, "hatch": hatch, "edgecolor": "white", "linewidth": 0, "label": label}
            ax.barh(places[which], changes[which], 0.62, rates[which - 1], **style)  # type: ignore[arg-type]
    ax.use_sticky_edges = False
    ax.vlines(rates, places[:-1] - 0.31, places[1:] + 0.31, color=GREY, linewidth=0.8)
    ax.plot(rates[:1], places[:1], "o", color=INK, markersize=6)
    low, high = ([end] for end in interval)
    canvas.intervals(places[-1:], rates[-1:], low, high, f"Estimate, {w.width(level)}", INK, "D")
    canvas.finish(plain(title, 44), measure)
