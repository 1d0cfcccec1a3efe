"""Judge a point: is it an optimum, and which of its errors can be trusted?"""

from dataclasses import dataclass, field

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.engine.estimate import Doubt
from truetalent.engine.newton import diagonal, local_slopes
from truetalent.engine.objective import Slopes, Surface
from truetalent.engine.space import Space


@dataclass
class Verdict:
    theta: Floats
    height: float = -np.inf
    gain: float = np.inf  # what one more Newton step promised
    peak: bool = False  # no direction curves upwards
    spread: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    flat: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    doubts: dict[int, Doubt] = field(default_factory=dict)
    better: Floats | None = None  # a higher point, met while probing a limit


def judge(surface: Surface, space: Space, theta: Floats, doubts: dict[int, Doubt], cornered: bool = False) -> Verdict:
    """Polish the point by exact Newton steps, and read the curvature there. Parameters already in doubt are held.

    A `cornered` point is an optimum with a slope on every side, so no step is taken from it.
    """
    verdict, (floor, ceiling) = Verdict(theta.copy(), doubts=dict(doubts)), space.box()
    previous = np.inf
    with np.errstate(all="ignore"):
        for turn in range(8):
            here = Slopes(*(field[0] for field in local_slopes(surface, space, verdict.theta[None], exact=True)))
            if here.value == -np.inf:
                verdict.height = float(surface.value(verdict.theta[None])[0])
                verdict.doubts = dict.fromkeys(range(len(theta)), "bound") | verdict.doubts
                verdict.spread = verdict.flat = np.zeros((len(theta), 0))
                break
            verdict.height = float(here.value)
            _find_limits(surface, space, verdict, here)
            if verdict.better is not None:
                break
            free = np.ones(len(theta), bool)
            free[list(verdict.doubts)] = False
            spread, flat, step, verdict.gain, verdict.peak, delicate = _analyse(
                surface, space, verdict.theta, here, free, cornered
            )
            units = space.units(verdict.theta)[0]
            verdict.spread, verdict.flat = units[:, None] * spread, units[:, None] * flat
            sizes = np.abs(step) * np.where(space.curved, 1, np.abs(units) / space.scale)
            size = sizes.max(initial=0)
            if cornered:
                break
            # Where there is no optimum, each Newton step is as long as the last while the gain vanishes.
            if turn and size > max(0.02, previous / 2) and verdict.gain < 1e-5:
                verdict.doubts |= dict.fromkeys(np.flatnonzero(sizes > size / 50).tolist(), "unbounded")
                break
            moved = np.clip(space.move(verdict.theta, step), floor, ceiling)
            if size < 0.02 and verdict.gain < 1e-3 and (turn or not delicate):
                if not delicate:
                    verdict.theta, verdict.height = moved, verdict.height + verdict.gain
                break
            if not surface.value(moved[None])[0] > verdict.height - 1e-9 * (1 + abs(verdict.height)):
                break
            verdict.theta, previous = moved, size
        shares = (
            np.abs(verdict.flat) / np.where(space.curved, np.abs(space.units(verdict.theta)[0]), space.scale)[:, None]
        )
        for place in np.flatnonzero((shares > 1e-5 * shares.max(axis=0, initial=0)).any(axis=1)):
            far = space.linear[place] and not space.curved[place] and np.count_nonzero(verdict.flat[place]) == 1
            far = (
                far
                and abs(verdict.theta[place]) > 25 * space.scale[place]
                and (np.count_nonzero(verdict.flat, axis=0) == 1).all()
            )
            verdict.doubts.setdefault(int(place), "unbounded" if far else "unidentified")
    return verdict


def _find_limits(surface: Surface, space: Space, verdict: Verdict, here: Slopes) -> None:
    """Mark the parameters that rest on a bound, or that do best at an end of their range."""
    floor, ceiling = space.box()
    theta, slack = verdict.theta, max(1e-7, surface.noise, 1e-13 * abs(verdict.height))
    for place in range(len(theta)):
        if place in verdict.doubts:
            continue
        if theta[place] <= space.floor[place] or theta[place] >= space.ceiling[place]:
            verdict.doubts[place] = "bound"
        elif space.curved[place] and not space.signed[place]:
            if theta[place] <= floor[place] or theta[place] >= ceiling[place]:
                if abs(here.gradient[place]) > 0.1:  # an exact fit: the likelihood has no top
                    verdict.doubts[place] = "limit"
                    continue
            elif abs(here.curvature[place, place]) > 0.05:
                continue
            # Near a limit the slope vanishes whether or not the limit is best, so look along the whole range.
            ladder = np.tile(theta, (8, 1))
            ladder[:, place] = _rungs(space, place, floor[place], ceiling[place])
            values = surface.value(ladder) - verdict.height
            end = 0 if values[0] > values[-1] else -1
            if values[1:-1].max() > max(values[end], 0) + 10 * slack:
                verdict.better = ladder[1 + np.argmax(values[1:-1])]
            elif values[end] > -slack and values.min() < -10 * slack:
                natural = ladder[end, place] not in (space.floor[place], space.ceiling[place])
                verdict.doubts[place] = "limit" if natural else "bound"
                verdict.theta[place], verdict.height = ladder[end, place], verdict.height + values[end]


def _rungs(space: Space, place: int, floor: float, ceiling: float) -> Floats:
    low, high = space.low[place], space.high[place]
    ratios = np.exp([-9.0, -5, -2, 2, 5, 9])
    if np.isfinite(low) and np.isfinite(high):
        inner = low + (high - low) * ratios / (1 + ratios)
    else:
        inner = low + space.scale[place] * ratios if np.isfinite(low) else high - space.scale[place] / ratios
    return np.clip(np.concatenate([[floor], inner, [ceiling]]), floor, ceiling)


def _analyse(
    surface: Surface, space: Space, theta: Floats, here: Slopes, free: Bools, cornered: bool
) -> tuple[Floats, Floats, Floats, float, bool, bool]:
    """In local units: the spread, the flat directions, the Newton step, its gain; and whether this is a peak, and
    whether any direction is so weak that the reading depends on being exactly at the top."""
    _, gradient, curvature, rough = here
    sizes = np.maximum(diagonal(rough), np.abs(diagonal(curvature)))
    dead = free & (sizes <= np.where(space.curved, 1e-11, 1e-24 * sizes[free & ~space.curved].max(initial=1)))
    live = np.flatnonzero(free & ~dead)
    flats = [np.eye(len(theta))[:, dead]]
    if (diagonal(rough) < 1e-9 * sizes)[live].any():  # a LogDensity has no rough curvature
        rough = curvature
    elif cornered:
        curvature = rough
    factor = 1 / np.sqrt(sizes[live])
    heights, axes = np.linalg.eigh(rough[np.ix_(live, live)] * factor * factor[:, None])
    heights, basis = np.abs(heights), np.zeros((len(theta), len(live)))
    basis[live] = axes * factor[:, None]
    delicate, null = heights.min(initial=1) < 1e-9, heights < 10 * surface.noise
    if delicate and surface.noise < 1e-15 and rough is not curvature:
        # Squaring the Jacobian lost half of its digits. Whitened first, it keeps them, and tells a nearly
        # collinear design (a cubic in the year) from a redundant one.
        basis /= np.sqrt(np.maximum(heights, 1e-14))
        units, bends = space.units(theta)
        _, slope, bent, whitened = (field[0] for field in surface.slopes(theta[None], (units[:, None] * basis)[None]))
        bent -= basis.T @ ((gradient * bends)[:, None] * basis)
        heights, axes = np.linalg.eigh(whitened)
        basis, null, slope, bent = basis @ axes, heights < 1e-10, slope @ axes, axes.T @ bent @ axes
    else:
        slope, bent = gradient @ basis, basis.T @ curvature @ basis
    flats.append(basis[:, null])
    factor = 1 / np.sqrt(heights[~null])
    heights, axes = np.linalg.eigh(bent[np.ix_(~null, ~null)] * factor * factor[:, None])
    basis, slope = (basis[:, ~null] * factor) @ axes, (slope[~null] * factor) @ axes
    null = np.abs(heights) < max(1e-7, 100 * surface.noise)
    flats.append(basis[:, null])
    factor = 1 / np.sqrt(np.abs(heights[~null]))
    spread, pull = basis[:, ~null] * factor, slope[~null] * factor
    peak = bool((heights[~null] > 0).all())
    delicate |= heights.min(initial=1) < 1e-3
    return spread, np.concatenate(flats, axis=1), spread @ pull, float(pull @ pull / 2), peak, bool(delicate)
