"""The demonstration: a real season regressed, and the estimates checked against the season after."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from truetalent.api.backtest import backtest
from truetalent.api.regress import regress
from truetalent.data import BATTING, CREDIT
from truetalent.results.backtest import Backtest
from truetalent.results.regression import Regression

SEASON = 2024
MIN_TRIALS = 50
STATISTICS = {
    "batting average": ("h", "ab"),
    "home runs": ("hr", "pa"),
    "walks": ("bb", "pa"),
    "strikeouts": ("so", "pa"),
}


@dataclass(frozen=True)
class Demo:
    path: Path
    credit: str
    season: int
    regression: Regression  # of that season's batting averages
    backtest: Backtest  # of the same, against the next season's
    checks: pl.DataFrame  # statistic; the next season's rmse when raw, regressed and projected; the share cut from raw


def demo() -> Demo:
    regression = regress(
        BATTING, entity="player", successes="h", trials="ab", min_trials=MIN_TRIALS, where=f"year == {SEASON}"
    )
    tests = [
        backtest(
            BATTING,
            entity="player",
            time="year",
            season="year",
            successes=successes,
            trials=trials,
            split=SEASON + 1,
            methods=["raw", "mean", "auto", "project"],
            min_trials=MIN_TRIALS,
            age="age",
        )
        for successes, trials in STATISTICS.values()
    ]
    errors = [dict(test.summary.select("method", "rmse").iter_rows()) for test in tests]
    checks = pl.DataFrame(errors).select(
        statistic=pl.Series(list(STATISTICS)),
        raw="raw",
        regressed="auto",
        projected="project",
        cut=1 - pl.col("auto") / pl.col("raw"),
    )
    return Demo(BATTING, CREDIT, SEASON, regression, tests[0], checks)
