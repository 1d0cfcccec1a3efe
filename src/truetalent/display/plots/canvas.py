"""The look that all pictures share, and the marks that several of them use."""

import datetime as dt
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from truetalent.display import wording as w

# Okabe and Ito's colours. No two series differ by colour alone.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
INK, GREY, PALE = "#1d2329", "#66707a", "#c9cfd4"
SERIES = [
    (BLUE, "o", "-"),
    (RED, "s", "--"),
    (GREEN, "^", "-."),
    (PINK, "D", ":"),
    (ORANGE, "v", (0, (6, 1))),
    (SKY, "P", (0, (3, 1, 1, 1, 1, 1))),
    (GREY, "X", (0, (2, 3))),
]

SIZE = (7.0, 4.8)
MAX_ROWS = 30  # of named entities in one picture; a longer list shows its top and bottom
MAX_DOTS = 50_000  # more would only paint over each other
STYLE: Any = {
    "font.size": 11,
    "text.color": INK,
    "text.usetex": False,
    "text.parse_math": True,
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.1,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.axisbelow": True,
    "axes.formatter.offset_threshold": 5,
    "axes.formatter.limits": (-5, 7),
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "grid.color": "#e8ebed",
}


class PlotKind(NamedTuple):
    draw: Callable[[Any, "Canvas", Any], None]  # (result, canvas, name); one that has no use for a name calls it _
    caption: str
    subjects: Callable[[Any], Sequence[Any]] = lambda _: [None]  # the names that a report draws it for


def plain(text: object, most: int = 60) -> str:
    """The user's text, which Matplotlib must not read as mathematics."""
    return w.shortened(w.label(text), most).replace("$", r"\$")


def ends(table: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """The rows that fit in a picture, and how many are left out between their halves."""
    if len(table) <= MAX_ROWS:
        return table, 0
    half = MAX_ROWS * 2 // 5
    return pl.concat([table.head(half), table.tail(half)]), len(table) - 2 * half


@dataclass(frozen=True)
class Canvas:
    ax: Axes
    own: bool  # whether the figure is ours to resize

    def finish(self, title: str, x: str = "", y: str = "", legend: bool = True) -> None:
        """The legend goes underneath, where it can cover no data."""
        ax = self.ax
        ax.set_title(title, loc="left", fontsize=12.5, fontweight="bold", pad=10, wrap=True)
        ax.set(xlabel=x, ylabel=y)
        handles, labels = ax.get_legend_handles_labels()
        if legend and handles:
            longest = max(map(len, labels))
            columns = len(labels) if sum(map(len, labels)) + 6 * len(labels) < 64 else max(1, 66 // (longest + 6))
            below = ax.transAxes + ScaledTranslation(0, -0.55 if x else -0.32, ax.figure.dpi_scale_trans)
            style = {"frameon": False, "fontsize": 10, "columnspacing": 1.4, "handletextpad": 0.5, "borderaxespad": 0}
            ax.legend(ncols=columns, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, **style)

    def rows(self, names: Sequence[str], hidden: int = 0, inches: float = 0.23) -> Any:
        """Name the rows from the top down, with a gap for those that are left out. Gives each row's place."""
        ax, labels = self.ax, [plain(name, 26) for name in names]
        places = np.arange(len(labels), dtype=float)
        if hidden:
            places[len(labels) // 2 :] += 1
            labels.insert(len(labels) // 2, f"({hidden:,} more)")
        ax.set_yticks(range(len(labels)), labels, fontsize=10)
        if hidden:
            ax.get_yticklabels()[len(names) // 2].set(color=GREY, style="italic")
        ax.set_ylim(len(labels) - 0.3, -0.7)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        ax.grid(axis="x")
        if self.own:
            ax.figure.set_figheight(1.7 + inches * max(len(labels), 5))  # type: ignore[union-attr]
        return places

    def intervals(
        self, places: Any, centre: Any, low: Any, high: Any, label: str = "", colour: str = BLUE, marker: str = "o"
    ) -> None:
        self.ax.hlines(places, low, high, color=colour, linewidth=5, alpha=0.3)
        self.ax.plot(centre, places, marker, color=colour, markersize=6, label=label, zorder=4)

    def band(self, columns: Iterable[Any], label: str, series: int = 0) -> None:
        """`columns` are x, the centre, and the lower and upper edges."""
        x, centre, low, high = map(np.asarray, columns)
        colour, _, style = SERIES[series]
        self.ax.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0, zorder=2)
        self.ax.plot(x, centre, color=colour, linestyle=style, linewidth=2, label=label, zorder=3)

    def errors(self, x: Any, y: Any, low: Any, high: Any, label: str, colour: str = INK, marker: str = "o") -> None:
        self.ax.vlines(x, low, high, color=colour, linewidth=1, alpha=0.6, zorder=4)
        self.ax.plot(x, y, marker, color=colour, markersize=4.5, label=label, zorder=5)

    def dots(self, x: Any, y: Any, label: str, colour: str = GREY, sizes: Any = 1.0, marker: str = "o") -> None:
        """Smaller and fainter as they grow many. `sizes` set their relative areas."""
        sizes = np.clip(sizes / np.mean(sizes), 0.15, 4)
        step = max(math.ceil(len(x) / MAX_DOTS), 1)
        x, y, sizes = (np.broadcast_to(values, len(x))[::step] for values in (x, y, sizes))
        area, alpha = np.clip(300 / np.sqrt(len(x) + 1), 3, 36), np.clip(12 / np.sqrt(len(x) + 1), 0.15, 0.8)
        style: Any = {"color": colour, "marker": marker, "linewidths": 0}
        self.ax.scatter(x, y, area * sizes, alpha=alpha, rasterized=len(x) > 500, **style)
        self.ax.scatter(x[:0], y[:0], 24, alpha=0.8, label=label, **style)

    def reference(self, *, x: float | None = None, y: float | None = None, label: str = "") -> None:
        draw, at = (self.ax.axhline, y) if x is None else (self.ax.axvline, x)
        draw(at or 0, color=GREY, linewidth=1, linestyle="--", label=label, zorder=1)

    def name_points(self, x: Any, y: Any, names: Sequence[str]) -> None:
        """Label points in order, passing over any whose label would meet an earlier one. Set the limits first."""
        ax = self.ax
        ax.autoscale_view()
        places = (ax.transData + ax.transAxes.inverted()).transform(np.column_stack([x, y]))
        across, up = np.array(ax.bbox.size) / ax.figure.dpi
        taken: list[tuple[float, float, float]] = []
        for (u, v), point, name in zip(places, zip(x, y, strict=True), names, strict=True):
            text, leftward = plain(name, 22), u > 0.6
            reach = (0.2 + 0.09 * len(text)) / across
            left, right = (u - reach, u + 0.02) if leftward else (u - 0.02, u + reach)
            if not 0 < v < 1 or any(left < b and a < right and abs(v - c) < 0.2 / up for a, b, c in taken):
                continue
            taken.append((left, right, v))
            ax.plot(*point, "o", color=INK, markersize=4, zorder=6)
            style: Any = {"fontsize": 9, "va": "center", "ha": "right" if leftward else "left", "zorder": 6}
            backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.5}
            shift = (-5 if leftward else 5, 0)
            ax.annotate(text, point, shift, textcoords="offset points", bbox=backing, **style)

    def x_scale(self, values: pl.Series, log: bool = False) -> None:
        """Ticks that suit dates, whole numbers, or sizes that span powers of ten."""
        axis = self.ax.xaxis
        if values.dtype.is_temporal():
            # Matplotlib's margins must not pass the ends of its calendar.
            first, last = dates.date2num([dt.date.min, dt.date.max])  # type: ignore[no-untyped-call]
            left, right = self.ax.get_xlim()
            if left < first or right > last:
                self.ax.set_xlim(max(left, first), min(right, last))
            locator = dates.AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
            return
        numbers = values.to_numpy()
        if log and numbers.max() > 10 * numbers.min():
            self.ax.set_xscale("log")
            subs = (1, 2, 5) if numbers.max() < 500 * numbers.min() and numbers.max() < 1e4 else (1,)
            axis.set_major_locator(ticker.LogLocator(subs=subs, numticks=8))
            axis.set_major_formatter(lambda x, _: f"{x:,.9g}" if x < 1e7 else f"{x:.0e}")
            axis.set_minor_formatter(ticker.NullFormatter())
        else:
            axis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5, 10], integer=bool((numbers % 1 == 0).all())))
