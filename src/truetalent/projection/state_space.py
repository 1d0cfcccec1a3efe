"""A Kalman filter on vector states in continuous time, with Laplace's approximation for counts.

In `filter_forward`, blocks, such as entities, are independent of each other. They move together: step j takes the j-th
observation of each. Where an observation links several blocks, as a match does, `LinkedState` takes them in order of
time instead.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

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
    growth: float = 0.0,
) -> tuple[Floats, Floats, State]:
    """Each linear predictor's mean and variance given its block's earlier observations, and the state after them all.

    There is a process for each component, with numbers for arguments. `state` is None at the very start. Under a log
    link, luck's variance may be the family's times rate^growth.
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
        blocks, weights = block[now], loading[:, order[now]]
        mean, covariance = _propagated(state.mean, state.covariance, blocks, carries[:, now], innovations[:, now])
        with_predictor = np.einsum("ijb,jb->ib", covariance, weights)
        np.einsum("ib,ib->b", mean, weights, out=means[now])
        np.einsum("ib,ib->b", with_predictor, weights, out=variances[now])
        measured = Measurements(owner[own] - now.start, offset[own], y[own], n[own])
        pull, gain = _laplace_update(family, means[now], variances[now], measured, growth)
        state.mean[:, blocks], state.covariance[:, :, blocks] = _updated(mean, covariance, with_predictor, pull, gain)
    return means[places], variances[places], state


def _propagated(
    mean: Floats, covariance: Floats, blocks: Ints, carry: Floats, innovation: Floats
) -> tuple[Floats, Floats]:
    """The prediction step, for some blocks."""
    covariance = covariance.take(blocks, axis=2) * (carry[:, None] * carry)
    np.einsum("ii...->i...", covariance)[:] += innovation
    return mean.take(blocks, axis=1) * carry, covariance


def _updated(
    mean: Floats, covariance: Floats, with_predictor: Floats, pull: Floats, gain: Floats
) -> tuple[Floats, Floats]:
    """The update step, from each component's covariance with the linear predictor that was measured."""
    return mean + pull * with_predictor, covariance - with_predictor[:, None] * (gain * with_predictor)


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
    family: ConjugateFamily, mean: Floats, variance: Floats, rows: Measurements, growth: float
) -> tuple[Floats, Floats]:
    """Of Normal(mean, variance) by its rows: the mean gains pull * variance, which loses gain * variance^2.

    Newton's method finds the mode, and the third derivative moves that to the mean. For normal luck it is exact.
    """
    owner, offset, y, n = rows
    rate = slope = information = mean  # as they stand at Newton's last evaluation

    def equation(move: Floats, live: Ints | slice) -> tuple[Floats, Floats]:
        nonlocal rate, slope, information
        rate = family.inverse_link(offset + (mean + move)[owner])
        slope, miss = n * family.variance(rate), y - n * rate
        if growth:  # below 0, the expected information stands in for the observed, which could be negative
            slope, miss = (x / rate**growth for x in (slope + max(growth, 0) * miss, miss))
        information = np.asarray(np.bincount(owner, slope), np.float64)
        return (move - variance * np.bincount(owner, miss))[live], (1 + variance * information)[live]

    if family.additive:
        value, steepness = equation(np.zeros(len(mean)), slice(None))
        return -value / steepness / variance, information / steepness
    move = safeguarded_newton(equation, np.zeros(len(mean)), step_tolerance=_LAST_STEP, max_step=_MAX_STEP)
    shrink = 1 / (1 + variance * information)
    third = np.bincount(owner, slope * (1 - 2 * rate) if family.bounded else slope * (1 - 2 * growth))
    sd = np.sqrt(variance * shrink)
    shift = sd * np.clip(third * sd**3 / 2, -_MAX_SKEW_SHIFT, _MAX_SKEW_SHIFT)
    return (move - shift) / variance, information * shrink


# From linear predictors' means and variances, the slope and curvature of their log-likelihoods at those means.
Likelihood = Callable[[Floats, Floats], tuple[Floats, Floats]]


class LinkedState(Protocol):
    """A normal distribution over blocks of d components. The last axis of every array is a batch of separate filters.

    A block's value is the sum of its components, and a linear predictor is a weighted sum of some blocks' values.
    """

    def advance(self, blocks: Ints, transition: Floats) -> None:
        """Move distinct blocks on in time. `transition` is (3, d, blocks, batch): carry, shift and added variance."""

    def moments(self, blocks: Ints, loading: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of predictors with `blocks` (terms, predictors), and `loading` (d, *blocks, batch)."""

    def observe(self, blocks: Ints, weights: Floats, likelihood: Likelihood) -> tuple[Floats, Floats]:
        """Update on some predictors, and give their earlier means and variances. `weights` is (*blocks, batch).

        The predictors all have the same first block, and share no other.
        """

    def draw(self, blocks: Ints, count: int, rng: np.random.Generator) -> Floats:
        """(d, blocks, batch, count)."""

    def relative(self, among: Ints) -> tuple[Floats, Floats]:
        """The mean and variance of every block's value, less the average value of some."""


class FactorisedState:
    """A `LinkedState` that keeps no covariance between blocks (assumed density filtering), so it suits any number."""

    def __init__(self, d: int, blocks: int, batch: int) -> None:
        self.mean, self.covariance = np.zeros((d, blocks, batch)), np.zeros((d, d, blocks, batch))

    def advance(self, blocks: Ints, transition: Floats) -> None:
        carry, shift, innovation = transition
        mean, self.covariance[:, :, blocks] = _propagated(self.mean, self.covariance, blocks, carry, innovation)
        self.mean[:, blocks] = mean + shift

    def moments(self, blocks: Ints, loading: Floats) -> tuple[Floats, Floats]:
        with_predictor = (self.covariance.take(blocks, axis=2) * loading).sum(axis=1)
        return (self.mean.take(blocks, axis=1) * loading).sum(axis=(0, 1)), (with_predictor * loading).sum(axis=(0, 1))

    def observe(self, blocks: Ints, weights: Floats, likelihood: Likelihood) -> tuple[Floats, Floats]:
        mean, covariance = self.mean.take(blocks, axis=1), self.covariance.take(blocks, axis=2)
        with_value = covariance.sum(axis=1)
        own, squares = with_value.sum(axis=0), weights * weights
        shares = squares * own
        predicted, variance = (weights * mean.sum(axis=0)).sum(axis=0), shares.sum(axis=0)
        slope, curvature = likelihood(predicted, variance)
        kept = 1 / (1 + curvature * (variance - shares))  # to one block, the doubt about the others is noise
        slope, curvature = weights * slope * kept, squares * curvature * kept
        slope[0], curvature[0] = slope[0].sum(axis=0), curvature[0].sum(axis=0)
        shrink = 1 / (1 + curvature * own)
        updated = _updated(mean, covariance, with_value, slope * shrink, curvature * shrink)
        self.mean[:, blocks], self.covariance[:, :, blocks] = updated
        return predicted, variance

    def draw(self, blocks: Ints, count: int, rng: np.random.Generator) -> Floats:
        covariance = np.moveaxis(self.covariance[:, :, blocks], (0, 1), (2, 3))
        return self.mean[:, blocks, :, None] + np.moveaxis(_normal_draws(covariance, count, rng), 2, 0)

    def relative(self, among: Ints) -> tuple[Floats, Floats]:
        mean, variance = self.mean.sum(axis=0), self.covariance.sum(axis=(0, 1))
        of_average = variance[among].mean(axis=0) / len(among)
        variance[among] *= 1 - 2 / len(among)
        return mean - mean[among].mean(axis=0), variance + of_average


class JointState:
    """A `LinkedState` with one covariance over all its blocks. A step costs the square of their number."""

    def __init__(self, d: int, blocks: int, batch: int) -> None:
        self.places = np.arange(d * blocks).reshape(d, blocks)
        self.mean, self.covariance = np.zeros((batch, d * blocks)), np.zeros((batch, d * blocks, d * blocks))

    def advance(self, blocks: Ints, transition: Floats) -> None:
        places = self.places[:, blocks].ravel()
        carry, shift, innovation = transition.reshape(3, len(places), -1).swapaxes(1, 2)
        self.mean[:, places] = carry * self.mean[:, places] + shift
        rows = self.covariance[:, places] * carry[:, :, None]
        rows[:, :, places] *= carry[:, None]
        rows[:, np.arange(len(places)), places] += innovation
        self.covariance[:, places], self.covariance[:, :, places] = rows, rows.swapaxes(1, 2)

    def moments(self, blocks: Ints, loading: Floats) -> tuple[Floats, Floats]:
        places = self.places[:, blocks].reshape(-1, blocks.shape[1])
        loading = loading.reshape(*places.shape, -1)
        variance = np.einsum("bijp,ipb,jpb->pb", self.covariance[:, places[:, None], places], loading, loading)
        return np.einsum("bip,ipb->pb", self.mean[:, places], loading), variance

    def observe(self, blocks: Ints, weights: Floats, likelihood: Likelihood) -> tuple[Floats, Floats]:
        places, count = self.places[:, blocks], blocks.shape[1]
        design = np.zeros((len(self.mean), count, self.places.size))
        design.transpose(1, 2, 0)[np.arange(count), places] = weights
        with_predictors = design @ self.covariance
        between = with_predictors @ design.swapaxes(1, 2)
        predicted, variance = np.einsum("bpi,bi->pb", design, self.mean), np.einsum("bpp->pb", between)
        slope, curvature = likelihood(predicted, variance)
        shrink = np.linalg.inv(np.eye(count) + curvature.T[:, :, None] * between)
        self.mean += ((shrink @ slope.T[:, :, None]).swapaxes(1, 2) @ with_predictors)[:, 0]
        self.covariance -= with_predictors.swapaxes(1, 2) @ (shrink * curvature.T[:, None] @ with_predictors)
        return predicted, variance

    def draw(self, blocks: Ints, count: int, rng: np.random.Generator) -> Floats:
        places = self.places[:, blocks].ravel()
        draws = self.mean[:, places, None] + _normal_draws(self.covariance[:, places[:, None], places], count, rng)
        return draws.swapaxes(0, 1).reshape(len(self.places), len(blocks), -1, count)

    def relative(self, among: Ints) -> tuple[Floats, Floats]:
        mean = self.mean[:, self.places].sum(axis=1).T
        covariance = self.covariance.reshape(-1, *self.places.shape * 2).sum(axis=(1, 3))
        with_average = covariance[:, :, among].mean(axis=2).T
        variance = np.einsum("bii->ib", covariance) - 2 * with_average + with_average[among].mean(axis=0)
        return mean - mean[among].mean(axis=0), np.maximum(variance, 0)


def _normal_draws(covariance: Floats, count: int, rng: np.random.Generator) -> Floats:
    """(..., size, count) with mean 0, from covariances (..., size, size) that may be singular."""
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ rng.normal(size=(*values.shape, count)))
