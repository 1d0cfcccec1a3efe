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
        model.formulas |= {"context": ZERO, "context_level": ZERO, "par": LEVEL}
        return []
    numeric = [term for term in terms if term.column not in model.panel.levels]
    by_level = [term for term in terms if term not in numeric or scales[f"{term.name}_levels"]]
    wide = 3 * math.sqrt(scales["noise"] + model.talent_sd**2) if model.family.additive else 2
    lasting = [term for term in terms if scales.get(f"{term.name}_lasting")]
    stages = [_crossed(model, numeric, lasting, wide)] if numeric or lasting else []
    setting = _Excess(column("setting"), column("setting_level")) if numeric else _Excess(ZERO, ZERO)
    bases = {term: _lasting(model, term) for term in lasting}
    if by_level:
        stages += _levels(model, by_level, bases, setting)
    parts = [setting, *(_Excess(column(term.effect), column(f"{term.effect}_level")) for term in by_level)]
    # Against a time's own level, but with no effect that has seen the row itself.
    unseen = [setting.after, *(base.after for base in bases.values())]
    unseen += [column(f"{term.name}_moving") for term in by_level]
    if numeric and not model.family.additive:
        # The rate at the mean distance is not the mean rate. Neutral is where an average entity has the league's.
        unseen.append(parameter("neutral"))
        parts.append(_Excess(parameter("neutral"), parameter("neutral")))
        stages.append(model.stage(_rate(model, LEVEL, *unseen), {"neutral": coefficient(wide)}))
    model.define("foreseen", _rate(model, LEVEL, model.define("context", total(part.before for part in parts))))
    model.define("foreseen_level", _rate(model, LEVEL, *unseen))
    model.define("par", _rate(model, LEVEL, *(part.after for part in parts)))
    return stages


def _rate(model: ModelWriter, league: Node, *scores: Node) -> Node:
    return model.inverse_link(total([model.link(league), *scores]))


def _crossed(model: ModelWriter, numeric: list[Covariate], lasting: list[Covariate], wide: float) -> FitStage:
    """Define `setting` and the lasting effects, and fit them beside random effects of entities and the other labels."""
    parameters, slopes = {"lift": coefficient(wide)}, ZERO
    in_hindsight = ZERO
    for term in numeric:
        x = _from_usual(model, term.regressor, centred(column(term.column), term.name))
        slopes += parameter(term.name) * x.before
        in_hindsight += parameter(term.name) * x.after
        parameters[term.name] = coefficient(wide / model.scales[f"{term.name}_sd"])
    model.define("setting", slopes)
    scores = [parameter("lift"), model.define("setting_level", in_hindsight)]
    for term in lasting:
        indicators = model.indicators(term, f"{term.name}_at")
        model.define(f"{term.name}_own", total(parameter(name) * x for name, x in indicators.items()))
        scores += [parameter(name) * _from_usual(model, f"{name}_x", x).after for name, x in indicators.items()]
        # Beside a slope, the narrower prior leaves to it all that a line explains.
        parameters |= dict.fromkeys(indicators, coefficient(model.talent_sd if term in numeric else wide / 4))
    labels = [term.column for term in model.panel.terms("adjust") if term not in (*numeric, *lasting)]
    sds = {"entity": model.talent_sd} | dict.fromkeys(labels, wide / 4)
    effects = [Effect((f"{name}_offset",), (name,), Normal(ZERO, constant(sd))) for name, sd in sds.items()]
    offsets = (leaf(EFFECT, (effect.names[0], effect.index)) for effect in effects)
    return model.stage(_rate(model, LEVEL, *scores, *offsets), parameters, *effects)


def _from_usual(model: ModelWriter, name: str, x: Node) -> _Excess:
    """Define x less its mean in the rows that made `league`, and then `level`.

    Otherwise a drift in conditions would count twice, and one that a whole day shares would partly pass for the league.
    """
    weighted, tried = column("league_n") * x, column("league_trials")
    made = past(weighted, half_life=parameter("league_half_life"))
    usual = _Excess(made / tried, (made + present(weighted)) / (tried + present(column("league_n"))))
    return _Excess(model.define(name, x - usual.before), model.define(f"{name}_level", x - _hastened(usual)))


def _hastened(usual: _Excess) -> Node:
    """With as much weight on its own time's rows as `level` has."""
    return usual.before + column("haste") * (usual.after - usual.before)


def _lasting(model: ModelWriter, term: Covariate) -> _Excess:
    """A label's lasting effect, from the mix of its levels in which the league's rate was made."""
    own, mean, weight = column(f"{term.name}_own"), parameter("league_mean"), column("league_n")
    due, tried = weight * _rate(model, mean, own), column("league_trials")
    made = past(due, half_life=parameter("league_half_life")) + parameter("league_ballast") * mean
    fading = _Excess(made / tried, (made + present(due)) / (tried + present(weight)))
    usual = fading.before, _hastened(fading)
    names = f"{term.name}_base", f"{term.name}_base_level"
    return _Excess(*map(model.define, names, (own + model.link(mean) - model.link(rate) for rate in usual)))


def _levels(
    model: ModelWriter, terms: list[Covariate], lasting: dict[Covariate, _Excess], setting: _Excess
) -> list[FitStage]:
    """Define each term's effect. It is judged given the entities and the other terms, so none is credited twice."""
    heading = "Conditions. Each level, such as an opponent, and each entity is judged given the others, in turn."
    parts = {term.name: base for term, base in lasting.items()}  # and by column, the latest estimate of what moves

    def given(*skipped: str) -> Node:
        return _rate(model, LEVEL, setting.after, *(part.after for name, part in parts.items() if name not in skipped))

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
        rate = _rate(model, LEAGUE, setting.before, *(part.before for part in parts.values()))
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
