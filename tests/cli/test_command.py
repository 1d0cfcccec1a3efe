import datetime as dt
import inspect
import json
import shlex
from decimal import Decimal
from html import unescape
from pathlib import Path

import polars as pl
import pytest
from display.examples import KNOT, THREES, example, games

import truetalent as tt
from truetalent.api.demo import demo
from truetalent.cli import flags, main
from truetalent.cli.spelling import as_flags
from truetalent.cli.verbs import VERBS
from truetalent.display.plots import kinds
from truetalent.display.views import view_of

GAMES = "games.csv --entity player --successes made --trials tried"
LINE = "knot.csv --model 'y ~ Normal(a + b*x, s)'"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with two files. Gives what it printed, or its message where it should fail."""
    monkeypatch.chdir(tmp_path)
    games().write_csv("games.csv")
    pl.DataFrame(KNOT).write_csv("knot.csv")

    def run(line, code=0):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        out, err = capsys.readouterr()
        assert (stopped.value.code, out if code else err) == (code, "")
        return err if code else json.loads(out, parse_constant=pytest.fail) if "--json" in line else out

    return run


@pytest.mark.parametrize("verb", VERBS)
def test_help_has_an_example_made_of_real_flags(run, verb):
    text, examples = run(f"{verb} --help").split("Example:")
    assert f"truetalent {verb}" in examples
    assert [word for word in examples.split() if word.startswith("--") and f"  {word} " not in text] == []


@pytest.mark.parametrize("verb", ["regress", "fit", "sample", "project", "backtest", "stability", "simulate"])
def test_every_keyword_is_a_flag(verb):
    keywords = set(inspect.signature(getattr(tt, verb)).parameters) - {"executor"}
    assert keywords - set(VERBS[verb].flags.replace("!", "").replace(" stat ", " stats ").split()) == set()


@pytest.mark.parametrize("verb", [name for name, verb in VERBS.items() if verb.result and " kind" in verb.flags])
def test_help_names_every_kind_of_plot(verb):
    text = flags.parameter("kind", verb).help
    assert [kind.draw.__name__ for kind in kinds(VERBS[verb].result) if kind.draw.__name__ not in text] == []


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ('Set `min_trials`, or use method="auto".', "Set --min-trials, or use --method auto."),
        ("Pass ballast=0, or lower_is_better=True.", "Pass --ballast 0, or --lower-is-better."),
        ("Pass folds=0, or other `data`.",) * 2,
        ("No row passes where='`count` > 3'.", "No row passes --where '`count` > 3'."),
        ("Use `project`, or past(x, by=player), or k=28.",) * 2,
        ("There is no column 'a `rate` trials=5'.",) * 2,
    ],
)
def test_advice_is_spelt_as_flags(python, command):
    assert as_flags(python, VERBS["regress"]) == command


def test_notes_are_spelt_as_flags(run):
    assert "Without --age," in run(f"project {GAMES} --time season --method marcel")


def test_version_and_list_of_verbs(run):
    assert run("--version") == f"truetalent {tt.__version__}\n"
    assert all(f"\n  {verb} " in run("") for verb in VERBS)


def test_regress_gives_what_the_library_gives(run):
    expected, found = example("tango"), run(f"regress {GAMES} --method tango --json --out t.parquet")
    assert found["table"] == expected.table.to_dicts()
    assert (found["ballast"], tuple(found["ballast_interval"])) == (expected.ballast, expected.ballast_interval)
    assert pl.read_parquet("t.parquet").equals(expected.table)
    assert "... 36 more rows: give --rows N" in run(f"regress {GAMES} --rows 4")
    assert "more rows" not in run(f"regress {GAMES} --rows 40")


def test_what_is_infinite_is_null(run):
    Path("same.csv").write_text("made,tried\n" + "30,100\n" * 8)
    assert run("regress same.csv --successes made --trials tried --method ml --json")["ballast"] is None


def test_every_file_at_once_and_the_report_repeats_the_run(run):
    where = "--where \"position == 'C' and date >= '2021-01-01'\" --toward 0.4 --lower-is-better"
    files = "--out t.xlsx --save r.json --report r.html --plot p.png --kind entity --name 'Player 1'"
    printed = run(f"regress {GAMES} {where} {files}")
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert pl.read_excel("t.xlsx")["talent"].to_list() == pytest.approx(tt.load("r.json").table["talent"].to_list())
    command = unescape(Path("r.html").read_text(encoding="utf-8").split('id="command">')[1].split("</pre>")[0])
    assert printed.startswith(again := run(command.removeprefix("truetalent ")))
    assert run("show r.json") == again


@pytest.mark.parametrize(
    "line",
    [
        "fit knot.csv --model-file model.txt --interval b --start b=1 --level 0.8 --weights x --integrate laplace",
        "sample knot.csv --model-file model.txt --draws 100 --seed 2 --where 'x > 1'",
        f"compare {LINE} --model-file model.txt --folds 2 --seed 1",
        f"project {GAMES} --time season --toward 0.3 --params half_life=2 --ballast 90 --at 2022",
        f"backtest {GAMES} --time season --methods raw --methods mean --split 2022 --min-trials 5",
        f"stability {GAMES} --sizes 20 --sizes 40 --seed 3 --where 'position != \"C\"'",
        "estimate --mean 0 --ballast 5 --luck normal --luck-sd 2 --above 0 --next 3 --line 0 --level 0.5 -- -3/10",
        "simulate --entities 9 --mean 0.5 --periods 2 --drift 0.01 --seed 4",
    ],
)
def test_the_repeating_command_gives_the_same_answer_in_every_shell(run, line):
    Path("model.txt").write_text("# A line\nm = a + b*x  # its mean\ny ~ Normal(m,\n  s)\n")
    verb, _, flags = line.partition(" ")
    first = run(f"{verb} --json --out t.xlsx {flags}")
    *_, heading, command = pl.read_excel("t.xlsx", sheet_name="About").to_series().drop_nulls()
    assert heading == "To repeat this" and "\n" not in command
    again = run(command.replace(f"truetalent {verb}", f"{verb} --json"))
    assert again | {"model": ""} == first | {"model": ""}


def test_estimate(run):
    found = run("estimate 100/162 --mean 0.5 --ballast 74 --next 162 --line 104.5 --above 0.55 --json")
    assert (found["mean"], found["odds"]["over"]) == pytest.approx((137 / 236, 0.09877), abs=1e-5)
    assert found["chance_above"] == example("talent").chance_above(0.55)
    spread = run("estimate --mean 0.5 --observed-sd 0.07 --trials 162 --json")
    assert spread["ballast"] == tt.Talent.from_spread(0.07, 162, mean=0.5).ballast
    assert "in 1,800 units of exposure" in run("estimate 12/1,800 --mean 0.004 --ballast 900 --luck poisson")


def test_fit_save_and_predict(run):
    fit, found = example("line"), run(f"fit {LINE} --start b=1 --interval b --save f.json --json")
    assert found["params"] == pytest.approx(fit.params)
    assert found["intervals"]["b"] == pytest.approx(fit.interval("b"))
    Path("new.csv").write_text("name,x\nAnn,3\nBo,\nCy,55\n")
    found = run("predict f.json new.csv --json")
    assert [row["name"] for row in found["table"]] == ["Ann", "Bo", "Cy"]
    assert found["table"][0]["mean"] == pytest.approx(fit.predict({"x": [3]})["mean"][0])
    assert found["table"][1]["mean"] is None
    assert "55" in found["notes"][0]
    assert f"{fit.odds({'x': [3]}, 2.5)['over'][0]:.1%}" in run("predict f.json new.csv --line 2.5")
    assert "--level does not apply to the odds" in run("predict f.json new.csv --line 2.5 --level 0.9", 2)
    assert "a saved result does not hold" in run("show f.json --out f.xlsx", 2)
    assert "Wrote f.xlsx" in run("show f.json knot.csv --out f.xlsx")
    assert "only what `project` or `rate` saved" in run("update f.json new.csv", 2)


def test_sample_and_compare(run):
    assert run(f"sample {LINE} --draws 400 --json")["params"] == pytest.approx(example("posterior").params)
    Path("flat.txt").write_text("y ~ Normal(a, s)")
    found = run(f"compare {LINE} --model-file flat.txt --folds 3 --json")
    assert [row["model"] for row in found["table"]] == ["model 1", "flat"]
    assert [row["score"] for row in found["table"]] == pytest.approx(example("comparison").table["score"].to_list())


def test_a_daily_routine(run):
    run(f"project {GAMES} --time date --where 'season < 2022' --half-life 300 --save monday.json")
    printed = run("update monday.json games.csv --where 'season == 2022' --save tuesday.json --history h.csv")
    expected = tt.load("monday.json").update(games().filter(season=2022))
    assert tt.load("tuesday.json").table["talent"].to_list() == pytest.approx(expected.table["talent"].to_list())
    assert "as of 2022-03-" in printed
    assert pl.read_csv("h.csv")["talent"].to_list() == pytest.approx(expected.history["talent"].to_list())
    assert "pass --replace to" in run("update tuesday.json games.csv", 2)
    assert "is an input" in run("update tuesday.json games.csv --replace --save tuesday.json", 2)
    assert "not saved" in run("update monday.json games.csv --where 'season == 2022'")
    Path("tonight.csv").write_text("player,tried,line\nPlayer 1,8,2.5\nNewcomer,5,1\n")
    odds = run("predict tuesday.json tonight.csv --line line --json")["table"]
    assert [row["over"] for row in odds] == pytest.approx(expected.odds("tonight.csv", line="line")["over"].to_list())
    assert "newcomers: Newcomer." in run("predict tuesday.json tonight.csv")


TONIGHT = """\
Tonight's games
ticket,player,date,tried,over,share,tip
007,Player 1,1/25/2023,8,+150,-5%,
008,Player 2,1/25/2023,1,-110,1.50,x
,,,,,,
009,Player 3,1/26/2023,6,-120,NA,"a, b"
"""


@pytest.mark.parametrize(
    "made",
    [
        f"regress {GAMES}",
        f"project {GAMES} --time date --half-life 300 --ballast 100",
        "fit games.csv --model 'made ~ Binomial(tried, p)'",
    ],
)
def test_odds_keep_every_input_column(run, made):
    run(f"{made} --save r.json")
    Path("tonight.csv").write_text(TONIGHT)
    for out in ("odds.csv", "odds.parquet", "odds.xlsx"):
        assert "share" not in run(f"predict r.json tonight.csv --line 2.5 --where 'tried > 1' --out {out}")
    header, *rows = Path("odds.csv").read_text().splitlines()
    assert header == "ticket,player,date,tried,over_input,share,tip,over,under,push"
    given = TONIGHT.splitlines()
    assert [row.rsplit(",", 3)[0] for row in rows] == [given[2], given[5]]
    over = tt.load("r.json").odds("tonight.csv", 2.5, where="tried > 1")["over"].to_list()
    for table in (pl.read_parquet("odds.parquet"), pl.read_excel("odds.xlsx")):
        assert (table["ticket"].to_list(), table["tried"].to_list()) == (["007", "009"], [8, 6])
        assert table["over"].to_list() == pytest.approx(over)


def test_input_columns_of_any_type_can_be_written(run):
    run(f"fit {LINE} --save f.json")
    odd = {
        "list": [[1, 2]],
        "bytes": [b"\xff"],
        "span": [dt.timedelta(1)],
        "at": [dt.time(7)],
        "d": [Decimal("1.5")],
    }
    (new := pl.DataFrame({"x": [3], "nested": [{"a": 1}], **odd})).write_parquet("new.parquet")
    for out in ("out.csv", "out.xlsx", "out.parquet"):
        assert list(run(f"predict f.json new.parquet --json --out {out}")["table"][0])[:7] == new.columns
    assert pl.read_parquet("out.parquet").select(new.columns).equals(new)


def test_a_saved_regression_predicts_prices_and_simulates(run):
    run(f"regress {GAMES} --save r.json")
    expected = tt.regress(games(), **THREES).predict(games().filter(season=2022))
    found = run("predict r.json games.csv --where 'season == 2022' --json")
    assert pl.DataFrame(found["table"]).drop("position", "season", "age").equals(expected)
    assert "not kept: date, opponent, home, made and tried." in found["notes"][-1]
    Path("tonight.csv").write_text("player,tried\nPlayer 1,8\nNewcomer,5.5\n")
    saved = tt.load("r.json")
    odds = pl.DataFrame(run("predict r.json tonight.csv --line 2 --json")["table"])
    assert odds.drop("tried").equals(saved.odds("tonight.csv", 2))
    printed = run("predict r.json tonight.csv --draws 50 --seed 3 --out draws.csv")
    assert "50 draws of 2 rows" in printed and "newcomers: Newcomer." in printed
    assert pl.read_csv("draws.csv").equals(saved.simulate("tonight.csv", 50, seed=3))
    assert "--line does not apply to the simulations" in run("predict r.json tonight.csv --draws 5 --line 2", 2)
    assert "Add --draws" in run("predict r.json tonight.csv --seed 5", 2)


def test_backtest_in_two_processes_stability_and_simulate(run):
    found = run(
        f"backtest {GAMES} --time date --season season --methods raw --methods mean --methods tango --jobs 2 --json"
    )
    assert found["scores"] == example("backtest").scores.to_dicts()
    assert run(f"stability {GAMES} --json")["table"] == example("stability").table.to_dicts()
    assert run("simulate --entities 40 --json")["table"] == example("simulation").table.to_dicts()
    assert view_of(example("simulation")).command() == "truetalent simulate --entities 40"


def test_the_demo_beats_raw_rates_and_prints_commands_that_repeat_it(run, monkeypatch):
    shown = demo()
    assert shown.checks.height == 4 and (shown.checks["regressed"] < shown.checks["raw"]).all()
    assert shown.backtest.splits == [shown.season + 1]
    assert "CC BY-SA 3.0" in shown.path.with_name("README.md").read_text()
    monkeypatch.setattr("truetalent.display.views.demo.demo", lambda: shown)  # so that it is worked out once
    found = run("demo --json")
    printed, regress, backtest = (command.removeprefix("truetalent ") for command in found["commands"])
    assert regress in run(printed)
    assert run(f"{regress} --json")["table"] == found["table"]
    errors = {row["method"]: row["rmse"] for row in run(f"{backtest} --json")["scores"]}
    assert (errors["raw"], errors["auto"]) == (found["checks"][0]["raw"], found["checks"][0]["regressed"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("regress games.csv --successes mad --trials tried", "Did you mean 'made'"),
        ("regress games.csv --successes tried --trials made", "Row 2 (Player 1)"),
        ("regress absent.csv --successes made --trials tried", "absent.csv"),
        (f"regress {GAMES} --out games.csv", "is an input"),
        (f"regress {GAMES} --out ./games.csv --where 'no such'", "is an input"),
        ("regress absent.csv --out nowhere/t.csv", "no folder"),
        ("regress absent.csv --out t.txt", ".csv, .tsv, .parquet or .xlsx"),
        ("regress absent.csv --plot p.png --kind funel", "Did you mean 'funnel'"),
        ("regress absent.csv --kind funnel", "Also give --plot"),
        (f"regress {GAMES} --ballast many", "--ballast"),
        (f"regress {GAMES} --rows 0", "--rows"),
        (f"regress {GAMES} --sucesses made", "--successes"),
        ("regres games.csv", "Did you mean 'regress'"),
        (f"project {GAMES}", "--time"),
        (f"project {GAMES} --time date --at 1999-01-01", "Give a later --at"),
        (f"project {GAMES} --time date --out t.csv --history ./t.csv", "same file"),
        ("fit knot.csv", "--model"),
        ("fit knot.csv --model-file absent.txt", "absent.txt"),
        ("fit knot.csv --model-file games.csv --out games.csv", "is an input"),
        ("fit knot.csv --model 'y ~ Normal(a +, s)'", "^"),
        (f"fit {LINE} --start 28", "k=28"),
        (f"fit {LINE} --interval z", "no parameter 'z'"),
        (f"compare {LINE}", "two models"),
        ("estimate 100-62 --mean 0.5 --ballast 74", "100/162"),
        ("estimate 162/100 --mean 0.5 --ballast 74", "swapped"),
        ("estimate 100/162 --mean 0.5", "--ballast"),
        ("estimate 100/162 --mean 0.5 --ballast 74 --line 90", "--next"),
        ("predict games.csv games.csv", "games.csv"),
        ("regress games.csv --successes '\x1b[2J'", "\\x1b"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(run, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(line, 2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
