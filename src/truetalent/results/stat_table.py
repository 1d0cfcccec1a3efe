"""The wide table of several statistics, which `project` and `regress` both give."""

from collections.abc import Mapping, Sequence

import polars as pl

from truetalent.arrays import Floats
from truetalent.io.requests.stats import interval_columns


def stat_columns(summaries: Mapping[str, Sequence[Floats]]) -> list[pl.Series]:
    """NAME, NAME_low and NAME_high, from each name's estimates and the ends of their intervals."""
    return [
        pl.Series(column, values, nan_to_null=True)
        for name, summary in summaries.items()
        for column, values in zip(interval_columns(name), summary, strict=True)
    ]
