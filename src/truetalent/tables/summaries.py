"""League averages and totals. The numbers must prove a plain Total or Average, since a shop may be called that."""

from collections.abc import Sequence

import numpy as np

from truetalent.arrays import Bools, Floats, Ints

# Labels that can mean nothing else, and those that may.
CERTAIN = (
    r"(?i)^((league|lg|mlb|nba|nhl|nfl|team|squad|opponent|opp|(non-)?pitcher)\.? ?(average|avg\.?|totals?)( per .*)?"
    r"|grand totals?|(162|82|17) game avg\.?|avg (team|tm/g)|rank in [0-9]+ .*teams|[0-9]+ (yrs?|seasons))$"
    r"|^\w+ \([0-9]+ (yrs?|seasons?)\)$"
)
AVERAGE = r"(?i)^(averages?|avg\.?|mean|league|overall|all)\W*$"
POSSIBLE = (
    r"(?i)^(totals?|sum|all|overall|career|team|league|mlb|averages?|avg\.?|mean)\W*$|^(sub-?)?totals?\b|\btotals?$"
)
SUMMARY_WORDS = ["league average", "league avg", "league total", "league totals", "team total", "team totals"]
SUMMARY_WORDS += ["LgAvg", "LgAvg per 600 PA", "grand total", "total", "totals", "average", "overall", "all", "career"]


def adds_up(measures: Floats, rows: Ints, ordinary: Bools, groupings: Sequence[Ints], averaged: Bools) -> Bools:
    """Which of `rows` are the sum, or where `averaged` allows it the mean, of ordinary rows.

    Those may be all of them, the run just above or below, or the ones that share a value of some grouping.
    """
    starts = ordinary & ~np.r_[False, ordinary[:-1]]
    run = np.cumsum(starts)
    pairs = [(np.zeros_like(run), 0), (run, 0), (run, 1), *((grouping, 0) for grouping in groupings)]
    own, others = measures[rows], measures[ordinary]
    found = np.zeros(len(rows), bool)
    for grouping, ahead in pairs:
        group, wanted = grouping[ordinary], grouping[rows] + ahead

        def total(values: Floats | Bools, group: Ints = group, wanted: Ints = wanted) -> Floats:
            return np.stack([np.bincount(group, x, wanted.max() + 1)[wanted] for x in values.T], 1)

        filled = np.nan_to_num(others)
        sums, nonzero = total(filled), total(filled != 0)
        added = (abs(sums - own) <= 1e-9 * abs(own)) & (nonzero > 1)
        telling = (added.sum(1) > 1) | (added & ((nonzero > 2) | (own >= 30))).any(1)
        # A count that is neither the sum nor small enough to be an average speaks against.
        largest = np.sqrt(total(filled**2))
        found |= telling & (added.sum(1) >= (~added & (own % 1 == 0) & (own > largest)).sum(1))
        if averaged.any():
            count = np.maximum(total(~np.isnan(others)), 1)
            spread = np.sqrt(np.maximum(total(filled**2) / count - (sums / count) ** 2, 0))
            near = abs(own - sums / count) <= np.maximum(0.1 * spread, 0.5 * ((own % 1 == 0) & (spread > 1)))
            compared = ~np.isnan(own) & (spread > 0) & (count > 2)
            found |= averaged & compared.any(1) & (3 * (near & compared).sum(1) >= 2 * compared.sum(1))
    return found
