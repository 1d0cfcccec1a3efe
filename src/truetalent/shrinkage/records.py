"""Turn a table's sums into each population's records and design matrix, alike for fitting and for predicting."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, listed
from truetalent.io.cells.labels import match_rows, row_codes, row_of_each
from truetalent.io.requests.aggregation import Sums
from truetalent.shrinkage.population import Records
from truetalent.shrinkage.term_scales import TermScale


@dataclass(frozen=True)
class Toward:
    """How the prior's centre was asked for. With nothing set, it is the fitted mean."""

    number: float | None = None
    prior: str | None = None  # a column or an expression, taken as it stands
    terms: dict[str, list[str] | None] | None = None  # each fitted term, with its levels if it is text
    scales: dict[str, TermScale] = field(default_factory=dict)  # of those that are numbers, once they are fitted

    @property
    def texts(self) -> list[str]:
        return [self.prior] if self.prior else list(self.terms or ())

    @property
    def names(self) -> list[str]:
        """Of the columns of Records.terms."""
        named = [[f"{t}[{level}]" for level in levels] if levels else [t] for t, levels in (self.terms or {}).items()]
        return [name for names in named for name in names]


class RowGroups(NamedTuple):
    keys: pl.DataFrame  # a row for each
    rows: list[Ints]


def group_rows(keys: pl.DataFrame, by: list[str]) -> RowGroups:
    """The distinct values of the `by` columns in sorted order, and the rows that have each."""
    if not by:
        return RowGroups(pl.DataFrame(), [np.arange(len(keys))])
    codes = row_codes([keys[name] for name in by], len(keys))
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return RowGroups(keys.select(by)[row_of_each(codes)], rows)


def stacked(keys: pl.DataFrame, tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Each population's table, after its row of the keys if there are any."""
    return pl.concat(keys[i].join(table, how="cross") if keys.width else table for i, table in enumerate(tables))


def name_of(keys: pl.DataFrame, row: int) -> str:
    return ", ".join(f"{name} {value}" for name, value in keys.row(row, named=True).items())


def records_of(sums: Sums, toward: Toward) -> Records:
    """The sums as records, with each one's centre or its row of the design matrix."""
    luck, terms, centre = sums.counted.luck, None, None
    if toward.terms:
        columns = {text: _term(sums, text, levels) for text, levels in toward.terms.items()}
        columns |= {text: scale.trusted(columns[text], sums.samples.get(text)) for text, scale in toward.scales.items()}
        terms = np.column_stack(list(columns.values()))
    elif toward.prior:
        centre = _term(sums, toward.prior, None)
    elif toward.number is not None:
        centre = np.full(len(sums.n), toward.number)
    y, rows = np.where(sums.n > 0, sums.y, 0.0), np.asarray(sums.rows, np.float64)
    shape = np.column_stack([sums.cubes, sums.zeros, sums.negatives])
    records = Records(luck, y, sums.n, rows, sums.within, sums.counted.se is not None, terms, centre)
    records = replace(records, row_size=sums.row_size, shape=shape)
    family = records.family
    if centre is not None and len(bad := np.flatnonzero(~((family.low < centre) & (centre < family.high)))):
        what = f"For {name_of(sums.keys, int(bad[0]))}, {toward.prior}" if toward.prior else "`toward`"
        wanted = "lie between 0 and 1 (for 36%, give 0.36)" if family.bounded else family.range_rule
        message = f"{what} is {centre[bad[0]]:g}, but the prior's centre is a rate and must {wanted}."
        raise DataError(message, about="prior" if toward.prior else "toward")
    return records


def _term(sums: Sums, text: str, levels: list[str] | None) -> Floats:
    """A numeric term's means, or a text term's shares of trials with a column for each fitted level."""
    if (levels is None) != (text in sums.means):
        raise DataError(f"{text} must hold {'numbers' if levels is None else 'text, as it did in the fit'}.")
    if levels is None:
        return sums.means[text]
    given, shares = sums.shares[text]
    present = np.flatnonzero(shares.any(axis=0))
    place = {level: i for i, level in enumerate(levels)}
    if unseen := [given[i] for i in present if given[i] not in place]:
        raise DataError(
            f"The fit has no centre for {text} {listed(map(repr, unseen), 'or')}; it knows {listed(levels)}. "
            "Leave those rows out with `where`, or fit again with them."
        )
    columns = np.zeros((len(shares), len(levels)))
    columns[:, [place[given[i]] for i in present]] = shares[:, present]
    return columns


def from_groups(keys: pl.DataFrame, hierarchy: pl.DataFrame, by: list[str], nest: list[str]) -> Floats:
    """Records.group: what the innermost group of the hierarchy that was fitted says of each entity."""
    group = np.zeros((len(keys), 2))
    for depth in range(len(nest) + 1):
        level, names = hierarchy.filter(pl.col("depth") == depth), by + nest[:depth]
        places = match_rows(keys, level.select(names)) if names else np.zeros(len(keys), np.intp)
        known = places >= 0
        group[known] = level.select("lift", "doubt").to_numpy()[places[known]]
    return group
