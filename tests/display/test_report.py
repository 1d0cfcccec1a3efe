import base64
import re

import polars as pl
import pytest

import truetalent as tt
from display.examples import AWKWARD, THREES, example, games

LONG = "Wolverhampton Wanderers Under-21 Reserves"
SOUGHT = {
    "Martin Ødegaard": ["odegaard", "ØDEGAARD", "Oedegaard", "degaard, martin"],
    "Tyler O’Neill": ["O'Neill", "oneill", "o neill", "O’Neill"],
    "J. T. Realmuto": ["J.T. Realmuto", "JT Realmuto", "j t realmuto"],
    "CJ Müller-Łęcki": ["C.J. Muller", "mueller", "muller lecki"],
    "_Jokić": ["JOKIC"],
    "</script><i>": ["script><i>"],
    "=1+1": ["="],
    LONG: ["under 21 wolver"],
}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    league = tt.simulate(entities=20_000, trials=300, trials_sd=200).table
    names = list(dict.fromkeys([*AWKWARD, *SOUGHT]))
    names += [f"Player {i}" for i in range(len(names), len(league))]
    trials = league["trials"].scatter([20, 21], [12_000, 1])
    table = {"player": names, "made": league["successes"].scatter([20, 21], [4000, 0]), "tried": trials}
    result, path = tt.regress(table, **THREES, method="tango"), tmp_path_factory.mktemp("report") / "large.html"
    result.report(path)
    return result, path


def test_a_large_report_is_small_and_self_contained(large):
    page = large[1].read_text(encoding="utf-8")
    assert len(page.encode()) < 5_000_000
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}
    assert "tt.regress(data, entity=" in page


def names(page):
    return page.locator("data-table:last-of-type td:first-child").all_text_contents()


def sort(page, heading):
    page.locator(f"th button:text-is('{heading}')").last.click()


def test_the_table_in_a_browser(large, page):
    table = large[0].table
    ranked = table["player"].to_list()
    page.goto(large[1].as_uri())
    assert (names(page), page.text_content(".place")) == (ranked[:25], "1 to 25 of 20,000")

    page.locator("[data-step='1']").last.click()
    assert names(page) == ranked[25:50]
    assert 0 < page.locator("data-table:last-of-type td").first.bounding_box()["y"] < 360
    page.keyboard.press("Enter")
    assert names(page) == ranked[50:75]

    sort(page, "reliability")  # to two decimals, hundreds of rows tie
    assert names(page) == table.sort("reliability", descending=True, maintain_order=True)["player"][:25].to_list()
    sort(page, "reliability")
    assert names(page)[0] == "Player 21"

    for name, queries in SOUGHT.items():
        for query in queries:
            page.fill("input", query)
            assert names(page) == [name], query
    page.fill("input", "nobody")
    assert page.text_content(".place") == "No row matches."
    assert page.locator("b, i").count() == 0

    sort(page, "player")
    page.fill("input", "player 99")
    assert names(page)[:3] == ["Player 99", "Player 199", "Player 299"]
    page.locator("[data-step='1']").first.click()
    before = names(page)
    page.goto("about:blank")
    page.go_back()
    assert (page.input_value("input"), names(page)) == ("player 99", before)

    matching = sum("99" in name for name in ranked)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(names(page)) == matching
    assert page.text_content(".place") == f"1 to {matching} of {matching} matching “player 99”"
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert names(page) == before

    page.fill("input", "wolver")
    for width in (360, 600, 900, 1280):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.eval_on_selector_all("td", "cells => cells.every(c => c.scrollWidth <= c.clientWidth)")
        shown = page.locator("img:visible").evaluate_all("all => all.map(i => [i.src, i.width / i.naturalWidth])")
        assert len(shown) == 5
        for source, scale in shown:
            svg = base64.b64decode(source.split(",")[1]).decode()
            points = min(map(float, re.findall(r"font(?:-size)?: (?:\d+ )?([\d.]+)px", svg)))
            assert points * 4 / 3 * scale >= 11


def test_a_backtest_says_what_it_predicted_and_why_mae_is_the_larger():
    said = " ".join(str(example("backtest")).split())
    assert "predicted made / tried for each player in" in said and "can exceed" not in said
    bench = pl.col("position") != "C"
    few = games().with_columns(
        made=pl.when(bench).then(pl.col("made") % 2).otherwise(pl.col("made") * 0 + 400),
        tried=pl.when(bench).then(1).otherwise(1000),
    )
    test = tt.backtest(few, **THREES, time="date", season="season", methods=["raw"])
    assert test.scores["mae"][0] > test.scores["rmse"][0]
    assert "why mae can exceed rmse" in " ".join(str(test).split())


def test_a_loaded_fit_has_a_report_without_its_rows(tmp_path):
    example("knot").save(tmp_path / "fit.json")
    tt.load(tmp_path / "fit.json").report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert page.count("<figure>") == 1
    assert "Local optima" in page


def test_a_picture_that_cannot_be_drawn_is_explained(tmp_path):
    tt.fit("y ~ LogDensity(-(y - m)^2)", {"y": [1.0, 2.0, 4.0]}).report(tmp_path / "own.html")
    assert "A picture is left out." in (tmp_path / "own.html").read_text(encoding="utf-8")


def test_the_name_must_be_a_page(tmp_path):
    with pytest.raises(tt.Error, match=r"\.html"):
        example("talent").report(tmp_path / "report.pdf")
    assert list(tmp_path.iterdir()) == []
