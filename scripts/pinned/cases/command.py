"""The command. It runs in this process, as `python -m truetalent` would run it."""

import io
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import polars as pl

from pinned.inputs import games, league, new_rows, panel, rows
from pinned.outputs import contents, from_json
from pinned.recording import case
from pinned.values import random


def run(words):
    """The exit code, standard output and standard error."""
    output, errors, code = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO(), 0
    given = io.TextIOWrapper(io.BytesIO(Path("league.csv").read_bytes()), "utf-8")
    with mock.patch.multiple(sys, argv=["truetalent", *words], stdin=given, stdout=output, stderr=errors):
        try:
            runpy.run_module("truetalent", run_name="__main__")
        except SystemExit as ending:
            code = ending.code or 0
    output.flush()
    return code, output.buffer.getvalue().decode(), errors.getvalue()


def session(log, *commands):
    """Commands in turn, in one folder. One that holds {seed} is random."""
    last = pl.col("day") == pl.col("day").max()
    tables = {"league": league(30), "rows": rows(80), "new": new_rows(), "panel": panel()}
    for name, table in (tables | {"games": games().filter(~last), "today": games().filter(last)}).items():
        table.write_csv(f"{name}.csv")
    Path("knot.txt").write_text("curve ~ Normal(a + b*min(age, k), s)\n")
    for command in commands:
        own, before = log.under(command[:60].strip() + ":"), set(Path().iterdir())
        kept = random if "{seed}" in command else lambda value: value
        with own.watching("running"):
            code, output, errors = run(shlex.split(command.format(seed=log.seed)))
            own.note("exit", [code, errors])
            own.note("output", kept(from_json(output) if "--json" in command and not code else output))
            for path in sorted(set(Path().iterdir()) - before):
                own.note(path.name, kept(contents(path)))


SHOTS = "--entity player --successes made --trials tried"
DAILY = f"games.csv {SHOTS} --time date --season season"
LINE = "--model 'm = a + b*x; y ~ Normal(m, s)'"
PAIR = "--model 'goals, against ~ DixonColes(exp(a + b*x), m, rho)'"
GROUPS = "--model 'made ~ Binomial(n, logistic(a + u[player])); u[player] ~ Normal(0, s)'"
VERBS = "demo regress estimate fit sample compare project predict update show backtest stability simulate"
SESSIONS = {
    "help": ["--help", *(f"{verb} --help" for verb in VERBS.split())],
    "demo": ["demo", "demo --json", "demo --out batting.csv"],
    "regress": [
        f"regress league.csv {SHOTS} --rows 6 --save r.json --out r.csv --plot r.svg",
        f"regress league.csv --json {SHOTS} --toward zone --toward height --method ml --level 0.9",
        f"regress - --by side {SHOTS} --min-trials 50 --lower-is-better --where 'tried > 5' --out r.parquet",
        "regress league.csv --entity player --value rating --weight hours --method buhlmann --nest zone --json",
        "regress league.csv --count goals --exposure hours --toward 2 --ballast 5 --out r.tsv",
        "predict r.json league.csv --where 'tried > 60'",
        "predict r.json league.csv --json --line 20.5",
        "show r.json --report r.html --out r.xlsx",
    ],
    "estimate": [
        "estimate 100/162 --mean 0.5 --ballast 74 --next 162 --line 104.5 --above 0.55 --save t.json",
        "estimate 12/18 --mean 0.35 --ballast 20 --luck poisson --next 3 --line 1 --json",
        "estimate 14.5/6 --mean 10 --observed-sd 4 --trials 9 --luck normal --luck-sd 6 --next 2 --out t.csv",
        "show t.json",
    ],
    "fit": [
        f"fit rows.csv {LINE} --weights w --interval b --save f.json --out f.csv",
        "fit rows.csv --model-file knot.txt --start k=25 --interval k --json",
        "predict f.json new.csv --line 1 --out odds.csv",
        "predict f.json new.csv --quantity m --level 0.8 --json",
        "show f.json rows.csv --plot f.png --kind profile --name b",
        f"fit rows.csv {PAIR} --save pair.json",
        "predict pair.json new.csv --outcome 'goals - against' --line 0",
        f"fit panel.csv {GROUPS} --integrate laplace --save g.json --json",
        "predict g.json rows.csv",
        "show g.json",
    ],
    "sample": [
        f"sample panel.csv {GROUPS} --draws 500 --seed {{seed}}",
        f"sample rows.csv {LINE} --seed {{seed}} --json",
    ],
    "compare": [
        "compare rows.csv --model-file knot.txt --model 'curve ~ Normal(a, s)' --folds 3 --seed {seed}",
        "compare rows.csv --folds 0 --json --model-file knot.txt --model 'curve ~ Normal(a, s)'",
    ],
    "project": [
        f"project {DAILY} --adjust opponent --age age --params carry=0.9 --save p.json --history h.csv",
        "predict p.json today.csv --line 3.5",
        "predict p.json today.csv --json",
        "update p.json today.csv --save q.json --json",
        "update q.json today.csv",
        "update q.json today.csv --replace --at 2023-11-01 --out next.csv",
        "show q.json --plot career.pdf --kind career --name P1",
    ],
    "backtest": [
        f"backtest {DAILY} --methods raw --methods ml --split walk --steps 2 --out scores.csv",
        f"backtest --json {DAILY} --methods mean --methods tango --since 2022",
    ],
    "stability": [f"stability {DAILY} --sizes 20 --sizes 50", f"stability --json {DAILY}"],
    "simulate": ["simulate --entities 50 --periods 2 --drift 0.01 --seed {seed}", "simulate --seed {seed} --json"],
    "mistakes": [
        "regres league.csv",
        "regress league.csv --sucesses made",
        "regress league.csv --entity player",
        f"regress missing.csv {SHOTS}",
        f"regress league.csv --out league.csv {SHOTS}",
        f"regress league.csv --out nowhere/r.csv {SHOTS}",
        f"regress league.csv --out r.doc {SHOTS}",
        f"regress league.csv --plot r.png --kind pie {SHOTS}",
        f"regress league.csv --min-trials many {SHOTS}",
        "fit rows.csv",
        f"fit rows.csv --start a {LINE}",
        "estimate 100 --mean 0.5 --ballast 74",
        "estimate 100/162 --mean 0.5",
        "predict rows.csv new.csv",
    ],
}
for label, commands in SESSIONS.items():
    case(f"command.{label}", session, *commands)
