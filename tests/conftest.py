"""One BLAS thread for each process, and the one Chromium that the tests of reports and of the app share."""

import os
import shutil

import pytest

# Workers and commands inherit this. With a worker on each core, more threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
# With no graphics card, Chromium would imitate one.
LEAN = ["--disable-gpu", "--disable-software-rasterizer"]


@pytest.fixture(scope="session")
def window():
    """Opening one costs more than most tests do. It keeps a blank tab, and so stays open between them."""
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    sandboxed = not (hasattr(os, "geteuid") and os.geteuid() == 0)  # Chromium has no sandbox for root
    with sync_playwright() as driver:
        context = driver.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=sandboxed, args=LEAN).new_context()
        context.set_default_timeout(60_000)
        context.new_page()
        yield context
        context.browser.close()


@pytest.fixture
def page(window):
    """A new tab. Any error in its console fails the test."""
    tab, errors = window.new_page(), []
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(str(error)))
    yield tab
    tab.close()
    assert errors == []
