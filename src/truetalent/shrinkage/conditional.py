"""The exact conditional likelihood of short records of successes, where Cox and Reid's form of it is too rough.

Given its total, a record's rows have their joint chance over that total's chance, at any level. The total's chance is
found by inverting its characteristic function. At the likeliest level the total is its own mean, so a few points do.
"""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints

SHORT = 20  # trials; in longer records the saddlepoint leaves no bias that can be seen
_POINTS = 9  # around the circle. Totals this far apart are confused, and the other's chance is under 1e-3 of this one's


class GivenTotals(NamedTuple):
    log_chance: Floats  # of each entity's total
    expected: Floats  # each row's successes, given that total
    weights: Floats  # whose scatter of a term within entities is its information, by Hajek's approximation


def given_totals(rates: Floats, y: Floats, n: Floats, entity: Ints, entities: int) -> GivenTotals:
    """For binomial rows whose `rates` are at their entity's likeliest level. An entity may have no rows."""

    def totals(x: Floats) -> Floats:
        return np.bincount(entity, x, entities).astype(np.float64, copy=False)

    made, chance, joint = totals(y), np.ones(entities), rates.copy()
    for angle in 2 * np.pi * np.arange(1, _POINTS // 2 + 1) / _POINTS:  # each stands for its conjugate too
        turned = rates * np.exp(1j * angle)
        factor = 1 - rates + turned
        whole = np.exp(totals(n * np.log(np.abs(factor))) + 1j * (totals(n * np.angle(factor)) - angle * made))
        chance += 2 * whole.real
        joint += 2 * (whole[entity] * turned / factor).real
    shares = np.clip(joint / chance[entity], 0, 1)
    variances = shares * (1 - shares)
    concentration = totals(n * variances**2) / np.maximum(totals(n * variances) ** 2, 1e-300)
    weights = n * variances / np.maximum(1 - concentration, 0.5)[entity]  # one half, for a pair, is the least possible
    return GivenTotals(np.log(chance / _POINTS), n * shares, weights)
