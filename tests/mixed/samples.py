"""One made-up table for the tests of effects. Run this file to write it as CSV, for reference.R."""

import sys
from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit

from truetalent.io.readers.source import open_source
from truetalent.io.requests.reading import read
from truetalent.io.requests.request import Request
from truetalent.language.statements import parse_model
from truetalent.model.problem import Problem


@cache
def table():
    rng, rows = np.random.RandomState(7), 360  # its stream never changes, unlike that of default_rng
    g, h, rival = np.arange(rows) % 24, rng.randint(6, size=rows), rng.randint(24, size=rows)
    step, x, x2 = rng.randint(20, size=rows), rng.normal(size=rows), rng.normal(size=rows)
    u, v, q, size = rng.normal(size=(4, 24))
    w, club, form = rng.normal(size=6), rng.normal(size=6), rng.normal(size=(20, 24))
    for t in range(1, 20):
        form[t] = 0.8 * form[t - 1] + 0.6 * form[t]
    eta = 0.6 * u[g] + (0.4 + 0.4 * v[g] + 0.2 * u[g]) * x + 0.4 * w[h] + 0.5 * club[g // 4]
    return pl.DataFrame(
        {
            "g": g,
            "h": h,
            "rival": rival,
            "club": g // 4,
            "role": np.array(["back", "wing", "centre"])[g % 3],
            "step": step,
            "time": 1.5 * step + 0.4 * np.sin(step),
            "size": size[g],
            "x": x,
            "x2": x2,
            "n": np.full(rows, 8),
            "y": 2 + eta + 0.4 * q[g] * x2 + 0.6 * rng.normal(size=rows),
            "drifting": 1 + 0.7 * u[g] + form[step, g] + 0.5 * rng.normal(size=rows),
            "wobbly": u[g] + np.exp(0.5 * v[g]) * rng.normal(size=rows),
            "margin": u[g] - u[rival] + rng.normal(size=rows),
            "made": rng.binomial(8, expit(eta - 0.4)),
            "streaky": rng.binomial(8, expit(form[step, g])),
            "won": rng.binomial(1, expit(2 * eta)),
            "goals": rng.poisson(np.exp(0.5 + 0.7 * eta) * rng.gamma(4, 1 / 4, rows)),
            "share": rng.beta(10 * expit(eta), 10 * expit(-eta)).clip(1e-4, 1 - 1e-4),
            "luck": rng.binomial(8, 0.3, rows),
        }
    )


def problem(text, data=None, weights=None):
    source = open_source(table() if data is None else data)
    model = parse_model(text, source)
    return Problem(model, read(source, Request(numbers=model.numbers, labels=model.labels)).dataset, weights)


if __name__ == "__main__":
    table().write_csv(sys.argv[1])
