"""What every result can do. Display is imported only when it is asked for."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """Immutable. Each field needs its twin in `saving/schema.py`, unless it is a cache and starts with _."""

    notes: list[str]  # what was dropped, assumed or found doubtful
    call: dict[str, Any]  # "verb", "data" (a path or None) and the options given
    frame_kind: str = "polars"  # the caller's kind of frame, in which tables come back

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result as JSON, for `tt.load`."""
        from truetalent.saving.files import save

        save(self, path)

    def for_saving(self) -> Self:
        """This result, with whatever a loaded copy could not work out for itself."""
        return self

    def plot(self, kind: str | None = None, name: Any = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw this result with Matplotlib, and return the axes.

        kind  which picture; the first that is listed is the default
              regress       "shrinkage", "funnel", "entity", "shape"
              fit           "curve", "profile", "residuals", "effects", "parameters"
              sample        "posterior", "curve", "residuals", "effects"
              project       "ranking", "career", "age"
              backtest      "errors", "calibration", "ranking"
              simulate      "luck", "fallback"
        name  what to draw: the entity, population, column, parameter, effect, method or split, as the kind has it
        ax    where to draw; without it, on a new figure
        """
        from truetalent.display.plots import plot

        return plot(self, kind, name, ax)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that works offline: the answer, the pictures, the table and the notes."""
        from truetalent.display.report import write_report
        from truetalent.display.views import view_of

        write_report(view_of(self), path)

    def to_excel(self, path: str | os.PathLike[str]) -> None:
        """Write an .xlsx workbook. Those of `regress` and `fit` hold live formulas."""
        from truetalent.display.sheets import write_workbook
        from truetalent.display.views import view_of

        write_workbook(view_of(self), path)

    def __repr__(self) -> str:
        from truetalent.display.terminal import as_text
        from truetalent.display.views import view_of

        return as_text(view_of(self).summary())

    def _repr_html_(self) -> str:
        from truetalent.display.report import for_notebook
        from truetalent.display.views import view_of

        return for_notebook(view_of(self).summary())
