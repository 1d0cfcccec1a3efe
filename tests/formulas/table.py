"""A made-up table with a column for every family. `python table.py FILE` writes it for reference.R."""

import sys

import numpy as np
import polars as pl
from scipy.special import expit


def table(rows=240):
    rng = np.random.default_rng(15)
    x, z, w = rng.uniform(1, 5, rows), rng.normal(size=rows), rng.integers(1, 5, rows)
    a, b, g = rng.choice(list("pqr"), rows), rng.choice(["N", "Y"], rows), rng.integers(12, size=rows)
    eta = 0.2 * x - 0.3 * z + 0.4 * (a == "q") + rng.normal(0, 0.5, 12)[g] - 0.5
    n = rng.integers(3, 20, rows)
    hits = rng.binomial(n, rng.beta(8 * expit(eta), 8 * expit(-eta)))
    count = rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta)))
    outcomes = {
        "y": eta + rng.standard_t(5, rows),
        "won": np.where(rng.random(rows) < expit(eta), "win", "loss"),
        "hits": hits,
        "share": hits / n,
        "count": count,
        "sparse": rng.poisson(np.exp(1 + eta)) * (rng.random(rows) < 0.7),
        "cost": rng.gamma(3, np.exp(eta) / 3),
        "claims": rng.gamma(2 * rng.poisson(np.exp(eta)), 1),
        "part": rng.beta(6 * expit(eta), 6 * expit(-eta)),
        "grade": np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1.5]),
    }
    inputs = {"x": x, "z": z, "twice.x": 2 * x, "w": w, "n": n, "a": a, "b": b, "g": g, "k": rng.integers(1, 4, rows)}
    return pl.DataFrame(inputs | outcomes)


if __name__ == "__main__":
    table().write_csv(sys.argv[1])
