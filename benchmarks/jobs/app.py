"""The app, in Chromium, beside the command."""

import atexit
import itertools
import shutil
import subprocess
import time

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
    tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    return tab, server.stdout.readline().split()[-1]


def contest(rows, entities, scratch):
    if not shutil.which("chromium"):
        return None
    (table,), turns = games(rows, entities), itertools.count()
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
