"""Every file that version 0.1.0 wrote opens whole. See corpus.py."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from pytest import approx

import truetalent as tt
from saving.corpus import ANSWERS, CASES, FILES, coming, games, packed, predicted, shown
from truetalent.cli import main
from truetalent.saving.converters import from_saved, to_saved

KINDS = {"talent", "regression", "fit", "comparison", "posterior", "projection", "backtest", "stability", "simulation"}


def assert_has(found, kept, path=""):
    """All that was kept is there. A later version may add columns and keys."""
    if isinstance(kept, dict):
        for key, item in kept.items():
            assert_has(found[key], item, f"{path}/{key}")
    elif isinstance(kept, list):
        for i, pair in enumerate(zip(found, kept, strict=True)):
            assert_has(*pair, f"{path}/{i}")
    else:
        assert found == (approx(kept, rel=1e-6, abs=1e-9) if isinstance(kept, float) else kept), path


def assert_about(found, kept):
    """The tails of t for uncertain spreads now come from nodes, which a fit without its rows can only approximate.

    Each number of its predictions and odds is near the old one, and is then taken off what must hold exactly.
    """
    old, new = ({name: np.array(x, float) for name, x in t.items()} for t in (kept.pop("predict"), found["predict"]))
    for name, values in old.items():
        kind = "outcome_" if name.startswith("outcome") else ""
        assert not (np.abs(new[name] - values) > 0.15 * (old[kind + "high"] - old[kind + "low"])).any(), name
        assert np.array_equal(np.isnan(new[name]), np.isnan(values))
    for name, chances in kept.pop("odds").items():
        assert found["odds"][name] == approx(chances, abs=0.005)


@pytest.mark.parametrize("name", CASES)
def test_a_format_1_file_shows_and_predicts_what_it_did(name, tmp_path):
    loaded, kept = tt.load(FILES / f"{name}.json"), json.loads((ANSWERS / f"{name}.json").read_bytes())
    assert_has(shown(loaded), kept["shown"])
    found = predicted(loaded, name)
    if name.startswith("fit") and (loaded.groups or name == "fit_censored"):
        assert_about(found, kept["predicted"])
    assert_has(found, kept["predicted"])
    assert repr(loaded)
    loaded.save(tmp_path / "again.json")
    assert to_saved(tt.load(tmp_path / "again.json")) == to_saved(loaded.for_saving())


@pytest.mark.parametrize("name", ["fit_options", "fit_spline", "fit_quadrature", "fit_past_columns"])
def test_a_format_1_fit_takes_its_rows_back(name):
    fit = tt.load(FILES / f"{name}.json").with_data(games())
    first = next(iter(fit.params))
    (low, high), (inner_low, inner_high) = fit.interval(first), fit.interval(first, 0.5)
    assert low < inner_low < fit.params[first] < inner_high < high


def test_seasons_and_overs_stay_as_format_1_read_them(tmp_path):
    """In any engine, through the command, and after an update has been saved in the newest format."""
    fit, rows = tt.load(FILES / "fit_packed.json").with_data(packed(games())), packed(coming())
    rows.write_csv(tmp_path / "rows.csv")
    with pytest.raises(SystemExit, match="0"):
        main(["predict", f"{FILES}/fit_packed.json", f"{tmp_path}/rows.csv", "--out", f"{tmp_path}/out.csv"])
    for found in (fit.predict(rows.lazy()), pl.read_csv(tmp_path / "out.csv")):
        assert found["mean"].to_list() == approx(fit.predict(rows)["mean"].to_list())
    tt.load(FILES / "projection_packed.json").update(rows).save(tmp_path / "next.json")
    with pytest.raises(tt.DataError, match="20232024 is already counted"):
        tt.load(tmp_path / "next.json").update(rows)


def test_a_note_of_format_1_gets_its_code():
    """Who was new in the last update is forgotten in the next, also after another save."""
    loaded = tt.load(FILES / "projection_updated.json")
    assert loaded.notes[-1] == "First seen in the latest update: p9."
    for projection in (loaded, from_saved(to_saved(loaded)), pickle.loads(pickle.dumps(loaded))):
        assert [note for note in projection.update(coming()).notes if "First seen" in note] == [
            "First seen in the latest update: 7."
        ]


def test_a_format_1_projection_still_prints_its_peak_age():
    """Though the file has no interval for it. Marcel's is fixed by the recipe, and was never printed."""
    assert "peaks at about 26.5." in str(tt.load(FILES / "projection_lines.json"))
    assert "peak" not in str(tt.load(FILES / "projection_marcel.json"))


def test_every_kind_of_format_1_has_a_file():
    assert {json.loads(path.read_bytes())["kind"] for path in FILES.iterdir()} == KINDS
