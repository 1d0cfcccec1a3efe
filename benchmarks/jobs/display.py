"""Printing, pictures, reports and workbooks."""

import polars as pl
from harness import Contest, job

import truetalent as tt

COUNTED = {"entity": "entity", "successes": "successes", "trials": "trials"}
FLAGS = [word for name, column in COUNTED.items() for word in (f"--{name}", column)]
ENTITIES = {"small": 300, "usual": 20_000, "ten times": 200_000}


def league(size, scratch):
    """A regression with its table worked out, and the command that makes the same one."""
    tt.simulate(size, trials=300, trials_sd=200).table.write_parquet(scratch / "league.parquet")
    result = tt.regress(scratch / "league.parquet", **COUNTED)
    assert len(result.table) == size
    return result, ["regress", scratch / "league.parquet", *FLAGS]


@job(ENTITIES, target=None)
def printout(size, folder, scratch):
    """Print a regression"""
    result, _ = league(size, scratch)
    return Contest(lambda: str(result))


@job(ENTITIES, target=None)
def picture(size, folder, scratch):
    """A funnel plot as PNG"""
    from matplotlib import pyplot

    (result, command), path = league(size, scratch), scratch / "funnel.png"
    flags = ["--plot", path, "--kind", "funnel"]

    def draw():
        figure = result.plot("funnel").figure
        figure.savefig(path, dpi=200)
        pyplot.close(figure)

    return Contest(draw, command=[*command, *flags])


@job(ENTITIES, target=None)
def report(size, folder, scratch):
    """A report with four pictures and the whole table"""
    (result, command), path = league(size, scratch), scratch / "report.html"
    return Contest(lambda: result.report(path), command=[*command, "--report", path])


@job(ENTITIES, target=None)
def workbook(size, folder, scratch):
    """A regression's workbook with formulas; the yardstick writes only values"""
    (result, command), path = league(size, scratch), scratch / "talent.xlsx"
    yardstick = {"Polars write_excel": lambda: result.table.write_excel(scratch / "values.xlsx")}
    return Contest(lambda: result.to_excel(path), yardstick, command=[*command, "--out", path])


@job(ENTITIES, target=None)
def model_workbook(size, folder, scratch):
    """A fit's workbook with each row's mean and log-likelihood as formulas"""
    rows = tt.simulate(size, trials=300, trials_sd=200).table.with_columns(x=pl.col("talent") - 0.36)
    fit = tt.fit("successes ~ Binomial(trials, logistic(a + b*x))", rows)
    return Contest(lambda: fit.to_excel(scratch / "fit.xlsx"))
