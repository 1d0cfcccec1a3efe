"""Read validated rows of what was counted, as outcomes y of sizes n with their labels and terms."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.io.readers.source import Source
from truetalent.io.requests.columns import InMemory
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.pushdown import fetch_needed
from truetalent.io.requests.request import KnownLabels, Request, names_of, parse
from truetalent.io.requests.rows import Selection, describe_row
from truetalent.io.requests.translate import columns_of
from truetalent.io.requests.validation import RecordValidator, is_percent, scale_note
from truetalent.io.table import Table
from truetalent.language.functions import filled
from truetalent.language.graph import COLUMN, Node


@dataclass(frozen=True, kw_only=True)
class CountedRows:
    counted: Counted  # with the scale of a rate settled
    entity: list[str]  # ["row"] where each row is one
    labels: pl.DataFrame  # the entity columns, the other labels, and the terms that are text
    y: Floats  # successes, the count, or the value
    n: Floats  # trials, exposure, or the weight (1/se^2)
    numbers: dict[str, Floats]  # the other numbers and the numeric terms; dates are days since 1970
    dates: frozenset[str]
    rows: Ints
    left_out: int  # see Rows
    notes: list[str]

    def place(self, i: int) -> str:
        return describe_row(self.rows, None if self.entity == ["row"] else self.labels[self.entity[0]], i)

    def take(self, rows: Ints | Bools) -> "CountedRows":
        at = np.flatnonzero(rows) if rows.dtype == bool else rows
        numbers = {key: values[at] for key, values in self.numbers.items()}
        return replace(self, labels=self.labels[at], y=self.y[at], n=self.n[at], numbers=numbers, rows=self.rows[at])


@dataclass
class RecordsRequest:
    """A request for records. Numbers' keys start with spaces, to keep them apart from labels of the same name."""

    source: Source
    counted: Counted
    entity: list[str]
    request: Request
    outcome: str
    size: str
    numbers: dict[str, str]  # the caller's text, and its key
    terms: list[str]

    @classmethod
    def of(
        cls,
        source: Source,
        counted: Counted,
        entity: Sequence[str],
        labels: Sequence[str],
        numbers: Sequence[str],
        terms: Sequence[str],
        where: str | None,
        known: KnownLabels | None,
    ) -> "RecordsRequest":
        entity, labels, numbers, terms = map(names_of, (entity, labels, numbers, terms))
        words = [term for term in terms if term in (known or {}) or _is_text(source, parse(source, term))]
        keys = {text: f" {text}" for text in (*numbers, *terms) if text in numbers or text not in words}
        texts = list(counted.given.values())
        outcome, size = f"  {texts[0]}", f"   {texts[-1]}"
        wanted: dict[str, Node | str] = dict(zip((outcome, size), counted.nodes(source), strict=True))
        request = Request.of(
            source,
            wanted | {key: text for text, key in keys.items()},
            entity + labels + words,
            where,
            counted.remembered,
        )
        return cls(source, counted, entity, request, outcome, size, keys, terms)

    @property
    def nodes(self) -> tuple[Node, Node]:
        return self.request.numbers[self.outcome], self.request.numbers[self.size]


def _is_text(source: Source, node: Node) -> bool:
    if node.op is COLUMN:
        return source.is_text(node.label)
    return node.op is filled and InMemory(source.sample(columns_of([node]))).translator.is_text(node)


def read_counted_rows(
    source: Source,
    counted: Counted,
    entity: Sequence[str] = (),
    labels: Sequence[str] = (),
    numbers: Sequence[str] = (),
    terms: Sequence[str] = (),
    where: str | None = None,
    optional: Collection[str] = (),
    unplayed: bool = False,
    known: KnownLabels | None = None,
) -> CountedRows:
    """Rows in the user's order. A term is a label if it is text, and otherwise a number.

    `optional` are the labels, numbers and terms that may be blank; `unplayed` lets the outcome be.
    """
    records_request = RecordsRequest.of(source, counted, entity, labels, numbers, terms, where, known)
    spared = [*optional, *(f" {text}" for text in optional), *[records_request.outcome] * unplayed]
    return counted_rows(records_request, fetch_needed(source, records_request.request), spared, known)


def counted_rows(
    records_request: RecordsRequest, table: Table, optional: Collection[str] = (), known: KnownLabels | None = None
) -> CountedRows:
    counted = records_request.counted
    selection = Selection(table, records_request.request, known=known)
    if not counted.se:
        _excuse_empty_rows(records_request, selection)
    rows = selection.rows(optional)
    frame, notes = rows.frame, rows.notes
    a, b = frame[records_request.outcome].to_numpy(), frame[records_request.size].to_numpy()
    counted, percent = replace(counted, remembered=records_request.request.remembered), False
    if counted.rate and not rows.percents.intersection(columns_of(records_request.nodes[:1])):
        percent = is_percent(counted, a, b)
        counted, notes = replace(counted, percent=percent), [*notes, scale_note(counted, percent)]
    validator = RecordValidator(records_request.source, counted, records_request.nodes, rows.place)
    y, n = validator.checked(a, b, percent)
    labels = [frame[key] for key in records_request.request.labels]
    if not records_request.entity and "row" not in records_request.request.labels:
        labels.insert(0, pl.Series("row", rows.rows, pl.Int64))
    return CountedRows(
        counted=counted,
        entity=records_request.entity or ["row"],
        labels=pl.DataFrame(labels),
        y=y,
        n=n,
        numbers={text: frame[key].to_numpy() for text, key in records_request.numbers.items()},
        dates=frozenset(key.lstrip() for key in rows.dates),
        rows=rows.rows,
        left_out=rows.left_out,
        notes=[*notes, *validator.notes],
    )


def _excuse_empty_rows(records_request: RecordsRequest, selection: Selection) -> None:
    """A row of no trials has no rate, and log(trials) is no fault in it."""
    values = selection.values
    empty = (values[records_request.size] == 0).fill_null(False)
    if records_request.counted.failures:
        empty &= (values[records_request.outcome] == 0).fill_null(False)
    if not empty.any():
        return
    if records_request.counted.rate or records_request.counted.value:
        outcome = values[records_request.outcome]
        values[records_request.outcome] = outcome.set(empty & ~outcome.is_finite().fill_null(False), 0.0)
    for term in filter(records_request.numbers.__contains__, records_request.terms):
        void = (empty & ~values[records_request.numbers[term]].is_finite().fill_null(True)).to_numpy() & selection.kept
        if count := int(void.sum()):
            selection.kept = selection.kept & ~void
            rows = f"{count:,} row{'s' * (count > 1)} with no {records_request.counted.columns[1]}"
            selection.notes.append(f"Left out {rows}, for which {term} has no value.")
