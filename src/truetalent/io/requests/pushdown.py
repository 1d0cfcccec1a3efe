"""Push a request's filter and choice of columns down to a lazy engine, falling back to memory if the table is not
plain.
"""

from contextlib import suppress

import polars as pl

from truetalent.io.readers.source import Source
from truetalent.io.repair.column_roles import AGE, NAME, SEASON, ColumnRoles
from truetalent.io.repair.entities import Entities
from truetalent.io.repair.names import clean_names
from truetalent.io.requests.columns import InEngine
from truetalent.io.requests.request import Request
from truetalent.io.requests.translate import NotPushableError, ThreeValued, number_columns
from truetalent.io.table import ROW, EngineError, Lazy, Table, is_pattern


def fetch_needed(source: Source, request: Request) -> Table:
    """A table that holds every row and column that the request can use, and few others."""
    if not source.lazy:
        return source.table
    names = needed_columns(source.lazy, request)
    with suppress(EngineError, NotPushableError):
        table = _fetched(source.lazy, request, names)
        if not Entities(table, request.label_columns, request.columns).suspect:
            return table
    return source.table


def needed_columns(lazy: Lazy, request: Request) -> list[str]:
    """The columns that the request uses, and those that say which rows are entities, in the table's own order."""
    roles = ColumnRoles(lazy.header.names)
    labels = request.label_columns
    names = {*request.columns, *watched_columns(lazy, request), *map(roles.id_of, labels), *ages_asked(roles, labels)}
    return [name for name in roles.names if name in names]


def ages_asked(roles: ColumnRoles, labels: list[str]) -> list[str]:
    """In a table of one season, two ages for one name suggest two people."""
    return roles.all(AGE)[:1] if roles.person in labels and not roles.all(SEASON) else []


def watched_columns(lazy: Lazy, request: Request) -> list[str]:
    return ColumnRoles(lazy.header.names).watched(request.label_columns, request.columns)


def engine_for(lazy: Lazy, request: Request, names: list[str]) -> InEngine:
    if any(map(is_pattern, names)):
        raise NotPushableError
    roots = [*request.numbers.values(), *filter(None, [request.where])]
    others = {*request.label_columns, *watched_columns(lazy, request)}
    return InEngine(lazy, names, [name for name in number_columns(roots) if name not in others])


def pushed_filter(engine: InEngine, lazy: Lazy, request: Request) -> ThreeValued:
    """The filter as the engine can judge it. Marks are taken off names in memory, so it cannot judge those."""
    if request.where is None or not request.where.rowwise:
        raise NotPushableError
    roles = ColumnRoles(lazy.header.names)
    for name in set(request.filter_columns) & {roles.person, *roles.teams, *roles.all(NAME)}:
        if len(engine.sample.distinct(name)):
            if name == roles.person:
                raise NotPushableError
            every = lazy.distinct(name)
            if clean_names(every.labels(name), every.distinct(name)):
                raise NotPushableError
    return engine.translator.condition(request.where)


def _fetched(lazy: Lazy, request: Request, names: list[str]) -> Table:
    engine = engine_for(lazy, request, names)
    frame = lazy.numbered(engine.frame)
    columns = [*names, *[ROW] * (lazy.first_row is not None), *filter(None, [lazy.spare])]
    with suppress(NotPushableError):
        # Undecided rows come too, to be counted in the notes.
        wanted = ~pushed_filter(engine, lazy, request).fails
        frame = frame.filter(wanted | ~lazy.lib.col(lazy.spare).is_null() if lazy.spare else wanted)
    table = lazy.table(frame.select(*columns))
    if lazy.spare and not _all_data(pl.DataFrame([table.column(name) for name in (*names, lazy.spare)])):
        raise NotPushableError
    if not len(table.rows):
        return lazy.sample(names)  # no row of it passes either, and it can explain why
    return table


def _all_data(cells: pl.DataFrame) -> bool:
    """Whether no line of a text file was blank, too long, or the header again."""
    *used, spare = cells.get_columns()
    if spare.null_count() < len(spare):
        return False
    if all(column.has_nulls() for column in used) and cells.select(pl.all_horizontal(pl.all().is_null()).any()).item():
        return False
    return any(column.dtype != pl.String for column in used) or not (used[0] == used[0].name).any()
