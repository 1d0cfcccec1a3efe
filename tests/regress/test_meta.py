"""Meta-analysis: stored results of R's metafor, closed forms, and every way out."""

import json

import numpy as np
import openpyxl
import polars as pl
import pytest
from pytest import approx
from scipy import stats

import truetalent as tt
from truetalent.display.strict_json import as_json
from truetalent.display.views import view_of

STUDIES = pl.DataFrame(
    {
        "study": list("ABCDEFGH"),
        "y": [0.1, 0.9, -0.3, 0.55, 1.4, 0.2, 0.75, -0.1],
        "se": [0.2, 0.35, 0.15, 0.1, 0.5, 0.25, 0.3, 0.4],
        "dose": [10, 35, 5, 22, 400, 18, 30, 12],
        "arm": list("uvuvuvuv"),
    }
)
ROLES = {"entity": "study", "value": "y", "se": "se"}


def pooled(data=STUDIES, **options):
    return tt.regress(data, **ROLES | {"method": "reml"} | options)


# rma(y, sei=se, test="knha") with predict(), on the first so many studies: tau2, Q, I2, the mean's ends, a new study's.
METAFOR = {
    2: [0.23875, 3.938462, 0.7460938, -4.59164, 5.488515, -7.548312, 8.445187],
    3: [0.2711183, 10.70562, 0.8542703, -1.291107, 1.637411, -2.503267, 2.849571],
    8: [0.1746075, 34.38077, 0.7934711, -0.07045669, 0.8005302, -0.7147611, 1.444835],
}


@pytest.mark.parametrize("count", METAFOR)
@pytest.mark.parametrize("unit", [1, 1e-6])
def test_reml_is_metafors_in_any_unit(count, unit):
    m = pooled(STUDIES.head(count).with_columns(pl.col("y", "se") * unit))
    found, ends = m.heterogeneity, np.array([*m.mean_interval, *m.new_interval]) / unit
    assert [found.tau2 / unit**2, found.q, found.i2, *ends] == approx(METAFOR[count], rel=1e-5)


def test_a_meta_regression_is_metafors_though_one_dose_is_far_out():
    table = pooled(toward=["dose", "arm"]).coefficient_table
    # rma(y, sei=se, mods=~dose + arm, test="knha"): the coefficients, their errors and p
    assert table.drop_nulls()[["coefficient", "se", "p"]].to_numpy().T.ravel() == approx(
        [0.0394697, 0.0036919, 0.301247, 0.230034, 0.00166281, 0.300446, 0.870494, 0.0771021, 0.362047], rel=1e-4
    )


def test_studies_that_agree_have_no_spread_and_a_caution():
    m = pooled(STUDIES.with_columns(y=pl.col("y") / 10))
    assert m.heterogeneity.tau2 == m.heterogeneity.i2 == 0 and m.mean == approx(m.pooled)
    assert m.new_interval == approx(m.mean_interval) and "too small" in m.notes[-1]


def test_reml_on_balanced_rows_is_the_analysis_of_variance():
    values = np.random.default_rng(0).normal(np.arange(6)[:, None], 1.5, (6, 5))
    m = tt.regress({"who": np.repeat(np.arange(6), 5), "y": values.ravel()}, entity="who", value="y", method="reml")
    within, means = values.var(axis=1, ddof=1).mean(), values.mean(axis=1)
    assert (m.noise, m.between_variance) == approx((within, means.var(ddof=1) - within / 5))
    assert m.mean_interval == approx(tuple(stats.ttest_1samp(means, 0).confidence_interval()))
    with pytest.raises(tt.Error, match="Give `se`"):
        _ = m.heterogeneity


def test_counts_have_pearsons_q_and_wilsons_intervals_but_no_reml():
    made, tried = np.array([30, 12, 55, 0, 21]), np.array([100, 60, 120, 9, 80])
    roles = {"data": {"made": made, "tried": tried}, "successes": "made", "trials": "tried"}
    r = tt.regress(**roles)
    assert r.heterogeneity.q == approx(stats.chi2_contingency([made, tried - made]).statistic)
    wilson = stats.binomtest(30, 100).proportion_ci(method="wilson")
    assert r.forest().filter(row=1).select("observed_low", "observed_high").row(0) == approx(tuple(wilson))
    assert 0 < r.new_interval[0] < r.mean_interval[0] < r.mean < r.mean_interval[1] < r.new_interval[1] < 1
    with pytest.raises(tt.FitError, match='use method="auto"'):
        tt.regress(**roles, method="reml")


def test_the_default_covers_the_mean_of_three_studies_that_differ():
    rng = np.random.default_rng(1)
    table = {"set": np.repeat(np.arange(200), 3), "y": rng.normal(0, np.hypot(1, 0.2), 600), "se": np.full(600, 0.2)}
    found = tt.regress(table, value="y", se="se", by="set").pooling
    assert 0.92 < ((found["low"] < 0) & (found["high"] > 0)).mean() < 0.995


def test_subgroups_are_pooled_apart():
    both = pooled(by="arm")
    assert both.pooling.filter(arm="v").drop("arm").equals(pooled(where="arm == 'v'").pooling)
    with pytest.raises(tt.Error, match=r"Read it from `\.pooling`"):
        _ = both.mean_interval


def test_terms_that_repeat_each_other_have_no_errors():
    assert pooled(toward=["dose", "2 * dose"]).coefficient_table["se"].is_null().to_list() == [False, True, True]


def test_every_output_has_the_meta_analysis(tmp_path):
    m = pooled(toward="dose")
    assert str(m).startswith(f"8 studies. Random-effects mean {m.mean:.3f}") and "eague" not in str(m)
    assert json.loads(as_json(view_of(m).facts()))["heterogeneity"]["q"] == approx(m.heterogeneity.q)
    m.save(tmp_path / "m.json")
    assert tt.load(tmp_path / "m.json").pooling.equals(m.pooling)
    m.to_excel(tmp_path / "m.xlsx")
    assert {"Pooling", "Coefficients"} <= set(openpyxl.load_workbook(tmp_path / "m.xlsx").sheetnames)
    assert [label.get_text() for label in m.plot().get_yticklabels()][-2:] == ["Mean", "A new study"]


@pytest.mark.parametrize(("entity", "lead"), [("hospital", "Overall rate"), ("Player Name", "League rate")])
def test_a_summary_speaks_of_a_league_only_where_the_columns_do(entity, lead):
    table = {entity: list("abcde"), "y": [30, 12, 55, 4, 21], "n": [100, 60, 120, 9, 80]}
    assert lead in str(tt.regress(table, entity=entity, successes="y", trials="n"))


@pytest.mark.parametrize("role", ["toward", "adjust"])
def test_a_term_of_a_few_whole_values_gets_a_note(role):
    rng = np.random.default_rng(2)
    who = np.repeat(np.arange(12), 20)
    table = {"who": who, "ward": (who if role == "toward" else np.arange(240)) % 3, "y": rng.normal(size=240)}
    noted = [
        any("give factor(ward)" in note for note in tt.regress(table, entity="who", value="y", **{role: term}).notes)
        for term in ("ward", "factor(ward)", "ward * 1")
    ]
    assert noted == [True, False, False]


def test_a_projection_has_the_same_note():
    rows = np.arange(240)
    table = {"who": rows % 24, "year": rows // 24, "ward": rows % 5, "y": np.random.default_rng(3).normal(size=240)}
    assert "give factor(ward)" in " ".join(tt.project(table, entity="who", time="year", value="y", adjust="ward").notes)


@pytest.mark.parametrize("swing", [0, 0.2])
def test_rows_that_differ_beyond_their_errors_count_for_less(swing):
    rng = np.random.default_rng(0)
    truth, study, se = rng.normal(0, 0.25, 100), np.repeat(np.arange(100), 4), rng.uniform(0.03, 0.3, 400)
    rows = {"study": study, "y": rng.normal(truth[study], np.hypot(se, swing)), "se": se}
    fitted = tt.regress(rows, entity="study", value="y", se="se")
    table = fitted.table.sort("study")
    assert fitted.swing == pytest.approx(swing, abs=0.03)
    assert np.mean((table["low"].to_numpy() < truth) & (truth < table["high"].to_numpy())) > 0.88
    low, high = (np.sqrt(fitted.noise / end) for end in fitted.ballast_interval[::-1])
    assert low < 0.25 < high and f"{high:.3g})" in str(fitted)
