"""The interface of a forward filter for talent, and its one-step-ahead estimates with their calibration."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Floats
from truetalent.shrinkage.conjugate import ConjugateFamily

# Rows sorted by entity and time: entity, time, y (a total, under normal luck too), n, played, and any further columns.
# Labels are whole-number codes, and -1 where unknown. A row that is only asked about has 0 for y, n and played.
PanelRows = Mapping[str, NDArray[Any]]


class TalentEstimates(NamedTuple):
    """For each row, from strictly earlier times."""

    talent: Floats  # in neutral conditions
    variance: Floats
    reliability: Floats
    context: Floats  # what the row's own conditions add to the link of talent
    league: Floats

    def take(self, rows: Any) -> "TalentEstimates":
        return TalentEstimates(*(column[rows] for column in self))

    def calibrated(self, family: ConjugateFamily, params: Mapping[str, float]) -> "TalentEstimates":
        """With variances that match how far later samples really fell from their estimates."""
        unit = family.variance(self.talent)
        variance = params["doubt"] * self.variance + params["least_doubt"] * unit
        return self._replace(variance=np.minimum(variance, 0.9 * unit) if family.size_offset else variance)

    def in_context(self, family: ConjugateFamily) -> tuple[Floats, Floats]:
        """The mean and variance of the rate in each row's own conditions."""
        if not self.context.any():
            return self.talent, self.variance
        rate = family.clip(family.inverse_link(family.link(self.talent) + self.context))
        return rate, self.variance * np.square(family.variance(rate) / family.variance(self.talent))


class Filter(Protocol):
    """All that is known after some rows. It never changes, and takes only rows later than those."""

    def read(self, rows: PanelRows) -> TalentEstimates: ...

    def absorb(self, rows: PanelRows) -> tuple[TalentEstimates, "Filter"]:
        """The same estimates, and what is known after these rows too."""
