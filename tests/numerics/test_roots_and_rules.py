import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

from truetalent.numerics import quadrature
from truetalent.numerics.roots import safeguarded_newton

GOALS = np.array([-1.5, -0.2, 0.0, 0.9, 1.4])


def arctan(x, live):
    """Newton's method alone diverges on this from further than 1.39 away."""
    return np.arctan(x[live]) - GOALS[live], 1 / (1 + x[live] ** 2)


@pytest.mark.parametrize("guard", [{"max_step": 1.0}, {"bracket": (np.full(5, -50.0), np.full(5, 50.0))}])
def test_either_guard_tames_newton(guard):
    roots = safeguarded_newton(arctan, np.full(5, 30.0), value_tolerance=1e-8, **guard)
    assert roots == approx(np.tan(GOALS), abs=1e-10)


def test_a_bracket_closes_on_a_jump():
    def jump(x, live):
        return np.sign(x[live] - 0.3), 0 * x[live]

    assert safeguarded_newton(jump, np.zeros(1), bracket=(-np.ones(1), np.ones(1))) == approx([0.3], abs=1e-13)


def test_no_root_depends_on_its_neighbours():
    def roots(goals):
        def function(x, live):
            return np.exp(x[live]) - goals[live], np.exp(x[live])

        return safeguarded_newton(function, np.zeros(goals.shape), step_tolerance=0.01, max_step=1)

    goals = np.array([[1.1, 2.0], [500.0, 3.0], [0.01, 1.0]])
    assert roots(goals) == approx(np.log(goals), abs=1e-4)
    assert np.array_equal(roots(goals), np.vstack([roots(row[None]) for row in goals]))


@pytest.mark.parametrize("counts", [[3], [4, 40]])
def test_a_product_rule_has_the_normal_moments(counts):
    points, weights = quadrature.product_rule(counts)
    assert points @ weights == approx(0, abs=1e-12)
    assert (points * weights) @ points.T == approx(np.eye(len(counts)), abs=1e-3)


@pytest.mark.parametrize("variables", range(2, 13))
def test_scattered_points_keep_every_pair_of_variables_apart(variables):
    normals = special.ndtri(quadrature.kronecker_points(variables, 4096))
    assert np.corrcoef([*normals, *normals**2]) == approx(np.eye(2 * variables), abs=0.03)


def test_too_large_a_product_gives_way_to_scattered_points_with_normal_margins():
    points, _ = quadrature.product_rule([21] * 4)
    assert points.shape == (4, quadrature.MAX_POINTS)
    assert stats.kstest(points, "norm", axis=1).statistic.max() < 1e-3
    assert np.corrcoef(points) == approx(np.eye(4), abs=1e-9)


@pytest.mark.parametrize(
    "rule",
    [quadrature.hermite_log_rule(9, 2), quadrature.hermite_log_rule(27, 2, True), quadrature.sinh_log_rule(31, 2)],
)
def test_plain_rules_integrate_a_density(rule):
    density = stats.multivariate_normal([0.2, -0.1], [[1.1, 0.1], [0.1, 0.9]]).logpdf(rule.points)
    assert special.logsumexp(density + rule.log_weights) == approx(0, abs=1e-5)


def test_the_gauss_rule_of_a_normal_is_hermites():
    nodes, weights = quadrature.gauss_rule(*quadrature.normal_trapezoid(201, 9.0), 4)
    assert nodes == approx(quadrature.gauss_hermite(4).points)
    assert weights == approx(quadrature.gauss_hermite(4).weights)
