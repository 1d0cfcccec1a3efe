"""Simulate a design's league with NumPy alone, so that the truth owes nothing to the code under test."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit, logit

LINKS = {
    "binomial": (logit, expit),
    "poisson": (np.log, np.exp),
    "amount": (np.log, np.exp),
    "normal": (np.asarray, np.asarray),
}
AMOUNT_SIGMA = 0.8  # the sd of an amount's logarithm about its entity's
OPPONENTS = 12
FUTURES = 400  # simulated next samples for each entity, which give the true chance of passing a line


@dataclass(frozen=True)
class League:
    rows: pl.DataFrame  # entity, y and n, and what the design's structure needs
    coming: pl.DataFrame  # one later row for each entity, in order, with a line to pass
    talent: np.ndarray  # each entity's true rate in that row
    chance: np.ndarray  # its true chance of passing the line
    effect: np.ndarray  # its own effect, on the link scale
    slope: float  # of the entities' covariate x


def standard_talent(shape, count, rng):
    """Draws with mean 0 and, unless there is no spread, variance 1."""
    if shape == "skewed":
        return (rng.gamma(4, size=count) - 4) / 2
    if shape == "heavy":
        return rng.standard_t(5, count) / np.sqrt(5 / 3)
    if shape == "two kinds":
        return 0.8 * (rng.binomial(1, 0.2, count) - 0.2) / 0.4 + 0.6 * rng.normal(size=count)
    return np.zeros(count) if shape == "none" else rng.normal(size=count)


def typical_trials(design):
    """The trials at which a whole record has the design's reliability."""
    if design.luck == "binomial":
        luck_variance = 1 / (design.rate * (1 - design.rate))
    elif design.luck == "poisson":
        luck_variance = 1 / design.rate
    else:
        luck_variance = np.expm1(AMOUNT_SIGMA**2) if design.luck == "amount" else 1.0
    return design.reliability / (1 - design.reliability) * luck_variance / design.spread**2


def outcomes(design, rate, trials, rng):
    """A row's count, or its mean value. A swing moves the whole row's rate, and leaves its expectation alone."""
    swing = design.swing * design.spread
    if design.luck == "binomial":
        if swing:
            size = 1 / (swing**2 * design.rate * (1 - design.rate))
            rate = rng.beta(rate * size, (1 - rate) * size)
        return rng.binomial(trials.astype(int), rate)
    if design.luck == "poisson":
        if swing:
            rate = rng.gamma(1 / swing**2, rate * swing**2)
        return rng.poisson(rate * trials)
    if design.luck == "amount":
        return rng.lognormal(np.log(rate) - AMOUNT_SIGMA**2 / 2, AMOUNT_SIGMA)
    return rng.normal(rate, np.sqrt(1 / trials + swing**2))


def stopped_play(design, rate, trials, rng):
    """Outcomes and trials where each plays until a set count of events: for a binomial, of the rarer kind."""
    if design.luck == "poisson":
        events = np.maximum(np.round(trials * design.rate), 2)
        return events, rng.gamma(events, 1 / rate)
    ends_on_success = design.rate < 0.5
    events = np.maximum(np.round(trials * min(design.rate, 1 - design.rate)), 2)
    others = rng.negative_binomial(events, rate if ends_on_success else 1 - rate)
    return (events if ends_on_success else others), events + others


def context(design, x, rng):
    """The structure's columns, and what they add to the rate's link: entities by rows, with one coming row."""
    shape = (design.entities, design.rows + 1)
    entity, time = np.indices(shape)
    columns = {"entity": entity, "time": time, "x": np.broadcast_to(x[:, None], shape)}
    shift = np.zeros(shape)
    if design.structure in ("crossed", "opponents"):
        columns["opponent"] = rng.integers(OPPONENTS, size=shape)
        shift = rng.normal(0, 0.5 * design.spread, OPPONENTS)[columns["opponent"]]
    elif design.structure == "nested":
        regions = min(max(design.entities // 4, 2), 15)
        columns["region"] = entity % regions
        shift = rng.normal(0, 0.6 * design.spread, regions)[columns["region"]]
    elif design.structure == "slopes":
        columns["z"] = rng.normal(size=shape)
        shift = rng.normal(0, 0.6 * design.spread, (design.entities, 1)) * columns["z"]
    elif design.structure == "form":
        kept = 0.5 ** (3 / design.rows)
        shift = rng.normal(0, 0.7 * design.spread, shape)
        for step in range(1, shape[1]):
            shift[:, step] = kept * shift[:, step - 1] + np.sqrt(1 - kept**2) * shift[:, step]
    elif design.structure == "ageing":
        columns["age"] = rng.integers(19, 30, (design.entities, 1)) + time
        shift = -0.012 * design.spread * (columns["age"] - 27) ** 2
    return columns, shift


def lines(design, entity, y, trials, coming_trials, rng):
    """A line for each entity: an outcome at the observed rate of any one of them, so it adds nothing to the data."""
    is_count = design.luck in ("binomial", "poisson")
    observed = np.bincount(entity, y if is_count else y * trials) / np.bincount(entity, trials)
    rate = rng.choice(observed, design.entities)
    if is_count:
        rate = np.clip(rate, 1e-4, 1 - 1e-4 if design.luck == "binomial" else None)
    return outcomes(design, rate, np.full(design.entities, coming_trials), rng) + (0.5 if is_count else 0)


def simulate(design, rng):
    link, inverse_link = LINKS[design.luck]
    z = standard_talent(design.shape, design.entities, rng)
    x = np.arange(design.entities) % 2 - 0.5
    has_covariate = design.structure == "toward" or design.verb in ("fit", "sample")
    slope = design.spread if has_covariate else 0.0
    effect = design.spread * z
    columns, shift = context(design, x, rng)
    rate = inverse_link(link(design.rate) + (effect + slope * x)[:, None] + shift)

    favour = rng.normal(size=design.entities)
    if design.playing_time == "merit":
        favour = 0.6 * np.clip(z, -2.5, 2.5) + 0.8 * favour
    a_row = typical_trials(design) / design.rows
    trials = a_row * np.exp(design.imbalance * np.clip(favour, -3, 3))[:, None] * np.ones(design.rows)
    if design.rows > 1:
        trials *= rng.uniform(0.5, 1.5, trials.shape)
    if design.luck in ("binomial", "amount"):
        trials, a_row = np.maximum(np.round(trials), 1), max(round(a_row), 1)

    past = {name: values[:, :-1].ravel() for name, values in columns.items()}
    past_rate, trials = rate[:, :-1].ravel(), trials.ravel()
    if design.luck == "amount":
        each = np.repeat(np.arange(len(trials)), trials.astype(int))
        past = {name: values[each] for name, values in past.items()}
        past_rate, trials, a_row = past_rate[each], np.ones(len(each)), 1
    if design.playing_time == "stopping":
        y, trials = stopped_play(design, past_rate, trials, rng)
    else:
        y = outcomes(design, past_rate, trials, rng)

    talent = rate[:, -1]
    future_rate = np.repeat(talent[:, None], FUTURES, axis=1)
    futures = outcomes(design, future_rate, np.full(future_rate.shape, a_row), rng)
    line = lines(design, past["entity"], y, trials, a_row, rng)
    coming = {name: values[:, -1] for name, values in columns.items()}
    return League(
        rows=pl.DataFrame(past | {"y": y, "n": trials}),
        coming=pl.DataFrame(coming | {"n": np.full(design.entities, a_row), "line": line}),
        talent=talent,
        chance=(futures > line[:, None]).mean(axis=1),
        effect=effect,
        slope=slope,
    )
