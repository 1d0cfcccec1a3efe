"""The result of `backtest`: each method's scores, predictions and calibration, and the verdict."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from truetalent.errors import Error, listed, unknown
from truetalent.io.readers.frames import as_kind
from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES, ConjugateFamily
from truetalent.results.base import Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Backtest(Result):
    """How each method would have done, knowing only what came before each split."""

    luck: str
    level: float
    split: str  # "half", "season", "walk" or "time"
    entity: list[str]
    labels: dict[str, str]  # each method's short name, which for model text is "model", "model 2", ...
    summary: pl.DataFrame  # this and the next three are the tables below, as Polars
    forecasts: pl.DataFrame
    bins: pl.DataFrame
    failed: pl.DataFrame

    @property
    def family(self) -> ConjugateFamily:
        return CONJUGATE_FAMILIES[self.luck]

    @property
    def scores(self) -> Any:
        """A row for each method, best first. One that failed too often to be scored has nulls.

        mae                    mean absolute error, each prediction counting once
        rmse                   weighted by later trials; its interval is rmse_low to rmse_high
        talent_rmse            the same, with the later sample's own luck taken out
        log_loss               binomial: for each trial; otherwise minus the log chance of each later record
        coverage               the share of later records inside their outcome intervals
        gap, gap_low, gap_high rmse less the best method's, with a paired interval
        tied                   whether that interval reaches 0
        slope                  of what happened on what was predicted; under 1, the method regresses too little
        failures               the splits on which it failed
        """
        return as_kind(self.summary, self.frame_kind)

    @property
    def table(self) -> Any:
        return self.scores

    @property
    def predictions(self) -> Any:
        """split, entity columns, method, predicted, actual, trials (later), outcome_low, outcome_high (as rates),
        and the earlier record: observed, observed_trials."""
        return as_kind(self.forecasts, self.frame_kind)

    @property
    def calibration(self) -> Any:
        """Each method's predictions in up to ten bins: method, predicted, actual, low, high (of actual), trials."""
        return as_kind(self.bins, self.frame_kind)

    @property
    def failures(self) -> Any:
        """split, method, reason."""
        return as_kind(self.failed, self.frame_kind)

    @cached_property
    def splits(self) -> list[Any]:
        """Those that were scored, in order."""
        return self.forecasts["split"].unique(maintain_order=True).to_list()

    @property
    def cases(self) -> int:
        """The predictions on which each method was scored."""
        return int((self.forecasts["method"] == self.best).sum())

    @property
    def best(self) -> str:
        """The method with the least rmse."""
        return str(self.summary["method"][0])

    @property
    def ties(self) -> list[str]:
        """The other methods that these data cannot tell from the best."""
        return self.summary.filter("tied")["method"].to_list()[1:]

    @property
    def verdict(self) -> str:
        """Which method to use, in a sentence or two."""
        scored = self.summary.drop_nulls("rmse")["method"].to_list()
        best, ties = self.labels[self.best], [self.labels[name] for name in self.ties]
        beaten = [self.labels[name] for name in scored[1:] if name not in self.ties]
        if not ties and not beaten:
            return f"Only {best} was scored, so there is nothing to compare it with."
        if not ties:
            return f"Use {best}: it predicted better than {listed(beaten, most=12)}, by more than chance explains."
        tie = f"At the top it is a tie: {best} leads {listed(ties)} by no more than chance explains."
        choice = f"{tie} Use {best} if you need just one."
        return f"{choice} It did beat {listed(beaten, most=12)}." if beaten else choice

    def ranking(self, split: Any = None) -> Any:
        """One split's `predictions` (the last unless given), with each entity's `rank` by its earlier record."""
        names = [str(name) for name in self.splits]
        if split is not None and str(split) not in names:
            raise Error(unknown("split", str(split), names))
        chosen = self.forecasts.filter(split=self.splits[-1 if split is None else names.index(str(split))])
        rank = pl.col("observed").rank("ordinal", descending=True).over("method")
        return as_kind(chosen.with_columns(rank=rank).sort("rank", maintain_order=True), self.frame_kind)
