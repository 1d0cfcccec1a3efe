"""Read a table into a panel for each statistic. The panels share every column but what was counted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from truetalent.io.readers.source import Source
from truetalent.io.requests.counted import Counted
from truetalent.io.requests.expressions import can_parse
from truetalent.io.requests.rows import Rows
from truetalent.io.requests.stat_rows import read_stats
from truetalent.projection.outside import outside_columns, with_carried
from truetalent.projection.panel import Panel, PanelRows
from truetalent.projection.reader import FutureRows, PanelReader

Panels = dict[str, Panel]


@dataclass(frozen=True, eq=False)
class LineReader:
    shared: PanelReader  # of all but what was counted; its own `counted` is the first statistic's
    stats: dict[str, Counted]
    priors: dict[str, str]  # the column of an outside prior, for the statistics that have one

    def read(
        self, source: Source, where: str | None, earlier: Panels | None = None
    ) -> tuple["LineReader", Panels, Rows]:
        """This reader with any new entities, the panels, and the rows as they were read.

        A row has been played if any statistic is filled in. One that is blank there has no trials.
        """
        before = earlier and next(iter(earlier.values()))
        priors = {name: text for name, text in self.priors.items() if not earlier or can_parse(source, text)}
        request = replace(self.shared.request(source, where, before or None), counted=None)
        records, each = read_stats(source, request, self.stats, priors)
        outside = {name: outside_columns(each[name], text, self.stats[name].luck) for name, text in self.priors.items()}
        played = np.any([~np.isnan(rows.y) for rows in each.values()], axis=0)
        if outside:  # such a row is there only to give its prior
            empty = np.all([np.nan_to_num(np.abs(rows.y) + rows.n) == 0 for rows in each.values()], axis=0)
            played &= ~(empty & np.any([columns["has_outside"] for columns in outside.values()], axis=0))
        first = next(iter(each.values()))
        shared, common = self.shared.with_rows(
            replace(first, y=np.where(played, 0.0, np.nan), n=np.nan_to_num(first.n)), before or None
        )
        panels = {}
        for name, rows in each.items():
            n, counted = np.nan_to_num(rows.n), rows.counted
            own = {"y": np.nan_to_num(rows.y) * (n if counted.value else 1), "n": n, "played": played * 1.0}
            columns = common.rows | own | outside.get(name, {})
            panel = replace(common, luck=counted.luck, known_variance=bool(counted.se), rows=columns)
            panels[name] = with_carried(panel, earlier[name] if earlier else None) if name in outside else panel
        return LineReader(shared, {name: rows.counted for name, rows in each.items()}, self.priors), panels, records

    def future_rows(
        self, source: Source, where: str | None, panels: Mapping[str, Panel], line: str | None
    ) -> tuple[FutureRows, dict[str, PanelRows]]:
        """Rows to predict, and what they give each statistic."""
        future = self.shared.future_rows(source, where, next(iter(panels.values())), line)
        given: dict[str, PanelRows] = dict.fromkeys(self.stats, future.given)
        for name, prior in self.priors.items():
            reader = replace(self.shared, counted=self.stats[name], prior=prior)
            given[name] = reader.future_rows(source, where, panels[name], None).given
        return future, given
