"""How a table of several statistics is printed: the estimates side by side, and a key to them."""

from collections.abc import Mapping, Sequence

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import TableBlock
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.stats import interval_columns


def stat_formats(table: pl.DataFrame, stats: Mapping[str, Counted], derived: Sequence[str]) -> dict[str, w.Format]:
    """For each statistic and figure, the ends of its interval, and its total."""
    formats: dict[str, w.Format] = {}
    for name in (*stats, *derived):
        value, low, high = columns = interval_columns(name)
        if set(columns) <= set(table.columns):
            bare = stats[name].luck == "binomial" if name in stats else bool(table[value].is_between(0, 1).all())
            formats |= dict.fromkeys(
                columns, w.scale(table[value], table[high] - table[low], bare=bare, digits=2 if name in stats else 3)
            )
        if (total := f"{name}_total") in table.columns:
            formats[total] = w.scale(table[total], digits=2)
    return formats | dict.fromkeys(interval_columns("playing_time"), w.fixed(0)) | {"chance_of_playing": w.percent}


def line_block(
    table: pl.DataFrame, keys: Sequence[str], stats: Mapping[str, Counted], derived: Sequence[str], attribute: str
) -> TableBlock:
    """The estimates, with an interval only for the first: all of them would not fit on a line."""
    first, *others = [*derived, *stats]
    shown = [*keys, *interval_columns(first), *(["playing_time"] * ("playing_time" in table.columns)), *others]
    return TableBlock(table[shown], "", keys, stat_formats(table, stats, derived), attribute)


def key_sheet(
    stats: Mapping[str, Counted], derived: Mapping[str, str], league: Mapping[str, float], entity: Sequence[str]
) -> pl.DataFrame:
    """For a workbook: what each column is, and the league's rate of it."""
    meanings = dict(derived) | {name: w.measure(counted.given) for name, counted in stats.items()}
    key = [(name, meanings[name], rate) for name, rate in league.items()]
    return pl.DataFrame(key, ["column", "is", w.everyone(entity).lower()], orient="row")


def key_block(
    table: pl.DataFrame,
    stats: Mapping[str, Counted],
    derived: Mapping[str, str],
    league: Mapping[str, float],
    entity: Sequence[str],
) -> TableBlock:
    """What each column is, the league's rate of it, and how wide its intervals usually are."""
    formats, rows = stat_formats(table, stats, list(derived)), []
    for name, meaning in (dict(derived) | {name: w.measure(one.given) for name, one in stats.items()}).items():
        _, low, high = interval_columns(name)
        reach = ((table[high] - table[low]) / 2).median()
        margin = f"±{formats[name](reach)}" if isinstance(reach, float) else ""
        rows.append((name, meaning, formats[name](league[name]), margin))
    return TableBlock(pl.DataFrame(rows, ["column", "is", w.everyone(entity).lower(), "usual margin"], orient="row"))
