"""In the worker: what a fitted curve does, in sentences that need no statistics."""

import numpy as np

from truetalent.app.curves import Shape
from truetalent.arrays import Floats
from truetalent.display import wording as w
from truetalent.errors import Error, listed
from truetalent.results.fit import Fit

_LEAST_TURN = 0.05  # as a share of the curve's range, how far past both its ends it must go for that to be told
_TOUCHING = 1e-6  # as a share of that range, how near the curve is to a limit that it has reached
_Z95 = 1.96
_UNSETTLED = "The search did not settle, so this may not be the best curve. Try one with fewer parts."


def along(fit: Fit, column: str) -> str | None:
    """The fit's name for the column that the visitor chose, if its curve can be drawn against that."""
    return next((name for name in fit.curve_columns if fit.columns.get(name, name) == column), None)


def told(fit: Fit, shape: Shape, column: str) -> list[str]:
    sentences = [] if fit.converged else [_UNSETTLED]
    try:
        curve = fit.curve(along(fit, column))
    except Error:  # the picture's place says why
        return sentences
    line = curve.line.filter(curve.line["mean"].is_finite())  # it is blank where the data do not determine it
    if not (curve.x and len(line) and line["x"].dtype.is_numeric()):
        return sentences
    x, y = line["x"].to_numpy(), line["mean"].to_numpy()
    written = w.scale(y, (line["high"] - line["low"]).to_numpy())
    path = [f"starts at {written(y[0])}"]
    for at, verb in sorted([(y.argmax(), "rises"), (y.argmin(), "falls")]):
        if min(abs(y[at] - y[0]), abs(y[at] - y[-1])) > _LEAST_TURN * np.ptp(y):
            path.append(f"{verb} to {written(y[at])} near {_place(x[at], x)}")
    span = f"As {curve.x} goes from {_place(x[0], x)} to {_place(x[-1], x)}"
    sentences.append(f"{span}, {curve.y} {listed([*path, f'ends at {written(y[-1])}'])}.")
    if shape.model:
        return sentences

    names = {name.rstrip("_"): name for name in fit.params}  # respelt, where a column has the name
    if shape.knots:
        knots = sorted(fit.params[names[f"knot{i + 1}"]] for i in range(shape.knots))
        places = [_place(knot, x) if along(fit, column) else w.figure(knot) for knot in knots]  # or it is a formula
        sentences.append(f"The slope changes where {column} is about {listed(places)}.")
    elif not (shape.cap or shape.floor) and abs(fit.params[names["slope"]]) < _Z95 * fit.se[names["slope"]]:
        sentences.append("A slope this small could be chance.")
    for wanted, part, limit in ((shape.cap, "cap", "highest"), (shape.floor, "floor", "lowest")):
        if wanted:
            level = fit.params[names.get(f"{limit}_rate", names[limit])]
            reached = (abs(y - level) <= _TOUCHING * np.ptp(y) + np.spacing(abs(level))).sum() > 1
            sentences.append(f"The {part} is at {written(level)}." if reached else f"The data show no {part}.")
    if shape.group:
        sentences.append(f"That is for a typical {shape.group}. Each has a level of its own, above or below it.")
    return sentences


def _place(x: float, grid: Floats) -> str:
    """To about a hundredth of the range, and with no comma, since it may be a year."""
    decimals = max(0, 2 - int(np.floor(np.log10(np.ptp(grid) or 1))))
    return f"{round(x, decimals):.12g}"
