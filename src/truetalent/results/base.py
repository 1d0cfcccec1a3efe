"""What every result can do: print, plot, report and save, each through `ports`."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from truetalent.results import ports
from truetalent.results.arguments import CheckedMethods, Key

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(CheckedMethods):
    """Immutable. Each field needs its twin in `saving/schema/`, unless it is a cache and starts with _."""

    notes: list[str]  # what was dropped, assumed or found doubtful
    call: dict[str, Any]  # "verb", "data" (a path or None) and the options given
    frame_kind: str = "polars"  # the caller's kind of frame, in which tables come back
    literal_cells: bool = False  # whether it took overs and seasons such as 20232024 as written, as format 1 did
    _index: Any = None  # pandas' labels of the rows that it was made from, if it has a table with a row for each

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result as JSON, for `tt.load`."""
        ports.outputs.save(self, path)

    def for_saving(self) -> Self:
        """This result, with whatever a loaded copy could not work out for itself."""
        return self

    def plot(self, kind: str | None = None, name: Key | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw this result with Matplotlib, and return the axes.

        kind  which picture; the first that is listed is the default
              regress       "shrinkage", "funnel", "entity", "shape", "forest" (the default with se)
              fit           "curve", "profile", "residuals", "effects", "parameters"
              sample        "posterior", "curve", "residuals", "effects"
              project       "ranking", "career", "age"
              rate          "table", "team", "styles"; of its season, "places", "points"
              backtest      "errors", "calibration", "ranking"
              simulate      "luck", "fallback"
              "ranks" goes with any result that has that method
        name  what to draw: the entity, population, column, parameter, effect, method or split, as the kind has it
        ax    where to draw; without it, on a new figure
        """
        axes: Axes = ports.outputs.plot(self, kind, name, ax)
        return axes

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that works offline: the answer, the pictures, the table and the notes."""
        ports.outputs.report(self, path)

    def to_excel(self, path: str | os.PathLike[str]) -> None:
        """Write an .xlsx workbook. Those of `regress` and `fit` hold live formulas."""
        ports.outputs.workbook(self, path)

    def __repr__(self) -> str:
        return ports.outputs.text(self)

    def _repr_html_(self) -> str:
        return ports.outputs.html(self)
