"""The tables of several statistics, which `project` and `regress` both give."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.io.requests.stats import interval_columns


def stat_columns(summaries: Mapping[str, Iterable[Floats]]) -> dict[str, Floats]:
    """NAME, NAME_low and NAME_high, from each name's estimates and the ends of their intervals."""
    columns: dict[str, Floats] = {}
    for name, summary in summaries.items():
        columns |= zip(interval_columns(name), summary, strict=True)
    return columns


def correlation_table(stats: Iterable[str], talent: Floats, luck: Floats) -> pl.DataFrame:
    """A row for each pair."""
    names, (i, j) = np.array(list(stats)), np.triu_indices(len(talent), 1)
    return pl.DataFrame({"stat": names[i], "other": names[j], "talent": talent[i, j], "luck": luck[i, j]})
