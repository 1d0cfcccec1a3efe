"""Every screen, driven as a visitor would. The `page` fixture fails a test on any error in the console."""

import io
import re

import polars as pl
import pytest
import xlsxwriter

import truetalent as tt
from app.tables import MARKUP, matches, seasons
from truetalent.app.serving import redirect_file

PHONE = {"width": 360, "height": 740}
COUNTED = {"entity": "player", "successes": "made", "trials": "tried"}
DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def skip_pictures(page, *pages):
    """Of pages that another test draws, or whose plots have their own tests. Drawing is most of a page's cost."""
    page.route(re.compile(rf"/pictures\?.*page=({'|'.join(pages)})$"), lambda route: route.fulfill(body=""))


def answered(page, drawn=False):
    page.wait_for_selector("#result:not([data-wait])")
    page.wait_for_load_state("domcontentloaded")  # a quick answer comes with the page, ahead of its deferred script
    if drawn:
        page.wait_for_selector("[data-load]", state="detached")
        assert page.evaluate("[...document.images].map((one) => one.naturalWidth > 0 && one.alt > '')")[0]
    return page.inner_text("#result")


def follow(page, name, role="link", drawn=False):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()
    return answered(page, drawn)


def drop(page, address, name, content, drawn=False):
    page.goto(address)
    page.evaluate(DROP, [name, content.decode()])
    return answered(page, drawn)


def fits_a_phone(page):
    usual = page.viewport_size
    page.set_viewport_size(PHONE)
    width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(usual)
    return width <= PHONE["width"]


def test_from_a_dropped_file_to_one_name_and_back(page, address):
    expected = tt.regress(pl.read_csv(io.BytesIO(seasons())), **COUNTED)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    text = drop(page, address, f"{MARKUP}.csv", seasons(), drawn=True)
    assert "A first guess made out of tried, for each player" in text
    assert "added up over every year" in text
    assert page.locator("tbody a").all_inner_texts() == expected.table["player"].to_list()[:25]
    assert fits_a_phone(page)

    with page.expect_download() as downloaded:
        page.get_by_role("link", name="CSV").click()
    assert pl.read_csv(downloaded.value.path())["talent"].to_list() == pytest.approx(list(expected.table["talent"]))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_text("Repeat this with").click()
    page.get_by_role("button", name="Copy: Python").click()
    page.get_by_text("Copied").wait_for()
    assert "successes='made'" in page.evaluate("navigator.clipboard.readText()")

    page.get_by_label("Search").fill("onerror")
    assert f"{MARKUP}: true talent is about" in follow(page, MARKUP, drawn=True)
    skip_pictures(page, "one")
    page.get_by_label("Size of the next sample").fill("100")
    page.get_by_label("Over or under").fill("30.5")
    over = expected[MARKUP].odds(100, line=30.5).over
    assert f"over {over:.1%}" in follow(page, "Work out the odds", "button")
    assert (page.locator("img[src=x]").count(), fits_a_phone(page)) == (0, True)
    page.go_back()
    page.go_back()
    page.reload()
    assert "1 to 1 of 1" in answered(page)

    assert "90 rows and 5 columns" in follow(page, "Your data")
    assert (page.locator("img[src=x]").count(), fits_a_phone(page)) == (0, True)
    assert {url.split("/")[2] for url in asked if url.startswith("http")} == {address.split("/")[2]}


def test_a_mistake_stands_beside_its_field_and_loses_nothing(page, address):
    skip_pictures(page, "talent")
    page.goto(address)
    page.get_by_role("button", name="Use these cells").click()
    page.locator("#paste-error", has_text="nothing in that").wait_for()
    assert fits_a_phone(page)
    page.get_by_label("Or paste cells").fill("just a sentence")
    page.get_by_role("button", name="Use these cells").click()
    page.locator("#paste-error", has_text="no rows under them").wait_for()
    assert page.input_value("#paste") == "just a sentence"
    page.get_by_label("Or paste cells").fill(seasons().decode().replace(",", "\t"))
    page.get_by_role("button", name="Use these cells").click()
    answered(page)

    page.get_by_label("Successes", exact=True).select_option(label="Type a formula…")
    page.keyboard.type("tried + 1")
    page.get_by_label("Filter 1: column").select_option("year")
    page.get_by_label("Filter 1: value").fill("2024")
    follow(page, "Work it out", "button")
    assert "cannot exceed" in page.inner_text("#top-error")
    assert page.evaluate("document.activeElement.id") == "top"
    assert (page.input_value("#top"), page.input_value("#than1")) == ("tried + 1", "2024")


def test_next_season_and_its_proof(page, address):
    skip_pictures(page, "talent", "next")
    drop(page, address, "seasons.csv", seasons())
    assert "30 players, as of 2025" in follow(page, "Next season")
    page.get_by_label("Search").fill("odegaard")
    assert "Against a line of" in follow(page, "Ødegaard", drawn=True)
    text = follow(page, "Does it work?", drawn=True)
    assert "the raw record" in text
    assert not re.search(r"`|\w=|_rmse", text)
    assert fits_a_phone(page)
    assert "This needs a row for each match" in follow(page, "Team ratings")


def test_team_ratings_and_a_match(page, address):
    skip_pictures(page, "ratings", "check-ratings")
    page.goto(address)
    page.set_input_files("#drop", {"name": "results.csv", "mimeType": "text/csv", "buffer": matches()})
    assert "6 teams" in answered(page)
    follow(page, "Fulham", drawn=True)
    skip_pictures(page, "one")
    page.get_by_label("Against").select_option("Ajax")
    page.get_by_label("Where").select_option("Away")
    page.get_by_label("Over or under").fill("2.5")
    table = pl.read_csv(io.BytesIO(matches()))
    ratings = tt.rate(table, home="home", away="away", scores=("home_goals", "away_goals"), time="date")
    chance = ratings.predict({"home": ["Ajax"], "away": ["Fulham"]})["away_win"][0]
    assert f"Away to Ajax: win {chance:.1%}" in follow(page, "Work out the odds", "button")
    assert fits_a_phone(page)
    assert "Every match alike" in follow(page, "Does it work?")


def test_building_a_curve(page, address):
    skip_pictures(page, "talent", "curve")
    drop(page, address, "seasons.csv", seasons())
    assert "A straight line\n\nAs age goes from" in follow(page, "Build a curve")
    page.unroute_all()
    page.get_by_label("The group").select_option("player")
    assert "Attempt 2 best predicts" in follow(page, "Add a group effect", "button", drawn=True)
    assert "shift[player] ~ Normal" in page.input_value("#model")
    assert fits_a_phone(page)

    page.route(re.compile(r"/(pictures|attempts)\?"), lambda route: route.fulfill(body=""))
    broken = "made ~ Binomial(tried, logistic(a + b*age)"
    page.fill("#model", broken)
    follow(page, "Fit this text", "button")
    assert (page.input_value("#model"), page.inner_text("#model-error") > "") == (broken, True)
    page.fill("#model", broken + ")")
    follow(page, "Fit this text", "button")
    assert page.locator(".attempts a").all_inner_texts()[2:] == ["Your own text"]


def test_one_record_by_keyboard_alone(page, address):
    page.set_viewport_size(PHONE)
    skip_pictures(page, "record")  # the same as one name's
    page.goto(address)
    follow(page, "One record")
    page.get_by_label("Successes", exact=True).focus()
    with page.expect_navigation():
        page.keyboard.type("100")
        for text in ("162", "50%", "74", "", "162", "104.5"):
            page.keyboard.press("Tab")
            page.keyboard.type(text)
        page.keyboard.press("Enter")
    text = answered(page)
    assert "about .581" in text
    assert "over 9.9%" in text


def test_a_sheet_is_picked_from_a_list(page, address, tmp_path):
    skip_pictures(page, "talent")
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        pl.read_csv(seasons()).write_excel(book, "This year")
        book.add_worksheet("Blank")
        pl.read_csv(seasons()).head(12).write_excel(book, MARKUP[:3])
    page.goto(address)
    page.set_input_files("#drop", path)
    answered(page)
    follow(page, "Your data")
    page.select_option("#sheet", "Blank")
    assert "needs another look" in follow(page, "Read it again", "button")
    page.select_option("#sheet", MARKUP[:3])
    assert "12 rows" in follow(page, "Read it again", "button")
    page.select_option("#sheet", label="A later table on a sheet…")
    assert page.get_attribute("input#sheet", "placeholder") == "Such as: This year:2"


def test_long_work_shows_progress_and_can_be_cancelled(page, address, busy):
    skip_pictures(page, "talent", "record")
    page.goto(address)
    with busy():
        page.get_by_role("link", name="Try it on real baseball").click()
        page.get_by_role("heading", name="Reading your file").wait_for()
        assert (page.get_by_role("button", name="Cancel").count(), fits_a_phone(page)) == (1, True)
    text = answered(page)
    assert ("h out of ab, for each player, where year is 2025" in text, "added up" in text) == (True, False)
    with busy():
        page.get_by_role("link", name="Build a curve").click()
        page.get_by_role("progressbar").wait_for()
        with page.expect_request(re.compile(r"/cancel\?task=[0-9a-f]{12}$")):
            page.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Try again").wait_for()
        assert page.input_value("#x") == "age"
        page.goto(page.url.partition("curve?")[0] + "record")
        assert "about .581" in follow(page, "A team wins")  # by a new worker

    page.route("**/quit", lambda route: route.fulfill(status=204))  # the other tests need the server
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Quit").click()
    page.get_by_text("has forgotten your files").wait_for()


def test_the_browser_is_opened_without_showing_the_secret(page, address, tmp_path):
    opened = redirect_file(str(tmp_path), address)
    page.goto(opened)
    page.get_by_text("Drop a file here").wait_for()
    assert address.partition("=")[2] not in opened
