"""A Kalman filter on vector states in continuous time, with Laplace's approximation for counts.

Blocks, such as entities, are independent of each other. They move together: step j takes the j-th observation of each.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.language.graph import COLUMN, leaf
from truetalent.language.processes import Process
from truetalent.language.program import Program, evaluate
from truetalent.numerics.codes import run_starts
from truetalent.numerics.roots import safeguarded_newton

_MAX_STEP = 1.0  # on the link scale, where a full Newton step from far off would overshoot
_LAST_STEP = 1e-2  # Newton's error after such a step is about its square
_MAX_SKEW_SHIFT = 0.3  # in sds, past which the series from the mode to the mean cannot be trusted
_GAP = leaf(COLUMN, "gap")


class State(NamedTuple):
    """Each block's normal distribution over its d components, at the time of its last observation."""

    mean: Floats  # (d, blocks)
    covariance: Floats  # (d, d, blocks)
    time: Floats  # (blocks,); NaN before the first


class Observations(NamedTuple):
    """Linear predictors, loading . state, sorted by block and time. Each is measured by one or more rows."""

    block: Ints
    time: Floats
    loading: Floats  # (d, observations)


class Measurements(NamedTuple):
    """Rows, in which y out of n has the rate inverse_link(offset + its observation's linear predictor)."""

    observation: Ints
    offset: Floats
    y: Floats
    n: Floats


def filter_forward(
    state: State | None,
    processes: Sequence[Process],
    observations: Observations,
    rows: Measurements,
    family: ConjugateFamily,
) -> tuple[Floats, Floats, State]:
    """Each linear predictor's mean and variance given its block's earlier observations, and the state after them all.

    There is a process for each component, with numbers for arguments. `state` is None at the very start.
    """
    block, time, loading = observations
    state = _extended(state, processes, int(block.max()) + 1)
    debuts = run_starts(block)
    counts = np.diff(debuts, append=len(block))
    gaps = np.diff(time, prepend=time[0])
    gaps[debuts] = np.nan_to_num(time[debuts] - state.time[block[debuts]])
    state.time[block[debuts]] = time[debuts + counts - 1]

    # In order of step, so that each step reads slices.
    steps = np.arange(len(block)) - np.repeat(debuts, counts)
    order, slices = _by_step(steps)
    row_order, row_slices = _by_step(steps[rows.observation])
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    owner, offset = places[rows.observation][row_order], rows.offset[row_order]
    y, n = rows.y[row_order], rows.n[row_order]
    block, gaps = block[order], gaps[order]
    del steps, row_order  # this is the peak of a projection's memory
    carries, innovations = _transitions(processes, gaps)
    del gaps

    means, variances = np.empty((2, len(block)))
    for now, own in zip(slices, row_slices, strict=True):
        blocks, carry, weights = block[now], carries[:, now], loading[:, order[now]]
        mean = state.mean.take(blocks, axis=1) * carry
        covariance = state.covariance.take(blocks, axis=2) * (carry[:, None] * carry)
        np.einsum("iib->ib", covariance)[:] += innovations[:, now]
        with_predictor = np.einsum("ijb,jb->ib", covariance, weights)
        np.einsum("ib,ib->b", mean, weights, out=means[now])
        np.einsum("ib,ib->b", with_predictor, weights, out=variances[now])
        measured = Measurements(owner[own] - now.start, offset[own], y[own], n[own])
        pull, gain = _laplace_update(family, means[now], variances[now], measured)
        state.mean[:, blocks] = mean + pull * with_predictor
        state.covariance[:, :, blocks] = covariance - with_predictor[:, None] * (gain * with_predictor)
    return means[places], variances[places], state


def _extended(state: State | None, processes: Sequence[Process], blocks: int) -> State:
    """A copy with at least so many blocks. New ones have each process's initial distribution."""
    new = blocks if state is None else max(blocks - len(state.time), 0)
    covariance = np.diag([evaluate(process.initial_variance(), {}) for process in processes])
    unseen = State(np.zeros((len(processes), new)), np.repeat(covariance[..., None], new, axis=2), np.full(new, np.nan))
    return unseen if state is None else State(*(np.concatenate(pair, -1) for pair in zip(state, unseen, strict=True)))


def _by_step(steps: Ints) -> tuple[Ints, list[slice]]:
    order = np.argsort(steps.astype(np.min_scalar_type(steps.max())), kind="stable")  # small types sort by radix
    return order, [slice(*ends) for ends in pairwise([0, *np.cumsum(np.bincount(steps)).tolist()])]


def _transitions(processes: Sequence[Process], gaps: Floats) -> Floats:
    """(2, d, gaps): the share of each component that is carried over each gap, and the variance that is added."""
    transitions = np.empty((2, len(processes), len(gaps)))
    for i, process in enumerate(processes):
        transitions[0, i], transitions[1, i] = Program(process.transition(_GAP))({_GAP: gaps})
    return transitions


def _laplace_update(
    family: ConjugateFamily, mean: Floats, variance: Floats, rows: Measurements
) -> tuple[Floats, Floats]:
    """Of Normal(mean, variance) by its rows: the mean gains pull * variance, which loses gain * variance^2.

    Newton's method finds the mode, and the third derivative moves that to the mean. For normal luck it is exact.
    """
    owner, offset, y, n = rows
    rate = slope = information = mean  # as they stand at Newton's last evaluation

    def equation(move: Floats, live: Ints | slice) -> tuple[Floats, Floats]:
        nonlocal rate, slope, information
        rate = family.inverse_link(offset + (mean + move)[owner])
        slope = n * family.variance(rate)
        information = np.asarray(np.bincount(owner, slope), np.float64)
        return (move - variance * np.bincount(owner, y - n * rate))[live], (1 + variance * information)[live]

    if not family.counts:
        value, steepness = equation(np.zeros(len(mean)), slice(None))
        return -value / steepness / variance, information / steepness
    move = safeguarded_newton(equation, np.zeros(len(mean)), step_tolerance=_LAST_STEP, max_step=_MAX_STEP)
    shrink = 1 / (1 + variance * information)
    third = np.bincount(owner, slope * (1 - 2 * rate) if family.bounded else slope)
    sd = np.sqrt(variance * shrink)
    shift = sd * np.clip(third * sd**3 / 2, -_MAX_SKEW_SHIFT, _MAX_SKEW_SHIFT)
    return (move - shift) / variance, information * shrink
