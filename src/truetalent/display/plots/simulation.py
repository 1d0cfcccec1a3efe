"""Plots of a simulated league: talent against luck, and how the leaders fall back."""

from typing import Any

import numpy as np

from truetalent.display import wording as w
from truetalent.display.plots.canvas import BLUE, GREEN, INK, ORANGE, RED, SKY, Canvas, PlotKind
from truetalent.results.simulation import Simulation

_MAX_STROKES = 300


def luck(league: Simulation, canvas: Canvas, _: Any) -> None:
    ax, table = canvas.ax, league.standings.with_row_index("rank", 1)
    table = table[np.unique(np.linspace(0, len(table) - 1, _MAX_STROKES).round().astype(int))]
    thickness = min(8, 300 / len(table))
    for lucky, colour, label in ((True, ORANGE, "Good luck"), (False, SKY, "Bad luck")):
        some = table.filter((table["luck"] > 0) == lucky)
        ax.vlines(some["rank"], some["talent"], some["observed"], color=colour, linewidth=thickness)
        ax.fill_between([], [], color=colour, label=label)
    ax.plot(table["rank"], table["observed"], color=INK, linewidth=1.5, label="Observed")
    ax.plot(table["rank"], table["talent"], "o", color=BLUE, markersize=np.clip(thickness, 2.5, 7), label="Talent")
    canvas.x_scale(table["rank"])
    title = f"Luck makes {w.percent(league.luck_share)} of the spread in this table"
    canvas.finish(title, "Place in the standings", _rate(league))


def fallback(league: Simulation, canvas: Canvas, _: Any) -> None:
    ax, tiers = canvas.ax, league.tiers
    ax.plot(tiers["tier"], tiers["observed"], "o--", color=RED, markerfacecolor="white", label="Observed")
    ax.plot(tiers["tier"], tiers["talent"], "o-", color=BLUE, label="Talent")
    ax.plot(tiers["tier"], tiers["again"], "^:", color=GREEN, label="The next time")
    canvas.reference(y=league.mean, label="Average")
    ax.set_xticks(tiers["tier"].to_list())
    canvas.finish("Both ends of a table fall back", "Tier of the standings, top first", _rate(league))


def _rate(league: Simulation) -> str:
    return "Rate" if league.family.counts else "Value"


KINDS = {
    "luck": PlotKind(luck, "Each stroke runs from a true talent to the record that luck made of it."),
    "fallback": PlotKind(fallback, "Played again, each tier of the standings lands near its talent, not its record."),
}
