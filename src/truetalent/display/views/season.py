"""The summary of a simulated season: the favourite, and each team's points and chances."""

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.results.season import Season


class SeasonView(View[Season]):
    attributes = "level draws scheme table places"

    def other_tables(self) -> dict[str, pl.DataFrame]:
        return {"Places": self.result.places}

    def summary(self) -> Summary:
        result, table = self.result, self.result.table
        favourite = table.row(table["first"].arg_max(), named=True)
        left = w.counted(table["left"].sum() // 2, "match", "matches")
        win, draw, loss = (f"{points:g}" for points in result.scheme)
        answer = [
            f"Likeliest to finish first: {w.label(favourite['team'])}, at {w.percent(favourite['first'])}.",
            f"The {left} left, played {w.counted(result.draws, 'time')}.",
            f"Points are {win} for a win, {draw} for a draw and {loss} for a loss.",
        ]
        formats = dict.fromkeys(["first", "last"], lambda chance: w.percent(chance, 1))
        formats |= dict.fromkeys(["points", "place", "wins"], w.fixed(1))
        shown = table.select("team", "points", "low", "high", "first", "last", "wins", "played", "points_so_far")
        return Summary(
            "The rest of the season", answer, [TableBlock(shown, "", ["team"], formats, "table")], result.notes
        )
