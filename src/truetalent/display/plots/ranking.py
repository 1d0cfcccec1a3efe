"""The plot of ranks, which every result that has `ranks` offers."""

from typing import Any

from matplotlib import ticker

from truetalent.display import wording as w
from truetalent.display.plots.canvas import Canvas, PlotKind, ends
from truetalent.results.ranking import Ranked, field_of, ranks_of

_REPORTED = 20_000  # entities, up to which a report draws it unasked


def ranks(result: Ranked, canvas: Canvas, name: Any) -> None:
    field = field_of(result, name)
    shown, hidden = ends(field.table(ranks_of(field, result.level)))
    places = canvas.rows(w.names(shown, shown.columns[: field.keys.width]), hidden)
    label = f"Rank, {w.width(result.level)}"
    # A place is a whole step wide, so a rank that is certain still has a bar.
    canvas.intervals(places, shown["rank"], shown["rank_low"] - 0.5, shown["rank_high"] + 0.5, label)
    last = int(field.sizes.max())
    steps = ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True).tick_values(0, last)
    canvas.ax.set_xticks([1, *(step for step in steps if 1 < step <= last)])
    canvas.ax.set_xlim(0.5 - last / 50, last + 0.5 + last / 50)
    within = " in its population" if len(field.sizes) > 1 else f" of {last:,}"
    canvas.finish(
        "How sure each rank is", f"Rank{within} (1 is the {'lowest' if field.lower_is_better else 'highest'})"
    )


def _subjects(result: Any) -> list[None]:
    """A report draws it for a table of entities. A model's effects may not be a contest."""
    return [None] if 1 < len(getattr(result, "estimates", ())) <= _REPORTED and not hasattr(result, "layout") else []


RANKS = PlotKind(
    ranks, "Each bar holds the places that this one could have, given the luck in every record.", _subjects
)
