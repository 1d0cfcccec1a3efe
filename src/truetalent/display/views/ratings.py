"""The summary of ratings: the home edge, the pace of change, and each current team."""

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Block, Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.results.ratings import Ratings


class RatingsView(View[Ratings]):
    attributes = "kind level at home_edge mean_score params table"

    def other_tables(self) -> dict[str, pl.DataFrame]:
        params = self.result.params
        return {"Parameters": pl.DataFrame({"name": list(params), "value": list(params.values())})}

    def summary(self) -> Summary:
        result = self.result
        table, run, unit = result.current, result.run, result.kind
        who = w.counted(len(table), "team" if result.reader.hosted else "side")
        answer = [f"{who}, as of {w.label(result.at)}, from {w.counted(int(run.absorbed.sum()), 'match', 'matches')}."]
        if result.mean_score is None:
            answer.append("A rating is the log-odds of beating an average opponent.")
        else:
            answer.append(
                f"A rating is the margin in {unit} that is expected against an average team, at a neutral venue."
            )
            answer.append(f"An average team scores {w.figure(result.mean_score)} there.")
        number = w.scale(table["high"] - table["low"], digits=2)
        if run.params["home_sd"]:
            answer.append(f"Playing at home is worth {number(result.home_edge)}.")
        if result.reader.prior:
            answer.append(
                f"Where a match has a market, that is {w.percent(run.params['market_weight'])} of its forecast."
            )
        if result.mean_score is not None and not run.allows_draws:
            answer.append("Matches are not being drawn, so a draw is given no chance.")
        formats = dict.fromkeys(["rating", "low", "high", "attack", "defence"], number)
        blocks: list[Block] = [TableBlock(table, "", ["team", "last_seen"], formats, "current")]
        if gone := len(result.estimates) - len(table):
            blocks.append(f"The table of all {len(result.estimates):,} also has {gone:,} that no longer take part.")
        return Summary("Ratings", answer, blocks, result.notes)
