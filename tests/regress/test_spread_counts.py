"""Money or days are not trusted as if each dollar were a separate event, and many separate events still are."""

import numpy as np
import pytest
from pytest import approx

import truetalent as tt


def totals(kind, seed, equal=False, sd=0.2):
    rng = np.random.default_rng(seed)
    n = np.full(80, 100.0) if equal else np.exp(rng.uniform(np.log(10), np.log(1000), 80)).round()
    talent = rng.lognormal(-(sd**2) / 2, sd, 80)
    if kind == "money":
        return rng.gamma(rng.poisson(0.1 * talent * n), 2000).round(), n, 200 * talent
    if kind == "stays":
        return rng.negative_binomial(n / 2, 1 / (1 + 12 * talent)), n, 6 * talent
    rate = {"events": 3, "births": 600}[kind] * talent
    return rng.poisson(rate * n), n, rate


def regressed(y, n, name="y", **options):
    return tt.regress({name: y, "n": n}, count=name, exposure="n", **options)


def covered(fitted, truth):
    table = fitted.table.sort("row")
    return np.mean((table["low"].to_numpy() <= truth) & (truth <= table["high"].to_numpy()))


@pytest.mark.parametrize("kind", ["money", "stays", "events"])
def test_intervals_cover_where_exposures_differ(kind):
    fits = [(regressed(y, n), truth) for y, n, truth in (totals(kind, seed) for seed in range(16))]
    assert all(fitted.table["reliability"].median() < 0.99 for fitted, _ in fits)
    assert 0.9 < np.mean([covered(*each) for each in fits]) < 0.99


@pytest.mark.parametrize("sd", [0.2, 1.2])
def test_many_separate_events_keep_their_own_rates(sd):
    ratios = []
    for y, n, truth in (totals("births", seed, sd=sd) for seed in range(5)):
        talent = regressed(y, n).table.sort("row")["talent"].to_numpy()
        ratios.append(np.std(talent / truth) / np.std(y / n / truth))
    assert np.median(ratios) < 1.1


@pytest.mark.parametrize("kind", ["money", "stays", "births"])
def test_equal_exposures_cannot_tell_so_intervals_allow_for_both(kind):
    y, n, truth = totals(kind, 0, equal=True)
    fitted = regressed(y, n)
    assert covered(fitted, truth) > 0.9 and fitted.table["reliability"].max() < 0.99
    assert "do not settle which" in fitted.notes[0]
    assert regressed(y, n, method="ml").noise == 1


def test_the_name_of_the_column_has_no_say():
    y, n, _ = totals("stays", 0)
    assert regressed(y, n, "bed_days").noise == regressed(y, n).noise > 1


def test_one_small_entity_of_its_own_kind_is_not_a_wider_luck():
    y, n, _ = totals("events", 0)
    y[n.argmin()] *= 10
    assert regressed(y, n).noise == approx(1)


def test_a_trend_with_size_keeps_the_rival_luck():
    y, n, _ = totals("money", 0)
    fitted = regressed((y * n**0.5).round(), n)
    assert fitted.priors[0].trend and len({own.dispersion[0].round() for own in fitted.priors[0].readings}) > 2


def test_the_highest_count_of_all_is_not_likely_to_be_lowest():
    rng = np.random.default_rng(0)
    n, rates = np.append(rng.integers(5, 60, 50), [1, 6, 30]), np.append(rng.gamma(60, 1 / 60, 50), [12, 3, 3])
    fitted = regressed(rng.poisson(rates * n), n, lower_is_better=True)
    odd, place = (table.sort("row").row(50, named=True) for table in (fitted.table, fitted.ranks()))
    assert odd["talent"] == approx(odd["prior"] + odd["reliability"] * (odd["observed"] - odd["prior"]))
    assert odd["low"] > 0.25 * odd["talent"] and odd["high"] > 2 * odd["talent"] and place["chance_best"] < 0.05
