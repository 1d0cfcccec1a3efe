"""`simulate`: draw talent from a chosen shape, let it drift as an AR(1) series, and add each period's luck."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from truetalent.api.options import call_of, check_whole
from truetalent.arrays import Floats
from truetalent.errors import Error, unknown
from truetalent.language.distributions.base import evaluator_for
from truetalent.language.distributions.conjugate import ConjugateFamily, conjugate_family
from truetalent.language.graph import COLUMN, constant, leaf
from truetalent.numerics.quadrature import normal_trapezoid
from truetalent.results.arguments import checked
from truetalent.results.simulation import Simulation

MAX_ROWS = 50_000_000
MAX_COUNT = 1e15  # beyond this, floats no longer hold every whole number
_NO_SPREAD = 1e-9  # an sd of talent this small beside its mean is lost in the link's rounding
_SHAPE_RULE = (801, 8.0)  # points and reach in sds: fine enough for the step between two groups
_MAX_ITERATIONS = 500
_SD_TOLERANCE, _MEAN_TOLERANCE = 1e-6, 1e-5  # in sds of talent: below the sampling error of the largest league

# Each bends a standard normal score, so that any shape can drift in the same way.
SHAPES: dict[str, Callable[[Floats], Any]] = {
    "normal": lambda z: z,
    "heavy": lambda z: z * np.sqrt(np.abs(z)),
    "skewed": lambda z: np.logaddexp(0, 2 * z),
    "two-groups": lambda z: np.tanh(12 * (z - 0.67)) + 0.3 * z,
}


@checked
def simulate(
    entities: int = 300,
    trials: float | Sequence[float] | None = None,
    mean: float = 0.36,
    talent_sd: float = 0.025,
    *,
    luck: str = "binomial",
    exposure: float | Sequence[float] | None = None,
    weight: float | Sequence[float] | None = None,
    luck_sd: float | None = None,
    trials_sd: float = 0.0,
    periods: int = 1,
    drift: float = 0.0,
    shape: str = "normal",
    seed: int = 0,
) -> Simulation:
    """Play a league whose talent is known, to see what luck does to its table.

    >>> league = simulate(entities=300, trials=150, mean=0.36, talent_sd=0.025)
    >>> league.top["observed"] > league.top["talent"]
    True

    entities   how many players or teams
    trials     in each period (150 unless given): one number, or one for each entity; `exposure` or `weight` says
               the same for the other kinds of luck
    mean       of talent
    talent_sd  of talent, on the same scale
    luck       "binomial", "poisson", "normal", or "gamma" for skewed amounts whose luck grows with their size
    luck_sd    for normal or gamma luck, its sd in one unit of weight
    trials_sd  makes entities' trials unequal: log-normal with this sd, and unrelated to talent
    periods    rows for each entity
    drift      the sd of talent's change from one period to the next; the league's spread stays the same
    shape      of talent, on the log-odds scale for binomial luck and the log scale for Poisson or gamma: "normal",
               "heavy" (more stars and duds), "skewed" (a long upper tail) or "two-groups" (a quarter stand apart)
    """
    call = call_of(simulate, locals())
    family = conjugate_family(luck)
    entities, periods = check_whole("entities", entities), check_whole("periods", periods)
    if entities * periods > MAX_ROWS:
        raise Error(f"That is {entities * periods:,} rows, and the limit is {MAX_ROWS:,}. Ask for fewer.")
    _check_talent(family, mean, talent_sd, drift, shape)
    unit_sd = _luck_sd(family, mean, talent_sd, luck_sd)
    random = np.random.default_rng(check_whole("seed", seed, least=0))
    n = _trials(family, [x for x in (trials, exposure, weight) if x is not None], trials_sd, entities, random)

    scores = random.standard_normal((max(periods, 2), entities))
    kept = 1 - drift**2 / (2 * talent_sd**2) if drift else 1.0
    for period in range(1, len(scores)):
        scores[period] = kept * scores[period - 1] + math.sqrt(1 - kept**2) * scores[period]
    talent = _talent(family, SHAPES[shape], mean, talent_sd, scores)
    dispersion = unit_sd**2 / (mean**2 + talent_sd**2 if family.amounts else 1)
    y = _play(family, talent, n, dispersion, random)
    observed = family.rate(y, n)

    table = pl.DataFrame(
        {
            "entity": np.tile(np.arange(1, entities + 1), periods),
            **({"period": np.repeat(np.arange(1, periods + 1), entities)} if periods > 1 else {}),
            "talent": talent[:periods].ravel(),
            "luck": (observed - talent)[:periods].ravel(),
            family.columns[0]: y[:periods].ravel(),
            family.columns[1]: np.tile(n, periods),
        }
    )
    return Simulation(
        luck=luck,
        mean=float(mean),
        talent_sd=float(talent_sd),
        luck_sd=unit_sd,
        drift=float(drift),
        shape=shape,
        periods=periods,
        table=table,
        again=observed[1],
        notes=[],
        call=call,
    )


def _check_sd(name: str, sd: object) -> None:
    if not isinstance(sd, Real) or not 0 <= float(sd) < 1e150:
        raise Error(f"{name} is {sd!r}, but it must be a finite number, 0 or more.")


def _check_talent(family: ConjugateFamily, mean: float, talent_sd: float, drift: float, shape: str) -> None:
    if shape not in SHAPES:
        raise Error(unknown("shape", shape, SHAPES))
    family.check_mean(mean)
    _check_sd("talent_sd", talent_sd)
    _check_sd("drift", drift)
    if family.bounded and talent_sd**2 >= mean * (1 - mean):
        raise Error(f"Rates that average {mean:g} cannot have an sd of {talent_sd:g}. For 2.5%, give 0.025.")
    if drift > math.sqrt(2) * talent_sd:
        raise Error(
            f"drift is {drift:g}, but talent drawn afresh each period changes by only {math.sqrt(2) * talent_sd:.3g}. "
            "Give a smaller drift, or a larger talent_sd."
        )


def _luck_sd(family: ConjugateFamily, mean: float, talent_sd: float, given: float | None) -> float:
    """In one trial, over the whole league."""
    if given is not None and not family.counts:
        _check_sd("luck_sd", given)
    family.check_luck_sd(given)
    return float(given or math.sqrt(family.variance(mean) - family.size_offset * talent_sd**2))


def _trials(family: ConjugateFamily, given: list[Any], sd: float, entities: int, random: np.random.Generator) -> Any:
    """Each entity's trials, exposure or weight: as given, or log-normal about that."""
    name, whole = family.columns[1], family.bounded
    if len(given) > 1:
        raise Error(f"Give the {name} once, as {name}=...")
    n = np.asarray(given[0] if given else 150)
    if n.dtype.kind not in "iuf" or n.shape not in ((), (entities,)):
        raise Error(f"{name} must be one number, or one for each of the {entities:,} entities.")
    if not ((n > 0) & (n <= MAX_COUNT)).all() or (whole and (n % 1).any()):
        raise Error(f"{name} must be {'whole, ' if whole else ''}above 0 and at most {MAX_COUNT:g}.")
    _check_sd("trials_sd", sd)
    n = np.broadcast_to(n, entities).astype(np.float64)
    if sd:
        variance = np.log1p((sd / n) ** 2)
        n = np.minimum(n * random.lognormal(-variance / 2, np.sqrt(variance)), MAX_COUNT)
    return np.maximum(np.round(n), 1).astype(np.int64) if whole else n


def _talent(family: ConjugateFamily, shape: Callable[[Floats], Any], mean: float, sd: float, scores: Floats) -> Any:
    """inverse_link(centre + scale * shape(score)), by damped fixed-point iteration on the centre and the scale."""
    if sd <= _NO_SPREAD * abs(mean):
        return mean + sd * scores
    grid, weights = normal_trapezoid(*_SHAPE_RULE)
    shaped = shape(grid)
    centre, scale = family.link(mean), min(sd / family.slope(mean), 0.5)
    for _ in range(_MAX_ITERATIONS):
        rates = family.inverse_link(centre + scale * shaped)
        average = family.clip(weights @ rates)
        ratio = sd / math.sqrt(weights @ (rates - average) ** 2) * family.slope(average) / family.slope(mean)
        if abs(ratio - 1) < _SD_TOLERANCE and abs(average - mean) < _MEAN_TOLERANCE * sd:
            return family.inverse_link(centre + scale * shape(scores))
        centre += family.link(mean) - family.link(average)
        scale *= min(ratio, 4) ** 0.3
    raise Error(f"Talent of this shape cannot average {mean:g} with an sd of {sd:g}. Give a smaller talent_sd.")


def _play(family: ConjugateFamily, talent: Floats, n: Any, dispersion: float, random: np.random.Generator) -> Any:
    """Draw each record from the family's likelihood."""
    if family.counts and (n * talent).max() > MAX_COUNT:
        raise Error(f"Counts would pass {MAX_COUNT:g}. Give a smaller mean or exposure.")
    size, rate = leaf(COLUMN, "n"), leaf(COLUMN, "talent")
    value = evaluator_for({size: n.astype(np.float64), rate: talent}, talent.shape)
    (y,) = family.likelihood(size, rate, constant(dispersion)).draw(value, random)
    return y.astype(np.int64) if family.counts else y
