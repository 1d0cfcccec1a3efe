"""scripts/answers.py tells the kinds of difference apart."""

import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest


@pytest.fixture
def kinds(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "scripts")
    from pinned import values
    from pinned.differences import differences

    def between(old, new, kept="plain"):
        old, new = (values.plain(getattr(values, kept)(answer)) for answer in (old, new))
        return {found.kind for found in differences(old, new)} - {"rounding"}

    return between


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (0.36, 0.36000001, set()),
        (0.36, 0.36001, {"number"}),
        ([1e-9, 1.0, 2.0], [-1e-9, 1.0, 2.0], set()),
        (math.nan, math.nan, set()),
        (math.inf, 1e9, {"number"}),
        (0.5, math.nan, {"number"}),
        (0.5, None, {"number"}),
        ("rate .3625 of 12", "rate .3624 of 12", set()),
        ("rate .362 of 12", "rate .362 of 13", {"text"}),
        ("rate .362", "rate .36", {"text"}),
        ({"odds": 1}, {"odds raises": "Error: no"}, {"lost", "text"}),
        (pl.DataFrame({"a": [1]}), pl.DataFrame({"a": [1], "b": [2]}), {"added"}),
        (pl.DataFrame({"a": [1], "b": [2]}), pl.DataFrame({"b": [2]}), {"lost"}),
        (pl.DataFrame({"a": [1], "b": [2]}), pl.DataFrame({"b": [2], "a": [1]}), {"text"}),
        ([1.0] * 1000, [1.0, 1.1] + [1.0] * 998, {"number"}),
    ],
)
def test_exact_answers(kinds, old, new, expected):
    assert kinds(old, new) == expected


def test_another_stream_is_not_another_distribution(kinds):
    old, new = np.random.default_rng(0).poisson(3, (2, 4000))
    assert kinds(old, new, "distribution") == {"stream"}
    assert "distribution" in kinds(old, new * 1.15, "distribution")
