"""Read several statistics from one table, which is repaired, filtered and labelled only once."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from truetalent.arrays import Bools
from truetalent.errors import listed, prefixed
from truetalent.io.readers.source import Source
from truetalent.io.repair.repaired import RepairedTable
from truetalent.io.requests.columns import InMemory
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.pushdown import fetch_needed
from truetalent.io.requests.reading import RowReader
from truetalent.io.requests.request import Query, Request
from truetalent.io.requests.rows import Rows
from truetalent.io.requests.selection import Selection


class _StatReader(RowReader):
    """One statistic, in rows that have been chosen already. Its cells may be blank."""

    def __init__(self, query: Query, repaired: RepairedTable, kept: Bools) -> None:
        Selection.__init__(self, query, repaired)
        self.request, self.table, self.passing, self.kept = query.request, repaired.table, kept, kept
        self.cells, self.labels, self.notes = InMemory(self.table, kept, query.remembered), pl.DataFrame(), []
        self.numbers = {key: self.cells.numbers(node) for key, node in query.numbers.items()}
        self._check_cells(self.cells, kept)


def read_stats(
    source: Source, request: Request, stats: Mapping[str, Counted], beside: Mapping[str, str]
) -> tuple[Rows, dict[str, Rows]]:
    """The rows that a request without `counted` gives, and the same rows with each statistic's y and n.

    Both are NaN where either is blank, and the row still counts for the other statistics. `beside` gives some
    statistics a further number, which may be blank too.
    """
    queries = {}
    for name, counted in stats.items():
        further = [beside[name]] if name in beside else []
        with prefixed(name):
            queries[name] = Query(source, Request(counted=counted, numbers=further, every_row=True, unexposed=True))
    # Totals are looked for in the first few numbers. So trials go first, and a prior, which adds up to nothing, last.
    asked = [item for query in queries.values() for item in reversed(query.numbers.items())]
    nodes = [node for key, node in sorted(asked, key=lambda item: isinstance(item[0], str)) if node.rowwise]
    repaired = fetch_needed(Query(source, replace(request, numbers=[*dict.fromkeys(nodes), *request.numbers])))
    reader = RowReader(Query(source, request), repaired)
    shared, each, notes = reader.rows(), {}, []
    for name, query in queries.items():
        own = _StatReader(query, repaired, reader.kept).rows()
        blank, numbers = np.isnan(own.y + own.n) & (own.n != 0), shared.numbers | own.numbers
        y, n = (np.where(blank, np.nan, np.nan_to_num(x)) for x in (own.y, own.n))
        each[name] = replace(shared, request=replace(request, counted=own.counted), y=y, n=n, numbers=numbers)
        notes += own.notes
    return replace(shared, notes=list(dict.fromkeys([*shared.notes, *notes, *_blank_notes(each)]))), each


def _blank_notes(each: Mapping[str, Rows]) -> list[str]:
    blanks = np.array([np.isnan(rows.y) for rows in each.values()])
    counts = blanks[:, ~blanks.all(axis=0)].sum(axis=1)
    if not counts.any():
        return []
    named = listed(f"{name} ({count:,})" for name, count in zip(each, counts, strict=True) if count)
    return [
        f"Some rows are blank for {named}, and count only for the other statistics. "
        "If a blank means zero, write fill(column, 0)."
    ]
