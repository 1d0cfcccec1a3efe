import duckdb
import polars as pl
import pushed
import pytest

import truetalent as tt
from truetalent.tables import files


@pytest.fixture(params=["polars", "duckdb", "csv", "parquet"])
def convert(request, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "SCANNED_BYTES", 2000)

    def saved(frame):
        getattr(frame, f"write_{request.param}")(path := tmp_path / "games")
        return path

    return {"polars": pl.DataFrame.lazy, "duckdb": lambda f: duckdb.from_arrow(f.to_arrow())}.get(request.param, saved)


@pytest.mark.parametrize("case", pushed.CASES)
def test_sums(convert, case, monkeypatch):
    pushed.check_sums(convert, case, monkeypatch)


def test_fetch(convert):
    pushed.check_fetch(convert)


def test_large_tables_stay(convert, monkeypatch):
    pushed.check_large_tables_stay(convert, monkeypatch)


def test_a_late_odd_label_is_seen(convert):
    ids = ["7"] * 1500 + ["007", " 7", None]
    data = convert(pl.DataFrame({"who": ids, "made": 1, "tried": 2}))
    result = tt.regress(data, entity="who", **pushed.SHOTS, ballast=9, toward=0.5)
    assert dict(result.table.select("who", "trials").rows()) == {"7": 3002, "007": 2}
    assert "1 of 1,503 rows with a blank in who" in " ".join(result.notes)


def test_an_unused_column_is_never_worked_out():
    data = pushed.games().lazy().with_columns(broken=pl.col("player").cast(pl.Int64))
    assert tt.fit("made ~ Binomial(tried, p)", data, where="season == 2020").converged
    with pytest.raises(tt.DataError, match="could not be read"):
        tt.fit("broken ~ Poisson(m)", data)
