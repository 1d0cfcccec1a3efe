"""The summary of regressed lines: a key to the statistics, their closest links, and each entity's line."""

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Summary, TableBlock
from truetalent.display.stat_lines import key_block, key_sheet, line_block
from truetalent.display.views.base import View
from truetalent.errors import listed
from truetalent.results.regressed_lines import RegressedLines

_LINKS = 6  # pairs that are printed
_NOTABLE = 0.2  # a correlation below which one record says next to nothing of another


class RegressedLinesView(View[RegressedLines]):
    attributes = "level league derived populations correlations table"

    def other_tables(self) -> dict[str, pl.DataFrame]:
        result = self.result
        tables = {"Statistics": key_sheet(result), "Alone": result.populations}
        return tables | ({"Correlations": result.correlations} if len(result.stats) > 1 else {})

    def summary(self) -> Summary:
        result, table = self.result, self.result.estimates
        who = w.entities(len(table), result.entity)
        if result.by:
            populations = w.counted(len(result.priors), "population")
            who = f"{w.counted(len(table), 'record')}, in {populations} by {listed(result.by)}"
        links = self._links()
        answer = [
            f"{who}, ranked by {result.headline}.",
            "Each statistic is regressed toward its own centre, and then informed by the others."
            if len(links)
            else "Each statistic is regressed toward its own centre. These rows show no strong link between them.",
        ]
        title, formats = "The closest links between statistics", dict.fromkeys(["talent", "luck"], w.SHARE)
        blocks: list[Block] = [
            key_block(result, table),
            *([TableBlock(links, title, formats=formats)] if len(links) else []),
            line_block(result, table, [*result.key_columns, *result.names.columns], "table"),
            f"The whole table has a {w.width(result.level)} interval for every column.",
        ]
        return Summary(f"True talent: {listed(result.stats, most=4)}", answer, blocks, result.notes)

    def _links(self) -> pl.DataFrame:
        """The largest correlations, averaged over populations."""
        pairs = self.result.correlations.group_by("stat", "other", maintain_order=True).agg(pl.mean("talent", "luck"))
        strength = pl.max_horizontal(pl.col("talent").abs(), pl.col("luck").abs())
        links: pl.DataFrame = pairs.filter(strength >= _NOTABLE).sort(strength, descending=True).head(_LINKS)
        return links
