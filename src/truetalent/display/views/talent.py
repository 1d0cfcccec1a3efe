"""One talent, and the questions that `truetalent estimate` can put to it."""

from typing import Any

import polars as pl

from truetalent.display import wording as w
from truetalent.display.document import Summary
from truetalent.display.views.base import View
from truetalent.results.talent import Talent


class TalentView(View[Talent]):
    attributes = "luck record observed mean sd ballast"

    def __init__(
        self,
        result: Talent,
        level: float = 0.95,
        above: float | None = None,
        coming: float | None = None,
        line: float | None = None,
        market: dict[str, Any] | None = None,
    ) -> None:
        """`coming` is the size of the next sample, `line` a mark for its outcome, and `market` its prices."""
        super().__init__(result)
        self.level, self.above, self.coming, self.line = level, above, coming, line
        self.market = market
        self.says_no_record = True

    def facts(self) -> dict[str, Any]:
        talent = self.result
        facts = super().facts() | {"level": self.level, "interval": talent.interval(self.level)}
        if self.above is not None:
            facts["chance_above"] = talent.chance_above(self.above)
        if self.coming is not None or self.line is not None:
            facts["outcome_interval"] = talent.outcome_interval(self.coming, self.level)
        if self.line is not None:
            facts["odds"] = talent.odds(self.coming, line=self.line)
            if self.market:
                facts["price"] = talent.price(self.coming, line=self.line, **self.market)._asdict()
        return facts

    def table(self) -> pl.DataFrame:
        facts = self.facts()
        row = {"observed": facts["observed"], "talent": facts["mean"], "sd": facts["sd"]}
        row |= zip(("low", "high"), facts["interval"], strict=True)
        row |= {name: facts[name] for name in ["chance_above"] if name in facts}
        row |= zip(("outcome_low", "outcome_high"), facts.get("outcome_interval", ()), strict=False)
        if "odds" in facts:
            row |= facts["odds"]._asdict()
        table = pl.DataFrame([row]).cast(pl.Float64)
        return table.with_columns(pl.DataFrame([facts["price"]])) if self.market else table

    def summary(self) -> Summary:
        talent, facts, level = self.result, self.facts(), w.width(self.level)
        low, high = facts["interval"]
        rate = w.scale(talent.mean, high - low, bare=talent.family.bounded)
        who = f"{talent.name}: true talent" if talent.name else "True talent"
        answer = [f"{who} is about {rate(talent.mean)} ({level}: {rate(low)} to {rate(high)})."]
        if talent.record and talent.observed is not None:
            start = f", regressed toward {rate(float(talent.prior.mean[0]))}" if talent.prior else ""
            record = f"{rate(talent.observed)} in {w.size(talent.record[1], talent.luck)}"
            answer.append(f"The record is {record}{start}.")
        elif self.says_no_record:
            answer.append(f"With no record yet, that knowledge is worth {w.size(talent.ballast, talent.luck)}.")
        if self.above is not None:
            answer.append(f"The chance that talent is above {rate(self.above)}: {w.percent(facts['chance_above'], 1)}.")
        if "outcome_interval" in facts:
            ends = " to ".join(map(w.figure if talent.family.counts else rate, facts["outcome_interval"]))
            expected = talent.family.outcome_words.format(ends)
            answer.append(f"In the next {w.size(self.coming or 1, talent.luck)}, expect {expected} ({level}).")
        if self.line is not None:
            odds = facts["odds"]
            over, under = w.percent(odds.over, 1), w.percent(odds.under, 1)
            tie = f", push {w.percent(odds.push, 1)}" if odds.push else ""
            answer.append(f"Against a line of {self.line:,.10g}: over {over}, under {under}{tie}.")
        if self.market:
            answer.append(_bet(**facts["price"]))
        return Summary(talent.name or "True talent", answer, notes=talent.notes)


def _bet(fair_over: Any, fair_under: Any, side: str | None, edge: float, stake: float, **_: float) -> str:
    fair = "" if fair_over is None else f"Fair prices: over {w.price(fair_over)}, under {w.price(fair_under)}. "
    if side is None:
        return fair.strip()
    advice = f"stake {w.percent(stake, 1)} of the bankroll" if stake else "no bet"
    return f"{fair}The {side} is the better side, with an edge of {edge:+.1%}: {advice}."
