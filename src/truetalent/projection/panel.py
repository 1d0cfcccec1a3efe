"""Panel data: a projection's rows by entity and time, as plain arrays under names of its own."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Ints
from truetalent.projection.filtering import PanelRows

YEAR = 365.25


class Covariate(NamedTuple):
    role: str  # "adjust" or "toward"
    text: str  # as the user gave it
    name: str  # what its parameters are called, or begin with
    column: str  # among the rows


@dataclass(frozen=True, eq=False)
class Panel:
    luck: str
    known_variance: bool  # whether each row came with its standard error
    dated: bool  # whether times are days since 1970
    covariates: list[Covariate]
    levels: dict[str, list[str]]  # for season and each text term, what its codes stand for; only ever added to
    rows: dict[str, NDArray[Any]]  # in the user's order; see PanelRows. Season and age are there only if given

    def take(self, rows: Any) -> "Panel":
        return replace(self, rows=take_rows(self.rows, rows))


def take_rows(rows: PanelRows, which: Any) -> dict[str, NDArray[Any]]:
    if isinstance(which, np.ndarray) and which.dtype == np.bool_:
        which = slice(None) if which.all() else np.flatnonzero(which)
    return {name: column[which] for name, column in rows.items()}


def sort_rows(rows: PanelRows) -> tuple[PanelRows, Ints]:
    """The rows by entity and time, and where each one went."""
    order = np.argsort(rows["time"], kind="stable")
    entity = rows["entity"][order]
    entity = entity.astype(np.min_scalar_type(entity.max()))  # small types sort by radix
    order = order[np.argsort(entity, kind="stable")]
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return take_rows(rows, order), places


def time_ranges(groups: Ints, times: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each code's first and last time; infinite for one that has no rows."""
    first, last = np.full(groups.max() + 1, np.inf), np.full(groups.max() + 1, -np.inf)
    np.minimum.at(first, groups, times)
    np.maximum.at(last, groups, times)
    return first, last
