"""From one entity's raw record to its projection, step by step.

The first steps are rates. The others are moves on the link scale, taken off the estimate in turn until what is left is
the regressed record, so that they always end at the estimate itself.
"""

from typing import NamedTuple

import numpy as np

from truetalent.errors import listed
from truetalent.language.distributions.conjugate import ConjugateFamily
from truetalent.projection.filter_run import FilterRun
from truetalent.projection.marcel import age_factor

AGE = "age"
_READ = ("estimate", "league", "reliability", "own", "kept", "made", "tried", "regressed", "centre", "faced", "ageing")


class Steps(NamedTuple):
    rates: dict[str, float]  # NaN where there is no record
    moves: dict[str, float]

    def levels(self, family: ConjugateFamily) -> dict[str, float]:
        """The rate after each step."""
        score = family.link(np.float64(list(self.rates.values())[-1])) + np.cumsum(list(self.moves.values()))
        return self.rates | dict(zip(self.moves, family.inverse_link(score).tolist(), strict=True))


def conditions_step(run: FilterRun) -> str:
    return listed(term.text for term in run.panel.terms("adjust"))


def steps_of(run: FilterRun, code: int) -> Steps:
    family, rows, entity = run.panel.family, run.known.rows, np.array([code])
    query, own = run.query_rows(entity, run.at), np.flatnonzero(rows["entity"] == code)
    now = {name: float(x[0]) for name, x in run.evaluated(query, run.formulas.keys() & _READ).items()}
    n, estimate = rows["n"][own], np.float64(now["estimate"])
    weights = n * 0.5 ** ((rows["time"][own].max(initial=0) - rows["time"][own]) / run.params.get("half_life", np.inf))
    rates, moves = {"record": float(rows["y"][own].sum() / n.sum()) if n.any() else np.nan}, {}
    if "made" in now:
        rates["recency"] = now["made"] / now["tried"] if now["tried"] else np.nan
    if run.panel.terms("adjust") and run.method != "marcel":
        faced = weights @ run.state[0].context[own] / weights.sum() if weights.any() else 0
        moves[conditions_step(run)] = -float(faced) * now["reliability"]
    if "age" in rows:
        moves[AGE] = now["ageing"] if "ageing" in now else _ageing(run, query, rows["age"][own], weights)
    if now.get("kept", 1) < 1:
        moves["time away"] = float(family.link(estimate) - family.link(family.clip(now["own"])))
    left = float(family.link(estimate)) - sum(moves.values())
    if not now.keys() >= {"made", "regressed", "centre"}:
        return Steps(rates | {"ballast and recency": float(family.inverse_link(left))}, moves)
    regressed, league = float(family.clip(now["regressed"])), now["league"]
    prior = float(family.inverse_link(family.link(league) + now["centre"]))
    weight = 1 - now["reliability"] / max(now.get("kept", 1), 1e-300)
    rates["ballast"] = float(family.clip(regressed + weight * (league - prior)))
    centre = {"prior": float(family.link(regressed) - family.link(rates["ballast"]))} if now["centre"] else {}
    return Steps(rates, centre | {"league": left - float(family.link(regressed))} | moves)


def _ageing(run: FilterRun, query: dict[str, np.ndarray], ages: np.ndarray, weights: np.ndarray) -> float:
    """For a method with no formula for it: Marcel's factor, or the estimate now against that at the record's age."""
    family, estimate = run.panel.family, run.read(query).talent
    if run.method == "marcel":
        factor = age_factor(query["age"], run.params, run.lower_is_better)
        then = estimate / (1 + np.sign(estimate) * (factor - 1) if family.additive else factor)
    else:
        then = (
            run.read(query | {"age": np.array([weights @ ages / weights.sum()])}).talent if weights.any() else estimate
        )
    return float(family.link(estimate)[0] - family.link(family.clip(then))[0])
