"""Plots of lines, projected or regressed: a ranking, one entity's whole line, and the steps to an estimate."""

from typing import Any

import numpy as np
import polars as pl

from truetalent.display import wording as w
from truetalent.display.plots import steps
from truetalent.display.plots.canvas import Canvas, PlotKind, ends, plain
from truetalent.display.plots.ranking import RANKS
from truetalent.display.stat_lines import stat_formats
from truetalent.errors import Error
from truetalent.io.requests.stats import interval_columns
from truetalent.results.lines import ProjectedLines
from truetalent.results.regressed_lines import RegressedLines

Lines = ProjectedLines | RegressedLines


def ranking(result: Lines, canvas: Canvas, name: Any) -> None:
    stat = result.chosen(name)
    ranked = result.current.drop_nulls(stat).sort(stat, descending=not result.lower_is_better, maintain_order=True)
    shown, hidden = ends(ranked)
    places = canvas.rows(list(map(w.printable, result.titles(shown))), hidden)
    value, low, high = shown[list(interval_columns(stat))]
    canvas.intervals(places, value, low, high, f"Talent, {w.width(result.level)}")
    canvas.reference(x=result.league[stat], label=w.everyone(result.entity))
    when = f" as of {w.label(result.at)}" if isinstance(result, ProjectedLines) else ", with luck taken out"
    canvas.finish(f"{plain(stat, 24)}{when}", _measure(result, stat))


def line(result: Lines, canvas: Canvas, name: Any) -> None:
    """Each estimate and its interval as percentiles of the current entities' estimates."""
    title, own = _entity(result, name)
    table, names = result.current, [*result.derived, *result.stats]
    formats = stat_formats(result, table)
    names = [stat for stat in names if own[stat] is not None]
    places = canvas.rows([f"{stat}  {formats[stat](own[stat])}" for stat in names])
    ranked = {stat: table[stat].drop_nulls().sort().to_numpy() for stat in names}
    percentiles = [
        np.interp([own[column] for column in interval_columns(stat)], x, np.linspace(0, 100, len(x)))
        for stat, x in ranked.items()
    ]
    value, low, high = np.array(percentiles, float).T
    canvas.intervals(places, value, low, high, f"Talent, {w.width(result.level)}")
    canvas.reference(x=50, label="Median")
    canvas.ax.set_xlim(-2, 102)
    canvas.finish(plain(title, 44), "Percentile")


def explain(result: Lines, canvas: Canvas, name: Any) -> None:
    """`name` is an entity, which a statistic may follow."""
    stat = result.headline
    if isinstance(name, tuple | list) and len(name) > 1 and name[-1] in (*result.stats, *result.derived):
        name, stat = name[0] if len(name) == 2 else tuple(name[:-1]), name[-1]
    title, own = _entity(result, name)
    table = result.explain(tuple(own[column] for column in result.key_columns), stat)
    if table["talent"][-1] is None:
        raise Error(f"{stat} has no value for {title}. Choose another, after the name.")
    _, low, high = (own[column] for column in interval_columns(stat))
    steps.waterfall(canvas, table, (low, high), result.level, f"{title}: {stat}", _measure(result, stat))


def _entity(result: Lines, name: Any) -> tuple[str, dict[str, Any]]:
    """Its title, and its row of the table."""
    row: pl.DataFrame = result.current[:1] if name is None else result.row_of(name)
    return result.titles(row)[0], row.row(0, named=True)


def _measure(result: Lines, stat: str) -> str:
    return plain(result.derived.get(stat) or w.measure(result.stats[stat].given), 50)


KINDS = {
    "ranking": PlotKind(ranking, "The top and the bottom of those who were seen lately, in neutral conditions."),
    "ranks": RANKS,
    "line": PlotKind(line, "One whole line, against the others. A high percentile is a high rate, good or bad."),
    "explain": PlotKind(explain, steps.CAPTION),
}
