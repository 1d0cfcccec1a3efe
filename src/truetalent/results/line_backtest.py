"""The result of `backtest` with `stats`: a backtest of each statistic, and how the methods did over all of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from truetalent.errors import Error, unknown
from truetalent.io.readers.frames import as_kind
from truetalent.notes import merged
from truetalent.results.backtest import Backtest
from truetalent.results.base import Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LineBacktest(Result):
    """Square brackets give one statistic's own backtest."""

    tests: dict[str, Backtest]

    @classmethod
    def of(cls, tests: dict[str, Backtest], call: dict[str, Any]) -> "LineBacktest":
        notes = merged({stat: test.notes for stat, test in tests.items()}, ", ".join)
        return cls(tests=tests, notes=notes, call=call, frame_kind=tests[min(tests)].frame_kind)

    def __getitem__(self, stat: str) -> Backtest:
        if stat not in self.tests:
            raise Error(unknown("statistic", stat, self.tests))
        return replace(self.tests[stat], frame_kind=self.frame_kind)

    __iter__ = None

    @cached_property
    def baseline(self) -> str:
        """The method that the others are measured against: the first that was scored on every statistic."""
        scored = [set(test.summary.drop_nulls("rmse")["method"]) for test in self.tests.values()]
        return max(next(iter(self.tests.values())).labels, key=lambda method: sum(method in own for own in scored))

    @cached_property
    def summary(self) -> pl.DataFrame:
        """`scores`, as Polars."""
        error = pl.col("talent_rmse") ** 2
        base = error.filter(pl.col("method") == self.baseline).first().over("stat")
        return self._stacked("summary").with_columns(share=pl.when(base > 0).then(error / base))

    @property
    def scores(self) -> Any:
        """Each statistic's `scores`, by name. `share` is the squared talent_rmse over the `baseline` method's."""
        return as_kind(self.summary, self.frame_kind)

    @property
    def table(self) -> Any:
        return self.scores

    @cached_property
    def means(self) -> pl.DataFrame:
        """`overall`, as Polars."""
        best = pl.col("method") == pl.col("method").first().over("stat")
        methods = self.summary.with_columns(best=best).group_by("method", maintain_order=True)
        means = methods.agg(pl.col("share", "coverage").mean(), pl.col("best", "tied").sum().cast(pl.Int64))
        return means.sort("share", "best", descending=[False, True], nulls_last=True, maintain_order=True)

    @property
    def overall(self) -> Any:
        """Each method's mean share and coverage, and on how many statistics it was best, and best or tied with it."""
        return as_kind(self.means, self.frame_kind)

    @property
    def predictions(self) -> Any:
        return as_kind(self._stacked("forecasts"), self.frame_kind)

    @property
    def best(self) -> str:
        return str(self.means["method"][0])

    @property
    def verdict(self) -> str:
        """Which method to use, in a sentence or two."""
        best = self.means.row(0, named=True)
        verdict = (
            f"Use {self.best}: it was the best, or tied with it, on {best['tied']} of {len(self.tests)} statistics."
        )
        if self.best == self.baseline or best["share"] is None:
            return verdict
        return f"{verdict} On average its squared error in talent was {best['share']:.2f} of that of {self.baseline}."

    def _stacked(self, table: str) -> pl.DataFrame:
        named: list[pl.DataFrame] = []
        for stat, test in self.tests.items():
            frame = getattr(test, table).rename({"stat": "stat_entity"}, strict=False)
            named.append(frame.select(pl.lit(stat).alias("stat"), pl.all()))
        return pl.concat(named, how="vertical_relaxed")
