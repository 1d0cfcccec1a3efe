"""Judge a point: is it an optimum, and which of its errors can be trusted?"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.engine.fitting.collinear import whiten
from truetalent.engine.fitting.estimate import Doubt
from truetalent.engine.fitting.newton import local_slopes
from truetalent.engine.fitting.space import Space
from truetalent.engine.fitting.steps import diagonal
from truetalent.engine.objective import Slopes, Surface


class Reading(NamedTuple):
    """The curvature at a point, in the space's local units."""

    spread: Floats
    flat: Floats
    step: Floats  # Newton's
    gain: float  # what that step promises
    peak: bool  # no direction curves upwards
    delicate: bool  # some direction is so weak that the reading holds only at the very top


@dataclass
class Verdict:
    theta: Floats
    doubts: dict[int, Doubt]
    spread: Floats
    flat: Floats
    height: float = -np.inf
    gain: float = np.inf
    peak: bool = False
    better: Floats | None = None  # a higher point, met while probing a limit


def judge(
    surface: Surface, space: Space, theta: Floats, doubts: dict[int, Doubt], cornered: bool = False, slack: float = 1e-7
) -> Verdict:
    """Polish the point by exact Newton steps, and read the curvature there. Parameters already in doubt are held.

    A `cornered` point is an optimum with a slope on every side, so no step is taken from it. Heights within `slack`
    of each other count as equal.
    """
    verdict = Verdict(theta.copy(), dict(doubts), *np.zeros((2, len(theta), 0)))
    previous = promised = np.inf
    for turn in range(8):
        here = Slopes(*(field[0] for field in local_slopes(surface, space, verdict.theta[None], exact=True)))
        if here.value == -np.inf:  # legal, but with no finite slope
            verdict.height = float(surface.value(verdict.theta[None])[0])
            verdict.doubts = {place: verdict.doubts.get(place, "edge") for place in range(len(theta))}
            return verdict
        verdict.height, units = float(here.value), space.units(verdict.theta)[0]
        before = verdict.theta.copy()
        _find_limits(surface, space, verdict, here, slack)
        if verdict.better is not None:
            return verdict
        free = ~np.isin(np.arange(len(theta)), list(verdict.doubts))
        # An sd of 0 leaves its effect's half-life or correlation with nothing to do, which shows only at 0 itself.
        idle = not turn and np.any(verdict.theta != before) and np.any(free & _slack_tails(space, here))
        if turn < 7 and (idle or verdict.height > here.value + 1e-3):
            continue
        reading = _read(surface, space, verdict.theta, here, free)
        verdict.gain, verdict.peak = reading.gain, reading.peak
        sizes = np.abs(reading.step) * np.where(space.curved, 1, np.abs(units) / space.scale)
        size = sizes.max(initial=0)
        # Where there is no optimum, each Newton step is as long as the last while the gain vanishes.
        if size > max(0.02, previous * (0.5 if reading.gain < 1e-5 else 0.9)) and reading.gain < min(
            promised / 2, 0.02
        ):
            verdict.doubts |= dict.fromkeys(np.flatnonzero(sizes > size / 50).tolist(), "unbounded")
            break
        moved = np.clip(space.move(verdict.theta, reading.step), *space.box)
        if cornered or (size < 0.02 and reading.gain < 5e-3 and (turn or not reading.delicate)):
            if not (cornered or reading.delicate):
                verdict.theta, verdict.height = moved, verdict.height + reading.gain
            break
        if turn == 7 or not surface.value(moved[None])[0] > verdict.height - 1e-9 * (1 + abs(verdict.height)):
            break
        verdict.theta, previous, promised = moved, size, max(reading.gain, 2e-5)
    if not cornered and verdict.gain > 1e-5 and size > 0.05 and "unbounded" not in verdict.doubts.values():
        verdict.doubts |= dict.fromkeys(np.flatnonzero(sizes > size / 10).tolist(), "moving")
    _name_flats(space, verdict, units, reading.flat, cornered)
    # A parameter on a kink is no better known for that, so the others' errors must allow for it.
    loose = [place for place, doubt in verdict.doubts.items() if doubt in ("kink", "edge")]
    if loose:
        free[loose] = True
        reading = _read(surface, space, verdict.theta, here, free)
    if (loose or cornered) and not reading.peak:
        reading = _read(surface, space, verdict.theta, here._replace(curvature=here.rough), free)
    verdict.spread = units[:, None] * reading.spread
    return verdict


def _name_flats(space: Space, verdict: Verdict, units: Floats, flat: Floats, cornered: bool) -> None:
    shares = np.abs(flat) * np.where(space.curved, 1, np.abs(units) / space.scale)[:, None]
    flat = np.where(shares > 1e-5 * shares.max(axis=0, initial=0), flat, 0)
    kept = []
    for direction in flat.T:
        places = np.flatnonzero(direction)
        # A linear parameter that has run so far that no row feels it any more was on its way to infinity.
        gone = len(places) == 1 and space.projected[places[0]] and abs(units / space.scale)[places[0]] > 25
        straight = len(places) == 1 and cornered and not space.linear[places[0]]
        doubt: Doubt = "unbounded" if gone else "kink" if straight else "unidentified"
        verdict.doubts |= dict.fromkeys(places.tolist(), doubt)
        kept.append(doubt != "kink")
    verdict.flat = units[:, None] * flat[:, np.array(kept, bool)]


def _slack_tails(space: Space, here: Slopes) -> Bools:
    return space.curved & ~space.signed & (np.abs(diagonal(here.curvature)) < 0.05)


def _find_limits(surface: Surface, space: Space, verdict: Verdict, here: Slopes, slack: float) -> None:
    """Mark the parameters that rest on a bound, or that do best at an end of their range."""
    floor, ceiling = space.box
    theta, slack = verdict.theta, max(slack, 1e-13 * abs(verdict.height))
    resting = (theta <= space.floor) | (theta >= space.ceiling)
    for place in np.flatnonzero(resting | _slack_tails(space, here)).tolist():
        if resting[place] or place in verdict.doubts:
            verdict.doubts.setdefault(place, "bound")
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
    return np.array([floor, *np.clip(inner, floor, ceiling), ceiling])


def _read_plainly(here: Slopes, free: Bools, sizes: Floats) -> Reading | None:
    """By Cholesky, which is far cheaper, where the curvature is well clear of singular."""
    factor = 1 / np.sqrt(sizes[free])
    try:
        root = np.linalg.inv(np.linalg.cholesky(here.curvature[np.ix_(free, free)] * factor * factor[:, None])).T
    except np.linalg.LinAlgError:
        return None
    if np.vecdot(root, root).max(initial=0) > 500 * np.sqrt(len(root)):
        return None
    spread = np.zeros((len(free), len(root)))
    spread[free] = root * factor[:, None]
    pull = here.gradient @ spread
    return Reading(spread, spread[:, :0], spread @ pull, float(pull @ pull / 2), True, False)


def _read(surface: Surface, space: Space, theta: Floats, here: Slopes, free: Bools) -> Reading:
    """Find what the rough curvature cannot see, then read the exact one against it."""
    _, gradient, curvature, rough = here
    sizes = np.maximum(diagonal(rough), np.abs(diagonal(curvature)))
    dead = free & (sizes <= np.where(space.curved, 1e-11, 1e-22 * sizes[free & ~space.curved].max(initial=1)))
    if not dead.any() and (plain := _read_plainly(here, free, sizes)):
        return plain
    blind = (diagonal(rough) < 1e-9 * sizes)[free & ~dead].any()  # a LogDensity has no rough curvature
    basis, null, weak = whiten(surface, space, theta, curvature if blind else rough, free & ~dead, again=not blind)
    if weak and curvature is not rough:
        units, bends = space.units(theta)
        _, slope, bent, _ = (field[0] for field in surface.slopes(theta[None], (units[:, None] * basis)[None], True))
        bent -= basis.T @ ((gradient * bends)[:, None] * basis)
    else:
        slope, bent = gradient @ basis, basis.T @ curvature @ basis
    heights, axes = np.linalg.eigh(np.nan_to_num(bent, posinf=0, neginf=0))
    level = np.abs(heights) < max(1e-7, 100 * surface.noise)
    flat = np.concatenate([np.eye(len(theta))[:, dead], null, basis @ axes[:, level]], axis=1)
    axes = axes[:, ~level] / np.sqrt(np.abs(heights[~level]))
    spread, pull = basis @ axes, slope @ axes
    delicate = weak or flat.size > 0 or heights.min(initial=1) < 1e-3
    return Reading(spread, flat, spread @ pull, float(pull @ pull / 2), (heights[~level] > 0).all(), delicate)
