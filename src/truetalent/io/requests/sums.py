"""Read each entity's sufficient statistics, aggregated in a lazy engine where it can, and otherwise in memory."""

from collections.abc import Sequence
from contextlib import suppress

from truetalent.io.readers.source import Source
from truetalent.io.requests.aggregation import Sums, aggregate
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.pushdown import fetch_needed
from truetalent.io.requests.records import RecordsRequest, counted_rows
from truetalent.io.requests.request import KnownLabels, names_of
from truetalent.io.requests.translate import NotPushableError
from truetalent.io.table import EngineError


def read_sums(
    source: Source,
    counted: Counted,
    entity: Sequence[str] = (),
    labels: Sequence[str] = (),
    terms: Sequence[str] = (),
    where: str | None = None,
    known: KnownLabels | None = None,
) -> Sums:
    """A row for each entity and combination of `labels`. A lazy engine does the work where it can."""
    records_request = RecordsRequest.of(source, counted, entity, labels, (), terms, where, known)
    if source.lazy and records_request.entity:
        from truetalent.io.requests.pushdown_sums import PushedSums

        with suppress(NotPushableError, EngineError):
            return PushedSums(records_request, source.lazy).sums(names_of(labels), known)
    return aggregate(
        counted_rows(records_request, fetch_needed(source, records_request.request), known=known), labels, terms
    )
