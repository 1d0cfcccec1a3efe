"""The summary of a regression: its ballast, the share of luck, and each entity's talent."""

import math
from functools import cached_property
from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Summary, TableBlock
from truetalent.display.views import pooling
from truetalent.display.views.base import View
from truetalent.errors import listed
from truetalent.results.regression import Regression
from truetalent.results.sport import is_sport

_RATES = ["value", "observed", "prior", "talent", "low", "high", "mean", "observed_sd", "luck_sd", "talent_sd"]
_RATES += ["expected", "adjusted"]
_POPULATION = ["entities", "trials", "mean", "luck_share", "ballast", "ballast_low", "ballast_high", "talent_sd"]


def estimates_table(frame: pl.DataFrame, result: Regression, attribute: str = "table") -> TableBlock:
    rate = w.talent_format(frame, result.luck)
    keys = result.labels.columns + result.names.columns
    formats = {name: rate for name in _RATES if name not in keys}
    shown = frame if result.family.counts else frame.drop("observed")  # which is the value again
    return TableBlock(shown, "", keys, formats | {"reliability": w.SHARE}, attribute)


class RegressionView(View[Regression]):
    attributes = "method luck level centre populations"
    formulas = "regression"

    @cached_property
    def rate(self) -> w.Format:
        return w.talent_format(self.result.estimates, self.result.luck)

    def other_tables(self) -> dict[str, pl.DataFrame]:
        groups = {} if self.result.hierarchy is None else {"Groups": self.result.levels}
        centre = {"Coefficients": self.result.coefficient_table} if self.result.toward.terms else {}
        if pooling.is_meta_analysis(self.result):
            centre |= {"Pooling": self.result.pooling}
        return groups | {"Populations": self.result.summary} | centre

    def facts(self) -> dict[str, Any]:
        fitted, facts = self.result, super().facts()
        if len(fitted.summary) == 1:
            facts |= fitted.summary.drop(fitted.by).row(0, named=True)
            facts |= {name: getattr(fitted, name) for name in ("ballast_interval", "coefficients", "variances")}
            facts |= {"mean_interval": fitted.mean_interval, "new_interval": fitted.new_interval}
            facts |= {"heterogeneity": fitted.heterogeneity._asdict()} if fitted.knows_luck else {}
        facts |= {"pooling": fitted.pooling} if pooling.is_meta_analysis(fitted) else {}
        facts |= {"coefficient_table": fitted.coefficient_table} if fitted.toward.terms else {}
        return facts | {"levels": fitted.levels, "table": fitted.estimates}

    def summary(self) -> Summary:
        fitted = self.result
        blocks: list[Block] = []
        if not fitted.records.n.any():
            answer = ["Nothing has been played, so each talent is its prior."]
        elif len(fitted.summary) > 1 and pooling.is_meta_analysis(fitted):
            answer = [self._several()[0], self._centre()]
            blocks.append(pooling.pooling_block(fitted, self.rate))
        elif len(fitted.summary) > 1:
            answer = self._several()
            formats = dict.fromkeys(["mean", "talent_sd"], self.rate) | {"luck_share": w.percent}
            populations = fitted.summary.select(*fitted.by, *_POPULATION)
            blocks.append(TableBlock(populations, "", fitted.by, formats, "populations"))
        else:
            answer = self._one()
            blocks += self._working()
        if fitted.hierarchy is not None:
            formats = {"observed": self.rate, "talent": self.rate, "reliability": w.SHARE}
            blocks.append(TableBlock(fitted.levels, "Each group", fitted.by + fitted.nest, formats, "levels"))
        blocks.append(estimates_table(fitted.estimates, fitted))
        return Summary(f"True talent: {w.measure(fitted.counted.given)}", answer, blocks, fitted.notes)

    def _who(self) -> str:
        entities, trials = (self.result.summary[name].sum() for name in ("entities", "trials"))
        who = w.counted(int(entities), "record") if self.result.by else w.entities(int(entities), self.result.entity)
        return who if self.result.counted.se else f"{who}, {w.size(float(trials), self.result.luck)}"

    def _one(self) -> list[str]:
        fitted = self.result
        if fitted.counted.se:
            lead = f"{self._who()}. {pooling.mean_in_words(fitted, self.rate)}"
            return [lead, *pooling.spread_in_words(fitted, self.rate), self._centre()]
        added = w.size(fitted.ballast, fitted.luck, "average")
        doubt = w.ballast_range(*fitted.ballast_interval, fitted.level)
        if fitted.call.get("ballast") is not None:
            ballast = f"Each record has {added} added to it, as asked."
        elif fitted.ballast == math.inf:
            ballast = f"No record is enough to move an estimate: the ballast is infinite ({doubt})."
        else:
            ballast = f"Add {added} to any record ({doubt})."
        luck = f"Luck explains {w.percent(fitted.luck_share)} of the spread between them."
        overall = f"{w.league(fitted.luck, fitted.entity)} {self.rate(fitted.pooled)}."
        return [
            f"{self._who()}. {pooling.mean_in_words(fitted, self.rate) if fitted.method == 'reml' else overall}",
            *([luck] if fitted.entities > 1 else []),
            ballast,
            self._centre(),
        ]

    def _several(self) -> list[str]:
        fitted = self.result
        ballasts, shares = fitted.summary["ballast"].sort(), fitted.summary["luck_share"].sort()
        return [
            f"{self._who()}, in {len(ballasts):,} populations by {listed(fitted.by)}.",
            f"Luck explains from {w.percent(shares[0])} to {w.percent(shares[-1])} of the spread within them.",
            f"The ballast runs from {w.figure(ballasts[0])} to {w.figure(ballasts[-1])}.",
            self._centre(),
        ]

    def _centre(self) -> str:
        fitted = self.result
        several = len(fitted.summary) > 1
        league = "its population's average talent" if several else f"the average talent of {self.rate(fitted.mean)}"
        if pooling.is_meta_analysis(fitted):
            league = "its population's mean" if several else "the mean"
        toward = {
            "mean": league,
            "playing time": league,
            "number": f"{self.rate(fitted.toward.number or 0)}, as asked",
            "terms": f"a centre fitted on {listed(fitted.toward.texts)}",
            "prior": f"its own {fitted.toward.prior}",
            "nest": f"the estimate for its {listed(fitted.nest[-1:])}",
        }
        size = "playing time" if is_sport(fitted.entity) else "size"
        allowance = f", with an allowance for its {size}" if any(prior.trend for prior in fitted.priors) else ""
        return f"Each record is regressed toward {toward[fitted.centre]}{allowance}."

    def _working(self) -> list[Block]:
        """What a reader of this method expects to see on the way to the answer."""
        fitted = self.result
        blocks: list[Block] = []
        if fitted.method == "tango":
            sds = {"observed": fitted.observed_sd, "luck": fitted.luck_sd, "talent": fitted.talent_sd}
            frame = pl.DataFrame({"spread": list(sds), "sd": list(sds.values())})
            formats = {"sd": w.scale(frame["sd"], bare=fitted.family.bounded)}
            blocks.append(TableBlock(frame, "Talent's variance is the observed variance less luck's", formats=formats))
        if fitted.method == "buhlmann":
            sources = [f"between {name}" for name in [*fitted.nest, ", ".join(fitted.entity)]] + ["within"]
            frame = pl.DataFrame({"source": sources, "variance": list(fitted.variances.values())})
            title = "Structure parameters (k is the ballast, and Z the reliability)"
            blocks.append(TableBlock(frame, title, formats={"variance": lambda x: w.figure(x, 5)}))
        if fitted.toward.terms:
            blocks.append(pooling.coefficients_block(fitted))
        return blocks
