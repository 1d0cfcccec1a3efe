import html
import json
import os
import re
import shutil
import subprocess

import pytest

import truetalent as tt
from display.examples import AWKWARD, THREES, example

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync
--disable-component-update --enable-logging=stderr --dump-dom --window-size=500,800"""

# Run in the page once it has loaded: a reader's clicks and keys, and what the reader would then see.
READER = """<script>addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const names = () => all("section:last-of-type tbody tr").map((row) => row.cells[0].textContent);
  const type = (text) => { all("input")[0].value = text; all("input")[0].dispatchEvent(new Event("input")); };
  const sort = (name) => all("th").find((th) => th.textContent === name).firstChild.click();
  const seen = { first: names(), place: all("output")[0].textContent };
  all("nav button")[1].click(); seen.turned = names();
  sort("trials"); seen.most = names()[0];
  sort("trials"); seen.fewest = names()[0];
  sort("player"); seen.byName = names();
  type("JOKIC"); seen.accent = names();
  type("script><i>"); seen.markup = names();
  type("nobody"); seen.none = all("output")[0].textContent;
  seen.pictures = all("img").map((picture) => picture.naturalWidth > 0);
  seen.stray = all("b, i").length;
  seen.overflow = document.documentElement.scrollWidth - document.documentElement.clientWidth;
  document.body.textContent = JSON.stringify(seen);
});</script>"""


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    league = tt.simulate(entities=20_000, trials=300, trials_sd=200).table
    names = AWKWARD + [f"Player {i}" for i in range(len(league) - len(AWKWARD))]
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


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_in_a_browser(large, tmp_path):
    result, page = large[0], tmp_path / "page.html"
    page.write_text(large[1].read_text(encoding="utf-8").replace("</body>", READER), encoding="utf-8")
    root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [BROWSER, *FLAGS.split(), *root, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    assert [line for line in run.stderr.splitlines() if "CONSOLE" in line] == []
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", run.stdout, re.DOTALL)[1]))
    ranked = result.table["player"].to_list()
    assert (seen["first"], seen["turned"], seen["place"]) == (ranked[:25], ranked[25:50], "1 to 25 of 20,000")
    assert (seen["most"], seen["fewest"]) == ("Player 11", "Player 12")
    assert [name for name in seen["byName"] if name.startswith("Player")][9:12] == [
        "Player 9",
        "Player 10",
        "Player 11",
    ]
    assert (seen["accent"], seen["markup"], seen["none"]) == (["_Jokić"], ["</script><i>"], "No row matches.")
    assert (seen["pictures"], seen["stray"], seen["overflow"]) == ([True] * 4, 0, 0)


def test_a_loaded_fit_has_a_report_without_its_rows(tmp_path):
    example("knot").save(tmp_path / "fit.json")
    tt.load(tmp_path / "fit.json").report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert page.count("<img") == 1
    assert "Local optima" in page


def test_a_picture_that_cannot_be_drawn_is_explained(tmp_path):
    tt.fit("y ~ LogDensity(-(y - m)^2)", {"y": [1.0, 2.0, 4.0]}).report(tmp_path / "own.html")
    assert "A picture is left out." in (tmp_path / "own.html").read_text(encoding="utf-8")


def test_the_name_must_be_a_page(tmp_path):
    with pytest.raises(tt.Error, match=r"\.html"):
        example("talent").report(tmp_path / "report.pdf")
    assert list(tmp_path.iterdir()) == []
