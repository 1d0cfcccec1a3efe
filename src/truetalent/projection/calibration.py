"""Estimate luck from repeated rows, and calibrate talent's variance to the one-step forecast errors."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language.distributions.conjugate import AMOUNTS, ConjugateFamily
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import ZERO
from truetalent.language.model import Likelihood
from truetalent.numerics.codes import number_rows
from truetalent.projection.amounts import amount_factor, impossible_amounts, rows_shape
from truetalent.projection.filtering import Filter, FormulaEvaluator, TalentEstimates
from truetalent.projection.formulas import column, parameter
from truetalent.projection.panel import Panel, PanelRows
from truetalent.projection.parameters import Domain, Parameter, positive
from truetalent.projection.scales import MIN_REPEATS
from truetalent.projection.specification import row_dispersion
from truetalent.projection.stagewise import StagewiseFit
from truetalent.projection.subsamples import RowPairs, TimeBins, bin_starts
from truetalent.projection.writer import FitStage
from truetalent.shrinkage.amounts import luck_of_amounts, relative_luck
from truetalent.shrinkage.luck import GAMMA_TAIL, RowLuck, Scatter, estimate_luck
from truetalent.shrinkage.mixture import ConjugateMixture, SharedDoubt

WIDTHS = {"noise": Domain.POSITIVE}
WIDTHS |= dict.fromkeys(["doubt", "prior_doubt", "least_doubt", "season_doubt", "league_doubt"], Domain.NOT_NEGATIVE)
# The rest of luck, as it is where the rows show none. `noise` is the dispersion of a usual row, and each further trial
# adds the share `swing` to it. The last three are those of `find_amounts`.
PLAIN_LUCK = {"swing": 0.0, "usual_row": 1.0, "swing_power": 2.0, "clump": 1.0}
PLAIN_LUCK |= {"amount_power": 0.0, "amount_scale": 0.0, "tail": GAMMA_TAIL}
LUCK = dict.fromkeys(PLAIN_LUCK, Domain.NOT_NEGATIVE)
_UNEQUAL = 0.5  # the sd of entities' rates over their mean, from which the lowest lie near 0
_EXPONENTIAL_CLAIMS = 1.5  # the Tweedie power that allows for zeros, where luck shows no shape of its own
_ROWS_A_SEASON = 3  # of an entity, from which its seasons show luck better than its career, over which talent moves
SPELLS = 6  # a period: so luck is measured, and intervals are calibrated, over about two months
_MOST_SHARED = 0.9  # of a talent's variance, so that some is its own
_FAR_LAG = 3  # rows: far enough for a move in talent to show, and near enough for its variance to grow in proportion
_ROUNDING = 1e-9  # a scatter that is this share of what was expected is none
_LEAST_DOUBT = 0.02  # of talent's variance in the league: the prior's mode for what no record can settle


def estimate_dispersion(fitting: StagewiseFit, bins: TimeBins, known: bool, season_lines: bool) -> dict[str, Parameter]:
    """Set `noise` and the rest of luck from the rows within bins. Where they cannot show it, give `noise` to be fitted.

    Where too few rows share a bin, counts are compared with their neighbours. Season lines are not, since the form of a
    whole season is that season's talent.
    """
    evaluator, params = bins.evaluator, fitting.params
    family, initial, free = evaluator.family, params["noise"], not known and "noise" not in fitting.held
    params |= PLAIN_LUCK | params | dict(fitting.held)
    if not free:
        return {}
    if (bins.total(np.sign(evaluator["n"])) - 1).sum() >= MIN_REPEATS:
        scatter, passing = _scatter(bins, in_conditions=True), 1.0
    else:
        if season_lines or not family.counts or len(RowPairs(evaluator, _FAR_LAG).n) < MIN_REPEATS:
            return {} if family.bounded else {"noise": positive(initial, 1.0, least=float(family.counts))}
        near, far = (_scatter(RowPairs(evaluator, lag), in_conditions=True) for lag in (1, _FAR_LAG))
        scatter, passing = near, _nugget_share(family, near, far)
    if scatter.within.sum() <= _ROUNDING * initial * (scatter.rows - 1) @ family.variance(scatter.rate):
        return {}
    if family.amounts:
        dispersion, luck = relative_luck(scatter, params["amount_power"])
        unit = params["amount_scale"] ** (2 * params["amount_power"] - 1)
        dispersion, luck = dispersion * unit, luck and luck._replace(swing=luck.swing * unit, power=1.0)
    else:
        dispersion, luck = estimate_luck(family, scatter)
    params["noise"] = passing * dispersion + (1 - passing)
    if luck:
        usual = max(float(np.median(scatter.row_size)), family.size_offset)
        params["noise"] += passing * float(luck.added(family, params["league_mean"], usual))
        swing = passing * float(luck.share(family, params["league_mean"])) / params["noise"]
        clump = 1 + passing * (luck.clump - 1)
        params |= {"swing": swing, "usual_row": usual, "swing_power": luck.power, "clump": clump}
        params |= fitting.held
    return {}


def _nugget_share(family: ConjugateFamily, near: Scatter, far: Scatter) -> float:
    """Of the excess in the differences of successive rows, the share that is luck and not a move in talent.

    Talent's moves add up with the lag, and luck does not: it is a variogram's nugget. This is the share's posterior
    mean under a flat prior, so what the rows cannot settle stays partly a doubt about talent.
    """
    means, variances = np.zeros((2, 2))
    for i, pairs in enumerate((near, far)):
        unit = family.variance(pairs.rate) * (pairs.n / np.maximum(pairs.n - 1, 1) if family.bounded else 1)
        if len(excess := pairs.within[unit > 0] / unit[unit > 0] - 1):
            means[i], variances[i] = excess.mean(), excess.var() / len(excess)
    if means[0] <= 0 or not variances.any():
        return 0.0
    shares = np.linspace(0, 1, 101)
    growth = 1 + (_FAR_LAG - 1) * (1 - shares)
    scores = (means[1] - growth * means[0]) ** 2 / (variances[1] + growth**2 * variances[0])
    return float(np.average(shares, weights=np.exp((scores.min() - scores) / 2)))


def _scatter(bins: TimeBins | RowPairs, in_conditions: bool) -> Scatter:
    """Of the rows about their bin's own rate, which may be moved, on the link scale, to each row's conditions."""
    family, y, n, trials = bins.evaluator.family, bins.rows("y"), bins.rows("n"), bins.n
    rate, miss, inverse = bins.total(y) / trials, y, 1 / np.where(n > 0, n, np.inf)
    if in_conditions and np.ptp(bins.evaluator["par"]):
        par = bins.rows("par")
        edge = family.link(family.clip(rate)) - family.link(bins.total(n * par) / trials)
        miss = y - n * family.inverse_link(family.link(par) + bins.to_rows(edge))
    own = bins.total(miss) / trials
    squares, cross, sizes = (bins.total(x) for x in (miss * miss, miss * n, n * n))
    within = np.maximum(bins.total(miss * miss * inverse) - own**2 * trials, 0)
    cubes = bins.total(miss * miss * miss * inverse) - own * (3 * squares - own * (3 * cross - own * sizes))
    rows, zeros, negatives = (bins.total(x.astype(np.float64)) for x in (n > 0, (y == 0) & (n > 0), y < 0))
    return Scatter(rate, trials, rows, sizes / trials, within, cubes, zeros, negatives)


def find_amounts(panel: Panel, rows: PanelRows) -> dict[str, float]:
    """The power and the tail of luck, if the values are amounts; or else nothing. `rows` are the panel's, in order.

    They are amounts as in `regress`, or else where they are so unequal that a move by addition could pass 0.
    `amount_scale` is the rate that has the league's average luck.
    """
    if panel.luck != "normal" or len(impossible_amounts(rows)) or not rows["y"].any():
        return {}
    size = len(rows["n"])
    if "season" in rows and size < _ROWS_A_SEASON * len(bin_starts(rows, np.inf)):
        rows = {name: values for name, values in rows.items() if name != "season"}
    scatter = _scatter(TimeBins(FormulaEvaluator(Filter(panel.family, {}, {}, None), rows), np.inf, size), False)
    amounts = None if panel.known_variance else luck_of_amounts(scatter)
    if not amounts and scatter.rate.std() <= _UNEQUAL * scatter.rate.mean():
        return {}
    plain_tail = _EXPONENTIAL_CLAIMS if scatter.zeros.any() else GAMMA_TAIL
    power, tail = (amounts.row_luck.power, amounts.row_luck.tail) if amounts else (0.0, plain_tail)
    order = 2 * power or 1
    scale = float(np.average(scatter.rate**order, weights=scatter.rows) ** (1 / order))
    return {"amount_power": power, "amount_scale": scale, "tail": tail}


def talent_mixture(
    family: ConjugateFamily, params: Mapping[str, float], estimates: TalentEstimates, row_sizes: Floats
) -> ConjugateMixture:
    """The conjugate distributions that have these moments, with the luck of each one's coming rows."""
    talent, variance, noise, power = estimates.talent, estimates.variance, params["noise"], params["swing_power"]
    dispersion = noise * (1 - params["swing"] * (params["usual_row"] - family.size_offset))
    swing, slope = noise * params["swing"], family.variance(talent)
    if family.amounts:
        family, power = AMOUNTS, params["amount_power"]
        dispersion, swing = (x * params["amount_scale"] ** (1 - 2 * power) for x in (dispersion, swing))
        # `calibrate` added luck's variance to talent's, whereas the outcome multiplies luck by talent's mean square.
        dispersion = dispersion / (1 + variance / talent**2)
    elif swing:
        swing /= family.variance(params["league_mean"]) ** (power - 1)
    mixture = ConjugateMixture.from_moments(family.name, talent, variance, dispersion)
    if league_doubt := params.get("league_doubt"):
        shared = np.minimum(league_doubt * slope**2, _MOST_SHARED * mixture.sd**2)
        mixture = replace(mixture, shared=SharedDoubt(0, np.sqrt(shared)[:, None]))
    if not (swing or family.amounts or params["clump"] > 1):
        return mixture
    return mixture.with_row_luck(RowLuck(float(swing), row_sizes, power, params["clump"], params["tail"]))


def calibrate(
    fitting: StagewiseFit,
    everyone: FormulaEvaluator,
    bins: TimeBins,
    dispersion: dict[str, Parameter],
    df: float,
    fit: bool = True,
) -> None:
    """Fit the doubts to the misses of the model's own forecasts for each bin.

    `prior_doubt` scales the prior's share alone, or the wide misses of debuts would widen the longest records too.
    `season_doubt` is what a new season adds until its games show it, so forecasts of whole seasons count as well.
    `df` is how many parameters those forecasts have used up. Without `fit`, the doubts stay at their priors' modes.
    """
    params = fitting.params
    columns = spells = _forecasts(bins, params)
    least = _LEAST_DOUBT * params["noise"] / params["rough_ballast"]
    parameters = {"doubt": positive(1, 0.25), "prior_doubt": positive(1, 0.4), "least_doubt": positive(least, 1.5)}
    typical = np.median(columns["share"]) if len(columns["share"]) else 0
    if params.get("seasonal"):
        parameters["season_doubt"] = positive(least, 1.5)
        seasons = _forecasts(TimeBins(bins.evaluator, np.inf, len(bins.n)), params)
        columns = {name: np.append(values, seasons[name]) for name, values in columns.items()}
    parameters |= dispersion
    params.setdefault("season_doubt", 0.0)
    params |= {name: fitted.start for name, fitted in parameters.items() if name not in fitting.held}
    if fit and len(columns["miss"]):
        fitting.fit(FitStage(_misses(params, columns), parameters), columns.__getitem__)
    if "least_doubt" not in fitting.held:
        # Each fitted parameter adds its own error: on average, one bin's miss spread over all the bins.
        missed = params["noise"] * (1 / np.mean(bins.n) + params["doubt"] * typical)
        params["least_doubt"] += float(missed * df / max(len(bins.n) - df, 2))
    params.setdefault("league_doubt", _league_doubt(everyone, spells, params))


def _league_doubt(evaluator: FormulaEvaluator, spells: Mapping[str, Floats], params: Mapping[str, float]) -> float:
    """The variance of the error that all forecasts share, on the link scale: by moments, from each slot's mean miss.

    It is never less than the luck in the league's own fading rate.
    """
    least = 0.0
    if "league_half_life" in params:
        time, memory = evaluator.dated("time"), params["league_half_life"]
        weights, n = 0.5 ** ((time.max() - time) / memory), evaluator.date_totals("league_n")
        luck = params["noise"] / evaluator.family.variance(params["league_mean"])
        least = float(luck * (weights**2 @ n) / (weights @ n + params["league_ballast"]) ** 2)
    if not len(spells["miss"]):
        return least
    variance = params["noise"] * (spells["luck"] + params["doubt"] * (spells["record"] + spells["prior"]))
    slot, _ = number_rows((spells["time"] - spells["time"].min()) // (params["period"] / SPELLS))
    weights = spells["slope"] / variance
    precision = np.bincount(slot, weights * spells["slope"])
    shared = np.bincount(slot, weights * spells["miss"]) / precision
    return max(float(np.average(shared**2 - 1 / precision, weights=precision)), least)


def _forecasts(bins: TimeBins, params: Mapping[str, float]) -> dict[str, Floats]:
    """The miss of each bin that has a forecast, and the parts of its variance."""
    family = bins.evaluator.family
    forecasts = TalentEstimates(*map(bins, ("estimate", "modelled", "reliability", "context", "league")))
    rate, modelled, *_ = forecasts.in_context(family)
    unit, row_size = family.variance(rate), np.maximum(bins.mean(bins.evaluator["n"]), family.size_offset)
    shown = np.maximum(1 - family.size_offset / bins.n, 0)  # one trial varies alike, however well talent is known
    factor, own_factor = (amount_factor(family, params.__getitem__, x) for x in (rate, forecasts.talent))
    moved = shown * unit * (unit / family.variance(forecasts.talent)) * own_factor
    columns = {
        "seen": bins("y") / bins.n,
        "rate": rate,
        "miss": bins("y") / bins.n - rate,
        "luck": unit * factor / bins.n * row_dispersion(family, params.__getitem__, row_size, rate),
        "record": shown * modelled * forecasts.reliability,
        "prior": shown * modelled * bins("prior_share"),
        "unit": moved,
        "unsettled": moved * bins("untried"),
        "slope": unit,
        "time": bins.first(bins.evaluator["time"]),
        "share": modelled / (unit * factor),
    }
    return {name: values[np.isfinite(rate)] for name, values in columns.items()}


def _misses(params: Mapping[str, float], columns: Mapping[str, Floats]) -> Likelihood:
    """They are taken as normal; but an amount's have the shape of its rows, or one large loss would widen them all."""
    noise, doubt, prior_doubt, least_doubt, season_doubt, _ = map(parameter, WIDTHS)
    variance = noise * (column("luck") + doubt * (column("record") + prior_doubt * column("prior")))
    variance += least_doubt * column("unit") + season_doubt * column("unsettled")
    if not params["amount_power"]:
        return Likelihood(("miss",), (column("miss"),), Normal(ZERO, f.sqrt(variance)))
    shape = rows_shape(variance / f.power(column("rate"), 2), params["tail"], zeros=not columns["seen"].all())
    return Likelihood(("ratio",), (column("seen") / column("rate"),), shape)
