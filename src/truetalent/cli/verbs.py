"""The verbs, and which flags each takes. A flag that ends in ! must be given."""

from typing import NamedTuple


class Verb(NamedTuple):
    help: str
    flags: str
    examples: list[str]
    result: str = ""  # the class of what it draws


_COUNTED = "successes trials failures rate count exposure value weight se"
_ROWS = "where sheet encoding level"
_FORMULA = "family link dispersion zero reference"
READERS = ("fit", "sample", "show")  # the verbs that take the flags for reading a model
READING = "means contrast slopes relativities by at scale outcome quantity"
RANKING = "ranks flag fdr threshold of"
RANKING_MODELS = f"{RANKING} lower_is_better"  # for the READERS
_FILES = "json out save report plot"
_SHOWN = f"{_FILES} kind name rows"
_THREES = "games.csv --entity player --successes fg3m --trials fg3a"

VERBS = {
    "app": Verb(
        "Work in your browser, with no flags or code.\n\nDrop in a file and get the answer. It stays on this computer.",
        "port no_browser",
        ["", "--port 8000 --no-browser"],
    ),
    "demo": Verb(
        "See it work on real baseball, offline.",
        "fantasy json out rows",
        ["", "--out batting.csv", "--fantasy --out sheet.xlsx"],
    ),
    "regress": Verb(
        "How good is each one really?\n\nRegress each record toward the league, as far as luck warrants.",
        f"data! entity label {_COUNTED} stat derived method toward adjust prior ballast by nest "
        f"min_trials lower_is_better explain {RANKING} {_ROWS} {_SHOWN}",
        [
            _THREES,
            "claims.xlsx --entity region --count claims --exposure years --out rates.xlsx",
            'kicks.csv --entity kicker --successes made --adjust "smooth(distance)" --ranks --flag',
        ],
        "Regression",
    ),
    "estimate": Verb(
        "What is this one record worth?\n\nGive the league's mean, and its ballast or the spread of its records.",
        f"record mean! ballast observed_sd trials luck luck_sd above next line over under format kelly level {_FILES}",
        ["100/162 --mean 0.5 --ballast 74 --next 162 --line 104.5"],
        "Talent",
    ),
    "fit": Verb(
        "Fit your own model.\n\nBy maximum likelihood or REML, with group effects integrated out and no starts.",
        f"data! model model_file {_FORMULA} weights reml start integrate interval {READING} {RANKING_MODELS} "
        f"{_ROWS} {_SHOWN}",
        ['ages.csv --model "ws48 ~ Normal(a + b*min(age, k), s)" --interval k --save curve.json'],
        "Fit",
    ),
    "sample": Verb(
        "Draw from your model's posterior.",
        f"data! model model_file {_FORMULA} weights draws seed loo {READING} {RANKING_MODELS} {_ROWS} {_SHOWN}",
        ["games.csv --model-file shooters.txt --report posterior.html"],
        "Posterior",
    ),
    "compare": Verb(
        "Which of your models fits best?\n\nBy AIC, BIC and the score on held-out rows.",
        f"data! model model_file {_FORMULA} weights integrate folds draws seed where sheet encoding {_FILES}",
        ["ages.csv --model-file line.txt --model-file knot.txt"],
        "Comparison",
    ),
    "project": Verb(
        "How good are they now, or next season?\n\nWith recency, ageing and opponents fitted from the data.",
        f"data! entity label time {_COUNTED} stat derived season age adjust toward prior playing_time at method "
        f"ballast half_life params lower_is_better explain {RANKING} {_ROWS} {_SHOWN} history",
        [
            f"{_THREES} --time date --save monday.json",
            'lines.csv --entity player --time year --stat "avg = h of ab" --stat "sb per pa" --playing-time pa',
        ],
        "Projection",
    ),
    "rate": Verb(
        "How good is each team?\n\nRatings from results, with the home edge and all change over time fitted.",
        f"data! time! home away scores winner loser season neutral prior preseason scoring at params "
        f"{RANKING} {_ROWS} {_SHOWN} history",
        [
            "E0.csv --time Date --home HomeTeam --away AwayTeam --scores FTHG --scores FTAG --save ratings.json",
            "tennis.csv --time date --winner winner --loser loser",
        ],
        "Ratings",
    ),
    "season": Verb(
        "Who will win the league?\n\nPlay out the fixtures in DATA, or the rated file's own, from saved ratings.",
        f"saved! data points draws seed {_ROWS} {_FILES} kind rows",
        ["ratings.json fixtures.csv --plot places.png"],
        "Season",
    ),
    "predict": Verb(
        "Use a saved result on new rows.\n\nIt may come from regress, fit, sample, project or rate.",
        f"saved! data! line draws seed quantity outcome expected {_ROWS} json out rows",
        [
            "curve.json prospects.csv",
            "monday.json tonight.csv --line 2.5",
            "monday.json week.csv --draws 1000 --out draws.csv",
        ],
    ),
    "price": Verb(
        "Is it a bet?\n\nFair prices, the edge and a stake, from a saved result and a book's prices.",
        "saved! data! line over under home draw away format kelly outcome expected where sheet encoding json out rows",
        [
            "monday.json props.csv --line line --over over_price --under under_price --out card.csv",
            "ratings.json fixtures.csv --home B365H --draw B365D --away B365A",
        ],
    ),
    "update": Verb(
        "Add new rows to a saved projection, or to ratings.\n\nNothing is refitted, and no row is counted twice.",
        f"saved! data! replace at explain {RANKING} where sheet encoding {_SHOWN} history",
        ["monday.json last_night.csv --save tuesday.json"],
    ),
    "show": Verb(
        "Print, draw or export a saved result.\n\nA model's curve and workbook need its DATA again.",
        f"saved! data {READING} {RANKING_MODELS} explain sheet encoding json out report plot kind name rows",
        ['monday.json --plot curry.png --kind career --name "Stephen Curry"'],
    ),
    "backtest": Verb(
        "Which method predicts best?\n\nEach is fitted on what came before a split, and scored on what came after.",
        f"data! entity label {_COUNTED} stat time season split steps since methods min_trials toward age adjust "
        f"lower_is_better home away scores winner loser neutral prior scoring prices closing format kelly "
        f"jobs seed {_ROWS} {_FILES} kind name",
        [
            f"{_THREES} --time date --season season",
            "E0.csv --time Date --home HomeTeam --away AwayTeam --scores FTHG --scores FTAG "
            "--prices B365H --prices B365D --prices B365A",
        ],
        "Backtest",
    ),
    "stability": Verb(
        "How soon does a record mean something?\n\nSplit-half reliability against sample size.",
        f"data! entity {_COUNTED} season time sizes min_trials seed {_ROWS} {_FILES}",
        [f"{_THREES} --season season"],
        "Stability",
    ),
    "simulate": Verb(
        "How much of a table is luck?\n\nPlay a league whose talent is known.",
        "entities trials mean talent_sd luck exposure weight luck_sd trials_sd periods drift shape seed "
        f"{_FILES} kind rows",
        ["--entities 30 --trials 162 --mean 0.5 --talent-sd 0.06 --plot luck.png"],
        "Simulation",
    ),
}
