"""Alt text: what a finished plot shows, in sentences, read from the marks on its axes."""

import numpy as np
from matplotlib import dates
from matplotlib.axis import Axis
from matplotlib.lines import Line2D

from truetalent.display import wording as w
from truetalent.display.plots.canvas import Canvas, unescaped

_MAX_NAMED = 6  # of more rows or points, only the first and last few are read out
_LEAST_TURN = 0.1  # as a share of a line's range, how far past both its ends it must go for that to be mentioned


def described(canvas: Canvas) -> str:
    ax = canvas.ax
    sentences = [ax.get_title("left"), _axes(canvas), *canvas.said]
    if canvas.row_names and len(ax.get_xticks()) < 2:  # each row has its own scale, and its numbers in its label
        sentences.append(_some([label.get_text().replace("\n", " ") for label in ax.get_yticklabels()]))
    else:
        lines = [line for line in ax.lines if not line.get_gid()]
        labelled = [line for line in lines if _label(line)]
        drawn = [line for line in lines if line.get_transform() == ax.transData]
        sentences += [_line(canvas, line) for line in [*([] if set(labelled) & set(drawn) else drawn[:1]), *labelled]]
    told = " ".join(sentences)
    if others := [label for label in ax.get_legend_handles_labels()[1] if label not in told]:
        sentences.append(f"Also shown: {'; '.join(others)}")
    return unescaped(" ".join(text if text.endswith((".", "?")) else f"{text}." for text in sentences if text))


def _axes(canvas: Canvas) -> str:
    across, up = canvas.ax.get_xlabel(), canvas.ax.get_ylabel()
    if canvas.row_names:
        return f"{across or 'A chart'}, in {w.counted(len(canvas.row_names), 'row')}"
    return f"{up} against {across}" if across and up else across or up


def _label(line: Line2D) -> str:
    label = str(line.get_label())
    return "" if label.startswith("_") else label


def _line(canvas: Canvas, line: Line2D) -> str:
    ax, label = canvas.ax, _label(line) or "Estimate"
    points = np.asarray(line.get_xydata(), float)
    x, y = points[np.isfinite(points).all(axis=1)].T
    if not len(x):
        return ""
    if line.get_transform() == ax.get_xaxis_transform():
        return f"{label}: a line at {_written(ax.xaxis, x[0])}"
    if line.get_transform() == ax.get_yaxis_transform():
        return f"{label}: a line at {_written(ax.yaxis, y[0])}"
    if line.get_transform() != ax.transData:
        return ""
    if canvas.row_names:
        rows = [(canvas.row_names[round(v)], u) for u, v in zip(x, y, strict=True) if round(v) in canvas.row_names]
        return f"{label}: {_some([f'{name} {_written(ax.xaxis, u)}' for name, u in rows])}"
    if not len(ax.get_yticks()):  # a density, whose heights mean nothing
        return f"{label}: highest at {_written(ax.xaxis, x[y.argmax()])}" if np.ptp(y) else ""

    def point(i: int | np.intp) -> str:
        return f"{_written(ax.yaxis, y[i])} at {_written(ax.xaxis, x[i])}"

    if len(x) == 1:
        return f"{label}: {point(0)}"
    first, last, least = x.argmin(), x.argmax(), _LEAST_TURN * np.ptp(y)
    turns = {}
    if y.max() > max(y[first], y[last]) + least:
        turns[x[y.argmax()]] = f"up to {point(y.argmax())}"
    if y.min() < min(y[first], y[last]) - least:
        turns[x[y.argmin()]] = f"down to {point(y.argmin())}"
    path = [f"from {point(first)}", *(turns[at] for at in sorted(turns)), f"to {point(last)}"]
    return f"{label}: {', '.join(path)}"


def _written(axis: Axis, value: float) -> str:
    """To the digits that the axis can show."""
    if isinstance(axis.get_major_locator(), dates.DateLocator):
        return str(dates.num2date(value).date())  # type: ignore[no-untyped-call]
    span = float(np.ptp(axis.get_view_interval()))
    if axis.get_scale() == "linear" and abs(value) < 1e-4 * span:
        return "0"
    text = w.measured(float(value), span / 5, 3)
    return text.replace(",", "") if abs(value) < 10_000 else text  # it may be a year


def _some(items: list[str]) -> str:
    if len(items) > _MAX_NAMED:
        items = [*items[:3], f"{len(items) - 5:,} others", *items[-2:]]
    return "; ".join(items)
