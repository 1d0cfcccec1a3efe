"""Joint draws of a model's effect, for `ranks` and `flag`."""

from dataclasses import replace

import numpy as np
import polars as pl

from truetalent.errors import Error
from truetalent.predict.unknowns import Draws, Unknowns
from truetalent.results.ranking import Field

_UNMOVED = 0.01  # of the range of the estimates: levels that an undetermined direction parts by less are comparable


def effect_field(unknowns: Unknowns, name: str, span: slice, keys: pl.DataFrame, in_time: bool) -> Field:
    """From a posterior's own draws, or a fit's normal approximation. An effect in time is ranked within each time."""
    estimates = unknowns.vector[span]
    if isinstance(unknowns, Draws):
        made = unknowns.vectors[:, span]
        field = Field(keys=keys, estimates=estimates, draw=lambda _, i, n: made[i : i + n], most_draws=len(made))
    else:
        if np.ptp(unknowns.null_space[span], axis=0).max(initial=0) > _UNMOVED * (np.ptp(estimates) or np.inf):
            raise Error(
                f"The data do not determine how the levels of {name} compare, as where two leagues never meet. Give "
                f"it a distribution, such as {name}[...] ~ Normal(0, sd), or fit each part by itself."
            )
        field = Field(keys=keys, estimates=estimates, draw=lambda rng, _, n: unknowns.draw_effect(name, rng, n))
        field = replace(field, width=len(unknowns.vector))
    times = keys.to_series(-1).rank("dense").to_numpy().astype(np.intp) - 1 if in_time and keys.width > 1 else None
    return replace(field, population=times, measure=name)
