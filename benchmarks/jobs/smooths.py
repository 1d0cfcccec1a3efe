"""Smooths, with their smoothness fitted."""

import numpy as np
import polars as pl
from harness import Contest, Timed, job, rscript
from scipy.special import expit

import truetalent as tt

FORMULA = "y ~ s(a) + s(b) + s(c)"
MGCV = {"gam": ("gam", 'method = "REML"'), "bam": ("bam", ""), "bam, discrete": ("bam", "discrete = TRUE")}


def contest(rows, family, scratch):
    """The answer is the smooths' total edf."""
    rng = np.random.default_rng(0)
    a, b, c = rng.random((3, rows))
    curve = np.sin(6 * a) + np.exp(b) - 2 + np.exp(-((8 * c - 3) ** 2))
    y = rng.normal(curve) if family == "gaussian" else rng.binomial(1, expit(curve))
    table, path = pl.DataFrame({"a": a, "b": b, "c": c, "y": y}), scratch / "table.csv"
    table.write_csv(path)

    def in_r(function, options):
        code = f"""
        library(mgcv); d <- read.csv(args[1])
        fit <- function() {function}({FORMULA}, {family}, d{options and ", " + options})
        answer <- function(m) sum(m$edf) - 1
        """

        def run():
            found = rscript(code, path)
            return Timed(found.answer[0], found.seconds, warmed=True)

        return run

    return Contest(
        lambda: sum(tt.fit(FORMULA, table, family=family).edf.values()),
        {name: in_r(*call) for name, call in MGCV.items()},
        lambda mine, theirs: abs(mine / theirs - 1) < 0.1,
        ["fit", path, "--model", FORMULA, "--family", family],
    )


@job({"small": 1_000, "usual": 100_000, "ten times": 1_000_000}, raced=("small", "usual"))
def normal(rows, folder, scratch):
    """Three smooths, normal"""
    return contest(rows, "gaussian", scratch)


@job({"small": 1_000, "usual": 100_000}, raced=("small", "usual"))
def binary(rows, folder, scratch):
    """Three smooths, 0/1"""
    return contest(rows, "binomial", scratch)
