"""Parameters that are nearly collinear, as in a cubic in the year, and how to tell them from redundant ones."""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.engine.fitting.space import Space
from truetalent.engine.fitting.steps import diagonal
from truetalent.engine.objective import Slopes, Surface


class Frame(NamedTuple):
    """Directions to step in, for linear parameters too nearly collinear to be stepped one by one."""

    mixed: Bools
    basis: Floats  # zero outside the mixed rows and columns


def whiten(
    surface: Surface, space: Space, theta: Floats, rough: Floats, live: Bools, again: bool = True
) -> tuple[Floats, Floats, bool]:
    """Directions of unit rough curvature and directions of none, in local units; and whether any was very weak.

    Squaring the Jacobian loses half of its digits. Measured `again` along the weak directions it keeps them, which
    tells a nearly collinear design from a redundant one.
    """
    factor = 1 / np.sqrt(np.abs(diagonal(rough)[live]) + 1e-300)
    heights, axes = np.linalg.eigh(rough[np.ix_(live, live)] * factor * factor[:, None])
    heights, basis = np.abs(heights), np.zeros((len(theta), len(factor)))
    basis[live] = axes * factor[:, None]
    null, weak = heights < max(10 * surface.noise, 1e-13), False
    if again and heights.min(initial=1) < 1e-10 and surface.noise < 1e-15:
        basis /= np.sqrt(np.maximum(heights, 1e-14))
        second = surface.slopes(theta[None], (space.units(theta)[0][:, None] * basis)[None]).rough[0]
        doubtful = np.count_nonzero(heights < 1e-10)
        heights, axes = np.linalg.eigh(np.nan_to_num(second, posinf=0, neginf=0))
        basis, null = basis @ axes, heights < 1e-13
        weak = bool(doubtful > np.count_nonzero(null))
    return basis[:, ~null] / np.sqrt(heights[~null]), basis[:, null], weak


def frame_for(
    surface: Surface, space: Space, theta: Floats, here: Slopes, floor: Floats, ceiling: Floats
) -> Frame | None:
    best, unbounded = np.argmax(here.value), (np.isinf(floor) & np.isinf(ceiling)).all(axis=0)
    mixed = space.linear & ~space.curved & unbounded & (diagonal(here.rough[best]) > 0)
    if mixed.sum() < 2 or here.value[best] == -np.inf or surface.noise > 1e-15:
        return None
    directions, _, weak = whiten(surface, space, theta[best], here.rough[best], mixed)
    if not weak:
        return None
    basis = np.zeros((len(mixed), len(mixed)))
    reach = np.sqrt(diagonal(here.rough[best])[mixed].max())
    basis[:, np.flatnonzero(mixed)[: directions.shape[1]]] = space.units(theta[best])[0][:, None] * directions * reach
    return Frame(mixed, basis)
