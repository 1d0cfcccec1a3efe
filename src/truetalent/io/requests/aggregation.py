"""Add up rows into each entity's sufficient statistics: totals, the sum of squares within, and means of terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.errors import DataError
from truetalent.io.cells.labels import row_codes, row_of_each
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.ratios import sample_key
from truetalent.io.requests.rows import Rows

MAX_SHARES = 200_000_000  # entities times the levels of a text term
_TINY = 1e-300  # makes 0/0 into 0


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
    all_rows: Floats  # and how many there are, with n of 0 too
    products: Floats  # the sum of n y
    within: Floats  # the sum of n (x - mean x)^2, where x is a row's rate or value
    row_size: Floats  # the mean of n over the rows, weighted by n
    cubes: Floats  # the sum of n^2 (x - mean x)^3, or 0 for successes
    zeros: Floats  # how many of the rows have a value of 0, or 0 for successes and counts
    negatives: Floats  # likewise below 0
    means: dict[str, Floats]  # of each numeric term, weighted by n; a plain mean where n is 0
    samples: dict[str, Floats]  # of each that is a ratio: its denominators' total. Its mean is weighted by those
    shares: dict[str, Shares]  # of each text term
    notes: list[str]

    def take(self, entities: Ints | Bools) -> "Sums":
        at = np.flatnonzero(entities) if entities.dtype == bool else entities
        return replace(
            self,
            keys=self.keys[at],
            means={term: values[at] for term, values in self.means.items()},
            samples={term: values[at] for term, values in self.samples.items()},
            shares={term: Shares(levels, shares[at]) for term, (levels, shares) in self.shares.items()},
            **{
                name: getattr(self, name)[at]
                for name in (
                    "y",
                    "n",
                    "rows",
                    "all_rows",
                    "products",
                    "within",
                    "row_size",
                    "cubes",
                    "zeros",
                    "negatives",
                )
            },
        )


def additive_statistics(counted: Counted, y: Any, n: Any, centre: float = 0.0) -> dict[str, Any]:
    """What a row adds to each total behind Sums, from arrays or from a lazy engine's expressions.

    A value is totalled by its weight, and about a `centre` so that its powers do not cancel.
    """
    totals = {"rows": n > 0}
    if counted.value:
        totals |= {"zeros": (y == 0) & (n > 0), "negatives": (y < 0) & (n > 0)}
        y = n * (y - centre)
    totals |= {"y": y, "n": n, "nn": n * n, "ny": n * y}
    if counted.value or counted.count:
        totals |= {"yy": y * y, "yyy/n": y * y * y / (n + _TINY)}
    return totals


class PartialSums(NamedTuple):
    """Rows, or groups of rows that an engine has already added up."""

    labels: pl.DataFrame
    totals: dict[str, Any]  # see additive_statistics
    x: Floats  # the rate or mean value; anything finite where n is 0
    within: Floats | float
    row_count: Floats | float  # how many rows, those with no trials too
    means: Mapping[str, Floats]
    samples: Mapping[str, Floats]


def aggregate(rows: Rows, labels: Sequence[str] = (), terms: Sequence[str] = ()) -> Sums:
    """A row for each entity and combination of `labels`."""
    y, n = rows.y, rows.n
    x = y if rows.counted.value else np.divide(y, n, out=np.zeros(len(n)), where=n > 0)
    means = {term: rows.numbers[term] for term in terms if term in rows.numbers}
    samples = {term: rows.numbers[sample_key(term)] for term in means if sample_key(term) in rows.numbers}
    parts = PartialSums(rows.labels, additive_statistics(rows.counted, y, n), x, 0.0, 1.0, means, samples)
    return merge_sums(parts, rows.counted, rows.entity, labels, terms, rows.notes)


def merge_sums(
    parts: PartialSums,
    counted: Counted,
    entity: list[str],
    labels: Sequence[str],
    terms: Sequence[str],
    notes: list[str],
) -> Sums:
    """Pool the parts that share their keys. Sums of squares pool as in an analysis of variance: within plus between."""
    keys = [parts.labels[name] for name in dict.fromkeys([*entity, *labels])]
    group = row_codes(keys, len(parts.x))
    first = row_of_each(group)
    count = len(first)

    def total(values: Any) -> Floats:
        return np.bincount(group, values, count).astype(np.float64, copy=False)

    def mean(values: Floats) -> Floats:
        # About one of the entity's own values, so that a constant comes back exactly.
        return values[first] + total(share * (values - values[first][group]))

    totals, sizes = {name: total(values) for name, values in parts.totals.items()}, parts.totals["n"]
    weight = np.where(totals["n"][group] > 0, sizes, parts.row_count)
    share = weight / total(weight)[group]
    x = mean(parts.x)
    n, none = totals["n"], np.zeros(count)
    cubes, about = none, totals["y"] / (n + _TINY)
    if "yy" in totals:
        cubes = totals["yyy/n"] - about * (3 * totals["yy"] - about * (3 * totals["ny"] - about * totals["nn"]))
    samples = {term: total(sample) for term, sample in parts.samples.items()}
    ratios = {term: total(parts.means[term] * own) / (samples[term] + _TINY) for term, own in parts.samples.items()}
    return Sums(
        y=np.where(n > 0, x, np.nan) if counted.value else totals["y"],
        n=n,
        rows=totals["rows"],
        all_rows=total(parts.row_count) if np.ndim(parts.row_count) else total(None),
        products=totals["ny"],
        row_size=totals["nn"] / (n + _TINY),
        cubes=cubes,
        zeros=totals.get("zeros", none),
        negatives=totals.get("negatives", none),
        counted=counted,
        entity=entity,
        keys=pl.DataFrame([column.gather(first) for column in keys]),
        within=total(parts.within + sizes * (parts.x - x[group]) ** 2),
        means={term: mean(parts.means[term]) for term in terms if term in parts.means} | ratios,
        samples=samples,
        shares={term: _shares(parts.labels[term], group, count, share) for term in terms if term not in parts.means},
        notes=list(notes),
    )


def _shares(column: pl.Series, group: Ints, count: int, share: Floats) -> Shares:
    """Each group's share of trials at each level of a text term."""
    text = column.cast(pl.String).fill_null("")
    levels = text.unique().sort().to_list()
    if count * len(levels) > MAX_SHARES:
        raise DataError(
            f"{column.name} has {len(levels):,} levels, and with {count:,} entities that passes the limit of "
            f"{MAX_SHARES:,} pairs. Use a term with fewer levels, or a group effect in fit."
        )
    shares = np.bincount(group * len(levels) + row_codes([text], len(text)), share, count * len(levels))
    return Shares(levels, shares.astype(np.float64, copy=False).reshape(count, len(levels)))
