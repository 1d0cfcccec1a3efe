"""A count that is really an amount is not trusted as if each dollar or day were a separate event."""

import numpy as np
import pytest

import truetalent as tt


def totals(kind, seed, equal=False):
    rng = np.random.default_rng(seed)
    n = np.full(80, 100.0) if equal else np.exp(rng.uniform(np.log(10), np.log(1000), 80)).round()
    talent = rng.lognormal(-0.02, 0.2, 80)
    if kind == "money":
        return rng.gamma(rng.poisson(0.1 * talent * n), 2000).round(), n, 200 * talent
    if kind == "stays":
        return rng.negative_binomial(n / 2, 1 / (1 + 12 * talent)), n, 6 * talent
    return rng.poisson(3 * talent * n), n, 3 * talent


@pytest.mark.parametrize(("kind", "name"), [("money", "y"), ("stays", "bed_days"), ("events", "y")])
def test_intervals_cover_where_exposures_differ(kind, name):
    covered = []
    for seed in range(8):
        y, n, truth = totals(kind, seed)
        table = tt.regress({name: y, "n": n}, count=name, exposure="n").table.sort("row")
        covered += list((table["low"].to_numpy() <= truth) & (truth <= table["high"].to_numpy()))
        assert table["reliability"].median() < 0.99
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize(("kind", "name"), [("money", "y"), ("stays", "bed_days")])
def test_equal_exposures_cannot_tell_and_are_refused(kind, name):
    y, n, _ = totals(kind, 0, equal=True)
    with pytest.raises(tt.FitError, match="do not show how much is luck. Give several rows"):
        tt.regress({name: y, "n": n}, count=name, exposure="n")
    assert tt.regress({name: y, "n": n}, count=name, exposure="n", method="ml").noise == 1


def test_a_count_that_may_be_of_events_keeps_poisson_luck_and_says_so():
    y, n, _ = totals("stays", 0, equal=True)
    fitted = tt.regress({"y": y, "n": n}, count="y", exposure="n")
    assert fitted.noise == pytest.approx(1) and "put down to talent" in fitted.notes[0]
