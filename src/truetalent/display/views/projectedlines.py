"""The summary of projected lines: a key to the statistics, and each entity's line."""

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Summary
from truetalent.display.stat_lines import key_block, key_sheet, line_block
from truetalent.display.views.base import View
from truetalent.errors import listed
from truetalent.results.lines import ProjectedLines


class ProjectedLinesView(View[ProjectedLines]):
    attributes = "method level at league derived params correlations table"

    def first_sheet(self) -> pl.DataFrame:
        return self.result.current_first

    def other_tables(self) -> dict[str, pl.DataFrame]:
        result = self.result
        tables = {"Statistics": key_sheet(result)}
        return tables | ({"Correlations": result.correlations} if len(result.stats) > 1 else {})

    def summary(self) -> Summary:
        result = self.result
        table, keys = result.current, [*result.entity, *result.names.columns]
        answer = [
            f"{w.entities(len(table), result.entity)}, as of {w.label(result.at)}, ranked by {result.headline}.",
            self._second_stage(),
        ]
        blocks: list[Block] = [
            key_block(result, table),
            line_block(result, table, keys, "current"),
            f"The whole table has a {w.width(result.level)} interval for every column"
            + (", and each count's expected total." if "playing_time" in table.columns else "."),
        ]
        if gone := len(result.estimates) - len(table):
            since = w.label(table["last_seen"].min())
            blocks[-1] = f"{blocks[-1]} It also has {gone:,} who were last seen before {since}."
        return Summary(f"Projected lines: {listed(result.stats, most=4)}", answer, blocks, result.notes)

    def _second_stage(self) -> str:
        alone = [name for name, correction in self.result.run.corrections.items() if not correction.causes]
        if len(alone) == len(self.result.stats):
            return "Each statistic is projected alone: these rows do not show what one says of another."
        return "Each statistic informs the others" + (
            f"; none was shown to help {listed(alone, 'or')}." if alone else "."
        )
