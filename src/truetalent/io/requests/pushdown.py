"""Leave a query's filter and its choice of columns to a lazy engine, unless the table needs repair."""

from contextlib import suppress
from typing import Any

import polars as pl

from truetalent.io.repair import clues
from truetalent.io.repair.column_roles import AGE, NAME, SEASON, ColumnRoles
from truetalent.io.repair.identity import id_columns
from truetalent.io.repair.names import clean_names
from truetalent.io.repair.repaired import RepairedTable
from truetalent.io.repair.totals import has_totals
from truetalent.io.requests.columns import InEngine
from truetalent.io.requests.counted import Side
from truetalent.io.requests.request import Query
from truetalent.io.requests.translate import NUMBER, NotPushableError, ThreeValued, columns_of, number_columns
from truetalent.io.table import ROW, EngineError, Lazy, Table, collect, is_pattern

_REREAD_ROWS = 1_000_000  # up to which a filtered table is read again, for clues of totals that the filter hid


def fetch_needed(query: Query) -> RepairedTable:
    """A table that holds every row and column that the query can use, and few others."""
    if query.source.lazy:
        with suppress(EngineError, NotPushableError):
            pushdown = Pushdown(query, query.source.lazy)
            repaired = query.repair(pushdown.fetch(), pushdown.first)
            if pushdown.filtered:
                pushdown.check_unfiltered()
            if query.request.every_row:
                return repaired
            if not repaired.suspect:
                pushdown.search_first_rows(len(repaired.table.rows))
                return repaired
    return query.repair(query.source.table)


class Pushdown:
    """A query in a lazy engine. It raises NotPushableError or EngineError where the table has to be read in memory."""

    def __init__(self, query: Query, lazy: Lazy) -> None:
        self.query, self.lazy, self.lib = query, lazy, lazy.lib
        self.roles, labels = ColumnRoles(lazy.header.names), query.label_columns
        # Repair needs the columns that would call a row a total, and those that tell namesakes apart.
        self.watched = self.roles.watched(labels, query.columns)
        if any(map(is_pattern, (*query.columns, *self.watched))):
            raise NotPushableError
        self.first = self._head(clues.FIRST_ROWS)
        self.ids = [column for name in labels for column in id_columns(self.first, self.roles, name, query.columns)]
        one_season = self.roles.person in labels and not self.roles.all(SEASON)
        self.ages = self.roles.all(AGE)[:1] if one_season else []
        needed = {*query.columns, *self.watched, *self.ids, *self.ages}
        self.names = [name for name in self.roles.names if name in needed]
        numeric = number_columns([*query.numbers.values(), *filter(None, [query.where])])
        self.engine = InEngine(lazy, self.names, [name for name in numeric if name not in (*labels, *self.watched)])
        self.filtered = False  # whether the engine leaves rows out
        self.fetched = self.names if lazy.first_row is None else [*self.names, ROW]

    def _head(self, height: int) -> Table:
        """The first rows of the columns that repair examines; of the used ones alone, if another is broken."""
        lazy, names = self.lazy, [name for name in self.roles.examined(self.query.columns) if not is_pattern(name)]
        if lazy.untyped and height == clues.FIRST_ROWS:
            return lazy.sample(names).head(height, names)  # it has them already
        try:
            return lazy.collected(lazy.scan(()).select(*names).head(height))
        except EngineError:
            return lazy.sample([name for name in names if name in (*self.query.columns, *self.watched)])

    def search_first_rows(self, height: int) -> None:
        """Give up if they hold totals. Where the engine met few rows, they may be the whole table."""
        more = len(self.first.rows) == clues.FIRST_ROWS and height <= clues.SEARCHED_ROWS
        if has_totals(self._head(clues.SEARCHED_ROWS) if more else self.first, self.query.uses):
            raise NotPushableError

    def check_unfiltered(self) -> None:
        """Give up where rows that fail the filter would change the reading of the rest, as they do in memory."""
        frame, lib, uses = self.engine.frame, self.lib, self.query.uses
        schema = frame.collect_schema()
        for name in number_columns(self.query.numbers.values()):
            if schema[name] == lib.String and self.engine.kind(name) == NUMBER:
                lost = lib.col(name).count() - lib.col(name).cast(lib.Float64).count()  # where the cast is not strict
                if collect(frame.select(lost)).item():
                    raise NotPushableError
        if uses.measured and not set(uses.filtered) <= set(self.roles.all(SEASON)):  # a season keeps its totals whole
            names = dict.fromkeys([*uses.labels[:1], *uses.measured[:2]])
            whole = self.lazy.collected(frame.select(*names).head(_REREAD_ROWS + 1))
            if clues.SEARCHED_ROWS < len(whole.rows) <= _REREAD_ROWS and clues.rows_betray_totals(whole, uses):
                raise NotPushableError

    def condition(self) -> ThreeValued:
        """The filter as the engine can judge it. Marks are taken off names in memory, so it cannot judge those."""
        where, roles = self.query.where, self.roles
        if where is None or not where.rowwise:
            raise NotPushableError
        for name in set(columns_of([where])) & {roles.person, *roles.teams, *roles.all(NAME)}:
            if len(self.engine.sample.distinct(name)):
                if name == roles.person:
                    raise NotPushableError
                every = self.lazy.distinct(name)
                if clean_names(every.labels(name), every.distinct(name)):
                    raise NotPushableError
        return self.engine.translator.condition(where)

    def _wanted(self) -> Any:
        """The rows that may pass the filter, and any that show a rate to be per cent.

        A column that needs reading is read whole, so then no row is left behind.
        """
        query, wanted = self.query, ~self.condition().fails
        for name in number_columns(query.numbers.values()):
            self.engine.number(name)
        if query.request.counted and query.request.counted.rate:
            return wanted | (self.engine.translator.number(query.numbers[Side.OUTCOME]) > 1).fill_null(False)
        return wanted

    def fetch(self) -> Table:
        """The rows that may pass the filter. Undecided ones come too, to be counted in the notes."""
        frame, spare = self.lazy.numbered(self.engine.frame), self.lazy.spare
        with suppress(NotPushableError):
            wanted = self._wanted()
            frame, self.filtered = frame.filter(wanted | ~self.lib.col(spare).is_null() if spare else wanted), True
        table = self.lazy.table(frame.select(*self.fetched, *filter(None, [spare])))
        if spare and not _all_data(pl.DataFrame([table.column(name) for name in (*self.names, spare)])):
            raise NotPushableError
        if not len(table.rows):
            return self.lazy.sample(self.names)  # no row of it passes either, and it can explain why
        return table


def _all_data(cells: pl.DataFrame) -> bool:
    """Whether no line of a text file was blank, too long, or the header again."""
    *used, spare = cells.get_columns()
    if spare.null_count() < len(spare):
        return False
    if all(column.has_nulls() for column in used) and cells.select(pl.all_horizontal(pl.all().is_null()).any()).item():
        return False
    return any(column.dtype != pl.String for column in used) or not (used[0] == used[0].name).any()
