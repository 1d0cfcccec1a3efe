"""The look that all pictures share, and the marks that several of them use."""

import datetime as dt
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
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
LINE = 0.165  # inches from one line of text to the next
_NAME_LETTERS = 26  # on a line of a row's name
_MAX_NAME = 72  # letters; a longer name would take over five lines of a phone
_SAID_NAMES = 5  # of labelled points, in the alt text
_WIDE = 3.0  # an interval over this many times the median one does not set the axis
TITLE: Any = {"fontsize": 12.5, "fontweight": "bold"}
LEGEND: Any = {"frameon": False, "fontsize": 10, "columnspacing": 1.4, "handletextpad": 0.5}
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


def unescaped(text: str) -> str:
    return text.replace(r"\$", "$")


def wrapped(text: str, letters: int) -> str:
    """Plain text, on lines of at most that many letters."""
    lines = [part for line in unescaped(text).split("\n") for part in textwrap.wrap(line, letters)]
    return "\n".join(lines).replace("$", r"\$")


def ends(table: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """The rows that fit in a picture, and how many are left out between their halves."""
    if len(table) <= MAX_ROWS:
        return table, 0
    half = MAX_ROWS * 2 // 5
    return pl.concat([table.head(half), table.tail(half)]), len(table) - 2 * half


def _spread(values: Any) -> str:
    numbers = np.asarray(values, float)
    if not len(numbers := numbers[np.isfinite(numbers)]):
        return ""
    low, high = np.quantile(numbers, [0.05, 0.95])
    return f", most of them between {w.figure(low)} and {w.figure(high)}"


@dataclass(frozen=True)
class Canvas:
    """A plot drawn on this gets its alt text from `describing`, and its layout for a phone from `phone`."""

    ax: Axes
    own: bool  # whether the figure is ours to resize
    said: list[str] = field(default_factory=list)  # sentences for the alt text, of marks that are not lines
    row_names: dict[int, str] = field(default_factory=dict)  # by place
    unwrapped: dict[str, str] = field(default_factory=dict)  # each row's label, on one line
    _named: list[tuple[float, float, str]] = field(default_factory=list)  # points
    _binned: list[tuple[Any, Any, str]] = field(default_factory=list)  # the x, y and colour of each call of `errors`

    def finish(self, title: str, x: str = "", y: str = "", legend: bool = True) -> None:
        """The legend goes underneath, where it can cover no data."""
        ax = self.ax
        # Left to itself, Matplotlib measures every row's name to see whether the title must rise.
        ax.set_title(title, loc="left", pad=10, wrap=True, y=1.0 if self.row_names else None, **TITLE)
        ax.set(xlabel=x, ylabel=y)
        self._mark_bins_beyond()
        handles, labels = ax.get_legend_handles_labels()
        if legend and handles:
            longest = max(map(len, labels))
            columns = len(labels) if sum(map(len, labels)) + 6 * len(labels) < 64 else max(1, 66 // (longest + 6))
            below = ax.transAxes + ScaledTranslation(0, -0.55 if x else -0.32, ax.figure.dpi_scale_trans)
            place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below, "borderaxespad": 0}
            ax.legend(ncols=columns, **place | LEGEND)

    def rows(self, names: Sequence[str], hidden: int = 0, inches: float = 0.23) -> Any:
        """Name the rows from the top down, with a gap for those that are left out. Gives each row's place."""
        ax, whole = self.ax, [plain(name, _MAX_NAME if self.own else _NAME_LETTERS) for name in names]
        labels = [wrapped(name, _NAME_LETTERS) for name in whole]
        self.unwrapped.update(zip(labels, whole, strict=True))
        places = np.arange(len(labels), dtype=float)
        if hidden:
            places[len(labels) // 2 :] += 1
            labels.insert(len(labels) // 2, f"({hidden:,} more)")
            self.said.append(f"Between the top and the bottom, {hidden:,} more are left out")
        self.row_names.update(zip(map(int, places), whole, strict=True))
        if self.own:
            heights = self.space_rows(labels, inches)
            ax.figure.set_figheight(1.7 + max(heights, 5 * inches))  # type: ignore[union-attr]
        ax.set_yticks(range(len(labels)), labels, fontsize=10)
        if hidden:
            ax.get_yticklabels()[len(names) // 2].set(color=GREY, style="italic")
        ax.set_ylim(len(labels) - 0.3, -0.7)
        ax.tick_params(axis="y", length=0)
        ax.spines["left"].set_visible(False)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        ax.grid(axis="x")
        return places

    def space_rows(self, labels: Sequence[str], least: float) -> float:
        """Give each row the inches that its own label needs, so one long name does not stretch all. Gives their sum.

        Rows keep their whole-number places, and the axis's scale spaces them. This resets its ticks.
        """
        heights = np.array([max(least, 0.06 + LINE * (label.count("\n") + 1)) for label in labels])
        if len(set(heights)) > 1 or self.ax.get_yscale() != "linear":
            far = len(labels)  # rows of the least height beyond each end, for the margins
            inches = np.cumsum([0, far * least, *heights, far * least])
            edges = np.array([-far, *range(len(labels) + 1), len(labels) + far]) - 0.5
            scale = partial(np.interp, xp=edges, fp=inches), partial(np.interp, xp=inches, fp=edges)
            self.ax.set_yscale("function", functions=scale)
        return float(heights.sum())

    def intervals(
        self, places: Any, centre: Any, low: Any, high: Any, label: str = "", colour: str = BLUE, marker: str = "o"
    ) -> None:
        with self._framing("x", low, high):
            self.ax.hlines(places, low, high, color=colour, linewidth=5, alpha=0.3)
        self.ax.plot(centre, places, marker, color=colour, markersize=6, label=label, zorder=4)

    def band(self, columns: Iterable[Any], label: str, series: int = 0) -> None:
        """`columns` are x, the centre, and the lower and upper edges."""
        x, centre, low, high = map(np.asarray, columns)
        colour, _, style = SERIES[series]
        with self._framing("y", low, high):
            self.ax.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0, zorder=2)
        self.ax.plot(x, centre, color=colour, linestyle=style, linewidth=2, label=label, zorder=3)

    def errors(self, x: Any, y: Any, low: Any, high: Any, label: str, colour: str = INK, marker: str = "o") -> None:
        with self._framing("y", low, high):
            self.ax.vlines(x, low, high, color=colour, linewidth=1, alpha=0.6, zorder=4)
            (line,) = self.ax.plot(x, y, marker, color=colour, markersize=4.5, label=label, zorder=5)
        self._binned.append((np.asarray(x), np.asarray(line.get_ydata(), float), colour))

    @contextmanager
    def _framing(self, axis: str, low: Any, high: Any) -> Iterator[None]:
        """Draw intervals without letting a few wide ones flatten the rest.

        The axis holds all the others whole, and reaches each wide one, so that none which disagrees is hidden.
        It then grows by at most a quarter each way, to show more of them.
        """
        limits, interval = self.ax.dataLim, f"interval{axis}"
        before = np.array(getattr(limits, interval))
        yield
        ends = np.array([np.asarray(low, float), np.asarray(high, float)])
        lows, highs = ends[:, np.isfinite(ends).all(axis=0) & (ends[1] > ends[0])]
        if not len(lows) or (usual := highs - lows <= _WIDE * np.median(highs - lows)).all():
            return
        bare = ends[0, ends[0] == ends[1]]
        held = np.concatenate([before, bare, lows[usual], highs[usual], [lows.max(), highs.min()]])
        least, most = held[np.isfinite(held)].min(), held[np.isfinite(held)].max()
        drawn, spare = getattr(limits, interval), (most - least) / 4
        setattr(limits, interval, (max(drawn[0], least - spare), min(drawn[1], most + spare)))
        self.ax.autoscale_view()

    def _mark_bins_beyond(self) -> None:
        """An arrowhead at the edge stands for each bin whose centre lies past it."""
        ax, label = self.ax, "Beyond the edge"
        for x, y, colour in self._binned:
            bottom, top = ax.get_ylim()
            for beyond, edge, marker in ((y < bottom, 0.015, "v"), (y > top, 0.985, "^")):
                if beyond.any():
                    style: Any = {"color": colour, "markersize": 5, "transform": ax.get_xaxis_transform(), "zorder": 5}
                    ax.plot(x[beyond], [edge] * beyond.sum(), marker, label=label, gid="aside", scaley=False, **style)
                    label = ""

    def dots(self, x: Any, y: Any, label: str, colour: str = GREY, sizes: Any = 1.0, marker: str = "o") -> None:
        """Smaller and fainter as they grow many. `sizes` set their relative areas."""
        self.said.append(f"{label or 'Data'}: {w.counted(len(x), 'dot')}{_spread(y)}")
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
        self._named.extend(zip(x, y, names, strict=True))
        if len(names):
            self.said.append(f"Among them: {'; '.join(plain(name) for name in names[:_SAID_NAMES])}")
        self.ax.autoscale_view()
        self.place_names(*np.array(self.ax.bbox.size) / self.ax.figure.dpi)

    def place_names(self, across: float, up: float) -> None:
        """Label the named points afresh, on axes of that size in inches."""
        ax = self.ax
        for earlier in [mark for mark in (*ax.lines, *ax.texts) if mark.get_gid() == "named"]:
            earlier.remove()
        taken: list[tuple[float, float, float]] = []
        for x, y, name in self._named:
            u, v = (ax.transData + ax.transAxes.inverted()).transform((x, y))
            text, leftward = plain(name, 22), u > 0.5
            reach = (0.2 + 0.095 * len(text)) / across
            left, right = (u - reach, u + 0.02) if leftward else (u - 0.02, u + reach)
            meets = any(left < b and a < right and abs(v - c) < 0.2 / up for a, b, c in taken)
            if meets or not 0 < v < 1 or left < -0.05 or right > 1.05:
                continue
            taken.append((left, right, v))
            ax.plot(x, y, "o", color=INK, markersize=4, zorder=6, gid="named")
            style: Any = {"fontsize": 10, "va": "center", "ha": "right" if leftward else "left", "zorder": 6}
            backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 0.5}
            shift = (-5 if leftward else 5, 0)
            ax.annotate(text, (x, y), shift, textcoords="offset points", gid="named", bbox=backing, **style)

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
