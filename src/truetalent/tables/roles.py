"""What a column is for, as far as its name says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

PLAYER = re.compile(r"(player|batter|hitter|pitcher|goalie|goaltender|skater|passer|kicker|athlete)s?( ?name)?")
NAME = re.compile(r"(full ?)?name")
TEAM = re.compile(r"(tm|teams?|squad|club|franchise|school)( ?name)?( ?(id|code|abbr\w*))?")
LEAGUE = re.compile(r"(lg|league|comp|conf)( ?id)?")
YEAR = re.compile(r"(season|year|yr)( ?id)?")
SEASON = re.compile(rf"{YEAR.pattern}|(game )?date")
SPLIT = re.compile(r"(game |season )?type|split|phase|stage|(is )?(playoffs?|postseason)|week|round|game ?id")
AGE = re.compile(r"age")
RANK = re.compile(r"rk|rank|#|column 1")
GAMES = re.compile(r"gp?|games( ?played)?|matches( ?played)?|apps|appearances")
POSITION = re.compile(r"pos|position")
_PLAYER_ID = re.compile(r"9999|.* additional|idfg|(player|person|mlbam|bbref|fg|mlb|nba|nhl|espn|gsis) ?id")


def plays(role: re.Pattern[str], name: str) -> bool:
    return bool(role.fullmatch(_words(name)))


def _words(name: str) -> str:
    return " ".join(re.split(r"[-_.\s]+", name.lower())).strip()


@dataclass
class Roles:
    names: Sequence[str]

    def __post_init__(self) -> None:
        self._words = {name: _words(name) for name in self.names}
        self.person = self.first(PLAYER) or self.first(NAME)
        self.teams, self.player_id = self.all(TEAM), self.first(_PLAYER_ID)

    def all(self, *roles: re.Pattern[str]) -> list[str]:
        return [name for name, words in self._words.items() if any(role.fullmatch(words) for role in roles)]

    def first(self, role: re.Pattern[str]) -> str | None:
        return next(iter(self.all(role)), None)

    def id_of(self, name: str) -> str | None:
        """The column that could hold the ids of the names in this one."""
        if plays(SEASON, name) or plays(POSITION, name):
            return None
        stem = _words(name).removesuffix("name").strip()
        own = stem and self.first(re.compile(re.escape(stem) + " ?id"))
        found = own or (name == self.person and (self.player_id or self.first(re.compile("id"))))
        return found if found and found != name else None

    def watched(self, labels: Sequence[str]) -> list[str]:
        """The columns in which a row would say that it is a total."""
        named = [name for name in (self.person, *self.teams, *labels) if name]
        if not self.person:
            named += [*self.all(YEAR), *self.names[: not labels]]
        return list(dict.fromkeys(named))
