"""The manual's examples run and print what it shows, its links work, and its names and limits are the code's."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import truetalent as tt
from truetalent.cli import _app, main
from truetalent.data import BATTING

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block with any other title is not run.
EXAMPLE = re.compile(r'^```(python|sh|text title="prints")\n(.*?)^```', re.DOTALL | re.MULTILINE)
FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def run_in_this_process(commands):
    """A new interpreter would take longer than most commands do."""
    assert not re.search(r"[$`]", commands), "a shell would expand this"
    for line in commands.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "truetalent"
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        assert ended.value.code == 0, line


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch, capfd):
    """Each page in order, in a folder of its own. The first, which writes the others' data, is run by a real shell."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MPLBACKEND", "agg")
    if "start.md#get-the-data" in page.read_text():
        shutil.copy(BATTING, "batting.csv")
    names = {}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh" and page.name == "start.md":
            subprocess.run(["bash", "-ec", code], check=True)
        elif language == "sh":
            run_in_this_process(code)
        else:
            printed = capfd.readouterr().out.splitlines()
            assert [line for line in code.splitlines() if line not in ["...", *printed]] == []


def anchors(page):
    """Of its headings, as GitHub writes them."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`.*?`", "", FENCED.sub("", page.read_text()))
    for file, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#\s]*)#?([^)"\s]*)', prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_functions_and_flags_that_are_named_exist():
    commands = _app("").commands.values()
    flags = {flag for verb in commands for option in verb.params for flag in option.opts + option.secondary_opts}
    for page in PAGES:
        text = page.read_text()
        assert set(re.findall(r"\btt\.(\w+)", text)) <= set(dir(tt)), page.name
        if page.stem not in ("architecture", "benchmarks", "calibration", "accuracy"):  # these have scripts' flags
            assert set(re.findall(r"(?<=[ `])--[a-z][a-z-]*", text)) <= {*flags, "--help"}, page.name


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


# How a row of docs/limits.md begins, and the package and constant that hold its number.
LIMITS = {
    "Columns": "io MAX_COLUMNS",
    "Rows down to": "io HEAD_ROWS",
    "Cells in a file": "io MAX_CELLS",
    "Cells in a sheet": "io MAX_SHEET_CELLS",
    "Bytes in a workbook": "io MAX_UNPACKED_BYTES",
    "A count": "io MAX_COUNT",
    "A value": "io MAX_VALUE",
    "Bytes in a model": "io MAX_MODEL_BYTES",
    "Characters": "language MAX_CHARACTERS",
    "Statements": "language MAX_STATEMENTS",
    "Distinct operations": "language MAX_NODES",
    "Tokens": "language MAX_TOKENS",
    "Depth of brackets": "language MAX_BRACKETS",
    "Depth of an": "language MAX_DEPTH",
    "Free parameters": "model MAX_PARAMETERS",
    "A spline": "language MAX_SPLINE_DF",
    "A smooth": "language MAX_SMOOTH_K",
    "All smooths": "language MAX_ALL_SMOOTHS_K",
    "Terms of a formula": "language MAX_FORMULA_TERMS",
    "Coefficients of a formula": "language MAX_COEFFICIENTS",
    "Grades": "language MAX_GRADES",
    "Levels of one": "model MAX_LEVELS",
    "Levels tied": "numerics MAX_DENSE",
    "Numbers in": "numerics MAX_FILL",
    "Levels times": "mixed MAX_JACOBIAN_ENTRIES",
    "Effects in one": "language MAX_CORRELATED",
    "Values from": "results MAX_SIMULATED",
    "Folds": "api MAX_FOLDS",
    "Means": "results MAX_CELLS",
    "Combinations": "predict MAX_COMBINATIONS",
    "Draws": "api MAX_DRAWS",
    "Draws times parameters": "api MAX_CELLS",
    "Draws times rows": "sampling MAX_POINTWISE",
    "Coefficients": "shrinkage MAX_TERMS",
    "Entities times": "io MAX_SHARES",
    "Populations": "api MAX_POPULATIONS",
    "Coefficients of `adjust`": "shrinkage MAX_CONDITIONS",
    "Entities times those": "shrinkage MAX_MIXES",
    "Draws for": "results MAX_RANKED_DRAWS",
    "Rows of a projection": "projection MAX_ROWS",
    "Terms of": "projection MAX_TERMS",
    "Levels of a label": "projection MAX_TOWARD_LEVELS",
    "Levels of all": "projection MAX_ALL_TOWARD_LEVELS",
    "Statistics in": "io MAX_STATS",
    "Matches in": "ratings MAX_MATCHES",
    "A score": "ratings MAX_SCORE",
    "Teams times": "ratings MAX_ENDINGS",
    "Splits": "evaluate MAX_SPLITS",
    "Methods": "api MAX_METHODS",
    "Predictions of": "api MAX_PREDICTIONS",
    "Sizes of": "api MAX_SIZES",
    "Rows from": "api MAX_ROWS",
    "Trials in": "api MAX_COUNT",
    "Rows in a sheet": "display/sheets MAX_ROWS",
    "Columns in it": "display MAX_COLUMNS",
    "Cells in it": "display MAX_CELLS",
    "Bytes in a saved": "saving MAX_BYTES",
    "Bytes in a file": "app MAX_UPLOAD_BYTES",
    "Seconds": "app MAX_SECONDS",
    "Bytes of memory": "app MAX_MEMORY_BYTES",
}


def test_the_page_of_limits_has_the_codes_numbers():
    section = (ROOT / "docs" / "limits.md").read_text().split("## Sizes that are refused")[1].split("## ")[0]
    stated = [line.split(" | ")[-2:] for line in section.splitlines() if line.startswith("| ")][1:]
    for (what, most), (opening, home) in zip(stated, LIMITS.items(), strict=True):
        package, name = home.split()
        source = "".join(file.read_text() for file in (ROOT / "src" / "truetalent" / package).rglob("*.py"))
        (written,) = re.findall(rf"^{name} = (.*)", source, re.MULTILINE)
        assert what.startswith(opening)
        assert eval(most.split()[0].replace(",", "").replace("^", "**")) == eval(written), what
