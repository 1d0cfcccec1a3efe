"""One person, one name: a column that behaves as an id tells namesakes apart and joins two spellings."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np
import polars as pl

from truetalent.arrays import Floats
from truetalent.errors import listed
from truetalent.io.cells.labels import Levels, label_text, match_labels
from truetalent.io.cells.spelling import folded
from truetalent.io.repair.column_roles import BARE_ID, ID, PLAYER, ColumnRoles, plays
from truetalent.io.repair.ledger import is_opaque
from truetalent.io.table import Table

# The most names that may have two ids, or ids two names: where the column is named for them, and where it is not.
_EXCEPTIONS = {True: 0.5, False: 0.1}
_REPEATS = 1.5  # rows for each id, to show that a column does not merely number the rows
_MOST_EACH = 2  # ids for each name, or names for each id, on average
_DENSE = 1.25  # times their count, the range within which ids are a counter with a few gaps
_ALIKE = 0.75  # difflib's ratio, for two spellings to be joined by any id
_CODE = r"^[0-9]{3,}$|^[\w-]*([0-9][\w-]*[A-Za-z]|[A-Za-z][\w-]*[0-9])[\w-]*$|^[0-9]+-[0-9]{5,}$"  # 4711, or lial01
_PLACEHOLDER = r"^(0+|-[0-9]+|9{3,})$"


def id_columns(first: Table, roles: ColumnRoles, name: str, used: Sequence[str]) -> list[str]:
    """The columns that could hold the ids of these names, to judge by a table's first rows; the likeliest first."""
    if not len(first.distinct(name)):
        return []
    columns = [column for column in first.names if not is_opaque(first.column(column))]
    own = [column for column in columns if roles.is_id_of(column, name)]
    others = [column for column in columns if column not in (*own, *used) and roles.may_be_id(column, name)]
    return own + [column for column in others if _behaves(first.column(column), first.labels(name))]


def _behaves(ids: pl.Series, names: pl.Series) -> bool:
    """A column that is not named for these names must go one to one with them, and not merely number the rows."""
    count, named = ids.n_unique(), plays(ID, ids.name)
    repeats = ids.count() >= _REPEATS * count
    if not named and ids.dtype.is_numeric() and not _could_be_codes(ids.cast(pl.Float64).to_numpy()):
        return False
    if not (named or repeats) or not 1 / _MOST_EACH <= count / names.n_unique() <= _MOST_EACH:
        return False
    codes = label_text(ids.drop_nulls().unique())
    numbers = codes.cast(pl.Int64, strict=False).drop_nulls().to_numpy()
    if not named:  # then it must look like an id: not a salary, a weight or a team
        even = len(numbers) < len(codes) or (codes.str.len_chars().n_unique() == 1 and np.mean(numbers % 10 > 0) > 0.5)
        plausible = count > 2 and even and codes.str.contains(_CODE).all()
    else:  # an id of nothing in particular that counts the rows may be of orders; but in a list of players it is theirs
        counter = 0 < len(numbers) == len(codes) and np.ptp(numbers) < _DENSE * count and not repeats
        plausible = not (counter and plays(BARE_ID, ids.name)) or plays(PLAYER, names.name)
    return bool(plausible) and one_to_one(people_of(names, ids), own=False)


def _could_be_codes(numbers: Floats) -> bool:
    """A quick look, which spares most measures the test of `_CODE`."""
    return not ((numbers < 100) | (numbers > np.floor(numbers))).any()


def people_of(names: pl.Series, ids: pl.Series) -> pl.DataFrame:
    """The distinct pairs of a name and an id."""
    people = pl.DataFrame({"name": names, "id": ids}).unique().drop_nulls().with_columns(pl.col("name").cast(pl.String))
    return people.filter(~people["id"].cast(pl.String).str.contains(_PLACEHOLDER) | (people["id"].is_unique()))


def one_to_one(people: pl.DataFrame, own: bool) -> bool:
    """Whether nearly every name has one id and every id one name, as against the ids of games or of teams."""
    for column in people:
        count, shared = column.n_unique(), column.filter(column.is_duplicated()).n_unique()
        if shared > max(_EXCEPTIONS[own] * count, own or count > 2):
            return False
    return 0 < len(people) <= _MOST_EACH * people["id"].n_unique()


def one_name_each(people: pl.DataFrame, trusted: bool, known: Levels | None) -> pl.DataFrame:
    """For each pair, the `spelling` that its id goes by: one that is already known, or else the longest.

    Names that are not alike are joined only by a trusted id, and only if few are.
    """
    fitted = pl.Series(match_labels(people["name"], known) >= 0) if known is not None else pl.lit(False)
    people = people.with_columns(fitted=fitted).sort("fitted", pl.col("name").str.len_chars(), "name")
    people = people.with_columns(spelling=pl.col("name").last().over("id"))
    if not len(at := (people["name"] != people["spelling"]).arg_true()):
        return people
    pairs = zip(*(folded(people[column].gather(at)).fill_null("") for column in ("name", "spelling")), strict=True)
    unlike = at.filter(pl.Series([SequenceMatcher(None, *pair).ratio() < _ALIKE for pair in pairs]))
    if trusted and len(unlike) <= max(_EXCEPTIONS[False] * len(people), 1):
        return people
    return people.with_columns(people["spelling"].scatter(unlike, people["name"].gather(unlike)))


def identified(
    names: pl.Series, whole: pl.Series, ids: pl.Series, people: pl.DataFrame, known: Levels | None, notes: list[str]
) -> pl.Series:
    """Names in one spelling for each id, with the id in brackets after any that two share, here or among the known.

    `whole` are the names in full, where `names` are surnames.
    """
    if len(other := people.filter(pl.col("name") != pl.col("spelling")).sort("name")) and names is whole:
        pairs = listed((f"{name} is {spelling}" for name, spelling in other.select("name", "spelling").rows()), most=5)
        notes.append(f"{ids.name} shows that some go by two names, which were joined: {pairs}.")
        rows = pl.DataFrame({"name": names.cast(pl.String), "id": ids})
        rows = rows.join(other, on=["name", "id"], how="left", maintain_order="left")
        names = whole = rows["spelling"].fill_null(rows["name"]).alias(names.name)
        people = people.select(name="spelling", id="id").unique()
    shared = people["name"].is_duplicated()
    if known is not None:
        shared |= pl.Series(match_labels(_with_id(people["name"], people["id"]), known) >= 0)
    if not shared.any():
        return names
    twice, text = people["name"].filter(shared).unique().sort(), names.cast(pl.String)
    notes.append(f"{ids.name} tells apart those who share a name, and is shown after it: {listed(twice, most=5)}.")
    marked = whole.cast(pl.String).is_in(twice.implode()).fill_null(False) & ids.is_not_null()
    return _with_id(text, ids).zip_with(marked, text).alias(names.name)


def _with_id(names: pl.Series, ids: pl.Series) -> pl.Series:
    return names + " (" + label_text(ids) + ")"
