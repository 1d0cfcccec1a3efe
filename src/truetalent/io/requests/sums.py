"""Answer a request with each entity's sufficient statistics, added up in a lazy engine where it can."""

from contextlib import suppress
from dataclasses import replace

from truetalent.io.readers.source import Source
from truetalent.io.requests.aggregation import Sums, aggregate
from truetalent.io.requests.averages import total_notes
from truetalent.io.requests.pushdown import fetch_needed
from truetalent.io.requests.reading import RowReader
from truetalent.io.requests.request import Query, Request
from truetalent.io.requests.translate import NotPushableError
from truetalent.io.table import EngineError


def read_sums(source: Source, request: Request) -> Sums:
    """A row for each entity and combination of the request's labels."""
    sums = _added_up(Query(source, request))
    return replace(sums, notes=[*sums.notes, *total_notes(source, sums.counted, sums.y, sums.row_size)])


def _added_up(query: Query) -> Sums:
    source, request = query.source, query.request
    if source.lazy and request.counted and request.entity:
        from truetalent.io.requests.pushdown_sums import PushedSums

        with suppress(NotPushableError, EngineError):
            return PushedSums(query, source.lazy, request.counted).sums()
    return aggregate(RowReader(query, fetch_needed(query)).rows(), request.labels, request.terms)
