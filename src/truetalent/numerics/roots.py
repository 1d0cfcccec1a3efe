"""Roots of many increasing scalar functions at once, by Newton's method with a limited step and bisection."""

from collections.abc import Callable

import numpy as np

from truetalent.arrays import Floats, Ints

# Given all of x and which of its rows are still searching, the functions' values and slopes in those rows.
ValueAndSlope = Callable[[Floats, Ints | slice], tuple[Floats, Floats]]

_MAX_ITERATIONS = 150  # bisecting every other time, this closes any bracket to the last digit
_TRUSTED_ITERATIONS = 4  # Newton's steps can cycle inside a bracket, so after these every other step bisects
_CLOSED = 1e-14  # a bracket's width, as a share of x, that is only rounding


def safeguarded_newton(
    function: ValueAndSlope,
    start: Floats,
    *,
    value_tolerance: float = 0.0,
    step_tolerance: float = 0.0,
    max_step: float = np.inf,
    bracket: tuple[Floats, Floats] | None = None,
) -> Floats:
    """Where each function is 0. A step is at most `max_step` long, and one that would leave the `bracket` bisects it.

    Each row of `start` stops by itself, once its values or its steps are within tolerance, so that no answer depends
    on the other rows. Its last step is added to the answer but not to the x that `function` sees. So a function that
    works on all of x every time is left holding each row's last evaluation.
    """
    x, roots = start.copy(), start.copy()
    live: Ints | slice = slice(None)
    for iteration in range(_MAX_ITERATIONS):
        value, slope = function(x, live)
        with np.errstate(all="ignore"):
            step = -value / slope
        going = (np.abs(value) > value_tolerance) & (np.abs(step) > step_tolerance)
        here = x[live]
        there = here + np.minimum(np.maximum(step, -max_step), max_step)
        if bracket is not None:
            low, high = np.where(value < 0, here, bracket[0]), np.where(value < 0, bracket[1], here)
            inside = (low <= there) & (there <= high)
            going |= ~inside
            trusted = iteration < _TRUSTED_ITERATIONS or iteration % 2 == 1
            there = np.where(inside if trusted else ~going, there, (low + high) / 2)
            going &= high - low > _CLOSED * np.abs(here)
        roots[live] = there
        if not going.any():
            break
        rows = going.reshape(len(going), -1).any(axis=1)
        if not rows.all():
            live = np.flatnonzero(rows) if isinstance(live, slice) else live[rows]
        x[live] = roots[live]
        if bracket is not None:
            bracket = low[rows], high[rows]
    return roots
