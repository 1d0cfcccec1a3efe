import duckdb
import polars as pl
import pushed
import pytest
from reading import fetch

import truetalent as tt
from truetalent.io.readers import files
from truetalent.io.readers.source import open_source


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


@pytest.mark.parametrize(
    ("last", "options"),
    [
        ([("Al", "Utah Jazz*", 20, 1, 2)], {"entity": "age", "where": "team == 'Utah Jazz'"}),
        ([("Al", "MLB Averages", 20, 1, 2)], {"entity": "age"}),
        ([(None, "Utah Jazz", 20, 1200, 2400)], {"entity": "age"}),
        ([("p1", "Utah Jazz", 33, 1, 2)], {"entity": "player"}),
    ],
    ids=["a mark", "an average", "a nameless total", "a namesake"],
)
def test_a_late_odd_row_is_treated_as_in_memory(convert, last, options):
    rows = [(f"p{i % 40}", "Utah Jazz", 20, 1, 2) for i in range(1200)]
    data = pl.DataFrame(rows + last, ["player", "team", "age", "made", "tried"], orient="row")
    found, expected = (tt.regress(x, **options, **pushed.SHOTS, ballast=9, toward=0.5) for x in (convert(data), data))
    assert found.table.rows() == expected.table.rows()
    assert [note[:30] for note in found.notes] == [note[:30] for note in expected.notes] != []


@pytest.mark.parametrize("form", ["lazy", "in memory"])
def test_text_that_matches_no_cell_is_noted(convert, form):
    data = pl.concat([pushed.games(), pushed.games()[:1].with_columns(pos=pl.lit("late"))])
    data = convert(data) if form == "lazy" else data
    assert fetch(open_source(data), {"x": "pos == 'G'"}, where="pos != 'C' and pos != 'late'").notes == []
    assert fetch(open_source(data), {"x": "pos == 'c'"}).notes == ["No cell of pos is 'c'. Did you mean 'C'?"]
    assert "No cell of pos is 'g'" in tt.regress(data, entity="player", **pushed.SHOTS, where="pos != 'g'").notes[0]
    with pytest.raises(tt.DataError, match="No row passes.*Did you mean 'G'"):
        tt.regress(data, entity="player", **pushed.SHOTS, where="pos == 'g'")


def test_an_unused_column_is_never_worked_out():
    data = pushed.games().lazy().with_columns(broken=pl.col("player").cast(pl.Int64))
    assert tt.fit("made ~ Binomial(tried, p)", data, where="season == 2020").converged
    with pytest.raises(tt.DataError, match="could not be read"):
        tt.fit("broken ~ Poisson(m)", data)
