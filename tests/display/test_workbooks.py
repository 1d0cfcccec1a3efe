"""Workbooks are changed as a user would change them, and then worked out afresh by LibreOffice."""

import shutil
import subprocess

import numpy as np
import openpyxl
import polars as pl
import pytest

import truetalent as tt
from display.examples import AWKWARD, THREES, example, games
from truetalent.display.sheets import book

OFFICE = shutil.which("soffice")
needs_office = pytest.mark.skipif(not OFFICE, reason="needs LibreOffice")


def rows():
    lookalikes = {"A": "a", "B": "A", "C": "*", "D": "?", "E": "=1+1", "F": "007"}
    noise = np.random.default_rng(0).normal(size=len(games(6, 2, 5)))
    return games(6, 2, 5).with_columns(
        odd=pl.col("opponent").replace(lookalikes), y=pl.col("tried").log() + 2 + noise / 3
    )


REGRESSIONS = ["auto", "tango", "by season", "jewell", "toward", "awkward", "no spread"]
MODELS = {
    "knot": "y ~ Normal(a + b1*min(age, k) + C*(position == 'C') - home^2*c, exp(r + r2*home))",
    "spline": "y ~ Gamma(mean=exp(spline(age, 3) + t*(date - mean(date))), shape=s)",
    "free": "made ~ BetaBinomial(tried, mean=logistic(a + bonus[odd] + u[season, home]), ballast=30)",
    "zeros": "made ~ ZeroInflated(z, NegBinomial(mean=tried*m, shape=5))",
    "censored": "y ~ Censored(StudentT(df=4, mean=a, scale=s), right=home == 1)",
    "truncated": "y ~ Truncated(Normal(a + b*home, s), low=1)",
    "long": "y ~ Normal(a*(" + " + ".join(f"sin({i}*age)" for i in range(1, 80)) + ") + b, s)",
    "groups": "made ~ Binomial(tried, logistic(mu + skill[player])); skill[player] ~ Normal(0, sigma)",
    "past": "p = (past(made, by=player, time=date) + k*m) / (past(tried, by=player, time=date) + k)\n"
    "made ~ Binomial(tried, p)",
}


def read(path, sheet):
    headings, *cells = openpyxl.load_workbook(path, data_only=True)[sheet].values
    return dict(zip(headings, map(list, zip(*cells, strict=True)), strict=True))


@pytest.fixture(scope="module")
def books(tmp_path_factory):
    folder = tmp_path_factory.mktemp("books")
    fits = {
        name: tt.fit(model, rows(), weights="1 + home" if name == "zeros" else None) for name, model in MODELS.items()
    }
    results = {name: example(name) for name in REGRESSIONS} | fits
    for name, result in results.items():
        result.to_excel(folder / f"{name}.xlsx")
    return folder, results


@pytest.fixture(scope="module")
def recalculated(books, tmp_path_factory):
    """openpyxl keeps no values of formulas, so every one is worked out again."""
    typed, done = tmp_path_factory.mktemp("typed"), tmp_path_factory.mktemp("done")
    for path in books[0].iterdir():
        workbook = openpyxl.load_workbook(path)
        workbook.save(typed / path.name)
        if path.stem == "auto":
            workbook["Talent"]["B2"], workbook["Talent"]["C2"] = 7, 90
            workbook["New"]["B2"], workbook["New"]["C2"] = 30, 50
        elif path.stem == "tango":
            workbook["Prior"]["A2"], workbook["Prior"]["B2"] = 0.4, 500
        elif path.stem == "free":
            workbook["Rows"]["B2"] = "?"
        elif path.stem == "knot":
            workbook["Parameters"]["B2"] = workbook["Parameters"]["B2"].value + 1
        else:
            continue
        workbook.save(typed / f"changed {path.name}")
    profile = f"-env:UserInstallation={(done / 'profile').as_uri()}"
    command = [OFFICE, profile, "--headless", "--convert-to", "xlsx", "--outdir", done, *typed.iterdir()]
    subprocess.run(command, capture_output=True, timeout=300, check=True)
    return done


@pytest.fixture(params=["as written", pytest.param("recalculated", marks=needs_office)])
def folder(request, books):
    return books[0] if request.param == "as written" else request.getfixturevalue("recalculated")


@pytest.mark.parametrize("name", REGRESSIONS)
def test_talent(books, folder, name):
    found, table = read(folder / f"{name}.xlsx", "Talent"), books[1][name].table
    for column in ("prior", "talent", "low", "high", "reliability"):
        assert found[column] == pytest.approx(table[column].to_list(), rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_mean_and_log_likelihood(books, folder, name):
    fit, path = books[1][name], folder / f"{name}.xlsx"
    expected = fit.residuals()["fitted"] if name in ("past", "groups") else fit.predict(rows())["mean"]
    assert read(path, "Rows")["mean"] == pytest.approx(expected.to_list(), rel=1e-9)
    loglik = read(path, "Parameters").get("loglik", [None])[0]
    assert loglik == (None if fit.groups else pytest.approx(fit.loglik, rel=1e-9))


@needs_office
def test_a_typed_record_gives_what_predict_gives(books, recalculated):
    result, path = books[1]["auto"], recalculated / "changed auto.xlsx"
    assert result.centre == "playing time"
    for sheet, player, made, tried in (("Talent", result.table["player"][0], 7, 90), ("New", "Newcomer", 30, 50)):
        expected = result.predict({"player": [player], "made": [made], "tried": [tried]})["talent"][0]
        assert read(path, sheet)["talent"][0] == pytest.approx(expected, rel=1e-9)
    assert [bool(low) for low in read(path, "Talent")["low"][:2]] == [False, True]


@needs_office
def test_a_typed_prior_moves_every_row(recalculated):
    found = read(recalculated / "changed tango.xlsx", "Talent")
    expected = (np.array(found["successes"]) + 0.4 * 500) / (np.array(found["trials"]) + 500)
    assert found["talent"] == pytest.approx(expected, rel=1e-9)


@needs_office
def test_typed_parameters_and_labels_move_the_mean(books, recalculated):
    expected = books[1]["knot"].predict(rows())["mean"].to_numpy() + 1
    assert read(recalculated / "changed knot.xlsx", "Rows")["mean"] == pytest.approx(expected, rel=1e-9)
    expected = books[1]["free"].predict(rows().head(1).with_columns(odd=pl.lit("?")))["mean"][0]
    assert read(recalculated / "changed free.xlsx", "Rows")["mean"][0] == pytest.approx(expected, rel=1e-9)


def test_names_stay_text(books, folder):
    cells = [cell for (cell,) in openpyxl.load_workbook(folder / "awkward.xlsx")["Talent"].iter_rows(2, max_col=1)]
    assert {cell.data_type for cell in cells} == {"s"}
    assert {name for name in AWKWARD if name.isprintable()} <= {cell.value for cell in cells}


def test_what_has_no_formula_is_said(books, tmp_path):
    tt.regress(games(6), **THREES, method="logit-normal").to_excel(tmp_path / "values.xlsx")
    for path, words in ((tmp_path / "values.xlsx", "no spreadsheet formula"), (books[0] / "past.xlsx", "form of past")):
        assert words in " ".join(str(cell) for (cell,) in openpyxl.load_workbook(path)["About"].values)


def test_formulas_keep_within_excels_limits(books):
    for cell in openpyxl.load_workbook(books[0] / "long.xlsx")["Rows"][2]:
        depths = np.cumsum([(letter == "(") - (letter == ")") for letter in str(cell.value)])
        assert len(depths) < 8192 and depths.max() < 64
    assert read(books[0] / "knot.xlsx", "Parameters")["cell name"] == ["a", "b1_", "k", "C_", "c__", "r_", "_r2"]


@pytest.mark.parametrize("name", ["talent", "posterior", "comparison", "projection", "backtest", "simulation"])
def test_other_results_are_tables_of_values(name, tmp_path):
    result = example(name)
    result.to_excel(tmp_path / "book.xlsx")
    found = pl.read_excel(tmp_path / "book.xlsx", drop_empty_cols=False)
    assert found.shape == ((1, 5) if name == "talent" else result.table.shape)


def test_too_large_a_table_is_refused_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(book, "MAX_ROWS", 10)
    with pytest.raises(tt.Error, match="Write .csv or .parquet"):
        example("auto").to_excel(tmp_path / "book.xlsx")
    assert list(tmp_path.iterdir()) == []
