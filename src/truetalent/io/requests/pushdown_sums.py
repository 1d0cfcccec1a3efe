"""Filtering, checking and adding up inside a lazy engine, so that only a row for each entity comes back.

The engine only tells plainly good rows from the rest. Those are explained, or refused, by the checks in memory.
"""

import operator
import re
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from truetalent.errors import DataError
from truetalent.io.cells.labels import spelt_as
from truetalent.io.cells.numbers import is_text_column
from truetalent.io.repair.column_roles import ColumnRoles
from truetalent.io.repair.entities import Entities
from truetalent.io.repair.names import identifies
from truetalent.io.repair.summaries import CERTAIN, SUMMARY
from truetalent.io.repair.trades import TOTAL_TEAM
from truetalent.io.requests.aggregation import PartialSums, Sums, merge_sums
from truetalent.io.requests.columns import InMemory
from truetalent.io.requests.pushdown import ages_asked, engine_for, needed_columns, pushed_filter, watched_columns
from truetalent.io.requests.records import RecordsRequest, counted_rows
from truetalent.io.requests.request import KnownLabels
from truetalent.io.requests.rows import as_labels, blanks_note, undecided_note
from truetalent.io.requests.translate import NotPushableError, columns_of
from truetalent.io.requests.validation import MAX_COUNT, MAX_VALUE, is_percent, scale_note
from truetalent.io.table import ROW, Lazy, Table, collect, grouped_sums
from truetalent.language.graph import COLUMN

# Up to this many rows, a label such as Total sends the table to memory. Past it, the engine is asked for evidence.
FEW_ROWS = 5_000_000
_EXAMPLES = 10_000
_DOUBTFUL_TEAM = f"{SUMMARY}|{TOTAL_TEAM.removeprefix('(?i)')}"


class PushedSums:
    """Raises NotPushableError or EngineError where the table has to be read in memory."""

    def __init__(self, records_request: RecordsRequest, lazy: Lazy) -> None:
        self.records_request, self.lazy, self.lib, self.counted = (
            records_request,
            lazy,
            lazy.lib,
            records_request.counted,
        )
        self.request, self.roles, self.notes = (
            records_request.request,
            ColumnRoles(lazy.header.names),
            [*lazy.notes, *records_request.request.notes],
        )
        labels = self.request.label_columns
        ids = {name: column for name in labels if (column := self.roles.id_of(name))}
        self.names = needed_columns(lazy, self.request)
        self.engine = engine = engine_for(lazy, self.request, self.names)
        ages = [] if ids else ages_asked(self.roles, labels)
        self.keys = {name: self.lib.col(name) for name in dict.fromkeys([*labels, *self._ids(ids), *ages])}
        for text, node in self.request.labels.items():
            if node.op is not COLUMN:
                if engine.translator.is_text(node) or not node.rowwise:
                    raise NotPushableError
                self.keys[text] = engine.translator.number(node)
        self.values = {key: self.lib.col(f"truetalent {i}") for i, key in enumerate(self.request.numbers)}
        self.undecided = self.lib.col("truetalent undecided")
        self.frame = self._prepared(engine.frame)
        self._formulas()

    def _prepared(self, frame: Any) -> Any:
        """Without the rows that fail the filter, and with a column for each number."""
        undecided = self.lib.lit(False)
        if self.request.where:
            truth = pushed_filter(self.engine, self.lazy, self.request)
            frame, undecided = frame.filter(~truth.fails), ~truth.holds
        numbers = map(self.engine.translator.number, self.request.numbers.values())
        named = [number.alias(f"truetalent {i}") for i, number in enumerate(numbers)]
        return frame.with_columns(*named, undecided.alias("truetalent undecided"))

    def _ids(self, ids: dict[str, str]) -> list[str]:
        sample, found = self.engine.sample, []
        for name, column in ids.items():
            bare = column.lower() == "id"
            if is_text_column(sample.labels(name)) and (
                not bare or identifies(sample.labels(column), sample.labels(name))
            ):
                if bare and sample.labels(column).is_unique().all():
                    raise NotPushableError  # it may yet prove to number the rows
                found.append(column)
        return found

    def _formulas(self) -> None:
        """y, n and x for each row, and whether the row is blank or plainly good."""
        lib, counted, records_request = self.lib, self.counted, self.records_request
        a, b = self.values[records_request.outcome], self.values[records_request.size]
        if counted.rate or counted.weight:
            a = self.values[records_request.outcome] = lib.when((b == 0) & a.is_null()).then(0.0).otherwise(a)
        y, n, self.centre = a, b, 0.0
        if counted.value:
            good = (a.abs() <= MAX_VALUE) & b.is_between(MAX_VALUE**-0.5 if counted.se else 0, MAX_VALUE)
            n = 1 / (b * b) if counted.se else b
            # Squares are taken about a typical value, so that they do not cancel.
            typical = InMemory(self.engine.sample).numbers(records_request.nodes[0])
            self.centre = float(typical.filter(typical.is_finite()).median() or 0)  # type: ignore[arg-type]
            y = n * (a - self.centre)
        elif counted.count:
            good = _whole(a) & b.is_between(0, MAX_VALUE) & ((b > 0) | (a == 0))
        elif counted.rate:
            scale = 100 if self._is_percent(a, b) else 1
            good, y = a.is_between(0, scale) & _whole(b), (a * b / scale + 0.5).floor()
        elif counted.failures:
            good, n = _whole(a) & _whole(b), a + b
        else:
            good = (a >= 0) & (a <= b) & (a.floor() == a) & _whole(b)
        self.terms = {text: self.values[key] for text, key in records_request.numbers.items()}
        self.good = reduce(operator.and_, [term.is_finite() for term in self.terms.values()], good & ~self.undecided)
        self.good = self.good.fill_null(False)
        self.y, self.n = y, n

    def _is_percent(self, rate: Any, trials: Any) -> bool:
        frame = self.frame.filter(~self.undecided & (rate > 0) & (trials > 0)).select(a=rate, b=trials)
        seen = collect(frame.head(_EXAMPLES))
        if not (seen["a"] > 1).any():
            seen = pl.concat([collect(frame.filter(self.lib.col("a") > 1).head(_EXAMPLES // 2)), seen])
        percent = is_percent(self.counted, seen["a"].to_numpy(), seen["b"].to_numpy())
        self.counted = replace(self.counted, percent=percent)
        self.notes.append(scale_note(self.counted, percent))
        return percent

    def sums(self, labels: list[str], known: KnownLabels | None) -> Sums:
        groups = self._added(self.frame)
        height = int(groups["\0height"].sum())
        if not height:
            counted_rows(self.records_request, self.engine.sample)  # refuses, and says why
            raise NotPushableError
        table = Table.of(groups, self.lazy.untyped)
        entities = Entities(table, self.request.label_columns, self.request.columns)
        if groups["\0doubt"].sum() or entities.suspect:
            self._check_suspects(entities, height)
        if groups["\0good"].sum() < height:
            self._explain(height)
            groups = self._added(self.frame.filter(self.good))
            table = Table.of(groups, self.lazy.untyped)
            entities = Entities(table, self.request.label_columns, self.request.columns)
        self.notes += entities.notes
        found = []
        for text, node in self.request.labels.items():
            if node.op is COLUMN:
                column = entities.apart(node.label, None, (known or {}).get(text), self.notes)
            else:
                column = as_labels(groups[text], self.engine.translator.value(node).kind)
            found.append((spelt_as(column, known[text]) if known and text in known else column).alias(text))
        keys, groups = self._named(pl.DataFrame(found), groups)
        return merge_sums(
            self._cells(keys, groups),
            self.counted,
            self.records_request.entity,
            labels,
            self.records_request.terms,
            self.notes,
        )

    def _added(self, frame: Any) -> pl.DataFrame:
        lib, y, n = self.lib, self.y, self.n
        parts = {"y": y, "n": n, "rows": (n > 0).cast(lib.Int32), "n_squared": n * n}
        parts |= {"squares": y * y / lib.when(n > 0).then(n).otherwise(1.0)}
        parts |= {"good": self.good.cast(lib.Int32), "doubt": self._suspect_rows().cast(lib.Int32)}
        for i, term in enumerate(self.terms.values()):
            parts |= {f"weighted{i}": term * n, f"plain{i}": term}
        keys = {f"key{i}": expr for i, expr in enumerate(self.keys.values())}
        parts["height"] = lib.lit(1, lib.Int64)
        added = grouped_sums(frame.select(**keys, **parts), lib, list(keys), list(parts))
        sums = pl.exclude(*keys).cast(pl.Float64).name.prefix("\0")
        return added.select(*keys, sums).rename(dict(zip(keys, self.keys, strict=True)))

    def _suspect_rows(self) -> Any:
        """Rows that may be totals by a column that is not among the keys, or that have too many cells."""
        flags = [~self.lib.col(self.lazy.spare).is_null()] if self.lazy.spare else []
        sample = self.engine.sample
        for i, name in enumerate(
            name for name in watched_columns(self.lazy, self.request) if len(sample.distinct(name))
        ):
            if name not in self.keys:
                flags.append(self._matches(name, _DOUBTFUL_TEAM if name in self.roles.teams else SUMMARY))
                if i == 0 and 10 * sample.labels(name).null_count() <= max(20, len(sample.rows)):
                    flags.append(self.lib.col(name).is_null())  # a total may have no name
        return reduce(operator.or_, flags, self.lib.lit(False))

    def _matches(self, name: str, pattern: str) -> Any:
        pattern = re.sub(r"(?<!\\)\((?!\?)", "(?:", pattern)  # Dask warns of groups that capture
        return self.lib.col(name).cast(self.lib.String).str.contains(pattern).fill_null(False)

    def _check_suspects(self, entities: Entities, height: int) -> None:
        """Go on only if the table is large and its doubtful rows prove ordinary: a team called TOT, a shop Total."""
        if height <= FEW_ROWS:
            raise NotPushableError
        trials = entities.table.column("\0n")
        for name, words in entities.candidates.items():
            theirs = trials.filter(entities.table.labels(name).cast(pl.String).is_in(words.implode())).sum()
            if float(theirs) > 0.3 * float(trials.sum()) or words.str.contains(CERTAIN).any():
                raise NotPushableError  # true totals hold half of all the trials
        teams = [self._matches(team, TOTAL_TEAM) for team in self.roles.teams if team in self.keys]
        whole, doubtful = self.lazy.scan(()), reduce(operator.or_, teams, self._suspect_rows())
        who = self.roles.person or self.request.label_columns[0]
        examples = collect(whole.filter(doubtful).head(_EXAMPLES))
        if self.lazy.spare and examples[self.lazy.spare].is_not_null().any():
            raise NotPushableError
        if len(people := examples[who].drop_nulls().unique().sort().head(200)):
            rows = self.lazy.table(whole.filter(self.lib.col(who).is_in(people.to_list())).head(FEW_ROWS))
            again = Entities(rows, self.request.label_columns, self.request.columns)
            if again.trades or not again.without_summaries(np.ones(len(rows.rows), bool), []).all():
                raise NotPushableError

    def _explain(self, height: int) -> None:
        """Note the rows that are blank, and refuse the first that is impossible."""
        lib, translator = self.lib, self.engine.translator
        inputs = {name: translator.blank(name) for name in columns_of(self.request.numbers.values())}
        unknown = reduce(operator.or_, [value.is_null() for value in self.values.values()])
        blank = ~self.undecided & unknown & reduce(operator.or_, inputs.values(), lib.lit(False))
        bad = ~self.good & ~blank & ~self.undecided
        flags = [bad, self.undecided, blank, *(blank & null for null in inputs.values())]
        counts = self.frame.with_columns(**{f"flag {i}": flag.cast(lib.Int64) for i, flag in enumerate(flags)})
        totals = collect(counts.select(lib.col(*(f"flag {i}" for i in range(len(flags)))).sum()))
        wrong, undecided, blanks, *by_column = map(int, totals.row(0))
        if wrong:
            frame = self._prepared(self.lazy.numbered(self.engine.frame)).filter(bad)
            examples = frame.select(*self.names, *[ROW] * (self.lazy.first_row is not None)).head(1)
            if height > FEW_ROWS and not self.counted.rate:  # one row cannot show the scale of a rate
                table = self.lazy.table(examples)
                counted_rows(
                    self.records_request, table if self.lazy.first_row else replace(table, rows=table.rows * 0)
                )
            raise NotPushableError
        if undecided:
            self.notes.append(undecided_note(undecided))
        if blanks:
            self.notes.append(
                blanks_note(blanks, height - undecided, dict(zip(inputs, by_column, strict=True)), [*inputs])
            )

    def _named(self, keys: pl.DataFrame, groups: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Without the groups that have a blank label."""
        heights = groups["\0height"]
        blanks = {column.name: int(heights.filter(column.is_null()).sum()) for column in keys}
        if any(blanks.values()):
            named = reduce(operator.and_, [column.is_not_null() for column in keys])
            self.notes.append(blanks_note(int(heights.filter(~named).sum()), int(heights.sum()), blanks, []))
            keys, groups = keys.filter(named), groups.filter(named)
        if not len(keys):
            raise DataError(" ".join(["No row is left to use.", *self.notes]))
        return keys, groups

    def _cells(self, keys: pl.DataFrame, groups: pl.DataFrame) -> PartialSums:
        part = {column.name[1:]: column.to_numpy() for column in groups if column.name.startswith("\0")}
        y, n, rows, height = part["y"], part["n"], part["rows"], part["height"]
        x = np.divide(y, n, out=np.zeros(len(n)), where=n > 0)
        within = part["squares"] - x * y
        within[within <= 1e-13 * part["squares"]] = 0  # rounding error, where an entity's rows are all alike
        means = {
            term: np.divide(part[f"weighted{i}"], n, out=part[f"plain{i}"] / height, where=n > 0)
            for i, term in enumerate(self.terms)
        }
        return PartialSums(keys, y, n, x + self.centre, rows, within, part["n_squared"], height, means)


def _whole(x: Any) -> Any:
    return x.is_between(0, MAX_COUNT) & (x.floor() == x)
