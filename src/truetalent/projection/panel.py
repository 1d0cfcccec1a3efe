"""Panel data: a projection's rows by entity and time, as plain arrays under names of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES, ConjugateFamily
from truetalent.projection.amounts import PROPORTIONAL

YEAR = 365.25
_FIRST_YEAR, _LAST_YEAR = 1800, 2200  # times between these are taken for years

# entity, time, y (a total, under normal luck too), n, played, and any further columns. Labels are whole-number codes,
# and -1 where unknown. A row that is only asked about has 0 for y, n and played.
PanelRows = Mapping[str, NDArray[Any]]


class Covariate(NamedTuple):
    role: str  # "adjust" or "toward"
    text: str  # as the user gave it
    name: str  # what its parameters are called, or begin with
    column: str  # among the rows

    @property
    def regressor(self) -> str:
        """The formula that a number's slope multiplies."""
        return f"{self.name}_x"

    @property
    def sample(self) -> str:
        """The column of a ratio's denominator."""
        return f"{self.column}_sample"

    @property
    def effect(self) -> str:
        """The formula for the effect of each row's level."""
        return f"{self.name}_effect"


@dataclass(frozen=True, eq=False)
class Panel:
    luck: str
    known_variance: bool  # whether each row came with its standard error
    dated: bool  # whether times are days since 1970
    covariates: list[Covariate]
    levels: dict[str, list[str]]  # for season and each text term, what its codes stand for; only ever added to
    rows: dict[str, NDArray[Any]]  # in the user's order; see PanelRows. Season and age are there only if given
    proportional: bool = False  # whether the fit took the values for amounts

    @property
    def family(self) -> ConjugateFamily:
        return PROPORTIONAL if self.proportional else CONJUGATE_FAMILIES[self.luck]

    def terms(self, role: str) -> list[Covariate]:
        return [term for term in self.covariates if term.role == role]

    def take(self, rows: Any) -> "Panel":
        return replace(self, rows=take_rows(self.rows, rows))


def take_rows(rows: PanelRows, which: Any) -> dict[str, NDArray[Any]]:
    if isinstance(which, np.ndarray) and which.dtype == np.bool_:
        which = slice(None) if which.all() else np.flatnonzero(which)
    return {name: column[which] for name, column in rows.items()}


def join_rows(first: PanelRows, second: PanelRows) -> dict[str, NDArray[Any]]:
    return {name: np.concatenate([column, second[name]]) for name, column in first.items()}


def sort_rows(rows: PanelRows) -> tuple[PanelRows, Ints]:
    """The rows by entity and time, and where each one went."""
    order = np.argsort(rows["time"], kind="stable")
    entity = rows["entity"][order]
    entity = entity.astype(np.min_scalar_type(entity.max()))  # small types sort by radix
    order = order[np.argsort(entity, kind="stable")]
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return {name: _reordered(column, order) for name, column in rows.items()}, places


def _reordered(column: NDArray[Any], order: Ints) -> NDArray[Any]:
    return column if column.min() == column.max() else column[order]  # a constant, as `played` is, needs no copy


def look_like_years(times: Floats) -> bool:
    return bool(times.min() >= _FIRST_YEAR and times.max() <= _LAST_YEAR)


def time_ranges(groups: Ints, times: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each code's first and last time; infinite for one that has no rows."""
    first, last = np.full(groups.max() + 1, np.inf), np.full(groups.max() + 1, -np.inf)
    np.minimum.at(first, groups, times)
    np.maximum.at(last, groups, times)
    return first, last
