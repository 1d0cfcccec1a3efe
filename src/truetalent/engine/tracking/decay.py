"""Ballast on a fading record. Its formulas say all of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.luck import Luck
from truetalent.engine.tracking.base import Columns, Estimates
from truetalent.engine.tracking.sheet import Memory, Sheet


@dataclass(frozen=True, eq=False)
class Decay:
    kind: Luck
    formulas: Mapping[str, str]
    params: Mapping[str, float]
    memory: Memory | None = None

    def sheet(self, rows: Columns) -> Sheet:
        return Sheet(self.formulas, self.params, rows, self.memory)

    def read(self, rows: Columns) -> Estimates:
        return self.calibrated(self.follow(self.sheet(rows))[0])

    def absorb(self, rows: Columns) -> tuple[Estimates, "Decay"]:
        sheet = self.sheet(rows)
        estimates, after = self.follow(sheet)
        return self.calibrated(estimates), replace(after, memory=sheet.remembered())

    def follow(self, sheet: Sheet) -> tuple[Estimates, "Decay"]:
        """With the model's own variances, and whatever is to be kept beside the sheet's memory."""
        talent, tried = self.kind.inside(sheet["talent"]), sheet["tried"]
        known = tried + self.params["ballast"]
        variance = self.kind.variance(talent) / (known + self.kind.extra)
        return Estimates(talent, variance, tried / known, sheet["context"], sheet["league"]), self

    def calibrated(self, estimates: Estimates) -> Estimates:
        """With variances that match how far later samples really fell from their estimates."""
        unit: Floats = self.kind.variance(estimates.talent)
        variance = self.params["doubt"] * estimates.variance + self.params["least_doubt"] * unit
        return estimates._replace(variance=np.minimum(variance, 0.9 * unit) if self.kind.extra else variance)
