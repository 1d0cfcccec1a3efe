"""Take marks and ids off names, and note the labels that are spelt almost alike."""

from typing import NamedTuple

import polars as pl

from truetalent.errors import listed, plural
from truetalent.io.cells.labels import respelt
from truetalent.io.cells.spelling import folded, surely_differ
from truetalent.io.repair.column_roles import NAME, PLAYER, TEAM, plays

# Handedness, honours and playoff berths; and the Hall of Fame, the college tournament and roster moves, in words.
_MARKS = r"(\s*[*#+†‡]|\s(HOF|NCAA|\(([0-9]+-day [DI]L|40-man|DFA)\)))+$"
_WITH_ID = r"^([^\\]+)\\([^\\\s]+)$"
# Two to five words, the last a surname or Jr.: not C#, Disney+, Apple TV+ or Galaxy S24+.
_PROPER_NAME = r"^\p{Lu}[\p{L}.'’-]*(\s[\p{L}.'’&()-]+){0,3}\s(\p{L}[\p{L}'’-]*\p{Ll}\.?|II+|IV|[0-9]+ers)$"
_COMPARED = 10_000  # distinct labels; more are ids, which nobody types
_MOSTLY_PROPER = 0.6  # of a column's labels, for it to be taken for people or teams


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
    if len(distinct) > _COMPARED or surely_differ(list(filter(None, distinct.cast(pl.String).to_list()))):
        return []
    spellings = folded(distinct.cast(pl.String))
    if spellings.n_unique() - spellings.has_nulls() == spellings.count():
        return []
    alike = distinct.filter(spellings == spellings.filter(spellings.is_duplicated()).min()).sort()
    return [
        f"In {title}, labels that differ only in case, accents or punctuation were kept apart, such as "
        f"{listed(map(repr, alike), most=3)}. If they are one, spell them alike."
    ]
