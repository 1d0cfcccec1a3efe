"""Guess what a column is for (a person, a team, a season, an id) from its name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from truetalent.io.header import SORTED_BY
from truetalent.io.repair import words

PLAYER = re.compile(r"(player|batter|hitter|pitcher|goalie|goaltender|skater|passer|kicker|athlete)s?( ?name)?")
NAME = re.compile(r"(full ?)?name( ?ascii)?|last name, first name")
FIRST_NAME, LAST_NAME = re.compile(r"first ?name|name ?first"), re.compile(r"last ?name|name ?last|surname")
TEAM = re.compile(
    r"((bref|player|recent|current) )?(tm|team(s|\(s\))?|squad|club|franchise|school|equipo|[eé]quipe|verein)"
    r"( ?name)?( ?(id|code|abbr\w*))?( [xy])?"
)
LEAGUE = re.compile(r"(lg|league|comp|conf)( ?id)?")
YEAR = re.compile(r"(season|year|yr)( ?(id|start|end))?( ?year)?")
SEASON = re.compile(rf"{YEAR.pattern}|(game )?date")
SPLIT = re.compile(r"(game |season )?type|split|phase|stage|(is )?(playoffs?|postseason)|week|round|game ?id")
AGE = re.compile(r"age")
RANK = re.compile(r"rk|rank|#|column 1")
POSITION = re.compile(r"pos|position")
SERIAL = re.compile(r".*(code|no|nr|num|number)")  # which may start again in each state or squad
BARE_ID = re.compile(r"id|key|code|ref|no|nr|num|number")
ID = re.compile(rf"(.* )?({BARE_ID.pattern}|uuid|guid|slug|url|fips)|.*(id|code)|(id|key) .*|idfg|9999|.* additional")
_PLAYER_ID = re.compile(rf"9999|.* additional|idfg|({PLAYER.pattern}|person|mlbam|bbref|fg|mlb|nba|nhl|espn|gsis) ?id")
# What one person can have several of, or share with others.
_NOT_HIS = re.compile(
    r"(game|match|event|play|shot|row|record|order|claim|transaction|txn|invoice|ticket|visit|session|contract|stint"
    r"|jersey|shirt|squad|uniform|zip|post(al)?|area|opp(onent)?)( ?\w+)?"
)
_EXAMINED = 16  # columns from the left, where keys and the main counts stand, that are searched besides the used ones


@lru_cache(maxsize=1 << 16)
def plays(role: re.Pattern[str], name: str) -> bool:
    return bool(role.fullmatch(_words(name)))


def _words(name: str) -> str:
    return " ".join(re.split(r"[-_.\s]+", name.lower().rstrip(SORTED_BY))).strip()


@lru_cache(maxsize=1 << 16)
def _stem(name: str) -> str:
    """What a column is about: facility, in both Facility Name and Facility ID."""
    return re.sub(rf"( ?name| ?id| ({BARE_ID.pattern}))$", "", _words(name))


@dataclass
class ColumnRoles:
    names: Sequence[str]

    def __post_init__(self) -> None:
        self.person = self.first(PLAYER) or self.first(NAME)
        self.teams = self.all(TEAM)

    def all(self, *roles: re.Pattern[str]) -> list[str]:
        return [name for name in self.names if any(plays(role, name) for role in roles)]

    def first(self, role: re.Pattern[str]) -> str | None:
        return next(iter(self.all(role)), None)

    def is_id_of(self, column: str, name: str) -> bool:
        """Whether a column is named as the id of the names in another."""
        if column == name or plays(SEASON, name) or plays(POSITION, name):
            return False
        if re.fullmatch("fips( ?code)?|geoid", _words(column)):  # any place's
            return True
        personal = name == self.person or plays(NAME, name) or plays(LAST_NAME, name)
        return bool(_stem(name) and _stem(name) == _stem(column) and plays(ID, column)) or (
            personal and plays(_PLAYER_ID, column)
        )

    def may_be_id(self, column: str, name: str) -> bool:
        """Whether nothing in its name says that a column is about something else."""
        if any(plays(role, x) for role in (SEASON, POSITION) for x in (column, name)) or column == name:
            return False
        if any(plays(role, column) for role in (_NOT_HIS, TEAM, LEAGUE, AGE, RANK)):
            return False
        return not (plays(ID, column) and any(self.is_id_of(column, other) for other in self.names))

    def examined(self, used: Sequence[str]) -> list[str]:
        """The columns in which totals and ids are sought."""
        wanted = {*self.names[:_EXAMINED], *used, self.person, *self.all(TEAM, SEASON, AGE, ID)[:_EXAMINED]}
        return [name for name in self.names if name in wanted]

    def total_words(self, name: str) -> str:
        return f"{words.ANY}|{words.TEAMS}" if name in self.teams else words.ANY

    def watched(self, labels: Sequence[str], used: Sequence[str]) -> list[str]:
        """The columns in which a row would say that it is a total."""
        named = [name for name in (self.person, *self.teams, *labels) if name]
        if not self.person:
            named += self.all(YEAR) if labels else [*self.all(YEAR), self.names[0]]
            if self.names[0] in labels:  # a region's total may say so where its shops are named
                named += [name for name in self.names[1:2] if name not in used]
        return list(dict.fromkeys(named))
