"""Aggregate rows by entity into sufficient statistics: totals, the sum of squares within, and weighted means of
terms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError
from truetalent.io.cells.labels import row_codes
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.records import CountedRows
from truetalent.io.requests.request import names_of

MAX_SHARES = 200_000_000  # entities times the levels of a text term


class Shares(NamedTuple):
    levels: list[str]  # sorted
    shares: Floats  # entities by levels: the share of each one's trials


@dataclass(frozen=True, kw_only=True)
class Sums:
    counted: Counted
    entity: list[str]
    keys: pl.DataFrame  # the entity columns and the other labels, sorted
    y: Floats  # for a value, its weighted mean
    n: Floats
    rows: Floats  # how many rows have n > 0
    within: Floats  # the sum of n (x - mean x)^2, where x is a row's rate or value
    n_squared: Floats
    means: dict[str, Floats]  # of each numeric term, weighted by n; a plain mean where n is 0
    shares: dict[str, Shares]  # of each text term
    notes: list[str]

    def take(self, entities: Ints | Bools) -> "Sums":
        at = np.flatnonzero(entities) if entities.dtype == bool else entities
        return replace(
            self,
            keys=self.keys[at],
            means={term: values[at] for term, values in self.means.items()},
            shares={term: Shares(levels, shares[at]) for term, (levels, shares) in self.shares.items()},
            **{name: getattr(self, name)[at] for name in ("y", "n", "rows", "within", "n_squared")},
        )


def aggregate(records: CountedRows, labels: Sequence[str] = (), terms: Sequence[str] = ()) -> Sums:
    y, n = records.y, records.n
    x = y if records.counted.value else np.divide(y, n, out=np.zeros(len(n)), where=n > 0)
    numbers = {term: records.numbers[term] for term in terms if term in records.numbers}
    cells = PartialSums(records.labels, y, n, x, (n > 0).astype(np.float64), 0.0, n * n, 1.0, numbers)
    return merge_sums(cells, records.counted, records.entity, names_of(labels), names_of(terms), records.notes)


class PartialSums(NamedTuple):
    """Rows, or groups of rows that an engine has already added up."""

    labels: pl.DataFrame
    y: Floats
    n: Floats
    x: Floats  # the rate or mean value; anything finite where n is 0
    rows: Floats
    within: Floats | float
    n_squared: Floats
    row_count: Floats | float  # how many rows, those with no trials too
    means: Mapping[str, Floats]


def merge_sums(
    cells: PartialSums, counted: Counted, entity: list[str], labels: list[str], terms: list[str], notes: list[str]
) -> Sums:
    keys = [cells.labels[name] for name in dict.fromkeys([*entity, *labels])]
    group = row_codes(keys, len(cells.n))
    count = int(group.max(initial=-1)) + 1
    first = np.empty(count, np.intp)
    first[group] = np.arange(len(group))

    def total(values: Any) -> Floats:
        return np.bincount(group, values, count).astype(np.float64, copy=False)

    def mean(values: Floats) -> Floats:
        # About one of the entity's own values, so that a constant comes back exactly.
        return values[first] + total(share * (values - values[first][group]))

    n = total(cells.n)
    weight = np.where(n[group] > 0, cells.n, cells.row_count)
    share = weight / total(weight)[group]
    x = mean(cells.x)
    return Sums(
        counted=counted,
        entity=entity,
        keys=pl.DataFrame([column.gather(first) for column in keys]),
        y=np.where(n > 0, x, np.nan) if counted.value else total(cells.y),
        n=n,
        rows=total(cells.rows),
        within=total(cells.within + cells.n * (cells.x - x[group]) ** 2),
        n_squared=total(cells.n_squared),
        means={term: mean(cells.means[term]) for term in terms if term in cells.means},
        shares={term: _shares(cells.labels[term], group, count, share) for term in terms if term not in cells.means},
        notes=list(notes),
    )


def _shares(column: pl.Series, group: Ints, count: int, share: Floats) -> Shares:
    text = column.cast(pl.String).fill_null("")
    levels = text.unique().sort().to_list()
    if count * len(levels) > MAX_SHARES:
        raise DataError(
            f"{column.name} has {len(levels):,} levels, and with {count:,} entities that passes the limit of "
            f"{MAX_SHARES:,} pairs. Use a term with fewer levels, or a group effect in fit."
        )
    shares = np.bincount(group * len(levels) + row_codes([text], len(text)), share, count * len(levels))
    return Shares(levels, shares.astype(np.float64, copy=False).reshape(count, len(levels)))
