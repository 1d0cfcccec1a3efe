"""The rows that a projection rests on, as plain arrays under names of its own."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Ints
from truetalent.engine.tracking.base import Columns

YEAR = 365.25


class Term(NamedTuple):
    role: str  # "adjust" or "toward"
    text: str  # as the user gave it
    name: str  # what its parameters are called, or begin with
    column: str  # among the rows


@dataclass(frozen=True, eq=False)
class Ledger:
    luck: str
    known_luck: bool  # whether each row came with its standard error
    dated: bool  # whether times are days since 1970
    terms: list[Term]
    levels: dict[str, list[str]]  # for season and each text term, what its codes stand for; only ever added to
    rows: dict[str, NDArray[Any]]  # in the user's order; see Columns. Season and age are there only if given

    def take(self, rows: Any) -> "Ledger":
        return replace(self, rows=taken(self.rows, rows))


def taken(rows: Columns, which: Any) -> dict[str, NDArray[Any]]:
    if isinstance(which, np.ndarray) and which.dtype == np.bool_:
        which = slice(None) if which.all() else np.flatnonzero(which)
    return {name: column[which] for name, column in rows.items()}


def in_order(rows: Columns) -> tuple[Columns, Ints]:
    """The rows by entity and time, and where each one went."""
    order = np.argsort(rows["time"], kind="stable")
    entity = rows["entity"][order]
    entity = entity.astype(np.min_scalar_type(entity.max()))  # small types sort by radix
    order = order[np.argsort(entity, kind="stable")]
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return taken(rows, order), places


def extremes(groups: Ints, times: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each code's first and last time; infinite for one that has no rows."""
    first, last = np.full(groups.max() + 1, np.inf), np.full(groups.max() + 1, -np.inf)
    np.minimum.at(first, groups, times)
    np.maximum.at(last, groups, times)
    return first, last
