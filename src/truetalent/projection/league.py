"""The formulas for the league: its fading rate, and how much of each move in that was only a change in who plays."""

from truetalent.language import functions as f
from truetalent.language.graph import ZERO, Node
from truetalent.projection.formulas import PLAYED, N, Y, column, parameter, past, present
from truetalent.projection.parameters import coefficient, half_life
from truetalent.projection.writer import LEAGUE, LEVEL, TINY, FitStage, ModelWriter

_MEMORY, _BALLAST = parameter("league_half_life"), parameter("league_ballast")
_MADE, _TRIED = column("league_y"), column("league_n")  # a row's part in the league's rate
_BEFORE, _AFTER = column("league_before"), column("league_after")  # its fading rate, without and with a time's rows
_ENOUGH = 10  # busy regulars' records, against which one time's rows say half of what its own level was
_NO_OVERLAP = 0.02  # of a full overlap, about which too few entities carry on to compare two times by


def write_league(model: ModelWriter) -> FitStage:
    """Define `league`, `level` and `cold`. No entity counts for much more than a busy regular."""
    period, link, inverse_link = model.scales["period"], model.link, model.inverse_link
    heading = "The league's rate, as known before each time; `level` adds that time's own rows, for looking back on it."
    volume = past(N, "entity", half_life=parameter("period")) + present(N, "entity")
    say = model.define("say", parameter("most_trials") / f.maximum(volume, parameter("most_trials")), heading)
    model.formulas |= {"league_y": say * Y, "league_n": say * N}
    made = model.define("league_total", past(_MADE, half_life=_MEMORY) + _BALLAST * parameter("league_mean"))
    tried = model.define("league_trials", past(_TRIED, half_life=_MEMORY) + _BALLAST)
    model.formulas |= {
        "league_before": made / tried,
        "league_after": (made + present(_MADE)) / (tried + present(_TRIED)),
    }
    haste = (tried + present(_TRIED)) / (f.minimum(tried, _ENOUGH * parameter("most_trials")) + present(_TRIED))
    level = _BEFORE + model.define("haste", haste) * (_AFTER - _BEFORE)
    # It is fitted on twelfths of a period, which cannot tell a very short memory from none.
    usual = 0.8 * period * model.scales["league_steadiness"]
    parameters = {"league_half_life": half_life(usual, 0.6 * model.scales["vagueness"], least=period / 4)}
    cold = chill = ZERO
    if model.scales["seasonal"]:
        heading = "A season's first weeks may run cold. That is no loss of talent, so `league` is the mid-season rate."
        early = 1 / (1 + 10 * past(PLAYED, "season") / parameter("season_rows")) - 1 / 6
        cold = parameter("cold_start") * model.define("early", early, heading)
        chill = parameter("cold_start") * past(_TRIED * column("early"), half_life=_MEMORY) / tried
        parameters["cold_start"] = coefficient(0.3 * model.talent_sd)
    cold, chill = model.define("cold", cold), model.define("chill", chill)
    model.define("league", inverse_link(link(_BEFORE) - chill))
    warm = model.define("warm_level", inverse_link(link(level) - chill))
    model.define("level", inverse_link(link(warm) + cold))
    return model.stage(inverse_link(link(LEAGUE) + cold), parameters)


def write_mix(model: ModelWriter) -> None:
    """`mix` adds up the moves in the league's link that its entities did not make: a chained index of who plays.

    Each time's rows are compared with their own entities' fading rates, with the weights of a paired comparison.
    Where the same entities play alike throughout, the two moves are equal, and `mix` stays at 0.
    `clock` adds up the weight that each time had in the league's rate. Each `_level` includes its own time's rows.
    """
    heading = "How far the league's rate has moved only because others now play. That changes nobody's talent."
    neutral = _MADE - _TRIED * (column("par") - LEVEL) if model.panel.terms("adjust") else _MADE
    made = model.define("own_total", past(neutral, "entity", half_life=_MEMORY), heading)
    tried = model.define("own_trials", past(_TRIED, "entity", half_life=_MEMORY))
    both = model.define("both_trials", tried + present(_TRIED, "entity") + TINY)
    gain = model.define("gain", present(_TRIED) / (column("league_trials") + present(_TRIED)))
    spare = model.define("spare", _NO_OVERLAP * gain * column("league_trials") + TINY)  # at the league's own rates
    pairs = model.define("pairs", present(_TRIED * tried / both) + spare)
    before = model.define("paired_before", (present(_TRIED * made / both) + spare * _BEFORE) / pairs)
    fresh = gain * present(neutral * tried / both) + spare * (_AFTER - (1 - gain) * _BEFORE)
    rates = [before, model.define("paired_after", (1 - gain) * before + fresh / pairs)]
    if (
        not model.family.additive and neutral is not _MADE
    ):  # a few rows, less their conditions, can pass a rate's limits
        rates = [f.maximum(rate, _BEFORE / 2) for rate in rates]
        rates = [f.minimum(rate, (1 + _BEFORE) / 2) for rate in rates] if model.family.bounded else rates
    within = model.link(rates[1]) - model.link(rates[0])
    step = model.define("mix_step", model.link(_AFTER) - model.link(_BEFORE) - within)
    share = model.define("time_share", PLAYED / (present(PLAYED) + TINY))
    for name, move in (("mix", step), ("clock", gain)):
        model.define(f"{name}_level", model.define(name, past(share * move)) + column("haste") * move)


def net_mix(model: ModelWriter, prefix: str, suffix: str) -> Node:
    """The formula for `mix` that has these affixes, less its steady part: ageing, or the culling of the unlucky.

    Beside an age curve, that part is left to the curve. Otherwise, how much of it to take out is fitted.
    """
    pace = parameter("mix_pace") * (1 if "age" in model.panel.rows else 1 - parameter("steady_mix"))
    return column(f"{prefix}mix{suffix}") - pace * column(f"{prefix}clock{suffix}")
