"""Plots of a regression: shrinkage, the funnel, one entity, and the shape of talent."""

from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.plots import forest as forest_plot
from truetalent.display.plots import talent
from truetalent.display.plots.canvas import BLUE, GREY, INK, PALE, RED, Canvas, PlotKind, ends, plain
from truetalent.display.plots.ranking import RANKS
from truetalent.display.views.pooling import is_meta_analysis
from truetalent.errors import Error, unknown
from truetalent.results.regression import Regression

_MOST_FORESTS = 6


def shrinkage(fitted: Regression, canvas: Canvas, _: Any, adjusted: bool = False) -> None:
    """With `adjusted`, each record first moves to what it would be in standard conditions."""
    ax, (shown, hidden) = canvas.ax, ends(fitted.estimates)
    places = canvas.rows(list(map(w.printable, fitted.titles(shown))), hidden)
    start = "adjusted" if adjusted else "observed"
    observed, records = shown["observed"].to_numpy(), shown[start].to_numpy()
    if adjusted:
        ax.hlines(places, observed, records, color=GREY, linewidth=0.8, linestyle=":")
        ax.plot(observed, places, "x", color=GREY, markersize=5, label="Observed", zorder=3)
    ax.hlines(places, records, shown["talent"], color=RED, linewidth=0.8, alpha=0.6)
    ax.plot(records, places, "o", color=RED, markerfacecolor="white", markersize=6, label=start.title(), zorder=3)
    canvas.intervals(places, shown["talent"], shown["low"], shown["high"], f"Talent, {w.width(fitted.level)}")
    if len(fitted.summary) == 1:
        canvas.reference(x=fitted.mean, label="Average")
    canvas.finish("From records to talent" + (", on the same cases" if adjusted else ""), _measure(fitted))


def forest(fitted: Regression, canvas: Canvas, name: Any) -> None:
    population, _, which = _population(fitted, name)
    forest_plot.draw(fitted, canvas, population)
    canvas.finish(f"Each record, and what they say together{which}", _measure(fitted))


def _forests(fitted: Regression) -> list[Any]:
    """The populations whose forests a report shows."""
    if not is_meta_analysis(fitted):
        return []
    return fitted.summary.select(fitted.by).head(_MOST_FORESTS).rows() if fitted.by else [None]


def funnel(fitted: Regression, canvas: Canvas, name: Any, adjusted: bool = False) -> None:
    """`adjusted` says that the records are equivalent ones, in standard conditions."""
    ax, (population, table, which) = canvas.ax, _population(fitted, name)
    limits, size, level = fitted.funnel(population), fitted.columns[1], w.width(fitted.level)
    canvas.dots(table[size], table["observed"], "Adjusted" if adjusted else "Observed")
    lucky = (limits.trials, limits.luck_low, limits.luck_high)
    ax.fill_between(*lucky, color=BLUE, alpha=0.18, linewidth=0, label=f"Luck alone, {level}")
    ax.plot(limits.trials, limits.centre, color=BLUE, label="Expected")
    ax.plot(limits.trials, limits.low, "--", color=RED, label=f"Luck and talent, {level}")
    ax.plot(limits.trials, limits.high, "--", color=RED)
    canvas.x_scale(table[size], log=True)
    named = table[[0, -1, 1, -2, 2, -3]] if len(table) > 12 else table
    titles = list(map(w.printable, fitted.titles(named, by=False)))
    canvas.name_points(named[size].to_numpy(), named["observed"].to_numpy(), titles)
    across = f"Equivalent {size}" if adjusted else size.capitalize()
    canvas.finish(f"Small samples stray furthest{which}", across, _measure(fitted, 36))


def entity(fitted: Regression, canvas: Canvas, name: Any) -> None:
    columns = fitted.labels.columns
    key = fitted.estimates.select(columns).row(0) if name is None else name
    talent.belief(fitted[key], canvas, measure=w.measure(fitted.counted.given), level=fitted.level)


def shape(fitted: Regression, canvas: Canvas, name: Any) -> None:
    ax, (population, _, which) = canvas.ax, _population(fitted, name)
    spread = fitted.shape(population)
    middles, step = (spread.edges[:-1] + spread.edges[1:]) / 2, spread.edges[1] - spread.edges[0]
    ax.bar(middles, spread.observed, step * 0.92, color=PALE, label="Observed")
    ax.plot(middles, spread.expected, "o--", color=INK, markersize=3.5, linewidth=1, label="Expected, with luck")
    ax.plot(spread.rate, spread.talent * spread.observed.sum() * step, color=BLUE, linewidth=2, label="Talent alone")
    ax.set_ylim(0, min(ax.get_ylim()[1], 4 * spread.observed.max()))
    canvas.finish(f"The spread of talent, against the records{which}", _measure(fitted), "Entities")


def _measure(fitted: Regression, most: int = 50) -> str:
    return plain(w.measure(fitted.counted.given), most)


def _population(fitted: Regression, name: Any) -> tuple[int, pl.DataFrame, str]:
    """The one that is named, or the last: its number, its rows that have trials, and words for a title."""
    played = fitted.estimates.drop_nulls("observed")
    if not fitted.by:
        if name is not None:
            raise Error(f'There is one population, so {name!r} names nothing here. For one entity, use "entity".')
        return 0, played, ""
    keys = fitted.summary.select(fitted.by)
    names = w.names(keys, fitted.by)
    wanted = names[-1] if name is None else ", ".join(map(w.label, name if isinstance(name, tuple) else [name]))
    if wanted not in names:
        raise Error(unknown("population", wanted, names))
    i = names.index(wanted)
    return i, played.join(keys[i], on=fitted.by, how="semi", maintain_order="left"), f": {plain(wanted, 24)}"


KINDS = {
    "forest": PlotKind(forest, forest_plot.CAPTION, _forests),
    "shrinkage": PlotKind(
        shrinkage, "Each record is pulled toward what was expected: the fewer its trials, the further."
    ),
    "funnel": PlotKind(funnel, "If all were equally good, nearly every record would lie in the shaded band."),
    "ranks": RANKS,
    "entity": PlotKind(entity, talent.CAPTION),
    "shape": PlotKind(
        shape,
        "If the assumed shape is right, the bars follow the dashes. End bars hold all beyond them.",
    ),
}
