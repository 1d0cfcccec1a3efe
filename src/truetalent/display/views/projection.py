"""The summary of a projection: its league, memory and conditions, and each entity's talent."""

import math

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.results.projection import Projection


class ProjectionView(View[Projection]):
    attributes = "method luck level at league peak_age peak_age_interval params model age_curve conditions table"

    def first_sheet(self) -> pl.DataFrame:
        return self.result.current_first

    def other_tables(self) -> dict[str, pl.DataFrame]:
        tables = {"Age curve": self.result.age_curve, "Conditions": self.result.conditions}
        return {name: table for name, table in tables.items() if table is not None and len(table)}

    def summary(self) -> Summary:
        result = self.result
        table, params = result.current, result.params
        rate = w.talent_format(table, result.luck)
        league = w.league(result.luck, result.entity)
        answer = [
            f"{w.entities(len(table), result.entity)}, as of {w.label(result.at)}. {league} {rate(result.league)}."
        ]
        if result.method == "marcel":
            answer.append(f"Marcel weighs the last three seasons 5, 4 and 3, and adds the {league.lower()} as ballast.")
        elif result.method == "drift":
            answer.append(f"Half of a change in form is gone after {self._span(params['half_life'])}.")
        else:
            answer.append(f"A result counts half as much after {self._span(params['half_life'])}.")
            answer.append(f"Add {w.size(params['ballast'], result.luck, 'average')} to the faded record.")
        if "carry" in params:
            answer.append(f"Besides that, {w.percent(params['carry'])} of it outlasts an off-season.")
        if "prior_weight" in params:
            weight = w.figure(params["prior_weight"], 2)
            answer.append(f"A newcomer starts from {result.reader.prior}, at a weight of {weight} (1 is as it stands).")
        if result.peak_age_interval:
            answer.append(self._peak(*result.peak_age_interval))
        elif result.peak_age is not None and result.method != "marcel":  # the curve was held, or saved in format 1
            answer.append(f"The age curve peaks at about {w.figure(result.peak_age)}.")
        blocks: list[Block] = []
        if len(result.conditions):
            effect = w.scale(result.conditions["effect"], bare=result.family.bounded, digits=2)
            title = f"What each condition adds to the {league.lower()}"
            largest = result.conditions.sort("effect", descending=True, maintain_order=True)
            blocks.append(TableBlock(largest, title, (), {"effect": effect}, "conditions", brief=True))
        formats = dict.fromkeys(["talent", "low", "high"], rate) | dict.fromkeys(
            ["reliability", "chance_of_playing"], w.SHARE
        )
        blocks.append(TableBlock(table, "", [*result.entity, *result.names.columns, "last_seen"], formats, "current"))
        if gone := len(result.estimates) - len(table):
            since = w.label(table["last_seen"].min())
            blocks.append(f"The table of all {len(result.estimates):,} also has {gone:,} last seen before {since}.")
        return Summary(f"Projected talent: {w.measure(result.reader.counted.given)}", answer, blocks, result.notes)

    def _peak(self, low: float, high: float) -> str:
        peak = self.result.peak_age
        if peak is None or math.isinf(high - low):
            return "These rows do not show a peak age."
        interval = f"{w.width(self.result.level)}: {w.figure(low)} to {w.figure(high)}"
        return f"Talent peaks at about age {w.figure(peak)} ({interval})."

    def _span(self, time: float) -> str:
        if self.result.dated:
            return w.counted(time, "day")
        unit = self.result.reader.time.lower()
        return w.counted(time, unit) if unit in ("year", "season", "week", "day") else f"{w.figure(time)} in {unit}"
