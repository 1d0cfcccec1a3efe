"""Checked rows of what was counted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.inputs.checks import Checker, is_percent, scale_note
from truetalent.inputs.columns import InMemory
from truetalent.inputs.counted import Counted
from truetalent.inputs.pushing import narrowed
from truetalent.inputs.request import Known, Request, names_of, parse
from truetalent.inputs.rows import Selection, place
from truetalent.language.frames import columns_of
from truetalent.language.functions import filled
from truetalent.language.graph import COLUMN, Node
from truetalent.tables.source import Source
from truetalent.tables.table import Table

__all__ = ["Records", "names_of", "read_records"]


@dataclass(frozen=True, kw_only=True)
class Records:
    counted: Counted  # with the scale of a rate settled
    entity: list[str]  # ["row"] where each row is one
    labels: pl.DataFrame  # the entity columns, the other labels, and the terms that are text
    y: Floats  # successes, the count, or the value
    n: Floats  # trials, exposure, or the weight (1/se^2)
    numbers: dict[str, Floats]  # the other numbers and the numeric terms; dates are days since 1970
    dates: frozenset[str]
    rows: Ints
    notes: list[str]

    def place(self, i: int) -> str:
        return place(self.rows, None if self.entity == ["row"] else self.labels[self.entity[0]], i)

    def take(self, rows: Ints | Bools) -> "Records":
        at = np.flatnonzero(rows) if rows.dtype == bool else rows
        numbers = {key: values[at] for key, values in self.numbers.items()}
        return replace(self, labels=self.labels[at], y=self.y[at], n=self.n[at], numbers=numbers, rows=self.rows[at])


@dataclass
class Plan:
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
        known: Known | None,
    ) -> "Plan":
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


def read_records(
    source: Source,
    counted: Counted,
    entity: Sequence[str] = (),
    labels: Sequence[str] = (),
    numbers: Sequence[str] = (),
    terms: Sequence[str] = (),
    where: str | None = None,
    optional: Collection[str] = (),
    unplayed: bool = False,
    known: Known | None = None,
) -> Records:
    """Rows in the user's order. A term is a label if it is text, and otherwise a number.

    `optional` are the labels, numbers and terms that may be blank; `unplayed` lets the outcome be.
    """
    plan = Plan.of(source, counted, entity, labels, numbers, terms, where, known)
    spared = [*optional, *(f" {text}" for text in optional), *[plan.outcome] * unplayed]
    return records_of(plan, narrowed(source, plan.request), spared, known)


def records_of(plan: Plan, table: Table, optional: Collection[str] = (), known: Known | None = None) -> Records:
    counted = plan.counted
    selection = Selection(table, plan.request, known=known)
    if not counted.se:
        _excuse_empty_rows(plan, selection)
    rows = selection.rows(optional)
    frame, notes = rows.frame, rows.notes
    a, b = frame[plan.outcome].to_numpy(), frame[plan.size].to_numpy()
    counted, percent = replace(counted, remembered=plan.request.remembered), False
    if counted.rate and not rows.percents.intersection(columns_of(plan.nodes[:1])):
        percent = is_percent(counted, a, b)
        counted, notes = replace(counted, percent=percent), [*notes, scale_note(counted, percent)]
    checker = Checker(plan.source, counted, plan.nodes, rows.place)
    y, n = checker.checked(a, b, percent)
    labels = [frame[key] for key in plan.request.labels]
    if not plan.entity and "row" not in plan.request.labels:
        labels.insert(0, pl.Series("row", rows.rows, pl.Int64))
    return Records(
        counted=counted,
        entity=plan.entity or ["row"],
        labels=pl.DataFrame(labels),
        y=y,
        n=n,
        numbers={text: frame[key].to_numpy() for text, key in plan.numbers.items()},
        dates=frozenset(key.lstrip() for key in rows.dates),
        rows=rows.rows,
        notes=[*notes, *checker.notes],
    )


def _excuse_empty_rows(plan: Plan, selection: Selection) -> None:
    """A row of no trials has no rate, and log(trials) is no fault in it."""
    values = selection.values
    empty = (values[plan.size] == 0).fill_null(False)
    if plan.counted.failures:
        empty &= (values[plan.outcome] == 0).fill_null(False)
    if not empty.any():
        return
    if plan.counted.rate or plan.counted.value:
        outcome = values[plan.outcome]
        values[plan.outcome] = outcome.set(empty & ~outcome.is_finite().fill_null(False), 0.0)
    for term in filter(plan.numbers.__contains__, plan.terms):
        void = (empty & ~values[plan.numbers[term]].is_finite().fill_null(True)).to_numpy() & selection.kept
        if count := int(void.sum()):
            selection.kept = selection.kept & ~void
            rows = f"{count:,} row{'s' * (count > 1)} with no {plan.counted.columns[1]}"
            selection.notes.append(f"Left out {rows}, for which {term} has no value.")
