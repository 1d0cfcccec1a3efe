"""Pictures of results. A module here is named after the result's class, and lists its KINDS, the default first."""

import io
import os
import warnings
from collections.abc import Sequence
from importlib import import_module
from inspect import signature
from typing import Any, cast

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from truetalent.display.document import Picture
from truetalent.display.plots.canvas import SIZE, STYLE, Canvas, PlotKind
from truetalent.display.plots.describing import described
from truetalent.display.plots.phone import narrow
from truetalent.display.views.base import in_polars
from truetalent.errors import Error, unknown
from truetalent.io.writing import atomically
from truetalent.results.base import Result

_RASTER_DPI = 160  # of a page's crowds of dots, which are an image within the drawing


def kinds(class_name: str, kind: str | None = None) -> list[PlotKind]:
    """All those of a class of result, or the one that is named."""
    known: dict[str, PlotKind] = import_module(f"{__name__}.{class_name.lower()}").KINDS
    if kind is not None and not (isinstance(kind, str) and kind in known):
        raise Error(unknown("kind of plot", kind, known))
    return list(known.values()) if kind is None else [known[kind]]


def plot(result: Result, kind: str | None, name: Any, ax: Axes | None) -> Axes:
    chosen = _chosen(result, kind, name)
    if not isinstance(ax, Axes | None):
        raise Error(f"ax is of type {type(ax).__name__}, but it must be one Matplotlib Axes. Give one, or none.")
    if ax is not None:
        with rc_context(STYLE):
            chosen.draw(in_polars(result), Canvas(ax, own=False), name)
        return ax
    from matplotlib import pyplot

    with rc_context(STYLE):
        figure = pyplot.figure(figsize=SIZE, layout="constrained")
    try:
        return _draw(result, chosen, name, figure).ax
    except BaseException:
        pyplot.close(figure)
        raise


def write_plot(result: Result, path: str | os.PathLike[str], kind: str | None, name: Any) -> None:
    with atomically(path, [result.call.get("data")]) as temporary:
        figure = cast(Figure, _draw(result, _chosen(result, kind, name), name).ax.figure)
        file = io.BytesIO()  # on a full disk, Matplotlib's writer of PDF fails in its own clean-up
        figure.savefig(file, format=temporary.suffix[1:].lower(), dpi=200)
        temporary.write_bytes(file.getvalue())


def picture(result: Result, kind: str | None = None, name: Any = None) -> Picture:
    """One plot, for a page."""
    return _picture(result, _chosen(result, kind, name), name)


def gallery(result: Result, only: Sequence[str] = ()) -> list[Picture]:
    """Every picture that suits the result, or those of some kinds that do."""
    pictures, class_name = [], type(result).__name__
    for kind in [kinds(class_name, wanted)[0] for wanted in only] or kinds(class_name):
        for name in kind.subjects(result):
            try:
                pictures.append(_picture(result, kind, name))
            except Error as reason:
                pictures.append(Picture(f"A picture is left out. {reason}"))
    return pictures


def _picture(result: Result, kind: PlotKind, name: Any) -> Picture:
    # The browser draws the text, in whichever of its fonts has the letters.
    with rc_context(STYLE | {"svg.fonttype": "none", "svg.hashsalt": "truetalent"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas = _draw(result, kind, name)
        if canvas.row_names and not canvas.ax.get_ylabel():
            canvas.ax.yaxis.set_label_coords(0, 0.5)  # or every name is measured again, to place a label that is blank
        alt, wide = described(canvas), _svg(canvas)
        narrow(canvas)
        return Picture(kind.caption, alt, wide, _svg(canvas))


def _svg(canvas: Canvas) -> bytes:
    """Not by `savefig`, which draws everything once more to settle the layout."""
    figure, file = cast(Figure, canvas.ax.figure), io.BytesIO()
    usual, figure.dpi = figure.dpi, _RASTER_DPI
    FigureCanvasSVG(figure).print_svg(file, metadata={"Date": None, "Creator": None})  # type: ignore[no-untyped-call]
    figure.dpi = usual
    return file.getvalue()


def _chosen(result: Result, kind: str | None, name: Any) -> PlotKind:
    """Unless one is asked for, the first that suits the result."""
    choices = kinds(type(result).__name__, kind)
    chosen = choices[0] if kind else next((one for one in choices if one.subjects(result)), choices[0])
    if name is not None and "name" not in signature(chosen.draw).parameters:
        raise Error(f"The {chosen.draw.__name__} plot takes no name. Leave out {name!r}, or choose another kind.")
    return chosen


def _draw(result: Result, kind: PlotKind, name: Any, figure: Figure | None = None) -> Canvas:
    with rc_context(STYLE):
        figure = figure or Figure(figsize=SIZE, layout="constrained")
        canvas = Canvas(figure.add_subplot(), own=True)
        kind.draw(in_polars(result), canvas, name)
    return canvas
