"""One reading of a table's sample, from which every verb's keywords are proposed."""

import re
from functools import cached_property
from typing import Any

import numpy as np

from truetalent.errors import DataError, Error, listed
from truetalent.io.readers.source import Source
from truetalent.io.repair.column_roles import FIRST_NAME, LAST_NAME, ColumnRoles
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.expressions import names_of
from truetalent.io.requests.request import Request
from truetalent.io.requests.sums import read_sums
from truetalent.io.suggesting import keys
from truetalent.io.suggesting.columns import YEARS, Column, columns_of, rows_of, sample_of
from truetalent.io.suggesting.outcomes import Outcome, outcomes
from truetalent.io.suggesting.vocabulary import IDENTIFIER

Keywords = dict[str, Any]

_OFFERED = 6  # suggestions, which is as many as anyone reads
_TRIED = 1000  # rows that each is tried on, for the faults that its score does not see
_SEVERAL = 2  # rows for each entity, on average, for rows with no size to show their luck
_FIGURE = re.compile(r"(-?[0-9]*[.,]?[0-9]+(?:,[0-9]{3})*)%?(?: [0-9]+)?")  # a heading that repeats is numbered
_SERIES = 4  # rising numbers, which are taken for headings such as ages; fewer could be a record


class Survey:
    """Each list of column names has the likeliest first."""

    def __init__(self, source: Source) -> None:
        self._sample = sample_of(source)
        self._columns = columns_of(self._sample, source.names)
        self._entities = keys.entities(self._columns)
        self._entity = next(iter(self._entities), None)
        self._times = keys.times(self._columns, self._entity)
        self._time = next(iter(self._times), None)
        self.entities, self.times = _names(self._entities), _names(self._times)
        self.numbers = [column.name for column in self._columns if column.kind in ("number", "pairs")]
        _check_headings(source.names, self.numbers)

    @cached_property
    def seasons(self) -> list[str]:
        return _names(keys.seasons(self._columns, self._time))

    @cached_property
    def ages(self) -> list[str]:
        return _names(keys.ages(self._columns, self._entity, self._time))

    @cached_property
    def labels(self) -> list[str]:
        """Names that could be shown beside an id."""
        ids = [column for column in self._entities if column.says(IDENTIFIER)]
        return _names(keys.labels(self._columns, ids[0])) if ids else []

    def regress(self) -> list[Keywords]:
        return self._suggestions[:]

    def project(self) -> list[Keywords]:
        """Those of `regress` whose entity is seen at several times."""
        when = self._when() | ({"age": self.ages[0]} if self.ages else {})
        repeated = {column.name for column in self._entities if column.repeats > 1}
        return [
            {"entity": keywords["entity"], **when, **keywords}
            for keywords in self._suggestions
            if self._time
            and repeated & {*names_of(keywords.get("entity"))}
            and self._time.name not in keywords.values()
        ]

    def rate(self) -> list[Keywords]:
        return [match | self._when() for match in keys.matches(self._columns)[:_OFFERED]]

    def _when(self) -> Keywords:
        return {keyword: names[0] for keyword, names in (("time", self.times), ("season", self.seasons)) if names}

    @cached_property
    def _suggestions(self) -> list[Keywords]:
        """Those that the sample can be read by. If a fault of the table stops them all, the verb will name it."""
        repeated = [column for column in self._entities if column.repeats >= _SEVERAL]
        found = outcomes([c for c in self._columns if c is not self._entity], next(iter(repeated), None))
        likely = [outcome for outcome in found if outcome.score > 0][: 2 * _OFFERED] or found[:2]
        proposed = [self._whose(outcome, repeated) | outcome.keywords for outcome in likely]
        readable: list[Keywords] = []
        for outcome, keywords in zip(likely, proposed, strict=True):
            if len(readable) < _OFFERED and self._reads(outcome, keywords):
                readable.append(keywords)
        return readable or proposed[:_OFFERED]

    def _whose(self, outcome: Outcome, repeated: list[Column]) -> Keywords:
        entities = [c for c in (repeated if outcome.by_row else self._entities) if c not in outcome.columns]
        if "se" in outcome.keywords:  # each estimate stands alone, unless it is one of a series
            entities = [column for column in entities if column.repeats == 1 or (self._time and column.repeats > 2)]
        if not entities:  # one career has a row for each year
            career = self._time and self._time.repeats == 1 and self._time not in outcome.columns
            return {"entity": self.times[0]} if career and not outcome.by_row and "se" not in outcome.keywords else {}
        roles = ColumnRoles(self._sample.names)
        parts = [roles.first(FIRST_NAME), roles.first(LAST_NAME)]
        return {"entity": parts if all(parts) and entities[0].name in parts else entities[0].name}

    def _reads(self, outcome: Outcome, keywords: Keywords) -> bool:
        start = int(np.isfinite(np.sum([column.values for column in outcome.columns], axis=0)).argmax())
        tried = rows_of(self._sample, np.arange(start, min(start + _TRIED, len(self._sample.rows))))
        counted = Counted(**{keyword: text for keyword, text in keywords.items() if keyword != "entity"})
        try:
            read_sums(Source(tried), Request(counted=counted, entity=names_of(keywords.get("entity"))))
        except Error:
            return False
        return True


def _names(columns: list[Column]) -> list[str]:
    return [column.name for column in columns]


def _check_headings(names: list[str], numbers: list[str]) -> None:
    """Refuse a table whose first record was taken for its headings, since any guess would leave that record out."""
    figures = {name: match[1] for name in names if (match := _FIGURE.fullmatch(name))}
    if not figures or not figures.keys() >= set(numbers):
        return
    values = np.array([float(text.replace(",", "")) for text in figures.values()])
    steps = np.diff(values)
    years = ((YEARS[0] <= values) & (values <= YEARS[1])).all()
    counting = values[0] in (0, 1) and (steps == 1).all() and len(names) == len(figures)
    even = len(steps) > 1 and (steps == steps[0]).all() and steps[0] > 0
    if not (years or counting or even or (len(values) >= _SERIES and (steps > 0).all())):
        raise DataError(
            f"The first row ({listed([name[:20] for name in names], most=5)}) looks like a record, not like headings. "
            "Put a row above it that names each column."
        )
