"""The demo's projection sheet of real hitters."""

import polars as pl

from truetalent.display.views.demo_sheet import DemoSheetView

C = pl.col


def test_the_sheet_has_whole_lines_that_add_up_to_most_of_a_league():
    view = DemoSheetView()
    sheet = view.table()
    assert sheet.null_count().sum_horizontal().item() == 0 and sheet["points"].is_sorted(descending=True)
    assert "Aaron Judge" in sheet["player"][:10] and 140_000 < sheet["PA"].sum() < 183_000
    possible = (C("HR") + C("2B") <= C("H")) & (C("AB") <= C("PA")) & (C("AVG") < C("OBP")) & (C("PA high") < 780)
    assert sheet.select(possible.all()).item()
    assert "CC BY-SA" in " ".join(view.summary().answer)
