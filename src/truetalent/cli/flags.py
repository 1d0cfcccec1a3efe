"""Every flag, once. Its name is the library's keyword; "verb.flag" is for a verb in which it means something else."""

from typing import Any, get_args

import click

from truetalent.cli.verbs import READERS

Repeated = list[str]

ARGUMENTS = {
    "data": "A CSV, TSV, xlsx, Parquet or JSON Lines file, or - for standard input.",
    "saved": "A .json file that --save wrote.",
    "record": "Such as 100/162: successes/trials, count/exposure or value/weight.",
}

# name: (type, what stands for its value, help)
_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "entity": (Repeated, "COLUMN", "Whose record a row is. Repeat it for several columns."),
    "successes": (str, "COLUMN", "Binomial luck: successes. Any COLUMN may be an expression of columns."),
    "trials": (str, "COLUMN", "Attempts, for --successes or --rate."),
    "failures": (str, "COLUMN", "Instead of --trials."),
    "rate": (str, "COLUMN", "Instead of --successes: a share or a percentage of --trials."),
    "count": (str, "COLUMN", "Poisson luck: events, such as goals or claims."),
    "exposure": (str, "COLUMN", "The time or amount in which --count happened."),
    "value": (str, "COLUMN", "Normal luck: a measurement or an average."),
    "weight": (str, "COLUMN", "How much stands behind --value, such as minutes."),
    "se": (str, "COLUMN", "Instead of --weight: the standard error of --value."),
    "stat": (Repeated, "TEXT", 'One of several statistics: "avg = h of ab", "sb per pa" or "woba weighted by pa".'),
    "derived": (Repeated, "TEXT", 'A figure to work out from those: "power = hr / avg". Repeat it for more.'),
    "where": (str, "CONDITION", 'Keep only these rows: "season == 2018 and minutes > 0".'),
    "sheet": (str, "NAME", "The sheet of a workbook, or a table among several."),
    "encoding": (str, "NAME", "The encoding of a text file, such as cp1252."),
    "level": (float, "SHARE", "The width of intervals. Default: 0.95."),
    "seed": (int, "N", "For random work. Default: 0."),
    # regress, project, backtest and stability
    "regress.method": (
        str,
        "NAME",
        "auto (the default), tango, buhlmann, ml, reml, james-stein, logit-normal or npmle.",
    ),
    "project.method": (str, "NAME", "auto (the default), decay, drift or marcel."),
    "regress.toward": (Repeated, "TERM", "The prior's centre: mean, a number, or a term to fit. Repeat it for terms."),
    "toward": (Repeated, "TERM", "A term on which the prior's centre is fitted. Repeat it for more."),
    "prior": (str, "COLUMN", "Each entity's centre as it stands, such as a market line."),
    "regress.prior": (Repeated, "COLUMN", 'A centre as it stands, such as a market line. With --stat: "hr = line".'),
    "project.prior": (
        Repeated,
        "COLUMN",
        'An outside estimate of the rate. With --stat, one for each: "hr = steamer".',
    ),
    "playing_time": (str, "COLUMN", "Forecast this for the coming season, such as minutes, and give expected totals."),
    "explain": (Repeated, "NAME", "Show the steps from this one's raw record to its estimate."),
    "ballast": (float, "N", "The average trials to add to each record, if it is not to be fitted."),
    "by": (Repeated, "COLUMN", "Fit a separate population for each value."),
    "nest": (Repeated, "COLUMN", "With buhlmann: the groups of a hierarchy, outermost first."),
    "label": (str, "COLUMN", "Show this beside the entity, such as its name."),
    "min_trials": (float, "N", "Leave out entities with fewer trials, or less exposure or weight."),
    "lower_is_better": (bool, "", "Put the lowest talent first."),
    "time": (str, "COLUMN", "When each row happened: dates or numbers."),
    "season": (str, "COLUMN", "The season of each row."),
    "age": (str, "COLUMN", "Fit an age curve on this."),
    "regress.adjust": (
        Repeated,
        "TERM",
        "A condition of each row to take out of the records: x, factor(x) or smooth(x).",
    ),
    "adjust": (Repeated, "TERM", "A condition to allow for, such as the opponent. Repeat it for more."),
    "at": (str, "TIME", "Project to this date or time, from earlier rows. Default: just after the last."),
    "half_life": (float, "TIME", "How fast a record fades, if it is not to be fitted; in days for dates."),
    "params": (Repeated, "NAME=VALUE", "Hold a parameter fixed. Repeat it for more."),
    "replace": (bool, "", "Let new rows take the place of those already absorbed."),
    "split": (str, "HOW", "half, season, walk, or a time to cut at."),
    "methods": (Repeated, "NAME", "One to try: raw, mean, history, marcel, project, any of regress, or model text."),
    "steps": (int, "N", "How often --split walk cuts each season. Default: 10."),
    "since": (str, "TIME", "Try only the splits from this time on."),
    "jobs": (int, "N", "Work in this many processes."),
    "sizes": (list[float], "N", "A sample size to measure. Repeat it for more. Default: chosen from the data."),
    # rate and season
    "home": (str, "COLUMN", "The home side, or the first where nobody is at home."),
    "away": (str, "COLUMN", "The other side."),
    "scores": (Repeated, "COLUMN", "The home side's score. Repeat it for the away side's."),
    "winner": (str, "COLUMN", "Instead of --scores: who won. Give it with --loser, or with --home and --away."),
    "loser": (str, "COLUMN", "Who lost, where nobody is at home."),
    "neutral": (str, "COLUMN", "True where neither side is at home."),
    "rate.prior": (Repeated, "COLUMN", "The market's spread. Or repeat it: decimal odds for home, any draw, and away."),
    "preseason": (str, "FILE", "Outside ratings, such as win totals: team, rating, and the time or the season."),
    "scoring": (str, "KIND", "goals, points or winners. Default: as the scores suggest."),
    "rate.at": (str, "TIME", "Rate at this date or time, from earlier results. Default: just after the last."),
    "rate.history": (str, "FILE", "Write each match with its chances as known before it, as .csv, .tsv or .parquet."),
    "rate.kind": (str, "NAME", "For --plot: table (the default), ranks, team or styles."),
    "points": (list[float], "N", "Give it three times: for a win, a draw and a loss. Default: 3, 1, 0, or just wins."),
    "season.draws": (int, "N", "How many times to play the season. Default: 10000."),
    "season.kind": (str, "NAME", "For --plot: places (the default) or points."),
    "update.kind": (str, "NAME", "For --plot: any kind that project or rate offers."),
    # models
    "model": (str, "TEXT", "The model, with ; between statements, or a formula: y ~ x + (1 | g)."),
    "model_file": (str, "FILE", "Instead of --model."),
    "compare.model": (Repeated, "TEXT", "A model. Repeat it for each."),
    "compare.model_file": (Repeated, "FILE", "A model that is named after its file. Repeat it for each."),
    "family": (str, "NAME", "For a formula: gaussian (the default), binomial, poisson, nbinom2, gamma and others."),
    "link": (str, "NAME", "For a formula, in place of the family's own: identity, log, logit, probit and others."),
    "dispersion": (str, "FORMULA", 'For a formula: terms for the log of its dispersion, such as "~ x".'),
    "zero": (str, "FORMULA", 'For a formula: terms for the log-odds of an extra zero, such as "~ 1".'),
    "reference": (Repeated, "FACTOR=LEVEL", "For a formula: a factor's reference level. Repeat it for more."),
    "weights": (str, "COLUMN", "Count each row this many times. With a formula, as in R."),
    "start": (Repeated, "NAME=VALUE", "A hint of where a parameter lies. None is needed."),
    "reml": (bool, "", "Estimate spreads by REML, or not. Default: only in a Gaussian formula, as in lmer."),
    "integrate": (str, "HOW", "For group effects: auto (the default) or laplace."),
    "interval": (Repeated, "NAME", "Also give this parameter's interval. Repeat it for more."),
    "draws": (int, "N", "Of the posterior. Default: 4000."),
    "loo": (bool, "", "Also score the model, by leaving each row out."),
    "compare.draws": (int, "N", "Compare posteriors of so many draws, by leaving each row out, instead of fits."),
    "folds": (int, "N", "For cross-validation. Default: 10."),
    "predict.draws": (int, "N", "Simulate every row's outcome, this many times."),
    "quantity": (str, "NAME", "Predict this definition of the model, instead of the outcome."),
    "outcome": (str, "EXPRESSION", 'Of several outcomes or statistics: one, or such as "home_goals - away_goals".'),
    "line": (Repeated, "N", "Give the odds of over, under and push against this number or column. It may be repeated."),
    # prices
    "over": (Repeated, "PRICE", "The over's price, or a column of them. Give one for each --line."),
    "under": (Repeated, "PRICE", "The same for the under."),
    "estimate.over": (str, "PRICE", "The price of the over at --line, such as +150, 2.5 or 3/2."),
    "estimate.under": (str, "PRICE", "The same for the under."),
    "price.home": (str, "PRICE", "For ratings, instead of --line: the home side's price, or a column of them."),
    "price.draw": (str, "PRICE", "The same for the draw."),
    "price.away": (str, "PRICE", "The same for the away side."),
    "prices": (Repeated, "COLUMN", "For matches: the prices to bet at. Give it for home, any draw, and away."),
    "closing": (Repeated, "COLUMN", "The same for the closing prices, if they are others."),
    "backtest.prior": (Repeated, "COLUMN", "For matches: the market's view, as for rate."),
    "expected": (
        bool,
        "",
        "The trials or exposure are only expected, or are certain. Default: expected if fractional, except for "
        "exposure whose past rows had fractions too and are not a projection's games.",
    ),
    "format": (str, "NAME", "Of prices: american, decimal or fractional. Default: as they show."),
    "kelly": (float, "SHARE", "The share of Kelly's stake to bet. Default: 0.25."),
    # reading a model
    "means": (Repeated, "COLUMN", "Show the marginal mean at each level. Repeat it to cross columns."),
    "contrast": (Repeated, "EXPRESSION", "Show and test this expression of parameters, or a factor's pairs of means."),
    "slopes": (Repeated, "COLUMN", "Show this column's average marginal effect. Repeat it for more."),
    "relativities": (str, "COLUMN", "Show each level's mean as a multiple of the base."),
    "reading.by": (Repeated, "COLUMN", "For those four: a row for each level of this too."),
    "reading.at": (Repeated, "COLUMN=VALUE", "For those four: hold a column at this value. Repeat it for more."),
    "reading.outcome": (str, "NAME", "For those four: which of several outcomes."),
    "reading.quantity": (str, "NAME", "For those four: a definition, instead of the outcome's mean."),
    "scale": (str, "NAME", "For means and slopes: response (the default) or link."),
    # ranks and flags
    "ranks": (bool, "", "Show each rank with its interval, and the chance of being best."),
    "flag": (bool, "", "Show who is clearly above or below the centre."),
    "fdr": (float, "SHARE", "For --flag: the share of its verdicts that may be wrong. Default: 0.05."),
    "threshold": (float, "RATE", "For --flag: what to compare with, in place of the centre."),
    "of": (str, "NAME", "For --ranks and --flag: which effect or statistic, where there are several."),
    "reading.lower_is_better": (bool, "", "For --ranks and --flag: put the lowest first."),
    # estimate and simulate
    "luck": (str, "KIND", "binomial (the default), poisson, normal, or gamma for skewed amounts."),
    "luck_sd": (float, "SD", "For normal or gamma luck: its sd in one unit of weight."),
    "estimate.mean": (float, "RATE", "The league's rate."),
    "estimate.ballast": (float, "N", "The average trials to add to a record."),
    "estimate.observed_sd": (float, "SD", "Instead of --ballast: the sd of the league's records."),
    "estimate.trials": (float, "N", "The length of the records in --observed-sd."),
    "estimate.above": (float, "RATE", "Give the chance that talent is above this."),
    "estimate.next": (float, "N", "Forecast the next so many trials."),
    "estimate.line": (float, "N", "Give the odds of over, under and push for --next."),
    "simulate.entities": (int, "N", "How many players or teams. Default: 300."),
    "simulate.trials": (float, "N", "For each entity in each period. Default: 150."),
    "simulate.exposure": (float, "N", "The same, for Poisson luck."),
    "simulate.weight": (float, "N", "The same, for normal or gamma luck."),
    "simulate.mean": (float, "RATE", "Of talent. Default: 0.36."),
    "simulate.talent_sd": (float, "SD", "Of talent. Default: 0.025."),
    "simulate.trials_sd": (float, "SD", "Make the entities' trials unequal, by this much."),
    "simulate.periods": (int, "N", "Rows for each entity."),
    "simulate.drift": (float, "SD", "Of talent's change from one period to the next."),
    "simulate.shape": (str, "NAME", "Of talent: normal (the default), heavy, skewed or two-groups."),
    # app
    "port": (click.IntRange(0, 65535), "N", "To listen on. Default: any that is free."),
    "no_browser": (bool, "", "Only print the address."),
    # what to show and write
    "json": (bool, "", "Print one JSON object instead of the summary."),
    "rows": (int, "N", "Print this many rows of a long table. Default: 20."),
    "out": (str, "FILE", "Write the whole table as .csv, .tsv, .parquet or .xlsx."),
    "demo.out": (str, "FILE", "Write the data as .csv, .tsv or .parquet; or with --fantasy, the sheet, or as .xlsx."),
    "fantasy": (bool, "", "Project every hitter's next season, as a fantasy sheet."),
    "history": (str, "FILE", "Write each row with talent as known just before it, as .csv, .tsv or .parquet."),
    "save": (str, "FILE", "Save the result as .json."),
    "report": (str, "FILE", "Write an .html page with the answer, pictures and table."),
    "plot": (str, "FILE", "Write a picture as .png, .svg or .pdf."),
    "regress.kind": (
        str,
        "NAME",
        "For --plot: shrinkage (the default), funnel, forest, ranks, entity or shape. "
        "With --stat: ranking, line or explain.",
    ),
    "fit.kind": (str, "NAME", "For --plot: curve (default), smooth, profile, residuals, effects, ranks or parameters."),
    "sample.kind": (str, "NAME", "For --plot: posterior (default), check, curve, smooth, residuals, effects or ranks."),
    "kind": (str, "NAME", "For --plot: ranking (the default), ranks, explain, career or age; line for several."),
    "show.kind": (str, "NAME", "For --plot: any kind that the result's own verb offers."),
    "backtest.kind": (str, "NAME", "For --plot: errors, calibration, and ranking or, for matches, profit."),
    "simulate.kind": (str, "NAME", "For --plot: luck (the default) or fallback."),
    "name": (Repeated, "NAME", "For --plot: the entity, column, parameter, effect, method or split to draw."),
}
EITHER_WAY = {"reml", "expected"}  # switches whose default depends on the rest


def parameter(written: str, verb: str) -> click.Parameter:
    flag, required = written.rstrip("!"), written.endswith("!")
    if flag in ARGUMENTS:
        return click.Argument([flag], required=required)
    reading = _OPTIONS.get(f"reading.{flag}") if verb in READERS else None
    kind, metavar, text = _OPTIONS.get(f"{verb}.{flag}") or reading or _OPTIONS[flag]
    if flag in EITHER_WAY:
        return click.Option([f"--{flag}/--no-{flag}"], default=None, help=text)
    each = get_args(kind)
    return click.Option(
        [f"--{flag.replace('_', '-')}"],
        type=click.IntRange(min=1) if flag in ("jobs", "rows") else each[0] if each else kind,
        multiple=bool(each),
        is_flag=kind is bool or None,  # False would make the value optional, and so take -110 for a flag
        required=required,
        metavar=metavar or None,
        help=text,
    )
