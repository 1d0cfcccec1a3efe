"""Counts in so few groups that the spread between them is all but unknown."""

import numpy as np

import truetalent as tt

MODEL = "rate = exp(a + b*x + u[g]); y ~ Poisson(n*rate); u[g] ~ Normal(0, su)"
GROUPS = {"g": list("ABCD"), "x": [-0.5, 0.5, -0.5, 0.5], "n": [77, 83, 70, 84]}


def test_separation_beside_a_group_effect_has_intervals_and_odds():
    fit = tt.fit(MODEL, GROUPS | {"y": [0, 0, 0, 7]})
    assert np.all(fit.predict(GROUPS, quantity="rate")["high"].to_numpy() > 0.01)
    assert fit.odds(GROUPS, 0.5)["over"].min() > 0.01
