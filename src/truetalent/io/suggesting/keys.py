"""Which columns say whose row it is, when, and at what age; and which hold a match."""

from collections.abc import Iterable
from itertools import combinations
from math import log10, sqrt
from typing import Any, TypeVar

import numpy as np
import polars as pl

from truetalent.io.suggesting import vocabulary as v
from truetalent.io.suggesting.columns import MOST, Column

T = TypeVar("T")

FEWEST_ENTITIES = 3  # with fewer there is no league to regress toward
_PROSE = 60  # letters in a cell, on average, past which it is no name
_SERIES = 0.75  # if more rows than this repeat the sides of the one before, they are players or plays, not matches
_AGES = 10, 110


def ranked(scored: Iterable[tuple[float, T]]) -> list[T]:
    """Those with positive scores, the highest first; ties keep their order."""
    return [item for score, item in sorted(scored, key=lambda pair: -pair[0]) if score > 0]


def entities(columns: list[Column]) -> list[Column]:
    return ranked((_entity_score(column), column) for column in columns if column.distinct >= FEWEST_ENTITIES)


def _entity_score(column: Column) -> float:
    """Many labels that look like names, toward the left. A number must look like an id, or be called one."""
    named = 3 * column.says(v.ENTITY) or 2 * column.says(v.NAME) or column.says(v.GROUP)
    score = named - 2.5 * column.says(v.CIRCUMSTANCE) - 4 * (1 - column.filled) - 0.3 * sqrt(column.place)
    score += min(log10(column.distinct), 3) - (column.distinct < 5 and column.repeats > 1)
    if column.kind == "text":
        labels = column.cells.drop_nulls().unique().cast(pl.String)
        worded = np.mean(labels.str.contains(r"^\D*\p{Ll}\D*$").to_numpy())
        spaced = np.mean(labels.str.contains(r"^\D+\s\D+$").to_numpy())
        score += 2 + worded + 0.5 * spaced - 4 * (np.mean(labels.str.len_chars().to_numpy()) > _PROSE)
        return max(float(score), 0.01 * (column.filled > MOST))  # any labels will do, if there are no better
    if not column.whole or column.years or column.says(v.SEASON) or column.says(v.PERIOD):
        return 0
    alone = len(v.words_of(column.name).split()) == 1 and not column.name.endswith("s")
    if column.says(v.IDENTIFIER) or (named and (alone or column.serial)):
        return score + 0.5
    if any(map(column.says, (v.ATTRIBUTE, v.TRIALS, v.SUCCESSES, v.COUNTS, v.EXPOSURE, v.VALUE))):
        return 0
    return score if column.grouped or (column.serial and column.repeats > 2) else 0


def labels(columns: list[Column], entity: Column) -> list[Column]:
    """Columns of names that go with an entity's id."""
    return [
        column
        for column in entities(columns)
        if column is not entity
        and column.kind == "text"
        and column.distinct >= entity.distinct / 2
        and pl.DataFrame([column.cells, entity.cells]).n_unique() * MOST <= entity.distinct
    ]


def times(columns: list[Column], entity: Column | None) -> list[Column]:
    """Dates, then years, then numbered periods. What never changes for an entity, as its birth, is no time."""

    def score(column: Column) -> float:
        if column is entity or column.distinct < 2 or column.kind in ("text", "pairs") or column.says(v.BIRTH):
            return 0
        if entity and entity.repeats > 1 / MOST and column.varies_within(entity) < 1e-9:
            return 0
        named = column.says(v.SEASON) or (column.says(v.PERIOD) and column.repeats > 1)
        return 4 * (column.kind == "date") + 2 * column.years + (named and (column.whole or column.kind == "date"))

    return ranked((score(column) * column.filled, column) for column in columns)


def seasons(columns: list[Column], time: Column | None) -> list[Column]:
    """Columns that cut a finer time into spans."""

    def score(column: Column) -> float:
        if column is time or column.distinct < 2 or column.says(v.BIRTH) or column.kind == "date":
            return 0
        if time and not (column.distinct < time.distinct and time.varies_within(column) < 0.5):
            return 0
        return column.years + column.says(v.SEASON)

    return ranked((score(column), column) for column in columns)


def ages(columns: list[Column], entity: Column | None, time: Column | None) -> list[Column]:
    """What rises by one a year for each entity, or is called an age."""

    def score(column: Column) -> float:
        if column.kind != "number" or column is time or not _AGES[0] <= np.median(column.known) <= _AGES[1]:
            return 0
        keeps_pace = False
        if entity and time and entity.repeats > 1 / MOST and (time.years or time.kind == "date"):
            born = time.values / (365.25 if time.kind == "date" else 1) - column.values
            spread = pl.DataFrame({"who": entity.codes, "born": born}).drop_nans().group_by("who").agg(pl.std("born"))
            sds = spread["born"].drop_nulls().to_numpy()
            keeps_pace = len(sds) > 2 and float(np.mean(sds < 0.75)) > MOST and column.varies_within(entity) > 0.02
        return 2 * keeps_pace + column.says(v.AGE)

    return ranked((score(column), column) for column in columns)


def matches(columns: list[Column]) -> list[dict[str, Any]]:
    """Keywords for the sides of a match and its result: two columns of the same labels, which differ in each row."""
    sides = [column for column in entities(columns) if column.repeats > 1]
    pairs = (sorted(pair, key=lambda column: column.place) for pair in combinations(sides, 2))
    found: list[dict[str, Any]] = []
    for first, second in ranked((_meet(*pair), pair) for pair in pairs):
        if first.says(v.LOSER) and second.says(v.WINNER):
            first, second = second, first
        if first.says(v.WINNER) and second.says(v.LOSER):
            found.append({"winner": first.name, "loser": second.name})
            continue
        scores = _scores([column for column in columns if column not in (first, second)], first, second)
        if first.says(v.AWAY) or second.says(v.HOME):
            first, second, scores = second, first, scores[::-1]
        if scores and (scores[0].says(v.AWAY) or scores[1].says(v.HOME)):
            scores = scores[::-1]
        if not scores and (first.says(v.HOME) or second.says(v.CIRCUMSTANCE)):
            continue
        if not scores or np.mean(scores[0].values > scores[1].values) > MOST:
            found.append({"winner": first.name, "loser": second.name})
            continue
        neutral = [column.name for column in columns if column.binary and column.says(v.NEUTRAL)]
        match = {"home": first.name, "away": second.name, "scores": (scores[0].name, scores[1].name)}
        found.append(match | ({"neutral": neutral[0]} if neutral else {}))
    return found


def _meet(one: Column, other: Column) -> float:
    first, second = one.cells.cast(pl.String), other.cells.cast(pl.String)
    shared = np.mean(first.is_in(second.implode()).fill_null(False).to_numpy())
    if shared < 0.5 or (first == second).sum() > (1 - MOST) * len(first) / 5:
        return 0
    if np.mean((np.diff(one.codes) == 0) & (np.diff(other.codes) == 0)) > _SERIES:
        return 0
    return float(shared + _entity_score(one) + _entity_score(other))


def _scores(columns: list[Column], first: Column, second: Column) -> list[Column]:
    """Two columns of counts on one scale, in the table's order, spaced as the sides are or side by side."""

    def score(one: Column, other: Column) -> float:
        means = sorted([one.known.mean(), other.known.mean()])
        nested = not (one.values > other.values).any()  # as successes are within trials
        if nested or means[1] > 2 * means[0] or np.mean(one.values == other.values) > 0.7:
            return 0
        spaced = other.place - one.place in (1, second.place - first.place)
        away = sqrt(abs(one.place - first.place))
        return 1 + 2 * spaced + 2 * (one.says(v.SCORE) and other.says(v.SCORE)) - 0.4 * away

    counts = [c for c in columns if c.whole and c.measured and c.distinct > 2 and not c.says(v.ATTRIBUTE)]
    return next(iter(ranked((score(*pair), list(pair)) for pair in combinations(counts, 2))), [])
