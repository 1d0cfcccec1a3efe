"""Leave-one-out scores and predictive checks: against closed forms, and against ArviZ."""

import json

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import truetalent as tt
from truetalent.cli import main
from truetalent.sampling.pointwise import Pointwise

RNG = np.random.default_rng(0)
X, G = RNG.normal(size=40), np.arange(40) % 8
ROWS = pl.DataFrame({"x": X, "g": G, "y": RNG.normal(X + G / 4), "w": 1 + G % 2})
PLAIN = ROWS.select("x", "y")
TRIED = RNG.integers(20, 3000, 30)
SHOOTERS = {"id": np.arange(30), "tried": TRIED, "made": RNG.binomial(TRIED, RNG.beta(12, 20, 30))}
LINE = "y ~ Normal(a + b*x, 1); a ~ Flat(); b ~ Flat()"


def test_a_lines_scores_are_those_of_refitting_without_each_row():
    design, y = np.vander(X, 2), ROWS["y"].to_numpy()
    hat = design @ np.linalg.pinv(design)
    rest = 1 - np.diag(hat)
    exact, loo = stats.norm.logpdf((y - hat @ y) / rest, 0, rest**-0.5), tt.sample(LINE, PLAIN).loo()
    assert loo.table["elpd"].to_numpy() == approx(exact, abs=0.06) and loo.elpd == approx(exact.sum(), abs=0.15)
    assert loo.se == approx(exact.std() * np.sqrt(40), rel=0.02) and not loo.unreliable and not loo.notes


def test_a_weight_is_a_repeated_row():
    weighted, repeated = tt.sample(LINE, ROWS, weights="w"), tt.sample(LINE, pl.concat([ROWS, ROWS.filter(w=2)]))
    assert (weighted.loo().elpd, weighted.loo().se) == approx((repeated.loo().elpd, repeated.loo().se), abs=0.2)
    assert weighted.predictive_check()["observed"].sum() == 60


def test_a_level_of_one_row_is_integrated_out():
    def densities(posterior):
        assert posterior.loo().pareto_k.max() < 0.7
        blocks = Pointwise(posterior.problem, posterior._unknowns.vectors[:20]).log_densities()
        return np.vstack([block for _, block in blocks]), posterior.draws["a"][:20], posterior.draws["b"][:20]

    made, tried = SHOOTERS["made"][:, None], TRIED[:, None]
    found, a, b = densities(tt.sample("made ~ Binomial(tried, p[id]); p[id] ~ Beta(a, b)", SHOOTERS, 1000))
    assert found == approx(stats.betabinom.logpmf(made, tried, a, b), abs=1e-5)
    heavy = "made ~ Binomial(tried, logistic(u[id])); u[id] ~ StudentT(df=3, mean=a, scale=b)"
    found, a, b = densities(tt.sample(heavy, SHOOTERS, 1000))
    u = np.linspace(-4, 3, 1401)
    summed = stats.binom.pmf(made, tried, expit(u)) @ stats.t.pdf(u[:, None], 3, a, b) * (u[1] - u[0])
    assert found == approx(np.log(summed), abs=0.01)


@pytest.mark.filterwarnings("ignore")
def test_arviz_gets_the_same_scores_and_can_draw_its_check():
    arviz = pytest.importorskip("arviz")
    posterior = tt.sample("y ~ s(x, k = 4) + (1 | g)", ROWS, 1000)
    data, ours = posterior.to_arviz(), posterior.loo()
    assert data.posterior["s(x)"].shape == (1, 1000, 2) and data.posterior_predictive["y"].shape == (1, 1000, 40)
    assert data.observed_data["y"].sel(row=3) == ROWS["y"][2] and not hasattr(
        posterior.to_arviz(rows=False), "log_likelihood"
    )
    theirs = arviz.loo(data, pointwise=True)
    assert ours.pareto_k == approx(theirs.pareto_k.values, abs=0.1)
    if arviz.__version__.startswith("0."):  # later ones have other names
        assert (ours.elpd, ours.se, ours.parameters) == approx((theirs.elpd_loo, theirs.se, theirs.p_loo), abs=0.01)
        assert arviz.plot_ppc(data, num_pp_samples=2).lines


def test_posteriors_are_compared_by_their_scores(tmp_path):
    slip = PLAIN.with_columns(x=pl.when(pl.int_range(40) == 4).then(60).otherwise("x"))
    full, null = (tt.sample(f"y ~ {terms}", PLAIN, 1000) for terms in ("x", "1"))
    tt.compare({"null": null, "full": full}).save(tmp_path / "compared.json")
    comparison = tt.load(tmp_path / "compared.json")
    assert comparison.best == "full" and "each left out in turn" in str(comparison)
    assert comparison.table["gap"].to_list() == approx([0, null.loo().elpd - full.loo().elpd])
    assert "in 1 row (5)" in tt.compare({"null": null, "slip": tt.sample("y ~ x", slip, 1000)}).notes[0]
    with pytest.raises(tt.Error, match=r"or else all of tt\.sample"):
        tt.compare([full, tt.fit("y ~ x", PLAIN)])
    full.save(tmp_path / "full.json")
    with pytest.raises(tt.Error, match="with_data"):
        tt.load(tmp_path / "full.json").loo()
    assert tt.load(tmp_path / "full.json").with_data(PLAIN).loo().elpd == approx(full.loo().elpd)


def test_a_check_shows_extra_zeros_only_where_the_model_lacks_them():
    counts = {"y": np.random.default_rng(1).poisson(4, 300) * (np.arange(300) % 4 > 0)}
    for zero, fits in ((None, False), ("~ 1", True)):
        check = tt.sample("y ~ 1", counts, 500, family="poisson", zero=zero).predictive_check()
        value, observed, _, low, high = check.row(0)
        assert (value, observed) == (0, np.sum(counts["y"] == 0)) and (low <= observed <= high) == fits


def test_a_censored_outcome_has_scores_but_no_replicates():
    posterior = tt.sample("y ~ Censored(Normal(a, s), right=g > 5)", ROWS, 500)
    assert np.isfinite(posterior.loo().elpd)
    with pytest.raises(tt.Error, match="censored"):
        posterior.predictive_check()


def test_the_command(tmp_path, capsys):
    PLAIN.write_csv(path := tmp_path / "rows.csv")
    with pytest.raises(SystemExit, match="0"):
        main(["sample", str(path), "--model", "y ~ x", "--draws", "500", "--loo", "--json"])
    elpd = json.loads(capsys.readouterr().out)["loo"]["elpd"]
    with pytest.raises(SystemExit, match="0"):
        main(["compare", str(path), "--model", "y ~ x", "--model", "y ~ 1", "--draws", "500"])
    assert f"{elpd:.2f}" in capsys.readouterr().out
