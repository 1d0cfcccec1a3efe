"""Score a design over many leagues: coverage, bias and the calibration of odds, each with its sampling error."""

import warnings
import zlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

import truetalent as tt

from .designs import Design
from .leagues import simulate
from .verbs import ASK, holds

LEAST_COVERAGE = 0.92
MOST_COVERAGE = 0.985  # held only where there is real spread among MANY_ENTITIES or more
MANY_ENTITIES = 30
MOST_BIAS = 0.25  # in sds of the stated interval; this much costs a 95% interval under one point of coverage
MOST_ODDS_GAP = 0.03  # between the stated and the true chance, within a band of stated chances
# A shortfall counts if it is this many standard errors past its limit.
STANDARD_ERRORS = 2
COVERAGES = ("all", "top tenth", "largest", "effects", "slope", "spread")
ODDS_BANDS = (0.1, 0.35, 0.65, 0.9)
# Leagues are simulated until they hold about this many entities, within these least and greatest counts.
LEAGUES = {"regress": (6000, 12, 200), "project": (2000, 10, 40), "fit": (2000, 40, 120), "sample": (600, 20, 40)}


@dataclass(frozen=True)
class Estimate:
    value: float
    se: float

    def below(self, limit):
        return self.value + STANDARD_ERRORS * self.se < limit

    def above(self, limit):
        return self.value - STANDARD_ERRORS * self.se > limit

    def beyond(self, limit):
        return self.above(limit) or self.below(-limit)


@dataclass(frozen=True)
class Score:
    design: Design
    leagues: int
    measures: dict  # an Estimate for each of COVERAGES that the verb has, for "bias", and for each band of odds
    refusals: list

    @property
    def odds(self):
        """The band of odds whose gap is surest."""
        bands = [found for name, found in self.measures.items() if name.startswith("odds")]
        return max(bands, key=lambda found: abs(found.value) - STANDARD_ERRORS * found.se)

    @property
    def faults(self):
        if self.refusals:
            return [f"{len(self.refusals)} of {self.leagues} leagues were refused: {self.refusals[0]}"]
        faults = [
            f"{name} covers {found.value:.1%}"
            for name, found in self.measures.items()
            if name in COVERAGES and found.below(LEAST_COVERAGE)
        ]
        faults += [f"{name} has blank answers" for name, found in self.measures.items() if np.isnan(found.value)]
        has_spread = self.design.shape != "none" and self.design.entities >= MANY_ENTITIES
        if has_spread and self.measures["all"].above(MOST_COVERAGE):
            faults.append(f"all covers {self.measures['all'].value:.1%}")
        if self.measures["bias"].beyond(MOST_BIAS):
            faults.append(f"the bias is {self.measures['bias'].value:+.2f} sd")
        if self.odds.beyond(MOST_ODDS_GAP):
            faults.append(f"odds are off by {self.odds.value:+.3f}")
        return faults


def measure(league, answer):
    """The values whose means are a league's measures."""
    covered = holds(answer.low, answer.high, league.talent)
    tenth = max(len(covered) // 10, 1)
    trials = np.bincount(league.rows["entity"], league.rows["n"])
    widths = answer.high - answer.low
    stated_sd = np.sqrt(np.mean(widths[~np.isposinf(widths)] ** 2)) / 3.92 if np.isfinite(widths).any() else np.inf
    values = {
        "all": covered,
        "top tenth": covered[np.argsort(answer.estimate)[-tenth:]],
        "largest": covered[np.argsort(trials)[-tenth:]],
        "bias": (answer.estimate - league.talent) / stated_sd,
    }
    band = np.digitize(answer.over, ODDS_BANDS)
    for number in range(len(ODDS_BANDS) + 1):
        values[f"odds {number}"] = (answer.over - league.chance)[band == number]
    return values | answer.also_covered


def pooled_mean(by_league, is_coverage):
    """A ratio estimate whose error takes leagues as the independent units, since a league's entities share one fit."""
    sums, counts = (np.array([function(values) for values in by_league], float) for function in (np.sum, len))
    mean = sums.sum() / counts.sum()
    leagues = np.count_nonzero(counts)
    if leagues < 2:
        return Estimate(mean, np.inf)
    variance = np.sum((sums - mean * counts) ** 2) / counts.sum() ** 2 * leagues / (leagues - 1)
    if is_coverage:
        variance = max(variance, 0.95 * 0.05 / counts.sum())  # a few leagues can agree by chance
    return Estimate(mean, np.sqrt(variance))


def score(design, effort=1.0, seed=0):
    entities, least, most = LEAGUES[design.verb]
    leagues = max(round(effort * np.clip(entities / design.entities, least, most)), 3)
    found, refusals = defaultdict(list), []
    for number in range(leagues):
        league = simulate(design, np.random.default_rng([seed, zlib.crc32(design.name.encode()), number]))
        try:
            with warnings.catch_warnings(action="ignore", category=tt.PredictionWarning):
                answer = ASK[design.verb](design, league)
        except tt.Error as error:
            refusals.append(str(error))
            continue
        for name, values in measure(league, answer).items():
            found[name].append(values)
    measures = {name: pooled_mean(each, name in COVERAGES) for name, each in found.items() if any(map(len, each))}
    return Score(design, leagues, measures, refusals)
