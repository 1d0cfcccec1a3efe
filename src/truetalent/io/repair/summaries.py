"""League averages and totals. The numbers must prove a plain Total or Average, since a shop may be called that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Bools, Floats, Ints
from truetalent.io.cells.labels import row_codes

_WHOSE = r"(major )?league|lg|mlb|nba|nhl|nfl|al|nl|conference|team|squad|opponents?|opp|(non-)?pitcher"
_CERTAIN = (
    rf"({_WHOSE})\.? ?(averages?|avg\.?|totals?)( per .*)?|grand totals?|(162|82|17) game avg\.?|avg (team|tm/g)"
    r"|average per [0-9]+ \w+|rank in [0-9]+ .*teams"
)
_AVERAGE = r"averages?|avg\.?|mean|league|overall|\(?all"
_TOTAL = r"(sub-?)?tota(ls?|al|le)( g[eé]n[eé]ral)?|sum(me)?|gesamt|(gesamt)?ergebnis|career|combined|team|mlb"
_PHRASE = r"(sub-?)?totals?\b.*|.*\btotals?|(all|sum of) .+|[0-9]+ players"  # Total (30), but also Total Wine
_CAREER = r"career|(.+ \()?[0-9]+ (yrs?|seasons?)"  # among years; elsewhere 2 yrs is a loan's term
_OPPONENTS = r"opponents?|opp\.?( stats)?"  # beside a total

CERTAIN = rf"(?i)^({_CERTAIN})\W*$"
SUMMARY = rf"(?i)^\s*({'|'.join([_CERTAIN, _AVERAGE, _TOTAL, _PHRASE, _CAREER, _OPPONENTS])})\W*$"
NO_NAME = "no name"
_YEAR = r"^\*?(18|19|20)[0-9]{2}([-–/][0-9]+)?\W*$"

_MOSTLY = 0.8  # of the rows that have one label, the share that must be proved for all of them to be totals
_TELLING_SUM = 30  # a smaller total of one column is too easily met by chance
_TELLING_MEAN = 10  # rows, for an average inside the table to be believed without another like it
_NEAR_MEAN = 0.1  # sds by which a rate may miss the plain mean, since it may be a weighted one


def says(labels: pl.Series, *patterns: str) -> Bools:
    return labels.str.contains(rf"(?i)^({'|'.join(patterns)})\W*$").fill_null(False).to_numpy()


def career_lines(labels: pl.Series) -> Bools:
    """In a column of years, the rows such as Career and BOS (2 Yrs), and those under them that have no year."""
    return says(labels.fill_null(strategy="forward"), _CAREER) & labels.str.contains(_YEAR).any()


class SummaryEvidence(NamedTuple):
    measures: Floats  # rows by numeric columns
    ordinary: Bools  # the rows that a summary could be made of
    groupings: Sequence[Ints]  # by season, by team and so on


def are_summaries(rows: Ints, labels: pl.Series, careers: Bools, evidence: SummaryEvidence) -> Bools:
    """Which of the rows, whose labels suggest it, are totals or averages of others."""
    summary = says(labels, _CERTAIN) | careers
    if not summary.all() and evidence.measures.size:
        proved = _proved(rows, labels, evidence)
        # One of a shop's many rows may add up by chance, so a label's rows stand or fall together.
        label = row_codes([labels], len(rows))
        mostly = np.bincount(label, proved) >= _MOSTLY * np.bincount(label)
        summary |= np.where(labels == NO_NAME, proved, mostly[label])
    return summary | (summary.any() & says(labels, _OPPONENTS))


def _proved(rows: Ints, labels: pl.Series, evidence: SummaryEvidence) -> Bools:
    """Whether each is the sum or the mean of all ordinary rows, of the run just above or below it, or of those that
    share its value of some grouping. Two or three rows may add up by chance, so they need support: another total
    of the same kind, or a plain word at the table's end."""
    ordinary = evidence.ordinary
    run = np.cumsum(ordinary & ~np.r_[False, ordinary[:-1]])
    everything = np.zeros_like(run)
    plain, averaged = says(labels, _TOTAL, _AVERAGE, NO_NAME), says(labels, _AVERAGE)
    outside = (run[rows] == 0) | (rows > np.flatnonzero(ordinary).max(initial=0))
    summary = np.zeros(len(rows), bool)
    for grouping, ahead in [(everything, 0), (run, 0), (run, 1), *((grouping, 0) for grouping in evidence.groupings)]:
        parts = _Parts.of(evidence.measures[ordinary], grouping[ordinary], grouping[rows] + ahead)
        given = evidence.measures[rows]
        added = parts.add_up_to(given)
        copied = (parts.height == 1) & np.all((parts.sums == given) | (given % 1 != 0), 1)
        supported = (added | copied).sum() > 1
        whole = plain & outside & (grouping is not run)
        summary |= added & (supported | whole | (parts.height > (3 if grouping is run else 2)))
        summary |= copied & added.any()
        means = averaged & parts.average_to(given)
        summary |= means & (outside | (means.sum() > 1) | (parts.height >= _TELLING_MEAN))
    return summary


class _Parts(NamedTuple):
    """Of the rows that each candidate might stand for, column by column."""

    height: Floats
    filled: Floats
    nonzero: Floats
    sums: Floats
    squares: Floats

    @classmethod
    def of(cls, measures: Floats, group: Ints, wanted: Ints) -> "_Parts":
        def total(values: Floats | Bools) -> Floats:
            return np.stack([np.bincount(group, x, wanted.max() + 1)[wanted] for x in values.T], 1)

        x, filled = np.nan_to_num(measures), total(~np.isnan(measures))
        return cls(filled.max(1), filled, total(x != 0), total(x), total(x * x))

    def add_up_to(self, given: Floats) -> Bools:
        """Whether enough of each candidate's columns are the sums of its parts."""
        added = (abs(self.sums - given) <= 1e-9 * abs(given)) & (given != 0) & (self.height > 1)[:, None]
        spread = added & (self.nonzero > 1)
        missed = ~added & (given % 1 == 0) & (self.sums != given)
        # One column is enough if it is the only count, or if many rows go into it.
        alone = np.where(
            missed.any(1, keepdims=True),
            (self.nonzero > 4) & (given >= _TELLING_SUM),
            (self.nonzero > 2) | (given >= _TELLING_SUM),
        )
        telling = (spread.sum(1) > 1) | (spread & alone).any(1)
        # A count that is neither the sum nor small enough to be an average speaks against.
        against = missed & (given > np.sqrt(self.squares))
        return telling & (added.sum(1) >= against.sum(1))  # type: ignore[no-any-return]

    def average_to(self, given: Floats) -> Bools:
        """Whether two thirds of each candidate's columns are near the means of its parts."""
        mean = self.sums / np.maximum(self.filled, 1)
        sd = np.sqrt(np.maximum(self.squares / np.maximum(self.filled, 1) - mean**2, 0))
        near = abs(given - mean) <= np.where(given % 1 == 0, 0.5 * (sd > 1) + 1e-9, _NEAR_MEAN * sd)  # whole: rounded
        compared = ~np.isnan(given) & (sd > 0) & (self.filled > 2)
        return compared.any(1) & (3 * (near & compared).sum(1) >= 2 * compared.sum(1))  # type: ignore[no-any-return]
