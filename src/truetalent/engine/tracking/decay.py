"""Ballast on a fading record. Its formulas say all of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from truetalent.engine.talent.luck import Luck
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
        return self.follow(self.sheet(rows))[0].calibrated(self.kind, self.params)

    def absorb(self, rows: Columns) -> tuple[Estimates, "Decay"]:
        sheet = self.sheet(rows)
        estimates, after = self.follow(sheet)
        return estimates.calibrated(self.kind, self.params), replace(after, memory=sheet.remembered())

    def follow(self, sheet: Sheet) -> tuple[Estimates, "Decay"]:
        """With the model's own variances, and whatever is to be kept beside the sheet's memory."""
        talent, tried = self.kind.inside(sheet["talent"]), sheet["tried"]
        known = tried + self.params["ballast"]
        variance = self.params["noise"] * self.kind.variance(talent) / (known + self.kind.extra)
        return Estimates(talent, variance, tried / known, sheet["context"], sheet["league"]), self
