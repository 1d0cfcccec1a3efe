"""The arithmetic behind a regression's table, in the terms that a workbook's formulas use."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from truetalent.arrays import Floats, Ints
from truetalent.shrinkage.mixture import INFINITE_SIZE
from truetalent.shrinkage.population import Population, Records


class Working(NamedTuple):
    """The arithmetic behind a conjugate table, for a workbook.

    reliability = the sum over parts of chance * n / (n + 1 / (1 / ballast + widening / noise) / worth)
    talent = prior + reliability * (observed - prior)
    """

    parts: pl.DataFrame  # population, the `by` columns, prior (for a new entity; once), ballast, chance, noise
    population: Ints  # of each row of the table
    widening: Floats  # likewise
    new_widening: Floats  # for each population, of an entity whose playing time is not known
    worth: Floats  # of each row's trials, which is below 1 where whole rows swing
    new_worth: Floats


def working_of(
    priors: Sequence[Population],
    records: Records,
    members: Mapping[int, Ints],
    keys: pl.DataFrame,
    means: Floats,
    order: Ints,
) -> Working:
    """`members`, `keys` and `means` are of each population, and `order` is the record in each row of the table."""
    population, widening, worth = np.zeros(len(records), np.intp), np.zeros(len(records)), np.ones(len(records))
    new_widening, new_worth, parts = np.zeros(len(priors)), np.ones(len(priors)), []
    for i, rows in members.items():
        prior, centre = priors[i], float(means[i])
        population[rows], widening[rows] = i, prior.widening(records.take(rows))
        if prior.row_luck and not prior.fixed_ballast:
            worth[rows] = prior.worth(records.take(rows))
            new_worth[i] = np.median(worth[rows])
        if prior.trend:
            new = Records(records.luck, np.zeros(1), np.zeros(1))
            centre, new_widening[i] = prior.centres(new)[0], prior.widening(new)[0]
        ballasts = np.clip(prior.sizes * prior.dispersion, prior.family.min_size, INFINITE_SIZE)
        for j, part in enumerate(zip(ballasts, prior.weights, prior.dispersion, strict=True)):
            parts.append((i, None if j else centre, *part))
    frame = pl.DataFrame(parts, ["population", "prior", "ballast", "chance", "noise"], orient="row")
    frame = frame.select("population", *(key.gather(frame["population"]) for key in keys), pl.exclude("population"))
    return Working(frame, population[order], widening[order], new_widening, worth[order], new_worth)
