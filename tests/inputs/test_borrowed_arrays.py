"""A result owns what it keeps: the caller may overwrite the arrays that it was made from."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import truetalent as tt

FRAMES = {"dict": dict, "polars": pl.DataFrame, "pandas": lambda own: pd.DataFrame(own, copy=False), "arrow": pa.table}


def arrays():
    rng = np.random.default_rng(4)
    who, year = np.repeat(np.arange(24), 5), np.tile(np.arange(2001, 2006), 24)
    x, tried, talent = rng.normal(size=120), rng.integers(80, 200, 120), rng.normal(size=24)[who]
    return {
        "who": who,
        "other": (who + rng.integers(1, 24, 120)) % 24,
        "row_id": np.arange(120),
        "year": year,
        "x": x,
        "y": x + talent + rng.normal(size=120),
        "tried": tried.astype(float),
        "made": rng.binomial(tried, 0.4 + 0.05 * talent).astype(float),
        "scored": rng.poisson(np.exp(0.5 + 0.3 * talent)).astype(float),
        "conceded": rng.poisson(1.2, 120).astype(float),
        "se": rng.uniform(0.5, 1, 120),
    }


VERBS = {
    "fit": lambda data: tt.fit("y ~ x + (1 | who)", data),
    "sample": lambda data: tt.sample("y ~ Normal(a + b*x, s)", data, draws=200),
    "regress": lambda data: tt.regress(data, entity="row_id", successes="made", trials="tried"),
    "pooled": lambda data: tt.regress(data, entity="row_id", value="y", se="se"),
    "adjusted": lambda data: tt.regress(data, entity="who", successes="made", trials="tried", adjust=["x"]),
    "project": lambda data: tt.project(data, entity="who", time="year", successes="made", trials="tried"),
    "rate": lambda data: tt.rate(data, home="who", away="other", time="year", scores=("scored", "conceded")),
}


@pytest.mark.parametrize(
    "verb, kind", [*((verb, "dict") for verb in VERBS), *(("fit", kind) for kind in FRAMES if kind != "dict")]
)
def test_overwriting_the_arrays_changes_nothing(verb, kind, tmp_path):
    own = arrays()
    result, untouched = VERBS[verb](FRAMES[kind](own)), VERBS[verb](FRAMES[kind](arrays()))
    for values in own.values():
        values[:] = np.roll(values, 7) + 1
    for one, name in ((result, "result"), (untouched, "untouched")):
        one.save(tmp_path / name)
    assert (tmp_path / "result").read_text() == (tmp_path / "untouched").read_text()
    assert repr(result) == repr(untouched)
    if verb in ("fit", "sample"):
        assert np.array_equal(result.residuals()["residual"], untouched.residuals()["residual"])
