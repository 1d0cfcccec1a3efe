"""However the entities are cut into blocks, the answers are the same to the last digit."""

import numpy as np
import polars as pl
import pytest
from saving.corpus import BINOMIAL, DATED, NORMAL, make_games

import truetalent as tt
from truetalent.projection.fitting import fit_projection


@pytest.mark.parametrize(
    "options",
    [
        BINOMIAL | {"age": "age", "toward": "position", "adjust": ["opponent", "home"]},
        NORMAL | {"method": "drift"},
    ],
)
def test_blocks_change_no_answer(options, monkeypatch):
    games = make_games().sample(fraction=1, shuffle=True, seed=0)
    old, new = games.filter(pl.col("game") < 8), games.filter(game=8)

    def answers():
        projection = tt.project(old, **options, **DATED)
        return [projection.params, *(p.history.rows() + p.table.rows() for p in (projection, projection.update(new)))]

    whole = answers()
    monkeypatch.setattr("truetalent.projection.blocks._BLOCK_ROWS", 3)
    assert repr(answers()) == repr(whole)


@pytest.mark.parametrize("method", ["decay", "drift"])
def test_a_sample_of_entities_has_the_values_that_it_has_among_them_all(method, monkeypatch):
    run = tt.project(make_games(), **BINOMIAL, **DATED, adjust="opponent", method=method).filter_run
    monkeypatch.setattr("truetalent.projection.blocks._BLOCK_ROWS", 50)
    everyone = fit_projection(run.panel, method, run.at, run.params).evaluator
    places = np.flatnonzero(everyone["entity"] % 3 == 1)
    for name in ("estimate", "variance", "context", "league"):
        assert np.array_equal(everyone.among(places)[name], everyone[name][places])
