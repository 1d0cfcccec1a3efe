"""One player, one name: marks and ids come off names, and an id keeps namesakes apart."""

from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools
from truetalent.errors import listed, plural
from truetalent.io.cells.labels import Levels, label_text, match_labels, respelt
from truetalent.io.cells.spelling import folded
from truetalent.io.repair.column_roles import NAME, PLAYER, TEAM, plays

# Handedness, honours and playoff berths; and the Hall of Fame, the college tournament and roster moves, in words.
_MARKS = r"(\s*[*#+†‡]|\s(HOF|NCAA|\(([0-9]+-day [DI]L|40-man|DFA)\)))+$"
_WITH_ID = r"^([^\\]+)\\([^\\\s]+)$"
# Two to five words, the last a surname or Jr.: not C#, Disney+, Apple TV+ or Galaxy S24+.
_PROPER_NAME = r"^\p{Lu}[\p{L}.'’-]*(\s[\p{L}.'’&()-]+){0,3}\s(\p{L}[\p{L}'’-]*\p{Ll}\.?|II+|IV|[0-9]+ers)$"
_COMPARED = 10_000  # distinct labels; more are ids, which nobody types
_MOSTLY_PROPER = 0.6  # of a column's labels, for it to be taken for people or teams
_ONE_NAME_EACH = 0.9  # of the pairs of a name and an id, the share in which the id must be new; spellings can vary
_NAMESAKES = 0.1  # the most names that can have two ids, where the column is called only id


class CleanedNames(NamedTuple):
    names: pl.Series
    ids: pl.Series | None
    notes: list[str]


def clean_names(column: pl.Series, distinct: pl.Series) -> CleanedNames | None:
    """A column of players or teams without its marks and \\ids, or None if it has neither."""
    title, is_player = column.name, plays(PLAYER, column.name)
    if not (is_player or plays(NAME, title) or plays(TEAM, title)) or not distinct.str.contains(rf"{_MARKS}|\\").any():
        return None
    notes, names, ids = [], distinct, None
    left, right = (distinct.str.extract(_WITH_ID, side) for side in (1, 2))
    bare = left.str.replace(_MARKS, "").drop_nulls()
    if 2 * len(bare) > len(distinct) and (is_player or _are_proper(bare)):
        names, ids = left.fill_null(distinct), respelt(column, distinct, right)
        notes.append(
            f"In {title}, a cell such as {distinct.filter(left.is_not_null())[0]} was read as a name and an id."
        )
    bare = names.str.replace(_MARKS, "")
    marked = (bare != names) & bare.str.contains("^[^*#+]+$")
    if marked.any() and _are_marks(title, names.filter(marked), bare.filter(marked), bare):
        examples = names.filter(marked).sort()
        notes.append(
            f"Marks were taken off the end of {plural(len(examples), 'name')} in {title}, as in {examples[0]}."
        )
        names = bare.zip_with(marked, names)
    return CleanedNames(respelt(column, distinct, names), ids, notes) if notes else None


def _are_marks(title: str, written: pl.Series, bare: pl.Series, everyone: pl.Series) -> bool:
    """Whether the endings of these names are marks, as against part of them: C#, Apple News+."""
    if written.str.contains(r"^[^*#†‡]*\+$").all():
        return plays(PLAYER, title) and _are_proper(bare)
    if plays(PLAYER, title) or written.str.contains(r"\p{Ll}{2}\*|\p{Ll} NCAA$").any():  # no product's name ends so
        return True
    return _are_proper(everyone) and _are_proper(bare)


def _are_proper(names: pl.Series) -> bool:
    return names.str.contains(_PROPER_NAME).sum() > _MOSTLY_PROPER * len(names)


def similar_spellings_note(title: str, distinct: pl.Series) -> list[str]:
    """A note of labels that may be one. They are not merged, since codes and ids can differ by as little."""
    if len(distinct) > _COMPARED:
        return []
    spellings = folded(distinct.cast(pl.String))
    if spellings.drop_nulls().is_unique().all():
        return []
    alike = distinct.filter(spellings == spellings.filter(spellings.is_duplicated()).min()).sort()
    return [
        f"In {title}, labels that differ only in case, accents or punctuation were kept apart, such as "
        f"{listed(map(repr, alike), most=3)}. If they are one, spell them alike."
    ]


def identifies(ids: pl.Series, names: pl.Series) -> bool:
    """Whether these are the ids of the names, as against those of games or of rows."""
    pairs = pl.DataFrame({"name": names, "id": ids}).drop_nulls().unique()
    count, people = len(pairs), pairs["name"].n_unique()
    if pairs["id"].n_unique() < _ONE_NAME_EACH * count or not count:
        return False
    shared = pairs.filter(pl.col("name").is_duplicated())["name"].n_unique()
    if ids.name.lower() != "id":
        return 2 * shared <= people or people == 1
    # A bare id that counts up may number orders or claims, but in a table with a row for each player it is his.
    counter = ids.dtype.is_integer() and np.ptp(pairs["id"].to_numpy()) < 1.25 * len(ids) and ids.is_unique().all()
    return shared <= max(_NAMESAKES * people, 1 if people >= 3 else 0) and (plays(PLAYER, names.name) or not counter)


def disambiguate(
    names: pl.Series, whole: pl.Series, ids: pl.Series, kept: Bools, known: Levels | None, notes: list[str]
) -> pl.Series:
    """Names, with the id in brackets after any that two ids share, here or among the known labels.

    `whole` are the names in full, where `names` are surnames.
    """
    text, whole = names.cast(pl.String), whole.cast(pl.String)
    people = pl.DataFrame({"name": text, "whole": whole, "id": ids}).filter(kept).drop_nulls().unique()
    shared = people["whole"].is_duplicated()
    if known is not None:
        shared |= pl.Series(match_labels(_with_id(people["name"], people["id"]), known) >= 0)
    if not shared.any():
        return names
    twice = people["whole"].filter(shared).unique().sort()
    notes.append(f"{ids.name} tells apart those who share a name, and is shown after it: {listed(twice, most=5)}.")
    marked = whole.is_in(twice.implode()).fill_null(False) & ids.is_not_null()
    return _with_id(text, ids).zip_with(marked, text).alias(names.name)


def _with_id(names: pl.Series, ids: pl.Series) -> pl.Series:
    return names + " (" + label_text(ids) + ")"
