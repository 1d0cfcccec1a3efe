"""The pages that ask something, and their fields. A field that is a verb's keyword has that keyword's name."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from truetalent.app.tasks import Values


class Field(NamedTuple):
    name: str
    label: str
    control: Literal["column", "measure", "number", "text", "tick", "choice", "filters"]  # a measure may be a formula
    hint: str = ""
    required: bool = False
    choices: Mapping[str, str] = {}


class Kind(NamedTuple):
    """A way to say what was counted, in the two fields `top` and `bottom`."""

    words: str
    top: str
    bottom: str
    labels: tuple[str, str]
    joint: str  # between the two columns, in a sentence


KINDS = {
    "trials": Kind("Successes out of trials", "successes", "trials", ("Successes", "Out of"), "out of"),
    "failures": Kind("Wins and losses", "successes", "failures", ("Wins", "Losses"), "against"),
    "rate": Kind("A percentage of trials", "rate", "trials", ("Percentage", "Out of"), "of"),
    "count": Kind("Events in an amount of time", "count", "exposure", ("Events", "Amount of time"), "per"),
    "value": Kind("An average or a measurement", "value", "weight", ("Value", "Size of its sample"), "weighted by"),
    "se": Kind("An estimate and its error", "value", "se", ("Estimate", "Standard error"), "with the error"),
}
TESTS = {"==": "is", "!=": "is not", ">=": "is at least", "<=": "is at most"}
FILTERS = [(f"only{i}", f"test{i}", f"than{i}") for i in (1, 2, 3)]


class Question(NamedTuple):
    verb: str
    tab: str
    title: str
    needs: str  # said until the required fields are filled
    fields: list[Field]
    more: list[Field] = []
    button: str = "Work it out"

    @property
    def every_field(self) -> list[Field]:
        return self.fields + self.more


def _counted(*kinds: str) -> list[Field]:
    choices = {name: KINDS[name].words for name in kinds or KINDS}
    return [
        Field("kind", "What was counted", "choice", choices=choices),
        Field("top", "Successes", "measure", required=True),
        Field("bottom", "Out of", "measure"),
    ]


_WHO = Field("entity", "Whose record", "column", "Rows with the same name belong together.")
_ALSO = Field("also", "Tell names apart by", "column", "Such as an id, where two share a name.")
_LABEL = Field("label", "Show beside each name", "column", "Such as the team.")
_ROWS = Field("filters", "Only some rows", "filters")
_WHERE = Field("where", "A condition of your own", "text", "Such as: minutes > 100 and age < 30")
_TIME = Field("time", "When", "column", "A date, a year or a round.", required=True)
_SEASON = Field("season", "Season", "column", "If a season has many dates.")
_AGE = Field("age", "Age", "column", "To allow for growing and fading.")
_FEWEST = Field("min_trials", "Smallest sample", "number", "Leave out those with less than this.")
_LOWER = Field("lower_is_better", "Lower is better", "tick")
_TOWARD = Field("toward", "Expect more or less by", "column", "Such as position, or height.")
_FLAT = Field("flat", "Ignore playing time", "tick")
_ADJUST = Field("adjust", "Allow for", "column", "A condition, such as the opponent.")
_BALLAST = Field("ballast", "Ballast", "number", "Average trials to add to each record, if you know it.")
_MATCH = [
    Field("home", "Home team, or winner", "column", required=True),
    Field("away", "Away team, or loser", "column", required=True),
    Field("home_score", "Home score", "column"),
    Field("away_score", "Away score", "column"),
    Field("winner", "Or who won", "column", "With neither scores nor this, the first team won."),
]
_NEUTRAL = Field("neutral", "Neutral ground", "column", "1 or true where nobody was at home.")
PRICES = [
    Field("home_price", "Bookmaker's odds: home", "column", "To see whether the ratings would have beaten them."),
    Field("draw_price", "Bookmaker's odds: draw", "column"),
    Field("away_price", "Bookmaker's odds: away", "column"),
]
_NEXT = [
    Field("next", "Size of the next sample", "number", "Such as 600 at-bats, or 162 games."),
    Field("line", "Over or under", "number", "A mark for that sample, such as 29.5."),
    Field("above", "Chance that talent is above", "number", "A rate, such as 0.300."),
]

QUESTIONS = {
    "talent": Question(
        "regress",
        "True talent",
        "How good is each one really?",
        "Say whose record each row is, and what was counted. Small samples are then pulled toward the average.",
        [_WHO, *_counted(), _ROWS],
        [
            _FEWEST,
            _LOWER,
            _ALSO,
            _LABEL,
            Field("by", "Separate leagues by", "column", "Each gets its own average."),
            _TOWARD,
            _FLAT,
            _BALLAST,
            Field("centre", "League average", "number", "What to pull toward, if you know it."),
            _WHERE,
        ],
    ),
    "next": Question(
        "project",
        "Next season",
        "How good will they be next?",
        "This needs history: a row for each player and season, or for each game, and a column that says when.",
        [_WHO._replace(required=True), *_counted(), _TIME, _AGE, _ROWS],
        [_SEASON, _LOWER, _ALSO, _LABEL, _ADJUST, _TOWARD, _FLAT, _BALLAST, _WHERE],
    ),
    "ratings": Question(
        "rate",
        "Team ratings",
        "How strong is each team?",
        "This needs a row for each match: who played, when, and either the scores or who won.",
        [*_MATCH, _TIME, _ROWS],
        [_SEASON, _NEUTRAL, _WHERE],
    ),
    "check": Question(
        "backtest",
        "Does it work?",
        "Does it work on my data?",
        "This hides your later rows, predicts them from the earlier ones, and marks each method. "
        "It needs a column that says when.",
        [_WHO._replace(required=True), *_counted(), _TIME, _AGE, _ROWS],
        [_SEASON, _FEWEST, _LOWER, _ALSO, _ADJUST, _TOWARD, _FLAT, _WHERE],
    ),
    "check-ratings": Question(
        "backtest",
        "Does it work?",
        "Do the ratings work on my matches?",
        "This forecasts your later matches from the earlier ones, and marks the ratings beside simpler methods.",
        [*_MATCH, _TIME, _ROWS],
        [*PRICES, _SEASON, _NEUTRAL, _WHERE],
    ),
    "curve": Question(
        "fit",
        "Build a curve",
        "How does one thing change with another?",
        "Choose what to explain, and what it changes with. Start from a straight line, and bend it until it fits.",
        [
            *_counted("value", "trials", "count"),
            Field("x", "Changes with", "measure", "Such as age, or distance.", required=True),
            _ROWS,
        ],
        [_WHERE],
        "Draw the curve",
    ),
}
OF_MATCHES = ("ratings", "check-ratings")
RECORD = Question(
    "estimate",
    "One record",
    "What is this one record worth?",
    "Give a record, the league's average, and how much its teams or players differ. Or start from an example.",
    [
        Field("kind", "What was counted", "choice", choices={name: KINDS[name].words for name in ("trials", "count")}),
        Field("top", "Successes", "number", required=True),
        Field("bottom", "Out of", "number", required=True),
        Field("mean", "League average", "number", "Such as 0.5, or 36%.", required=True),
        Field("ballast", "Ballast", "number", "The sample at which a record is half skill. True talent finds it."),
        Field(
            "observed_sd", "Or the spread of records", "number", "STDEV of the league's rates, in samples this size."
        ),
        *_NEXT,
    ],
)
ONE = Question("", "", "", "", _NEXT, button="Work out the odds")
TEAM = Question(
    "",
    "",
    "",
    "",
    [
        Field("opponent", "Against", "choice"),
        Field("ground", "Where", "choice", choices={"home": "At home", "away": "Away"}),
        Field("line", "Over or under", "number", "A mark for the total score, such as 2.5."),
    ],
    button="Work out the odds",
)
READING = Question(
    "",
    "Your data",
    "What was read",
    "",
    [
        Field("sheet", "Sheet or table", "text", "If the file has several."),
        Field(
            "encoding",
            "Alphabet",
            "choice",
            "Change this if names look garbled.",
            choices={
                "": "Work it out",
                "utf-8": "Unicode (UTF-8)",
                "cp1252": "Western European",
                "cp1250": "Central European",
                "cp1251": "Cyrillic",
                "cp1253": "Greek",
                "cp1254": "Turkish",
                "cp932": "Japanese",
                "gb18030": "Chinese",
                "cp949": "Korean",
            },
        ),
    ],
    button="Read it again",
)


def question_of(page: str, values: Values) -> Question:
    """Of a page with an answer. One entity's page belongs to that of its table."""
    return RECORD if page == "record" else QUESTIONS.get(values.get("of", "") if page == "one" else page, RECORD)


def kind_of(values: Values) -> Kind:
    return KINDS.get(values.get("kind", ""), KINDS["trials"])


def as_values(keywords: Mapping[str, Any]) -> Values:
    """A suggestion, as a page's fields."""
    values = {name: value for name, value in keywords.items() if isinstance(value, str)}
    if not isinstance(keywords.get("entity", ""), str):
        values |= zip(("entity", "also"), keywords["entity"], strict=False)
    values |= zip(("home_score", "away_score"), keywords.get("scores", ()), strict=False)
    if "loser" in values:
        values["home"], values["away"] = values.pop("winner"), values.pop("loser")
    if fitting := [name for name, kind in KINDS.items() if kind.top in values]:
        name = next((name for name in fitting if KINDS[name].bottom in values), fitting[0])
        values |= {"kind": name, "top": values.pop(KINDS[name].top), "bottom": values.pop(KINDS[name].bottom, "")}
    return values


def in_words(values: Values) -> str:
    """What the fields say, as a phrase."""
    get = values.get
    if get("home"):
        scores = f", scoring {get('home_score')} and {get('away_score', '')}" if get("home_score") else ""
        result = scores or (f", won by {get('winner')}" if get("winner") else "")
        phrase = f"{get('home')} {'against' if result else 'beat'} {get('away', '')}{result}"
    else:
        phrase = get("top", "") + (f" {kind_of(values).joint} {get('bottom')}" if get("bottom") else "")
        phrase += f", by {get('x')}" if get("x") else f", for each {get('entity')}" if get("entity") else ""
    tests = [
        f"{get(only)} {TESTS.get(get(test, ''), 'is')} {get(than, '')}" for only, test, than in FILTERS if get(only)
    ]
    tests += [values["where"]] if get("where") else []
    return phrase.replace("`", "") + (f", where {' and '.join(tests)}" if tests else "")
