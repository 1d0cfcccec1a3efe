"""Guess what a column is for (a person, a team, a season, an id) from its name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from truetalent.io.header import SORTED_BY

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
GAMES = re.compile(r"gp?|games( ?played)?|matches( ?played)?|apps|appearances")
POSITION = re.compile(r"pos|position")
_PLAYER_ID = re.compile(r"9999|.* additional|idfg|(player|person|mlbam|bbref|fg|mlb|nba|nhl|espn|gsis) ?id")


@lru_cache(maxsize=1 << 16)
def plays(role: re.Pattern[str], name: str) -> bool:
    return bool(role.fullmatch(_words(name)))


def _words(name: str) -> str:
    return " ".join(re.split(r"[-_.\s]+", name.lower().rstrip(SORTED_BY))).strip()


@dataclass
class ColumnRoles:
    names: Sequence[str]

    def __post_init__(self) -> None:
        self.person = self.first(PLAYER) or self.first(NAME)
        self.teams, self.player_id = self.all(TEAM), self.first(_PLAYER_ID)

    def all(self, *roles: re.Pattern[str]) -> list[str]:
        return [name for name in self.names if any(plays(role, name) for role in roles)]

    def first(self, role: re.Pattern[str]) -> str | None:
        return next(iter(self.all(role)), None)

    def id_of(self, name: str) -> str | None:
        """The column that could hold the ids of the names in this one."""
        if plays(SEASON, name) or plays(POSITION, name):
            return None
        stem = _words(name).removesuffix("name").strip()
        by_stem = stem and self.first(re.compile(re.escape(stem) + " ?id"))
        personal = name == self.person or plays(NAME, name) or plays(LAST_NAME, name)
        column = by_stem or (personal and self.player_id) or (name == self.person and self.first(re.compile("id")))
        return column if column and column != name else None

    def watched(self, labels: Sequence[str], used: Sequence[str]) -> list[str]:
        """The columns in which a row would say that it is a total."""
        named = [name for name in (self.person, *self.teams, *labels) if name]
        if not self.person:
            named += self.all(YEAR) if labels else [*self.all(YEAR), self.names[0]]
            if self.names[0] in labels:  # a region's total may say so where its shops are named
                named += [name for name in self.names[1:2] if name not in used]
        return list(dict.fromkeys(named))
