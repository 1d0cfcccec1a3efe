"""The formulas for `adjust`: what each row's conditions add to the link of its rate.

Entities are crossed with conditions. Slopes, and the lasting effects of a label with few levels, come from that crossed
model itself. Effects that move with time may use only earlier rows, so they come from backfitting it with fading,
ballasted records: a rough round of the terms and the entities, and then a fitted round of the terms.
"""

import math
from typing import NamedTuple

from truetalent.language.distributions.real import Normal
from truetalent.language.graph import LEVEL as EFFECT
from truetalent.language.graph import ZERO, Node, constant, leaf, total
from truetalent.language.model import Effect
from truetalent.projection.formulas import N, Y, column, parameter, past, present
from truetalent.projection.panel import Covariate
from truetalent.projection.parameters import coefficient, half_life, positive
from truetalent.projection.writer import LEAGUE, LEVEL, FitStage, ModelWriter, centred


class _Excess(NamedTuple):
    before: Node  # as known before a row's time
    after: Node  # with that time's own rows, for looking back on it


def write_conditions(model: ModelWriter) -> list[FitStage]:
    """Define `context` and the rate that it gives an average entity: `foreseen`, and in hindsight `par`."""
    terms, scales = model.panel.terms("adjust"), model.scales
    if not terms:
        model.formulas |= {"context": ZERO, "par": LEVEL}
        return []
    numeric = [term for term in terms if term.column not in model.panel.levels]
    by_level = [term for term in terms if term not in numeric or scales[f"{term.name}_levels"]]
    wide = 2 if model.family.counts else 3 * math.sqrt(scales["noise"] + model.talent_sd**2)
    lasting = [term for term in terms if scales.get(f"{term.name}_lasting")]
    stages = [_crossed(model, numeric, lasting, wide)] if numeric or lasting else []
    context = [column("setting")] if numeric else []
    if by_level:
        stages += _levels(model, by_level, {term: _lasting(model, term) for term in lasting}, total(context))
    effects = [column(term.effect) for term in by_level]
    if numeric and model.family.counts:
        # The rate at the mean distance is not the mean rate. Neutral is where an average entity has the league's.
        context.append(parameter("neutral"))
        stages.append(model.stage(_rate(model, LEVEL, *context, *effects), {"neutral": coefficient(wide)}))
    model.define("foreseen", _rate(model, LEVEL, model.define("context", total([*context, *effects]))))
    model.define("par", _rate(model, LEVEL, *context, *(column(f"{term.effect}_level") for term in by_level)))
    return stages


def _rate(model: ModelWriter, league: Node, *scores: Node) -> Node:
    return model.inverse_link(total([model.link(league), *scores]))


def _crossed(model: ModelWriter, numeric: list[Covariate], lasting: list[Covariate], wide: float) -> FitStage:
    """Define `setting` and the lasting effects, and fit them beside random effects of entities and the other labels."""
    parameters, slopes = {"lift": coefficient(wide)}, ZERO
    for term in numeric:
        # From the conditions in which the league's rate was made, or a drift in them would count twice.
        x = centred(column(term.column), term.name)
        usual = past(column("league_n") * x, half_life=parameter("league_half_life")) / column("league_trials")
        slopes += parameter(term.name) * model.define(term.regressor, x - usual)
        parameters[term.name] = coefficient(wide / model.scales[f"{term.name}_sd"])
    scores = [parameter("lift"), model.define("setting", slopes)]
    for term in lasting:
        indicators = model.indicators(term, f"{term.name}_at")
        scores.append(model.define(f"{term.name}_own", total(parameter(name) * x for name, x in indicators.items())))
        parameters |= dict.fromkeys(indicators, coefficient(wide / 4))
    labels = [term.column for term in model.panel.terms("adjust") if term not in (*numeric, *lasting)]
    sds = {"entity": model.talent_sd} | dict.fromkeys(labels, wide / 4)
    effects = [Effect((f"{name}_offset",), (name,), Normal(ZERO, constant(sd))) for name, sd in sds.items()]
    offsets = (leaf(EFFECT, (effect.names[0], effect.index)) for effect in effects)
    return model.stage(_rate(model, LEVEL, *scores, *offsets), parameters, *effects)


def _lasting(model: ModelWriter, term: Covariate) -> _Excess:
    """A label's lasting effect, from the mix of its levels in which the league's rate was made."""
    own, mean, weight = column(f"{term.name}_own"), parameter("league_mean"), column("league_n")
    due, tried = weight * _rate(model, mean, own), column("league_trials")
    made = past(due, half_life=parameter("league_half_life")) + parameter("league_ballast") * mean
    usual = made / tried, (made + present(due)) / (tried + present(weight))
    names = f"{term.name}_base", f"{term.name}_base_level"
    return _Excess(*map(model.define, names, (own + model.link(mean) - model.link(rate) for rate in usual)))


def _levels(
    model: ModelWriter, terms: list[Covariate], lasting: dict[Covariate, _Excess], setting: Node
) -> list[FitStage]:
    """Define each term's effect. It is judged given the entities and the other terms, so none is credited twice."""
    heading = "Conditions. Each level, such as an opponent, and each entity is judged given the others, in turn."
    parts = {term.name: base for term, base in lasting.items()}  # and by column, the latest estimate of what moves

    def given(*skipped: str) -> Node:
        return _rate(model, LEVEL, setting, *(part.after for name, part in parts.items() if name not in skipped))

    rough = [(f"{term.name}_rough", term.column) for term in terms if term not in lasting]
    for name, by in [*rough, ("lean", "entity")]:
        due = model.define(f"{name}_due", given(), heading)
        parts[by], heading = _excess(model, name, due, "rough", by), ""
    parts["all"] = _excess(model, "shared", model.define("shared_due", given()), "league")  # this is no condition
    stages = []
    for term in terms:
        due = model.define(f"{term.name}_due", given(term.column))
        moving = parts[term.column] = _excess(model, f"{term.name}_moving", due, term.name, term.column)
        base = lasting.get(term, _Excess(ZERO, ZERO))
        model.define(term.effect, base.before + moving.before)
        model.define(f"{term.effect}_level", base.after + moving.after)
        parameters = {
            f"{term.name}_half_life": half_life(model.scales["period"], 1.0),
            f"{term.name}_ballast": positive(5 * model.scales["rough_ballast"], 2.0),
        }
        rate = _rate(model, LEAGUE, setting, *(part.before for part in parts.values()))
        stages.append(model.stage(rate, parameters))
    return stages


def _excess(model: ModelWriter, name: str, expected: Node, prefix: str, *by: str) -> _Excess:
    """Define how far a group's fading record lies above what was expected of it, after ballast, on the link scale."""
    memory, ballast = parameter(f"{prefix}_half_life"), parameter(f"{prefix}_ballast")
    starts = {Y: ballast * LEAGUE, N * expected: ballast * LEAGUE, N: ballast}
    before = [past(x, *by, half_life=memory) + start for x, start in starts.items()]
    after = [earlier + present(x, *by) for earlier, x in zip(before, starts, strict=True)]
    excesses = [model.link(made / tried) - model.link(due / tried) for made, due, tried in (before, after)]
    return _Excess(*map(model.define, (name, f"{name}_level"), excesses))
