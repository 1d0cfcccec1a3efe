"""Newton's method in a trust region, within bounds, from many starts at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.engine.fitting.space import Space
from truetalent.engine.objective import Slopes, Surface

_RIDGE = 1e-13  # of each diagonal entry: it keeps a step finite along a direction that the data do not determine
_HOPELESS = 25.0  # log-likelihood units behind the leader
_RADIUS = 3.0
_ROOM = 1_000_000  # Hessian entries held at once


class Climb(NamedTuple):
    """Each has a leading axis of starts."""

    theta: Floats
    value: Floats
    settled: Bools  # false where it stalled, as on a kink or at the edge of the legal region, or ran out of steps

    def take(self, which: Ints | Bools | slice) -> "Climb":
        return Climb(self.theta[which], self.value[which], self.settled[which])


def joined(parts: Sequence[Climb]) -> Climb:
    return Climb(*(np.concatenate(fields) for fields in zip(*parts, strict=True)))


class Frame(NamedTuple):
    """Directions to step in, for linear parameters too nearly collinear to be stepped one by one."""

    mixed: Bools
    basis: Floats  # zero outside the mixed rows and columns


def climb(
    surface: Surface,
    space: Space,
    starts: Floats,
    box: tuple[Floats, Floats] | None = None,
    tolerance: float = 1e-9,
    most: int = 300,
    race: bool = False,
    eager: float = np.inf,
) -> Climb:
    """Climb until a step would gain less than `tolerance`. `box` gives each start bounds of its own.

    In a `race`, starts that cannot catch the leader are left where they are. Steps towards a limit are lengthened
    only while they promise less than `eager`.
    """
    floor, ceiling = (np.broadcast_to(bound, starts.shape) for bound in box or space.box())
    theta, count = np.clip(starts, floor, ceiling), len(starts)
    if count > 1 and theta.size * theta.shape[1] > _ROOM:
        halves = [slice(count // 2), slice(count // 2, None)]
        return joined(
            [climb(surface, space, theta[h], (floor[h], ceiling[h]), tolerance, most, race, eager) for h in halves]
        )
    with np.errstate(all="ignore"):
        here = local_slopes(surface, space, theta)
        frame = _frame(surface, space, theta, here, floor, ceiling)
        if frame is not None:
            here = local_slopes(surface, space, theta, frame=frame)
        settled, cautious = np.zeros((2, count), bool)
        radius, length = np.full(count, _RADIUS), np.ones(count)
        last, stretch = np.zeros_like(theta), np.ones_like(theta)
        guarded, tails = ~space.linear | (space.curved & ~space.signed), space.curved & ~space.signed
        projecting = space.projected.any() and not space.linear.all() and frame is None
        live = np.flatnonzero(here.value > -np.inf)
        for turn in range(most):
            if not len(live):
                break
            at, (value, gradient, curvature, rough) = theta[live], (field[live] for field in here)
            room = _room(space, at, floor[live], ceiling[live])
            held = ((room[0] >= 0) & (gradient <= 0)) | ((room[1] <= 0) & (gradient >= 0))
            matrix = _model(gradient, curvature, rough, held, cautious[live], turn)
            step, damped = _step(gradient, matrix, held, room, guarded, radius[live])
            rise, bend = np.vecdot(gradient, step), np.vecdot(step, (matrix @ step[..., None])[..., 0]) / 2
            gain = length[live] * (rise - length[live] * bend)
            size = np.sqrt(np.vecdot(step, step * guarded))
            if frame is not None:
                step = np.where(frame.mixed, step @ frame.basis.T / space.units(at)[0], step)
            arrived = (np.abs(rise - bend) < tolerance) & (~damped | (radius[live] > 0.3))
            # The last step is too small to need checking.
            small = arrived & (np.abs(step).max(axis=1, initial=0) < 0.05)
            if small.any():
                rows = live[small]
                theta[rows] = np.clip(space.move(at[small], step[small]), floor[rows], ceiling[rows])
                here.value[rows] += (rise - bend)[small]
            going = ~arrived & (np.abs(gain) > tolerance * np.where(np.abs(rise - bend) < 5 * tolerance, 1, 1e-2))
            settled[live] = arrived | (~going & ~damped & (np.abs(rise - bend) < 5 * tolerance))
            if race and turn > 5:
                going &= value + np.abs(rise - bend) * (most - turn) > here.value.max() - _HOPELESS
            if not going.all():
                live, at, value, step, gain, size = (field[going] for field in (live, at, value, step, gain, size))
                if not len(live):
                    break
            # Towards an sd of 0 or an infinite ballast every Newton step is the same size, so lengthen them.
            steady = (
                tails & (step * last[live] > 0.7 * last[live] ** 2) & (np.abs(step) > 0.3) & (gain < eager)[:, None]
            )
            stretch[live], last[live] = np.where(steady, np.minimum(2 * stretch[live], 4), 1), step
            moved = space.move(at, step * stretch[live] * length[live, None])
            trial = np.clip(moved, floor[live], ceiling[live])
            there = local_slopes(surface, space, trial, frame=frame)
            if projecting and (poor := np.flatnonzero((there.value < value + gain / 4) & (there.value > -np.inf))).size:
                _project(surface, space, trial, there, poor, (floor[live[poor]], ceiling[live[poor]]))
            better = there.value > value
            theta[live[better]] = trial[better]
            for field, new in zip(here, there, strict=True):
                field[live[better]] = new[better]
            good = there.value > value + gain / 2
            shrunk = np.where(size > 0, size / 2, radius[live])
            radius[live] = np.where(better, np.minimum(radius[live] * (1 + 2 * good), _RADIUS), shrunk)
            length[live] = np.where(better, np.minimum(length[live] * (1.5 + 2 * good), 1), length[live] * 0.4)
            cautious[live], last[live[~better]] = ~better & ~cautious[live], 0
    return Climb(theta, here.value, settled)


def local_slopes(
    surface: Surface, space: Space, theta: Floats, exact: bool = False, frame: Frame | None = None
) -> Slopes:
    """Derivatives by a step in the space's own units. A start with any that are not finite counts as illegal."""
    units, bends = space.units(theta)
    if space.signed.any() or frame:
        basis = units[:, None] * np.eye(theta.shape[1])
        basis = np.where(frame.mixed, frame.basis, basis) if frame else basis
        value, gradient, curvature, rough = surface.slopes(theta, basis, exact)
    else:
        value, gradient, curvature, rough = surface.slopes(theta, None, exact)
        square = units[:, None] * units[..., None]
        gradient, curvature, rough = gradient * units, curvature * square, rough * square
    diagonal(curvature)[:] -= gradient * bends
    finite = np.isfinite(gradient.sum(axis=1) + curvature.sum(axis=(1, 2)) + rough.sum(axis=(1, 2)))
    return Slopes(np.where(finite, value, -np.inf), gradient, curvature, rough)


def whiten(
    surface: Surface, space: Space, theta: Floats, rough: Floats, live: Bools, again: bool = True
) -> tuple[Floats, Floats, bool]:
    """Directions of unit rough curvature and directions of none, in local units; and whether any was very weak.

    Squaring the Jacobian loses half of its digits. Measured `again` along the weak directions it keeps them, which
    tells a nearly collinear design, such as a cubic in the year, from a redundant one.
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


def _frame(surface: Surface, space: Space, theta: Floats, here: Slopes, floor: Floats, ceiling: Floats) -> Frame | None:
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


def diagonal(matrices: Floats) -> Floats:
    """A view that can be written to."""
    return np.asarray(np.einsum("...ii->...i", matrices))


def _room(space: Space, theta: Floats, floor: Floats, ceiling: Floats) -> tuple[Floats, Floats]:
    """The steps that reach the bounds. A step up lowers a parameter that hangs below its anchor."""
    steps = space.step(theta, np.stack([floor, ceiling]))
    return np.minimum(*steps), np.maximum(*steps)


def _scaled(matrix: Floats, held: Bools, sizes: Floats) -> tuple[Floats, Floats]:
    """The matrix with a diagonal near 1 and its held rows cut loose, and the factor that took it there."""
    factor = np.where(held | (sizes <= 1e-200), 0, 1 / np.sqrt(sizes))
    scaled = matrix * factor[:, None] * factor[..., None]
    diagonal(scaled)[:] += (factor == 0) + _RIDGE
    return scaled, factor


def _model(gradient: Floats, curvature: Floats, rough: Floats, held: Bools, cautious: Bools, turn: int) -> Floats:
    """The curvature where it is definite. Elsewhere the rough one, or now and then itself with its signs dropped."""
    straight = np.maximum(np.abs(diagonal(curvature)), diagonal(rough)) < 1e-9 * np.abs(gradient)
    diagonal(curvature)[:] += straight * np.abs(gradient)
    sizes = np.abs(diagonal(curvature))
    scaled, factor = _scaled(curvature, held, np.maximum(sizes, diagonal(rough)))
    blind = ((diagonal(rough) < 1e-9 * sizes) & ~held).any(axis=1)  # a LogDensity has no rough curvature
    try:
        np.linalg.cholesky(scaled)
        return np.where((cautious & ~blind)[:, None, None], rough, curvature)
    except np.linalg.LinAlgError:
        if scaled.shape[1] > 200 and not blind.any():
            return rough
    heights, axes = np.linalg.eigh(scaled)
    unsigned = blind | (~cautious & ((heights[:, 0] > 0) | ((heights[:, 0] > -0.01) & (turn % 3 == 2))))
    axes = axes * np.where(factor > 0, 1 / factor, 0)[..., None]
    lift = (axes * np.maximum(-2 * heights, 0)[:, None]) @ axes.transpose(0, 2, 1)
    return np.where(unsigned[:, None, None], curvature + lift, rough)


def _step(
    gradient: Floats, matrix: Floats, held: Bools, room: tuple[Floats, Floats], guarded: Bools, radius: Floats
) -> tuple[Floats, Bools]:
    """The best step for a quadratic model, with the guarded parameters kept within the radius; and whether it binds."""
    step, damping = np.zeros_like(gradient), np.zeros(len(gradient))
    base = np.maximum(diagonal(matrix), np.abs(gradient) / 10)
    system, pull = matrix.copy(), gradient
    for _ in range(10):
        diagonal(system)[:] = sizes = base + damping[:, None] * guarded
        scaled, factor = _scaled(system, held, sizes)
        step = np.where(held, step, solve_scaled(scaled, factor, pull))
        free = step * (guarded & ~held)
        size = np.sqrt(np.vecdot(free, free))
        long = size > 1.3 * radius
        outside = ((step < room[0]) | (step > room[1])) & ~long[:, None]
        if long.any():  # Moré's update, which makes 1/size nearly linear in the damping
            slope = np.vecdot(free, solve_scaled(scaled, factor, free))
            damping = np.where(long, damping + size**2 / slope * (size / radius - 1), damping)
        elif not outside.any():
            break
        if outside.any():
            step, held = np.where(outside, np.clip(step, *room), step), held | outside
            pull = gradient - (matrix @ (step * held)[..., None])[..., 0]
    return np.clip(step, *room), damping > 0


def solve_scaled(scaled: Floats, factor: Floats, pull: Floats) -> Floats:
    try:
        return np.asarray(np.linalg.solve(scaled, (pull * factor)[..., None])[..., 0] * factor)
    except np.linalg.LinAlgError:  # singular to the last bit
        return np.asarray((np.linalg.pinv(np.nan_to_num(scaled)) @ (pull * factor)[..., None])[..., 0] * factor)


def linear_step(gradient: Floats, rough: Floats, held: Bools) -> Floats:
    """The Gauss-Newton step in the parameters that are not held."""
    return solve_scaled(*_scaled(rough, held, diagonal(rough)), gradient)


def _project(
    surface: Surface, space: Space, trial: Floats, there: Slopes, poor: Ints, box: tuple[Floats, Floats]
) -> None:
    """Refit the linear parameters of poor trials, in place. It lets a step follow a curved valley a long way."""
    step = linear_step(there.gradient[poor], there.rough[poor], ~space.projected | (box[0] == box[1]))
    second = np.clip(trial[poor] + space.units(trial[poor])[0] * step, *box)
    found = local_slopes(surface, space, second)
    better = found.value > there.value[poor]
    trial[poor[better]] = second[better]
    for field, new in zip(there, found, strict=True):
        field[poor[better]] = new[better]
