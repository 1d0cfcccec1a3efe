"""What publishers call their totals and averages. Few of these words prove anything: a shop may be called Total."""

import re

import polars as pl

from truetalent.arrays import Bools

_WHOSE = r"(major )?league|lg|mlb|nba|nhl|nfl|al|nl|conference|team|squad|opponents?|opp|(non-)?pitcher"
CERTAIN = (
    rf"({_WHOSE})\.? ?(averages?|avg\.?|totals?)( per .*)?|grand totals?|(162|82|17) game avg\.?|avg (team|tm/g)"
    r"|average per [0-9]+ \w+|rank in [0-9]+ .*teams"
)
GRAND = r"grand totals?"
AVERAGE = r"averages?|avg\.?|mean|league|overall|\(?all"
TOTAL = (
    r"(sub-?)?tota(ls?|al|le)( g[eé]n[eé]ral|:.*| for .+)?|(.*[ (:-])?(sub)?totals?|sum(me)?|(ins)?gesamt"
    r"|(gesamt)?ergebnis|zusammen|ensemble|career|combined|world|overall|\(?all"
)
PHRASE = r"(sub-?)?totals?[ (:,/-].*|(all|sum of) .+|[0-9]+ players|team|mlb|league"  # Total (30), but also Total Wine
COUNTED_TEAMS = r"[2-9](tm| tms| teams| clubs| squads)|[12][-0-9]{3,8} totals?"
TEAMS = rf"{COUNTED_TEAMS}|tot|- - -|---|multi|multiple"  # a traded player's, though TOT is also Tottenham
OPPONENTS = r"opponents?|opp\.?( stats)?"  # beside a total
_CAREER = r"career|(.+ \()?[0-9]+ (yrs?|seasons?)"  # among years; elsewhere 2 yrs is a loan's term
_YEAR = r"^\*?(18|19|20)[0-9]{2}([-–/][0-9]+)?\W*$"
_ADDED = r"(sub[- ]?)?tota(ls?|al|le)|sum(me)?|(ins)?gesamt|(gesamt)?ergebnis|zusammen|combined|overall|all"
_BEFORE, _AFTER = rf"({_ADDED})( for| of)?[ (:,/–-]+", rf"[ (:,/–-]+({_ADDED})"
NAMING = rf"{_BEFORE}.+|.+{_AFTER}"  # Total North or North Total, if some other row is called North
ANY = "|".join([CERTAIN, AVERAGE, TOTAL, PHRASE, _CAREER, OPPONENTS])


def whole_label(*patterns: str) -> str:
    return rf"(?i)^\s*({'|'.join(patterns)})\W*$"


def says(labels: pl.Series, *patterns: str) -> Bools:
    return labels.str.contains(whole_label(*patterns)).fill_null(False).to_numpy()


def bare(label: object) -> str:
    """Without case or the marks at its ends, so that Korea (South) can be known in Total (Korea (South))."""
    return "" if label is None else str(label).lower().strip(" ():,./–-")


def subjects(label: str) -> list[str]:
    """What a label may be the total of, read as North Total and as Total North. All Saints Total may be either."""
    readings = re.match(rf"(?i)(?P<subject>.+?){_AFTER}\W*$", label), re.match(rf"(?i){_BEFORE}(?P<subject>.+)", label)
    return [subject for reading in readings if reading and (subject := bare(reading["subject"]))]


def career_lines(labels: pl.Series) -> Bools:
    """In a column of years, the rows such as Career and BOS (2 Yrs), and those under them that have no year."""
    return says(labels.fill_null(strategy="forward"), _CAREER) & labels.str.contains(_YEAR).any()
