"""Fit random formulas to random unbalanced tables, here and with R's lmerTest, and list where the two differ.

    python scripts/against_lmer.py --cases 100 --seed 1

It needs R with lmerTest and jsonlite, as `Rscript` or in $RSCRIPT. Where lmer stops at a lower optimum than ours, the
other numbers are not compared, and the case is counted apart.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl

import truetalent as tt

FIXED = [
    "1", "x", "a", "x + a", "x * a", "a * b", "a + b + x + z", "a * b * x", "a / b", "0 + a + x", "poly(x, 2) + b",
    "x * z + between", "between * a", "between * x + level", "(a + b + x)^2", "log(size) + I(x^2) + a", "a:x + b",
    "factor(dose) * between", "year + a + offset(z)",
]  # fmt: skip
GROUPS = [
    "(1 | g)", "(x | g)", "(x || g)", "(1 | g) + (1 | h)", "(1 | g/k)", "(x | g) + (1 | h)", "(0 + x | g) + (1 | h)",
    "(1 | g) + (1 | g:a)", "(x + z | g)", "(b | g)", "(1 | g) + (z | h)",
]  # fmt: skip
LMER = """
suppressMessages({library(lmerTest); library(jsonlite)})
tight <- lmerControl(optCtrl = list(xtol_abs = 1e-10, ftol_abs = 1e-12, xtol_rel = 1e-10))
one <- function(case) {
  d <- read.csv(case$path)
  d$weight <- if (case$weighted) d$size else 1
  m <- lmer(as.formula(case$formula), d, REML = case$reml, weights = weight, control = tight)
  t <- coef(summary(m)); a <- anova(m); v <- as.data.frame(VarCorr(m))
  list(loglik = logLik(m)[1], names = I(rownames(t)), estimate = I(t[, 1]), se = I(t[, 2]), df = I(t[, 3]),
       sd = I(sort(v$sdcor[is.na(v$var2)])), terms = I(rownames(a)), statistic = I(a[["F value"]]),
       den_df = I(a$DenDF), singular = isSingular(m))
}
cases <- read_json(commandArgs(TRUE)[1])
fits <- lapply(cases, function(case) tryCatch(suppressWarnings(suppressMessages(one(case))), error = function(e) NA))
cat(toJSON(fits, digits = 12, auto_unbox = TRUE))
"""
SAME_OPTIMUM = 1e-4  # in log-likelihood
TOLERANCES = {"estimate": 0.01, "se": 0.01, "sd": 0.01, "df": 0.02, "statistic": 0.02, "den_df": 0.05}


def table(rng):
    """Groups of very different sizes and factors of uneven shares, with spreads from none to large, in any units."""
    groups = int(rng.choice([6, 10, 20, 50]))
    g = np.repeat(np.arange(groups), 2 + rng.geometric(1 / rng.choice([6, 15]), groups))
    rows, h = len(g), rng.choice(8, len(g), p=rng.dirichlet(np.full(8, 3)))
    x, z, k = rng.normal(rng.choice([0, 3]), 1, rows), rng.normal(size=rows), rng.integers(3, size=rows)
    a, b = rng.choice(3, rows, p=[0.45, 0.3, 0.25]), rng.choice(2, rows, p=[0.6, 0.4])

    def effect(codes):
        return rng.normal(0, rng.choice([0, 0.3, 1, 3], p=[0.1, 0.3, 0.4, 0.2]), codes.max() + 1)[codes]

    y = 0.5 * x + 0.3 * a + effect(g) + effect(h) + effect(3 * g + k) + effect(g) * x / 2 + effect(g) * z / 2
    y += effect(g) * b + effect(h) * z / 2 + rng.normal(size=rows)
    labels = {"g": g, "h": h, "k": k, "a": a, "b": b, "between": g % 2}
    return pl.DataFrame(
        {name: [f"{name}{code}" for code in codes] for name, codes in labels.items()}
        | {"x": x, "z": z, "level": rng.normal(size=groups)[g], "size": rng.uniform(0.5, 4, rows)}
        | {"dose": rng.integers(3, size=rows), "year": rng.integers(2015, 2025, rows)}
        | {"y": y * rng.choice([0.1, 1, 100]) + rng.choice([0, 1000])}
    )


def gaps(fit, theirs):
    """The largest gap of each kind: estimates as a share of their errors, sds of the largest, the rest of itself."""
    ours = fit.table.filter(pl.col("name").is_in(theirs["names"]))
    if ours["name"].to_list() != theirs["names"]:
        return {"estimate": np.inf}
    sds, anova = np.sort(fit.components["sd"].to_numpy()), fit.anova().drop_nulls()
    found = {
        "estimate": (ours["estimate"].to_numpy() - theirs["estimate"]) / theirs["se"],
        "sd": (sds - theirs["sd"]) / sds.max(),
    }
    if "a / b" in fit.written:  # lmerTest tests a at the reference level of b; ours is averaged over b
        anova = anova.filter(pl.col("term") != "a")
    if fit.reml:  # by maximum likelihood, our errors allow for the spreads' and lmerTest's do not
        places = [theirs["terms"].index(term) for term in anova["term"]]
        found |= {name: ours[name].to_numpy() / theirs[name] - 1 for name in ("se", "df")}
        for name in ("statistic", "den_df"):
            own = np.array(theirs[name] or [], float)[places]
            found[name] = (anova[name].to_numpy() - own) / np.maximum(own, 0.1)
    return {name: float(np.abs(gap).max(initial=0)) for name, gap in found.items()}


def verdict(case, theirs):
    fit = tt.fit(case["formula"], Path(case["path"]), "size" if case["weighted"] else None, reml=case["reml"])
    if not isinstance(theirs, dict):
        return "lmer failed", ""
    lead = fit.loglik - theirs["loglik"]
    if lead > SAME_OPTIMUM and fit.converged:
        return "lmer stopped lower", f"by {lead:.2g}"
    wrong = {name: round(gap, 3) for name, gap in gaps(fit, theirs).items() if not gap <= TOLERANCES[name]}
    if wrong or lead < -SAME_OPTIMUM or not fit.converged:
        return "differ", f"{wrong}, log-likelihood {lead:+.2g}, singular: {theirs['singular']}, {fit.doubts}"
    return "agree, on a singular fit" if theirs["singular"] else "agree", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the tables")
    options, cases, counts = parser.parse_args(), [], Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        for number in range(options.cases):
            rng, path = np.random.default_rng([options.seed, number]), folder / f"{number}.csv"
            table(rng).write_csv(path)
            formula = f"y ~ {rng.choice(FIXED)} + {rng.choice(GROUPS)}"
            reml, weighted = rng.random() < 0.85, rng.random() < 0.2
            cases.append({"path": str(path), "formula": formula, "reml": reml, "weighted": weighted})
        (folder / "cases.json").write_text(json.dumps(cases))
        (folder / "lmer.R").write_text(LMER)
        command = [os.environ.get("RSCRIPT", "Rscript"), folder / "lmer.R", folder / "cases.json"]
        answers = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        for number, (case, theirs) in enumerate(zip(cases, answers, strict=True)):
            try:
                kind, detail = verdict(case, theirs)
            except tt.Error as error:
                kind, detail = "refused", str(error)
            counts[kind] += 1
            if detail:
                print(f"{number}: {case['formula']}: {kind} {detail}")
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    return bool(counts["differ"] + counts["refused"])


if __name__ == "__main__":
    sys.exit(main())
