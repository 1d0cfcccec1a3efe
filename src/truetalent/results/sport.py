"""Whether a result is of a sport. Only then does it speak of a league, or of playing time."""

import re
from collections.abc import Sequence

PLAYERS = "player|team|batter|hitter|pitcher|shooter|kicker|goalie|club|squad|franchise|skater|passer|athlete"
_SPORT = re.compile(rf"(?i)(?<![a-z])({PLAYERS}|tm)(s|id|name)?(?![a-z])")


def is_sport(entity: Sequence[str]) -> bool:
    """From the names of the entity's columns."""
    return any(map(_SPORT.search, entity))
