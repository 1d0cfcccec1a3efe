"""How a table of several statistics is printed: the estimates side by side, and a key to them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import TableBlock
from truetalent.io.requests.stats import interval_columns
from truetalent.results.line_predictions import PredictsLines

if TYPE_CHECKING:
    from truetalent.results.lines import ProjectedLines
    from truetalent.results.regressed_lines import RegressedLines


def stat_formats(result: PredictsLines, table: pl.DataFrame) -> dict[str, w.Format]:
    """For each statistic and figure, the ends of its interval, and its total."""
    stats, formats = result.stats, dict[str, w.Format]()
    for name in (*stats, *result.derived):
        value, low, high = columns = interval_columns(name)
        if set(columns) <= set(table.columns):
            bare = stats[name].luck == "binomial" if name in stats else bool(table[value].is_between(0, 1).all())
            written = w.scale(table[value], table[high] - table[low], bare=bare, digits=2 if name in stats else 3)
            formats |= dict.fromkeys(columns, written)
        if (total := f"{name}_total") in table.columns:
            formats[total] = w.scale(table[total], digits=2)
    return formats | dict.fromkeys(interval_columns("playing_time"), w.fixed(0)) | {"chance_of_playing": w.percent}


def line_block(result: PredictsLines, table: pl.DataFrame, keys: Sequence[str], attribute: str) -> TableBlock:
    """The estimates, with an interval only for the first: all of them would not fit on a line."""
    first, *others = [*result.derived, *result.stats]
    playing = ["playing_time"] if "playing_time" in table.columns else []
    shown = table[[*keys, *interval_columns(first), *playing, *others]]
    return TableBlock(shown, "", keys, stat_formats(result, table), attribute)


def key_sheet(result: "ProjectedLines | RegressedLines") -> pl.DataFrame:
    """For a workbook: what each column is, and the league's rate of it."""
    meanings = _meanings(result)
    key = [(name, meanings[name], rate) for name, rate in result.league.items()]
    return pl.DataFrame(key, ["column", "is", w.everyone(result.entity).lower()], orient="row")


def key_block(result: "ProjectedLines | RegressedLines", table: pl.DataFrame) -> TableBlock:
    """What each column is, the league's rate of it, and how wide its intervals usually are."""
    formats, league, rows = stat_formats(result, table), result.league, []
    for name, meaning in _meanings(result).items():
        _, low, high = interval_columns(name)
        reach = ((table[high] - table[low]) / 2).median()
        margin = f"±{formats[name](reach)}" if isinstance(reach, float) else ""
        rows.append((name, meaning, formats[name](league[name]), margin))
    headings = ["column", "is", w.everyone(result.entity).lower(), "usual margin"]
    return TableBlock(pl.DataFrame(rows, headings, orient="row"))


def _meanings(result: PredictsLines) -> dict[str, str]:
    return result.derived | {name: w.measure(counted.given) for name, counted in result.stats.items()}
