"""What every way of following talent provides."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from truetalent.arrays import Floats
from truetalent.engine.talent.luck import Luck

# Rows sorted by entity and time: entity, time, y (a total, under normal luck too), n, played, and any further columns.
# Labels are whole-number codes, and -1 where unknown. A row that is only asked about has 0 for y, n and played.
Columns = Mapping[str, NDArray[Any]]


class Estimates(NamedTuple):
    """For each row, from strictly earlier times."""

    talent: Floats  # in neutral conditions
    variance: Floats
    reliability: Floats
    context: Floats  # what the row's own conditions add to the link of talent
    league: Floats

    def take(self, rows: Any) -> "Estimates":
        return Estimates(*(column[rows] for column in self))

    def calibrated(self, kind: Luck, params: Mapping[str, float]) -> "Estimates":
        """With variances that match how far later samples really fell from their estimates."""
        unit = kind.variance(self.talent)
        variance = params["doubt"] * self.variance + params["least_doubt"] * unit
        return self._replace(variance=np.minimum(variance, 0.9 * unit) if kind.extra else variance)

    def in_context(self, kind: Luck) -> tuple[Floats, Floats]:
        """The mean and variance of the rate in each row's own conditions."""
        if not self.context.any():
            return self.talent, self.variance
        rate = kind.inside(kind.unlink(kind.link(self.talent) + self.context))
        return rate, self.variance * np.square(kind.variance(rate) / kind.variance(self.talent))


class Tracker(Protocol):
    """All that is known after some rows. It never changes, and takes only rows later than those."""

    def read(self, rows: Columns) -> Estimates: ...

    def absorb(self, rows: Columns) -> tuple[Estimates, "Tracker"]:
        """The same estimates, and what is known after these rows too."""


def heads(*keys: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run of equal keys begins."""
    begins = np.zeros(len(keys[0]), np.bool_)
    begins[:1] = True
    for key in keys:
        begins[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(begins)
