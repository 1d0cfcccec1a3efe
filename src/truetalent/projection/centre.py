"""The formulas for the prior's centre: a regression on what was known of an entity beforehand."""

from truetalent.language import functions as f
from truetalent.language.graph import ONE, ZERO, Node, total
from truetalent.projection.formulas import PLAYED, TIME, N, column, parameter, past
from truetalent.projection.outside import blend
from truetalent.projection.panel import Covariate
from truetalent.projection.parameters import Parameter, coefficient, positive
from truetalent.projection.writer import LEAGUE, TINY, ModelWriter, centred

Terms = dict[str, tuple[Node, float]]  # by coefficient: what it multiplies, and its prior's sd in talent sds


def write_centre(model: ModelWriter, toward: str | float | None) -> dict[str, Parameter]:
    """Define `centre`, the prior's distance from the league on the link scale, and give its parameters."""
    centre, parameters = _own_centre(model, toward)
    centre, weights = blend(model, centre)
    model.define("centre", centre)
    return parameters | weights


def _own_centre(model: ModelWriter, toward: str | float | None) -> tuple[Node, dict[str, Parameter]]:
    """The centre without any outside prior."""
    if toward is not None:
        return ZERO if isinstance(toward, str) else model.link(toward * ONE) - model.link(LEAGUE), {}
    terms = _playing_time(model)
    ballasts: dict[str, Parameter] = {}
    if not model.latent and "age" in model.panel.rows:
        years, sd = column("known_years"), model.scales["age_sd"]
        terms |= {"centre_age": (years, 0.3 / sd), "centre_age_bend": (years * years, 0.1 / sd**2)}
    elif not model.latent:  # beside age, experience would bend the age curve
        periods = past(N, "entity") / (4 * parameter("few") * column("typical"))
        terms["centre_experience"] = (model.define("experience", column("settled") * f.log1p(periods)), 0.3)
        model.ranged.append("experience")
    for term in model.panel.terms("toward"):
        if term.column in model.panel.levels:
            terms |= {name: (is_level, 2.0) for name, is_level in model.indicators(term, term.name).items()}
        else:
            x, ballast = _number(model, term)
            terms[term.name] = (model.define(term.regressor, x), 3 / model.scales[f"{term.name}_sd"])
            model.ranged.append(term.regressor)
            ballasts |= ballast
    centre = total(parameter(name) * x for name, (x, _) in terms.items())
    model.ranged += ["usage", "rust"]
    return centre, {name: coefficient(model.talent_sd * sd) for name, (_, sd) in terms.items()} | ballasts


def _playing_time(model: ModelWriter) -> Terms:
    period, few = parameter("period"), parameter("few")
    games, trials = past(PLAYED, "entity", half_life=period), past(N, "entity", half_life=period)
    heading = "What earlier playing time says. Those who were there at the opening are not newcomers."
    everyones = past(column("league_n"), half_life=period)
    per_row = (everyones + parameter("row_trials")) / (past(PLAYED, half_life=period) + 1)
    typical = model.define("typical", per_row, heading)
    usage = model.define("usage", f.log((trials / typical + few / 5) / (games + few / 5)))
    settled = model.define("settled", f.at_most(0, TIME - parameter("opening")))
    return {
        "centre_settled": (settled, 1.0),
        "centre_founding": (model.define("founding", 1 - settled), 2.0),
        "newcomer": (model.define("newness", settled / (1 + past(PLAYED, "entity") / few)), 1.0),
        "centre_usage": (usage, 0.5),
        "centre_usage_bend": (usage * usage, 0.2),
        "centre_rust": (model.define("rust", settled / (1 + games / few)), 0.3),
    }


def _number(model: ModelWriter, term: Covariate) -> tuple[Node, dict[str, Parameter]]:
    """A number less its mean, regressed to that mean according to the sample behind it; and its ballast.

    A ratio's sample is its denominator. Any other number that varies may be a rate too, made in the row's trials.
    """
    x, varies = centred(column(term.column), term.name), model.scales[f"{term.name}_varies"]
    is_ratio, period = term.sample in model.panel.rows, parameter("period")
    if not (is_ratio or varies):
        return x, {}
    ballast = parameter(f"{term.name}_ballast")
    if is_ratio:
        made, sample = x * column(term.sample), column(term.sample)
        if varies:  # a row's own value is not known beforehand
            made, sample = (past(PLAYED * part, "entity", half_life=period) for part in (made, sample))
        x = made / (sample + ballast)
    else:
        games, made, sample = (past(part, "entity", half_life=period / 12) for part in (PLAYED, PLAYED * x, N))
        sample = sample / f.minimum(games + TINY, 1)  # a rest takes nothing from the latest row
        x = made / (games + TINY) * sample / (sample + ballast)
    return x, {f"{term.name}_ballast": positive(0.1 * model.scales[f"{term.name}_sample"], 1.5 * model.narrowing)}
