"""The filter in time, against conditioning on all earlier rows at once, and against numerical integration."""

import numpy as np
import pytest
from scipy import special, stats

from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES
from truetalent.language.graph import constant
from truetalent.language.processes import AR1, Drift, RandomWalk
from truetalent.projection.state_space import Measurements, Observations, filter_forward

PROCESSES = [Drift(constant(0.8), constant(3)), RandomWalk(constant(0.3)), AR1(constant(0.5), constant(-0.6))]
NORMAL = CONJUGATE_FAMILIES["normal"]


def made_up(seed):
    """Four blocks of unequal length, with tied times and one or two rows to an observation."""
    rng = np.random.default_rng(seed)
    block, time = np.array(sorted(zip(rng.integers(0, 4, 40), rng.integers(0, 15, 40), strict=True))).T
    owner = np.repeat(np.arange(40), rng.integers(1, 3, 40))
    rows = Measurements(owner, *rng.normal(size=(2, len(owner))), rng.uniform(0.5, 3, len(owner)))
    return Observations(block, time.astype(float), rng.normal(size=(3, 40))), rows


def test_it_is_exact_for_normal_rows():
    (block, time, loading), rows = observations, _ = made_up(0)
    lag, age = np.abs(time[:, None] - time), time - time[np.searchsorted(block, block)]
    kernels = [0.64 * 0.5 ** (lag / 3), 0.09 * np.minimum.outer(age, age), 0.25 * (-0.6) ** lag]
    joint = (block[:, None] == block) * sum(np.outer(h, h) * k for h, k in zip(loading, kernels, strict=True))
    mean, variance, _ = filter_forward(None, PROCESSES, observations, rows, NORMAL)
    for i in range(len(block)):
        earlier = rows.observation < i
        seen = rows.observation[earlier]
        gain = np.linalg.solve(joint[np.ix_(seen, seen)] + np.diag(1 / rows.n[earlier]), joint[seen, i])
        assert mean[i] == pytest.approx(gain @ (rows.y / rows.n - rows.offset)[earlier], abs=1e-10)
        assert variance[i] == pytest.approx(joint[i, i] - gain @ joint[seen, i])


def test_two_batches_give_what_one_does_and_leave_the_state_alone():
    observations, rows = made_up(1)

    def run(state, chosen):
        own = chosen[rows.observation]
        places = (np.cumsum(chosen) - 1)[rows.observation[own]]
        part = Measurements(places, rows.offset[own], rows.y[own], rows.n[own])
        return filter_forward(state, PROCESSES, Observations(*(x[..., chosen] for x in observations)), part, NORMAL)

    late = (observations.time > 6) | (observations.block == 3)
    whole, state = run(None, np.ones(40, bool)), run(None, ~late)[2]
    for _ in range(2):
        mean, variance, after = run(state, late)
        assert (mean, variance) == (pytest.approx(whole[0][late]), pytest.approx(whole[1][late]))
        assert after.covariance == pytest.approx(whole[2].covariance)


@pytest.mark.parametrize("luck", ["binomial", "poisson"])
def test_the_update_for_counts_is_near_the_exact_posterior(luck):
    x = np.linspace(-6, 6, 4001)
    likelihood = (
        stats.binom.pmf(3, 20, special.expit(x - 1)) if luck == "binomial" else stats.poisson.pmf(3, 20 * np.exp(x - 1))
    )
    weights = likelihood * stats.norm.pdf(x, 0, 0.8)
    observation = Observations(np.zeros(1, int), np.zeros(1), np.ones((1, 1)))
    row = Measurements(np.zeros(1, int), -np.ones(1), np.array([3.0]), np.array([20.0]))
    state = filter_forward(None, PROCESSES[:1], observation, row, CONJUGATE_FAMILIES[luck])[2]
    assert state.mean.item() == pytest.approx(np.average(x, weights=weights), abs=0.005)
    assert state.covariance.item() == pytest.approx(np.cov(x, aweights=weights, ddof=0).item(), rel=0.03)
