"""Lay a finished plot out again for a phone: a narrower figure, with text of the same size on more lines."""

import math
from typing import cast

import numpy as np
from matplotlib import ticker
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from truetalent.display.plots.canvas import LEGEND, LINE, TITLE, Canvas, wrapped

WIDTH = 3.6  # inches: 346 CSS pixels, which is a small phone less its margins
_HEIGHT = 3.3  # inches, before the title's and the legend's
_LETTER = 0.085  # inches, on average, at 10 points
_NAME_LETTERS = 16  # on a line of a row's name, which leaves the marks half of the width


def narrow(canvas: Canvas) -> None:
    ax, figure = canvas.ax, cast(Figure, canvas.ax.figure)
    height, room = _HEIGHT, WIDTH - 1.0
    if canvas.row_names:
        labels = [label.get_text() for label in ax.get_yticklabels()]
        labels = [wrapped(canvas.unwrapped.get(label, label), _NAME_LETTERS) for label in labels]
        places, before = ax.get_yticks(), [label.get_text().count("\n") for label in ax.get_yticklabels()]
        least = (figure.get_figheight() - 1.7 - LINE * sum(before)) / max(len(labels), 5)
        height = max(figure.get_figheight() - 0.8, 0.9 + canvas.space_rows(labels, least))
        ax.set_yticks(places, labels)
        lines = [label.split("\n") for label in labels]
        room = WIDTH - 0.4 - _LETTER * max(len(line) for label in lines for line in label)
    title, across = wrapped(ax.get_title("left"), 29), wrapped(ax.get_xlabel(), int(room / _LETTER))
    ax.set_title("", loc="left")
    figure.suptitle(title, x=0.02, ha="left", **TITLE)
    ax.set_xlabel(across, fontsize=10)
    ax.set_ylabel(wrapped(ax.get_ylabel(), 30), fontsize=10)
    ax.tick_params(labelsize=10)
    height += LINE * (title.count("\n") + across.count("\n") + 1)
    if legend := ax.get_legend():
        legend.remove()
        handles, labels = ax.get_legend_handles_labels()
        labels = [wrapped(label, 32) for label in labels]
        columns = 2 if sum(sorted(map(len, labels))[-2:]) <= 26 else 1
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, **LEGEND)
        height += 1.25 * LINE * math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure.set_size_inches(WIDTH, height)
    _thin_ticks(ax.xaxis, room)
    canvas.place_names(room, _HEIGHT - 0.9)


def _thin_ticks(axis: Axis, inches: float) -> None:
    """Keep every second or third tick, if their labels would meet on an axis of that length."""
    low, high = sorted(axis.get_view_interval())
    ticks = np.array([tick for tick in axis.get_majorticklocs() if low <= tick <= high])
    if len(ticks) < 2:
        return
    scaled = axis.get_transform().transform(np.array([low, *ticks, high]))
    gap = inches * np.diff(scaled[1:-1]).min() / (scaled[-1] - scaled[0])
    longest = max(map(len, axis.get_major_formatter().format_ticks(list(ticks))))
    step = math.ceil(_LETTER * (longest + 1) / gap)
    if step > 1:
        zero = int(np.abs(ticks).argmin())
        axis.set_major_locator(ticker.FixedLocator(list(ticks[zero % step :: step])))
