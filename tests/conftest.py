"""The one Chromium that the tests of reports and of the app share."""

import os
import shutil

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="session")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    sandboxed = not (hasattr(os, "geteuid") and os.geteuid() == 0)  # Chromium has no sandbox for root
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=sandboxed)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A new visitor's tab. Any error in its console fails the test."""
    context, errors = browser.new_context(), []
    context.set_default_timeout(60_000)
    tab = context.new_page()
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(str(error)))
    yield tab
    context.close()
    assert errors == []
