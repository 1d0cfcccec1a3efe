"""The filter on linked blocks, against conditioning one dense normal distribution."""

import numpy as np
import pytest
from pytest import approx

from truetalent.projection.state_space import FactorisedState, JointState


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("kind", "steps", "pairs"), [(JointState, 4, 2), (FactorisedState, 1, 1)])
def test_normal_measurements_are_absorbed_exactly(kind, steps, pairs, seed):
    """A factorised state is exact in each block's own moments, until a second measurement needs their covariance."""
    rng, state = np.random.default_rng(seed), kind(2, 5, 1)
    mean, covariance = np.zeros(10), np.zeros((10, 10))
    for _ in range(steps):
        carry, shift, added = transition = rng.random((3, 2, 5, 1))
        state.advance(np.arange(5), transition)
        mean = carry.ravel() * mean + shift.ravel()
        covariance = np.outer(carry, carry) * covariance + np.diag(added.ravel())
        blocks = np.vstack([np.zeros(pairs, int), 1 + rng.permutation(4)[: 2 * pairs].reshape(2, -1)])
        weights, y = rng.normal(size=(3, pairs, 1)), rng.normal(size=(pairs, 1))
        design = np.zeros((pairs, 5))
        design[np.arange(pairs), blocks] = weights[..., 0]
        design = np.tile(design, 2)
        predicted, variance = state.observe(blocks, weights, lambda m, v, y=y: (2 * (y - m), 2 + 0 * v))
        between = design @ covariance @ design.T
        assert predicted[:, 0] == approx(design @ mean) and variance[:, 0] == approx(np.diag(between))
        gain = covariance @ design.T @ np.linalg.inv(between + np.eye(pairs) / 2)
        mean, covariance = mean + gain @ (y[:, 0] - design @ mean), covariance - gain @ design @ covariance
    values = np.tile(np.eye(5), 2)
    found = state.moments(np.arange(5)[None], np.ones((2, 1, 5, 1)))
    assert np.hstack(found) == approx(np.column_stack([values @ mean, np.diag(values @ covariance @ values.T)]))
    if kind is JointState:
        values -= values[1:4].mean(axis=0)
        wanted = np.column_stack([values @ mean, np.diag(values @ covariance @ values.T)])
        assert np.hstack(state.relative(np.arange(1, 4))) == approx(wanted)
