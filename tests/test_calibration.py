"""The quick, seeded part of scripts/calibration.py, and a check that it can fail."""

import importlib
from dataclasses import replace
from pathlib import Path

import pytest

QUICK = [
    (("regress", "binomial", 0.25, 8, 1), {}, 0.15),
    (("regress", "binomial", 0.75, 500, 1), {"reliability": 0.3, "playing_time": "stopping"}, 0.4),
    (("regress", "binomial", 0.03, 200, 10), {"reliability": 0.8, "imbalance": 2.0, "swing": 0.6}, 0.3),
    (("regress", "amount", 50.0, 200, 1), {"reliability": 0.85, "spread": 0.6, "imbalance": 0.7}, 0.3),
    (("project", "poisson", 0.5, 100, 12), {"reliability": 0.7, "structure": "form"}, 0.2),
    (("fit", "normal", 0.0, 3, 20), {"reliability": 0.9}, 0.15),
    (("sample", "binomial", 0.25, 40, 4), {}, 0.1),
]


@pytest.fixture
def scores(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "scripts")
    return importlib.import_module("calibrating.scores")


@pytest.mark.parametrize(("basics", "more", "effort"), QUICK, ids=str)
def test_the_defaults_are_calibrated(scores, basics, more, effort):
    assert scores.score(scores.Design(*basics, **more), effort).faults == []


def test_intervals_of_half_the_width_are_found_out(scores, monkeypatch):
    def too_sure(design, league, ask=scores.ASK["regress"]):
        answer = ask(design, league)
        return replace(answer, low=(answer.low + answer.estimate) / 2, high=(answer.high + answer.estimate) / 2)

    monkeypatch.setitem(scores.ASK, "regress", too_sure)
    assert "all covers" in scores.score(scores.Design("regress", "binomial", 0.25, 200, 1), 0.1).faults[0]
