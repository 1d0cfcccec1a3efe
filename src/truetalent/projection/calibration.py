"""Estimate luck's dispersion from repeated rows, and calibrate talent's variance to the one-step forecast errors."""

import numpy as np

from truetalent.language import functions as f
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import ZERO
from truetalent.language.model import Likelihood
from truetalent.projection.filtering import TalentEstimates
from truetalent.projection.formulas import column, parameter
from truetalent.projection.parameters import Domain, Parameter, positive
from truetalent.projection.scales import MIN_REPEATS
from truetalent.projection.stagewise import StagewiseFit
from truetalent.projection.subsamples import TimeBins
from truetalent.projection.writer import FitStage

WIDTHS = {"noise": Domain.POSITIVE, "doubt": Domain.NOT_NEGATIVE, "least_doubt": Domain.NOT_NEGATIVE}
_OVERDISPERSED = 2  # standard errors above 1, short of which counts keep their family's own variance
_ROUNDING = 1e-9  # a scatter that is this share of what was expected is none
_LEAST_DOUBT = 0.02  # of talent's variance in the league: the prior's mode for what no record can settle


def estimate_dispersion(fitting: StagewiseFit, bins: TimeBins, known: bool) -> dict[str, Parameter]:
    """Set `noise` by Pearson's statistic of the rows within bins. Where too few repeat, give it to be fitted."""
    evaluator, family, initial = bins.evaluator, bins.evaluator.family, fitting.params["noise"]
    if known or "noise" in fitting.held:
        return {}
    n, trials = evaluator["n"], bins("n")
    repeats = bins.total(np.sign(n)) - 1
    if repeats.sum() < MIN_REPEATS:
        return {} if family.bounded else {"noise": positive(initial, 1.0, least=float(family.counts))}
    miss = evaluator["y"] - n * evaluator["par"]
    scatter = np.sum(bins.total(miss**2 / np.where(n > 0, n, np.inf)) - bins.total(miss) ** 2 / trials)
    due = repeats @ (family.variance(bins("y") / trials) * trials / np.maximum(trials - family.size_offset, _ROUNDING))
    if due > 0 and scatter > _ROUNDING * initial * due:
        plain = family.counts and scatter / due < 1 + _OVERDISPERSED * np.sqrt(2 / repeats.sum())
        fitting.params["noise"] = 1.0 if plain else float(scatter / due)
    return {}


def calibrate(fitting: StagewiseFit, bins: TimeBins, dispersion: dict[str, Parameter], df: float) -> None:
    """Fit `doubt` and `least_doubt` to the misses of the model's own forecasts for each bin, taken as normal.

    `df` is how many parameters those forecasts have used up.
    """
    family, params = bins.evaluator.family, fitting.params
    forecasts = TalentEstimates(*map(bins, ("estimate", "modelled", "reliability", "context", "league")))
    in_context = forecasts.in_context(family)
    rate, modelled = in_context.talent, in_context.variance
    unit, known = family.variance(rate), np.isfinite(rate)
    columns = {
        "miss": bins("y") / bins.n - rate,
        "luck": unit / bins.n,
        "model": modelled,
        "unit": unit * (unit / family.variance(forecasts.talent)),
    }
    least = _LEAST_DOUBT * params["noise"] / params["rough_ballast"]
    parameters = {"doubt": positive(1, 0.25), "least_doubt": positive(least, 1.5), **dispersion}
    params |= {name: fitted.start for name, fitted in parameters.items() if name not in fitting.held}
    if known.any():
        fitting.fit(FitStage(_misses(), parameters), lambda name: columns[name][known])
    if "least_doubt" not in fitting.held:
        # Each fitted parameter adds its own error: on average, one bin's miss spread over all the bins.
        typical = np.median((modelled / unit)[known]) if known.any() else 0
        missed = params["noise"] * (1 / np.mean(bins.n) + params["doubt"] * typical)
        params["least_doubt"] += float(missed * df / max(len(rate) - df, 2))


def _misses() -> Likelihood:
    noise, doubt, least_doubt = map(parameter, WIDTHS)
    variance = noise * (column("luck") + doubt * column("model")) + least_doubt * column("unit")
    return Likelihood(("miss",), (column("miss"),), Normal(ZERO, f.sqrt(variance)))
