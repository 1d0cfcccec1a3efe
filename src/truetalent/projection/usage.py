"""Each entity's playing time and records season by season, and the features from which its next season is forecast."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from truetalent.arrays import Bools, Floats, Ints
from truetalent.numerics.codes import positions_in, run_starts
from truetalent.projection.panel import Panel, PanelRows, time_ranges

LAGS = 4  # seasons that a forecast looks back on
_BUSIEST = 0.15  # the share of a usual season's entities whose mean amount measures a season's length
_RECENT = 7  # seasons, whose median length is the usual one
_SHORT = 0.93  # of the usual length, below which a season was cut short or is still under way
_SPREADING = 1.1  # how much longer than its busiest suggest a season's total may show it to be, as work is shared out
_FEWEST_PAIRS = 3  # of full seasons in a row, to show how much of a league's total goes to those who return
_LATE = 0.3  # the share of a season's playing time that counts as its end
_FADE = 0.6  # what is left of a record after a season
_OFF_SEASON = 0.1  # of a period: the shortest gap in the calendar that is taken for a break between seasons
_MOST_LEVELS = 20  # of a label; one with more is left to the other features
_SHARE_KNOTS = (0.05, 0.2, 0.5, 0.85)
_TINY = 1e-300


class Seasons:
    """Numbers the seasons from 0, counting any that were not played. Without labels, the off-season parts them."""

    def __init__(self, rows: PanelRows, params: Mapping[str, float]) -> None:
        self.period, time = params["period"], rows["time"]
        if "season" in rows:
            starts = np.unique(time_ranges(rows["season"], time)[0])
            self._starts = starts[np.isfinite(starts)]
        else:
            phases = np.unique((time - time.max()) % self.period)
            gaps = np.diff(phases, append=self.period)
            turn = phases[gaps.argmax()] + gaps.max() / 2 if gaps.max() >= _OFF_SEASON * self.period else gaps[0] / 2
            first = time.max() + turn - self.period * np.ceil((time.max() + turn - time.min()) / self.period)
            self._starts = first + self.period * np.unique((time - first) // self.period)
        strides = np.maximum(np.round(np.diff(self._starts) / self.period), 1)
        self._numbers = np.append(0, np.cumsum(strides)).astype(np.intp)
        self.last = int(self._numbers[-1])
        self._opened = float(time[self.of(rows) == self.last].min())

    def of(self, rows: PanelRows) -> Ints:
        time = time_ranges(rows["season"], rows["time"])[0][rows["season"]] if "season" in rows else rows["time"]
        return self._numbers[np.maximum(np.searchsorted(self._starts, time, "right") - 1, 0)]

    def ahead(self, at: float) -> int:
        """How many seasons after the last the coming one is: the next, unless `at` is later still."""
        return max(int((at - self._opened) / self.period + _OFF_SEASON), 1)


class Usage:
    """`panel` has each played row's playing time as `amount`. `records` are statistics' rows, with the same entities.

    A line is one entity's season. Its share is its amount over the season's length, so short seasons compare with full.
    """

    def __init__(self, panel: Panel, records: Sequence[PanelRows], params: Mapping[str, float]) -> None:
        self.panel, self.params = panel.take(panel.rows["amount"] > 0), params
        rows, self._records = self.panel.rows, records
        self.seasons = Seasons(rows, params)
        self._season_of, self._stride = self.seasons.of(rows), self.seasons.last + 2 * LAGS + 1
        self._keys, self._line = np.unique(rows["entity"] * self._stride + self._season_of, return_inverse=True)
        self.entity, self.season = np.divmod(self._keys, self._stride)
        self.amount: Floats = np.bincount(self._line, rows["amount"]).astype(np.float64)
        self.lengths = self._lengths(self.amount)
        self.share = self.amount / self.lengths[self.season]

    def _lengths(self, amounts: Floats) -> Floats:
        """By season, the mean amount of the busiest; 0 where none was played."""
        counts = np.bincount(self.season)
        busiest = max(round(_BUSIEST * float(np.median(counts[counts > 0]))), 1)
        order = np.lexsort((-amounts, self.season))
        top = order[np.arange(len(order)) - (np.cumsum(counts) - counts)[self.season[order]] < busiest]
        return np.bincount(self.season[top], amounts[top]) / np.clip(counts, 1, busiest)

    @cached_property
    def completeness(self) -> Floats:
        """Each season's length over that of its neighbours: 1 unless it was cut short, or is still under way."""
        lengths = _against_neighbours(self.lengths)
        shares = np.clip(_against_neighbours(self._totals), lengths, _SPREADING * lengths)
        return np.where(shares < _SHORT, shares, 1.0)

    @cached_property
    def _totals(self) -> Floats:
        return np.bincount(self.season, self.amount).astype(np.float64)

    def returning_total(self) -> tuple[float, float] | None:
        """What those already seen should have between them next season, and the sd of its log; None if too few show.

        It is the share of one full season's total that they have had of late in the next.
        """
        full = np.flatnonzero(self.completeness == 1)
        later = full[1:][np.diff(full) == 1][-_RECENT:]
        returning = np.bincount(self.season, self.amount * (np.diff(self.entity, prepend=-1) == 0))
        if len(later) < _FEWEST_PAIRS or not returning[later].all():
            return None
        kept, growth = (np.log(x[later] / self._totals[later - 1]) for x in (returning, self._totals))
        usual = np.median(kept) + np.median(growth) * (self.seasons.last - full[-1])
        return float(self._totals[full[-1]] * np.exp(usual)), float(kept.std(ddof=1))

    @cached_property
    def usual_length(self) -> float:
        """The median of the last three full seasons."""
        return float(np.median(self.lengths[self.completeness == 1][-3:]))

    @cached_property
    def most(self) -> tuple[float, float]:
        """The largest share in a recent full season, and the largest amount."""
        full = self.completeness[self.season] == 1
        recent = full & (self.season > self.season[full].max() - 2 * _RECENT)
        return float(self.share[recent].max()), float(self.amount[recent].max())

    def line(self, entity: Ints, season: Ints | int) -> Ints:
        """Each one's line in that season, or -1."""
        return np.where(np.asarray(season) < 0, -1, positions_in(self._keys, entity * self._stride + season))

    def latest(self, entity: Ints, season: Ints | int) -> Ints:
        """Each one's last line up to that season, or -1."""
        line = np.searchsorted(self._keys, entity * self._stride + season, "right") - 1
        return np.where((line >= 0) & (self.entity[line] == entity), line, -1)

    def cases(self) -> tuple[Ints, Ints]:
        """Every entity and season from which there is something to look back on."""
        entity, season = np.divmod(np.unique(self._keys[:, None] + np.arange(LAGS - 1)), self._stride)
        return entity[season <= self.seasons.last], season[season <= self.seasons.last]

    def features(self, entity: Ints, season: Ints, ceiling: float) -> dict[str, Floats]:
        """What was known of each at the end of that season. Every one must have played by then."""
        # Before the rows begin, or in a season that nobody played, each is taken to have done as in the nearest.
        played = np.flatnonzero(self.lengths)
        place = np.searchsorted(played, season, "right") - 1
        lines = np.array([self.line(entity, played[np.maximum(place - lag, 0)]) for lag in range(LAGS)])
        shares, latest = np.append(self.share, 0)[lines], self.latest(entity, season)
        now, before, earlier = bounded = np.minimum(shares[:3], 1.25)
        away = np.minimum(season - self.season[latest], 2)
        firsts = run_starts(self.entity)
        first = firsts[np.searchsorted(firsts, latest, "right") - 1]
        debut = self.season[first]
        new = (debut > 0) / (1 + season - debut)
        own = special.logit(np.clip(self.share[latest] / ceiling, 0.02 / ceiling, 0.9)) - special.logit(0.4 / ceiling)
        found: dict[str, Any] = {
            "level": own,
            "away": (away > 0) * 1.0,
            "long away": (away > 1) * 1.0,
            "away level": (away > 0) * own,
        }
        found |= {f"share {lag}": share for lag, share in enumerate(np.minimum(shares, 1.25))}
        found |= {f"share over {knot}": np.maximum(now - knot, 0) for knot in _SHARE_KNOTS}
        found |= {"none before": (before == 0) * 1.0, "fall": np.maximum(before - now, 0), "both": now * before}
        found |= {"best": bounded.max(axis=0), "steady": now * earlier, "new": new, "new share": new * now}
        found["founder"] = (debut == 0) / (1 + season)
        level = (2 * now + before + earlier) / 4
        slopes = self._ages(latest, season) | self._games(lines[0], now) | self._terms(latest) | self._rates(lines)
        return found | slopes | {f"{name} by share": x * (level - 0.4) for name, x in slopes.items()}

    def _last(self, column: str) -> Floats:
        """Each line's value in its last row."""
        values, order = np.empty(len(self._keys)), self._by_time
        values[self._line[order]] = self.panel.rows[column][order]
        return values

    @cached_property
    def _by_time(self) -> Ints:
        return np.argsort(self.panel.rows["time"], kind="stable")

    def _ages(self, latest: Ints, season: Ints) -> dict[str, Floats]:
        if "age" not in self.panel.rows:
            return {}
        params = self.params
        age = self._last("age")[latest] + (season - self.season[latest]) * params["period"] * params["age_pace"]
        low, high = params["age_low"], params["age_high"]
        age = 5 * (np.clip(age, low, high) - low) / ((high - low) or 1) - 2  # about in sds from the mean
        return {"age": age, "young": np.minimum(age + 0.5, 0), "old": np.maximum(age - 0.75, 0)}

    def _games(self, line: Ints, share: Floats) -> dict[str, Floats]:
        """What game logs add: the share of games played, and of the season's last stretch."""
        games = np.bincount(self._line).astype(np.float64)
        if np.median(games) < 2:
            return {}
        amount, order = self.panel.rows["amount"], np.lexsort((self.panel.rows["time"], self._season_of))
        totals = np.bincount(self._season_of, amount)
        left = np.cumsum(totals)[self._season_of[order]] - np.cumsum(amount[order])
        late = order[left < _LATE * totals[self._season_of[order]]]
        parts: dict[str, Any] = {"games": games, "late": np.bincount(self._line[late], amount[late], len(games))}
        shares = {name: x / (self._lengths(x)[self.season] + _TINY) for name, x in parts.items()}
        return {name: 3 * (np.minimum(np.append(x, 0)[line], 1.25) - share) for name, x in shares.items()}

    def _terms(self, latest: Ints) -> dict[str, Floats]:
        found: dict[str, Floats] = {}
        for term in self.panel.terms("toward"):
            x = self._last(term.column)[latest]
            if levels := self.panel.levels.get(term.column):
                found |= {f"{term.text}: {name}": (x == code) * 1.0 for code, name in enumerate(levels[:_MOST_LEVELS])}
            elif f"{term.name}_sd" in self.params:
                low, high, mean, sd = (self.params[f"{term.name}_{what}"] for what in ("low", "high", "mean", "sd"))
                found[f"term {term.text}"] = (np.clip(x, low, high) - mean) / sd
        return found

    def _rates(self, lines: Ints) -> dict[str, Floats]:
        """Each statistic's regressed distance from its league, in its own sds: last season, and fading over several."""
        found = {}
        for i, (excess, n, ballast, sd) in enumerate(self._excesses):
            for name, weights in (("last", 0.0 ** np.arange(LAGS)), ("usual", _FADE ** np.arange(LAGS))):
                found[f"{name} rate {i}"] = np.clip(
                    weights @ excess[lines] / (weights @ n[lines] + ballast) / sd, -3, 3
                )
        return found

    @cached_property
    def _excesses(self) -> list[tuple[Floats, Floats, float, float]]:
        """For each statistic, by line: what it made above the league, and its trials. Then a ballast and an sd."""
        found = []
        for rows in self._records:
            y, n = (self.by_line(rows, name) for name in ("y", "n"))
            league = np.bincount(self.season, y) / (np.bincount(self.season, n) + _TINY)
            excess, ballast = y - n * league[self.season], float(n.mean()) / 2 + _TINY
            sd = float(np.sqrt(np.mean((excess / (n + ballast)) ** 2))) + _TINY
            found.append((np.append(excess, 0), np.append(n, 0), ballast, sd))
        return found

    def by_line(self, rows: PanelRows, column: str) -> Floats:
        """A statistic's column, added up for each line."""
        line = self.line(rows["entity"], self.seasons.of(rows))
        used: Bools = line >= 0
        return np.bincount(line[used], rows[column][used], len(self._keys)).astype(np.float64)


def _against_neighbours(sizes: Floats) -> Floats:
    """Each season's size over the median of the played seasons around it."""
    played, ratios = np.flatnonzero(sizes), np.zeros(len(sizes))
    for i, season in enumerate(played):
        start = np.clip(i - _RECENT // 2, 0, max(len(played) - _RECENT, 0))
        near = np.sort(sizes[played[start : start + _RECENT]])
        ratios[season] = sizes[season] / near[len(near) // 2]
    return ratios
