"""The plot of one talent: its prior, its record's likelihood and its posterior."""

from typing import Any

from truetalent.display import wording as w
from truetalent.display.plots.canvas import BLUE, GREY, RED, Canvas, PlotKind, plain
from truetalent.results.talent import Talent


def belief(talent: Talent, canvas: Canvas, _: Any = None, measure: str = "", level: float = 0.95) -> None:
    ax, curves = canvas.ax, talent.curves()
    low, high = talent.interval(level)
    rate = w.scale(talent.mean, high - low, bare=talent.family.bounded)
    if curves.prior is not None and curves.likelihood is not None:
        ax.plot(curves.rate, curves.prior, "--", color=GREY, label="Before the record")
        ax.plot(
            curves.rate, curves.likelihood, ":", color=RED, linewidth=2, label=f"Record alone ({rate(talent.observed)})"
        )
    ax.plot(curves.rate, curves.posterior, color=BLUE, linewidth=2, label="Talent")
    inside = (low <= curves.rate) & (curves.rate <= high)
    label = f"{w.width(level)}: {rate(low)} to {rate(high)}"
    ax.fill_between(curves.rate, curves.posterior, where=inside.tolist(), color=BLUE, alpha=0.18, lw=0, label=label)
    # A density can be infinite at an end of its range.
    ax.set_ylim(0, min(ax.get_ylim()[1], 8 / max(high - low, 1e-300)))
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    who = f"{plain(talent.name, 30)}: talent" if talent.name else "Talent"
    canvas.finish(f"{who} is about {rate(talent.mean)}", plain(measure) or "True talent")


CAPTION = "Talent is a compromise between what was expected before the record and the record alone. Higher is likelier."
KINDS = {"posterior": PlotKind(belief, CAPTION)}
