"""League tables: case mix and ranks."""

import numpy as np
import polars as pl
from harness import Contest, job, rscript
from scipy.special import expit

import truetalent as tt

NUMBERS = [f"x{j}" for j in range(8)]
TERMS = [*NUMBERS, "factor(ward)", "factor(urgent)"]
GLMER = f"""
library(lme4); d <- read.csv(args[1])
control <- glmerControl(calc.derivs = FALSE)
fit <- function() glmer(died ~ {" + ".join(TERMS)} + (1 | hospital), d, binomial, control = control)
answer <- function(m) fixef(m)[2:9]
"""


def patients(rows):
    """200 to a hospital. Intake is unrelated to quality, so that glmer's answer is right too."""
    rng, hospitals = np.random.default_rng(0), rows // 200
    hospital = rng.integers(hospitals, size=rows)
    ward, urgent = rng.integers(4, size=rows), rng.integers(2, size=rows)
    risk = rng.normal(-2, 0.3, hospitals)[hospital] + 0.2 * ward + 0.5 * urgent
    table = {"hospital": hospital, "ward": ward, "urgent": urgent}
    for name, slope in zip(NUMBERS, np.linspace(-0.4, 0.5, 8), strict=True):
        table[name] = rng.normal(rng.normal(0, 0.4, hospitals)[hospital])
        risk += slope * table[name]
    return pl.DataFrame(table | {"died": rng.binomial(1, expit(risk))})


@job({"small": 20_000, "usual": 1_000_000}, target=10, raced=("small", "usual"))
def hospitals(rows, folder, scratch):
    """Hospitals adjusted for ten terms, with ranks (beside glmer's fit alone)"""
    table = patients(rows)
    table.write_parquet(scratch / "rows.parquet")

    def ours():
        league = tt.regress(table, entity="hospital", successes="died", adjust=TERMS, lower_is_better=True)
        assert len(league.table) == len(league.ranks())
        return league.conditions["coefficient"].to_numpy()[:8]

    def glmer():
        table.write_csv(scratch / "rows.csv")
        return rscript(GLMER, scratch / "rows.csv", limit=60)

    def agree(ours, theirs):
        """Within about two standard errors: glmer also uses differences between hospitals."""
        return np.abs(ours - theirs).max() < 6 / rows**0.5

    flags = [word for term in TERMS for word in ("--adjust", term)]
    command = ["regress", scratch / "rows.parquet", "--entity", "hospital", "--successes", "died", *flags, "--ranks"]
    return Contest(ours, {"glmer": glmer}, agree, command)


@job({"small": 15, "usual": 300, "ten times": 3000})
def meta_analysis(size, folder, scratch):
    """A meta-analysis by REML, with its intervals and heterogeneity"""
    rng = np.random.default_rng(0)
    se = rng.lognormal(-1, 0.5, size)
    table = pl.DataFrame({"effect": rng.normal(0, np.hypot(se, 0.3)), "se": se})
    return Contest(lambda: tt.regress(table, value="effect", se="se", method="reml").pooling)


@job({"small": 300, "usual": 20_000, "ten times": 2_000_000})
def suggest(size, folder, scratch):
    """Suggestions for a CSV file of ten counts"""
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 600, size)
    counts = {f"c{j}": rng.binomial(trials, 0.3 / j) for j in range(1, 10)}
    table = pl.DataFrame({"who": rng.integers(0, 5000, size), "n": trials} | counts)
    table.with_columns(who=pl.format("p{}", "who")).write_csv(scratch / "counts.csv")
    return Contest(lambda: tt.suggest(scratch / "counts.csv"))
