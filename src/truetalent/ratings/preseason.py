"""Outside views of each team, such as a market's win totals, which count from the team's next match."""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints


class Views(NamedTuple):
    """In order of time."""

    team: Ints
    time: Floats
    value: Floats  # in sds from the mean of those at its time

    def latest(self, teams: Ints, after: Floats, until: Floats | float) -> Floats:
        """Each team's last view that is after one time and not after another; or NaN."""
        if not len(self.team):
            return np.full(len(teams), np.nan)
        times, place = np.unique(self.time, return_inverse=True)
        keys = self.team * len(times) + place
        order = np.argsort(keys)
        found = order[np.searchsorted(keys[order], teams * len(times) + np.searchsorted(times, until, "right")) - 1]
        counts = (self.team[found] == teams) & (self.time[found] > after) & (self.time[found] <= until)
        return np.where(counts, self.value[found], np.nan)


NO_VIEWS = Views(np.zeros(0, np.intp), np.zeros(0), np.zeros(0))
