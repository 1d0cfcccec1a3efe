"""What holds of every read: it repairs once, and its labels meet known ones in one way."""

import pickle

import numpy as np
import polars as pl
import pytest

import truetalent as tt
from truetalent.io.cells.labels import encode_entities, match_rows
from truetalent.io.readers.source import open_source
from truetalent.io.repair.repaired import RepairedTable
from truetalent.io.requests.expressions import parse
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.model.dataset import Labels, end_to_end

GAMES = pl.DataFrame({"who": [*"abcabcab"], "t": [1, 1, 1, 2, 2, 2, 3, 3], "y": [1, 2, 3, 2, 1, 4, 2, 2], "n": 5})
GAPPY = GAMES.with_columns(n=pl.when(pl.int_range(8) != 4).then("n"))
COUNTED = {"entity": "who", "successes": "y", "trials": "n", "ballast": 10}


@pytest.mark.parametrize("data", [GAPPY, GAPPY.lazy()], ids=["in memory", "lazy"])
@pytest.mark.parametrize(
    "verb",
    [
        lambda data: tt.regress(data, **COUNTED),
        lambda data: tt.project(data, time="t", method="marcel", **COUNTED | {"ballast": None}),
        lambda data: tt.fit("y ~ Binomial(n, p)", data),
    ],
    ids=["regress", "project", "fit"],
)
def test_a_table_is_repaired_once(verb, data, monkeypatch):
    repairs, repair = [], RepairedTable.__init__
    monkeypatch.setattr(RepairedTable, "__init__", lambda *given: repairs.append(repair(*given)))
    assert "1 of 8 rows with a blank in n" in " ".join(verb(data).notes)
    assert len(repairs) == 1


def test_a_formula_with_a_factor_repairs_a_table_in_memory_once(monkeypatch):
    test_a_table_is_repaired_once(lambda data: tt.fit("y ~ who + log(t * n)", data), GAPPY, monkeypatch)


def test_rows_that_are_left_out_keep_their_labels():
    rows = read(open_source(GAPPY), Request(labels=["who"], numbers=["n"], where="t > 1"))
    assert (rows.left_out.tolist(), rows.left_out_labels.rows()) == ([5], [("b",)])


def test_a_dataset_pickles_with_its_keys():
    source = open_source(GAMES)
    node = parse(source, "who == 'a'")
    dataset = pickle.loads(pickle.dumps(read(source, Request(numbers=[node])).dataset))
    assert dataset.numbers[node].tolist() == [1, 0, 0, 1, 0, 0, 1, 0]


def test_keys_match_whatever_their_type():
    known = pl.DataFrame({"id": [7, 7, 8], "team": ["A", "B", "A"]})
    keys = pl.DataFrame({"id": ["8", "7.0", "8", "007", None], "team": ["A", "B", "B", "A", "A"]})
    assert match_rows(keys, known).tolist() == [2, 1, -1, -1, -1]
    codes, extended = encode_entities(keys[:3], known)
    assert codes.tolist() == [2, 1, 3] and extended.rows()[3] == (8, "B")


def test_levels_are_numbered_by_name():
    labels = Labels(np.array([1, -1, 0]), [7.0, "x"])
    codes, levels = labels.after(["y", "7"])
    assert (codes.tolist(), levels) == ([2, -1, 1], ["y", "7", "x"])
    codes, levels = end_to_end([labels, Labels(np.array([0]), [3])])
    assert (codes.tolist(), levels) == ([2, -1, 1, 0], [3, 7.0, "x"])
