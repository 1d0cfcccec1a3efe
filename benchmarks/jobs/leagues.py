"""League tables: case mix and ranks."""

import numpy as np
import polars as pl
from harness import Contest, Timed, job, rscript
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


@job({"small": 20_000, "usual": 1_000_000}, target=10)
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
        found = rscript(GLMER, scratch / "rows.csv")
        return Timed(np.array(found.answer), found.seconds, warmed=True)

    def agree(ours, theirs):
        """Within about two standard errors: glmer also uses differences between hospitals."""
        return np.abs(ours - theirs).max() < 6 / rows**0.5

    flags = [word for term in TERMS for word in ("--adjust", term)]
    command = ["regress", scratch / "rows.parquet", "--entity", "hospital", "--successes", "died", *flags, "--ranks"]
    return Contest(ours, {"glmer": glmer}, agree, command)
