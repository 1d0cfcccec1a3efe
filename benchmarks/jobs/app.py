"""The app, in Chromium, beside the command."""

import atexit
import itertools
import shutil
import subprocess
import time

import polars as pl
from harness import COMMAND, Contest, Timed, job, process
from jobs.files import games

OPTIONS = ["--entity", "player", "--successes", "made", "--trials", "tried"]


def opened_app():
    """A tab at the app's first page. Both end with this process."""
    from playwright.sync_api import sync_playwright

    server = subprocess.Popen([*COMMAND, "app", "--no-browser"], stdout=subprocess.PIPE, text=True)
    atexit.register(server.terminate)
    driver = sync_playwright().start()
    atexit.register(driver.stop)
    # Playwright's prompt way of waiting evaluates text, which the page's own policy forbids.
    tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(bypass_csp=True)
    return tab, server.stdout.readline().split()[-1]


def contest(rows, entities, scratch):
    if not shutil.which("chromium"):
        return None
    (table,), turns = games(rows, entities or 1), itertools.count()
    if entities is None:
        table = table.with_columns(player=pl.format("player {}", pl.int_range(rows)), season=2024)
    table.write_csv(scratch / "games.csv")
    tab, address = opened_app()

    def dropped():
        # Under a new name each time, since the app remembers a file that it has seen.
        path = shutil.copy(scratch / "games.csv", scratch / f"games{next(turns)}.csv")
        tab.goto(address)
        began = time.perf_counter()
        tab.set_input_files("#drop", path)
        tab.wait_for_function("document.querySelector('data-table a')", timeout=0)
        seconds, answer = time.perf_counter() - began, tab.inner_text(".answer p")
        tab.wait_for_selector("[data-load]", state="detached", timeout=0)  # the pictures, which follow the answer
        return Timed(answer, seconds)

    peers = {"The command": lambda: process(*COMMAND, "regress", scratch / "games.csv", *OPTIONS)}
    return Contest(dropped, peers, lambda ours, theirs: ours in theirs)


@job({"small": 2_000, "usual": 20_000, "ten times": 200_000}, target=1 / 2)
def drop_to_answer(size, folder, scratch):
    """From dropping a game log on the app to its table on the screen, guessing the columns"""
    return contest(size, size // 40, scratch)


@job({"small": 2_000, "usual": 20_000, "ten times": 200_000}, target=1 / 2)
def drop_to_long_table(size, folder, scratch):
    """The same with a player for each row, all of whom the page holds and the command leaves unprinted"""
    return contest(size, None, scratch)
