import datetime as dt
import itertools
import json
import subprocess
import sys
import zlib
from decimal import Decimal
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import truetalent as tt
from saving.corpus import CASES, FILES, RATE, coming, games, predicted, shown
from truetalent.saving.converters import from_saved, to_saved
from truetalent.saving.schema.base import Array, Frame

# One of each kind, and every struct of the schema among them.
FRESH = """talent_regressed regression_trend regression_no_spread fit_at_limit fit_past comparison_no_folds posterior
projection_gaps projection_drift backtest_walk stability simulation""".split()  # noqa: SIM905


@cache
def made(name):
    return CASES[name]()


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def answers(result):
    return [shown(result), predicted(result), repr(result)]


def through_json(value, struct):
    return from_saved(msgspec.convert(strict(msgspec.json.encode(to_saved(value))), struct, strict=False))


@pytest.mark.parametrize("name", FRESH)
def test_a_loaded_result_is_the_same_result(name, tmp_path):
    made(name).save(first := tmp_path / "first.json")
    loaded = tt.load(first)
    loaded.save(second := tmp_path / "second.json")
    assert strict(first.read_bytes()) == strict(second.read_bytes())
    assert answers(loaded) == answers(made(name))


def test_a_new_process_gives_identical_answers_without_the_data(tmp_path):
    names = ["regression_no_spread", "fit_at_limit", "fit_past"]
    for name in names:
        made(name).save(tmp_path / name)
    code = (
        "import json, sys, truetalent as tt; from saving.corpus import predicted; "
        "print(json.dumps([predicted(tt.load(path)) for path in sys.argv[1:]]))"
    )
    command = [sys.executable, "-c", code, *(str(tmp_path / name) for name in names)]
    found = json.loads(subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=True).stdout)
    assert found == [predicted(made(name)) for name in names]


def test_a_loaded_projection_shows_its_saved_numbers_without_running_its_filter(tmp_path, monkeypatch):
    fresh = made("projection_drift")
    fresh.save(path := tmp_path / "projection.json")
    expected = repr(fresh), fresh["007"].interval()
    monkeypatch.setattr("truetalent.projection.filtering.FormulaEvaluator.finish", None)
    loaded = tt.load(path)
    assert (repr(loaded), loaded["007"].interval()) == expected and loaded.table.equals(fresh.table)


def test_a_fit_is_saved_without_its_rows_and_can_be_given_them_back(tmp_path):
    data = pl.concat([games()] * 50)
    fit = tt.fit(RATE, data, where="age < 30")
    fit.interval("b", 0.5)
    fit.save(path := tmp_path / "fit.json")
    loaded = tt.load(path)
    few = tt.fit(RATE, games(), where="age < 30")
    few.interval("b", 0.5)
    few.save(tmp_path / "few.json")
    assert path.stat().st_size == approx((tmp_path / "few.json").stat().st_size, abs=100)  # for 50 times the rows
    assert [loaded.interval("b", level) for level in (0.5, 0.95)] == [fit.interval("b", level) for level in (0.5, 0.95)]
    assert loaded.residuals(coming()).equals(fit.residuals(coming())) and tt.compare([loaded, fit], folds=0).tied
    for ask in (loaded.residuals, loaded.curve, lambda: loaded.profile("b"), lambda: tt.compare([loaded])):
        with pytest.raises(tt.Error, match=r"with_data\(data\)"):
            ask()
    assert loaded.with_data(data).interval("b", 0.8) == approx(fit.interval("b", 0.8))
    with pytest.raises(tt.DataError, match="not the rows that were fitted"):
        loaded.with_data(data.with_columns(pl.col("age") - 1))


MOMENT = dt.datetime(2020, 10, 25, 1, 30, 0, 123456)
COLUMNS = [
    pl.Series(["007", "Jokić", "inf", "", None]),
    pl.Series([0.1, np.inf, -np.inf, np.nan, None]),
    pl.Series([0.1, 1e30, None], dtype=pl.Float32),
    pl.Series([2**64 - 1, None], dtype=pl.UInt64),
    pl.Series([-(2**100), 7], dtype=pl.Int128),
    pl.Series([-128, None], dtype=pl.Int8),
    pl.Series([True, None]),
    pl.Series([None, None]),
    pl.Series([], dtype=pl.Int32),
    pl.Series([dt.date(1871, 5, 4), None]),
    pl.Series([MOMENT, None], dtype=pl.Datetime("ns")),
    pl.Series([MOMENT]).dt.replace_time_zone("Europe/London", ambiguous="latest"),
    pl.Series([MOMENT.time(), None]),
    pl.Series([dt.timedelta(days=1.5)]),
    pl.Series([Decimal("1.10"), None]),
    pl.Series(["b", "a"], dtype=pl.Categorical),
    pl.Series(["b", None], dtype=pl.Enum(["b", "c", "a"])),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.dtype))
def test_columns_keep_their_values_and_types(column):
    found = through_json(column.to_frame("a"), Frame)["a"]
    assert found.equals(column, check_dtypes=True)


@pytest.mark.parametrize(
    "array",
    [np.zeros((3, 0)), np.broadcast_to([np.nan, -np.inf, 5e-324], (2, 3)).T, np.float32([0.1, 3e38]), np.array(True)],
)
def test_arrays_keep_their_values_and_shapes(array):
    np.testing.assert_array_equal(through_json(array, Array), array, strict=True)


GOOD = (FILES / "fit_drift.json").read_bytes()


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "not a saved result"),
        (b"player,made\na,1\n", "not a saved result"),
        (b"\x80\x04\x95pickle", "not a saved result"),
        (b"[" * 100_000, "not a saved result"),
        (b'{"format": 1, "kind": "fit", "result": ' + b"[" * 100_000, "damaged"),
        (b'{"format": 1, "kind": ["os"], "result": 1e999}', "damaged"),
        (GOOD[:2000], "damaged"),
        (GOOD.replace(b"Drift(0.1", b"Drift(0.2"), "checksum"),
        (GOOD.replace(b'"kind": "fit"', b'"kind": "talent"'), "checksum"),
        (GOOD.replace(b'"format": 1', b'"format": 3'), "from a newer truetalent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_clear_message(content, message, tmp_path):
    (path := tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(tt.FileError, match=message):
        tt.load(path)


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda result: result["priors"][0].update(extra=1), "unknown field `extra`"),
        (lambda result: result["priors"][0].pop("trend"), "missing required field `trend`"),
        (lambda result: result.update(level=[]), "Expected `float`"),
        (lambda result: result["records"]["y"].update(dtype="object"), "cannot be of the type"),
    ],
)
def test_a_file_must_match_the_schema_even_with_a_good_checksum(edit, message, tmp_path):
    made("regression_trend").save(path := tmp_path / "regression.json")
    file = json.loads(path.read_bytes())
    edit(file["result"])
    file["checksum"] = zlib.crc32(msgspec.msgpack.encode([file["kind"], file["result"]]))
    path.write_text(json.dumps(file))
    with pytest.raises(tt.FileError, match=message):
        tt.load(path)


def test_what_is_no_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "none.json", None, "a\0b"):
        with pytest.raises(tt.FileError, match="Cannot read"):
            tt.load(path)


def test_spacing_line_ends_and_escapes_do_not_matter(tmp_path):
    (path := tmp_path / "fit.json").write_text(json.dumps(json.loads(GOOD), indent=8), "utf-8-sig", newline="\r\n")
    assert answers(tt.load(path)) == answers(tt.load(FILES / "fit_drift.json"))


@given(st.integers(0, len(GOOD)), st.integers(0, 5), st.text('0123456789-e.,:"[]{} nul', max_size=3))
@settings(derandomize=True, deadline=None, max_examples=150)
def test_any_damage_is_refused_or_harmless(tmp_path_factory, at, cut, added):
    (path := tmp_path_factory.getbasetemp() / "damaged.json").write_bytes(GOOD[:at] + added.encode() + GOOD[at + cut :])
    try:
        loaded = tt.load(path)
    except tt.FileError:
        return
    assert to_saved(loaded) == to_saved(tt.load(FILES / "fit_drift.json"))


@pytest.mark.parametrize("name", ["fit_drift", "projection_gaps", "regression_trend", "posterior_effects"])
def test_a_field_of_any_other_shape_is_refused_or_loads(tmp_path, name):
    """With a checksum to match, as a program that rewrites files might leave."""
    file = json.loads((FILES / f"{name}.json").read_bytes())
    for field, wrong in itertools.product(file["result"], (0, [[]])):
        result = file["result"] | {field: wrong}
        checksum = zlib.crc32(msgspec.msgpack.encode([file["kind"], result]))
        (path := tmp_path / f"{field}{wrong}.json").write_text(
            json.dumps(file | {"result": result, "checksum": checksum})
        )
        try:
            assert isinstance(tt.load(path).notes, list)
        except tt.FileError as error:
            assert "damaged or was edited" in str(error)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "fit.json").write_text("old")
    monkeypatch.setattr("truetalent.saving.files.MAX_BYTES", 100)
    with pytest.raises(tt.FileError, match="more than 100 bytes"):
        made("simulation").save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
