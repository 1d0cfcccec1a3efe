"""Plots of ratings: the table, attack against defence, and one team through time."""

from typing import Any

import numpy as np

from truetalent.display import wording as w
from truetalent.display.plots.canvas import BLUE, MAX_ROWS, Canvas, PlotKind, ends, plain
from truetalent.display.plots.ranking import RANKS
from truetalent.errors import Error
from truetalent.results.ratings import Ratings


def table(result: Ratings, canvas: Canvas, _: Any) -> None:
    shown, hidden = ends(result.current)
    places = canvas.rows(w.names(shown, ["team"]), hidden)
    canvas.intervals(places, shown["rating"], shown["low"], shown["high"], f"Rating, {w.width(result.level)}")
    canvas.reference(x=0, label="Average")
    canvas.finish(f"Ratings as of {w.label(result.at)}", _measure(result))


def team(result: Ratings, canvas: Canvas, name: Any) -> None:
    name = result.current["team"][0] if name is None else name
    rows = result.career(name)
    time, days = rows["time"].to_numpy(), rows["time"].dt.epoch("d") if result.run.dated else rows["time"]
    absences = np.flatnonzero(np.diff(days) > result.params["period"]) + 1
    numbers = [np.insert(rows[column].to_numpy(), absences, np.nan) for column in ("rating", "low", "high")]
    canvas.band([np.insert(time, absences, time[absences]), *numbers], f"After each match, {w.width(result.level)}")
    canvas.ax.plot(time[-1:], rows["rating"][-1:], "D", color=BLUE, zorder=5)
    canvas.reference(y=0, label="Average at the time")
    canvas.x_scale(rows["time"])
    canvas.finish(plain(name, 44), "" if result.run.dated else plain(result.reader.time), _measure(result))


def styles(result: Ratings, canvas: Canvas, _: Any) -> None:
    if result.kind == "winners":
        raise Error("Attack and defence need scores, and these ratings have only winners. Choose another kind.")
    rows = result.current
    canvas.dots(rows["attack"].to_numpy(), rows["defence"].to_numpy(), "")
    canvas.reference(x=0)
    canvas.reference(y=0)
    named = rows.sort(rows["attack"] ** 2 + rows["defence"] ** 2, descending=True).head(MAX_ROWS)
    canvas.finish("Attack and defence", f"More {result.kind} scored than average", f"Fewer {result.kind} conceded")
    canvas.name_points(named["attack"], named["defence"], w.names(named, ["team"]))


def _measure(result: Ratings) -> str:
    return "Log-odds of a win" if result.kind == "winners" else f"Expected margin in {result.kind}"


KINDS = {
    "table": PlotKind(table, "Each current team against an average one, at a neutral venue."),
    "ranks": RANKS,
    "team": PlotKind(team, "Each rating uses only the results up to then."),
    "styles": PlotKind(styles, "The best are at the top right.", lambda r: [] if r.kind == "winners" else [None]),
}
