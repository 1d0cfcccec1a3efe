"""The summary of a simulated league: how lucky its leaders were."""

from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.results.simulation import Simulation


class SimulationView(View[Simulation]):
    attributes = "luck mean talent_sd luck_sd drift shape periods ballast half_life luck_share tiers table"

    def summary(self) -> Summary:
        league, top = self.result, self.result.top
        rate = w.scale(league.mean, league.standings["luck"], bare=league.family.bounded)
        leaders = "The leader" if top["entities"] == 1 else f"The top {top['entities']:,}"
        answer = [
            f"{w.counted(len(league.again), 'entity', 'entities')}, with talent of {rate(league.mean)} "
            f"give or take {rate(league.talent_sd)}.",
            f"Luck explains {w.percent(league.luck_share)} of the spread between their records.",
            f"{leaders} showed {rate(top['observed'])} on a talent of {rate(top['talent'])}, "
            f"and made {rate(top['again'])} the next time.",
        ]
        if league.talent_sd:
            answer.append(f"The true ballast is {w.size(league.ballast, league.luck)}.")
        if league.drift:
            answer.append(f"Half of an edge in talent is gone after {w.counted(league.half_life, 'period')}.")
        formats = dict.fromkeys(["observed", "talent", "luck", "again", "value"], rate)
        formats |= dict.fromkeys(["lucky", "fell"], w.percent)
        title = "The standings, top first, with the shares that were lucky and that fell the next time"
        blocks = [
            TableBlock(league.tiers, title, ["tier"], formats),
            TableBlock(league.table, "The simulated records", ["entity", "period"], formats, "table"),
        ]
        return Summary("Skill and luck in simulated records", answer, blocks, league.notes)
