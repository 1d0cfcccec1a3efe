"""Estimate luck's dispersion from repeated rows, and calibrate talent's variance to the one-step forecast errors."""

import numpy as np

from truetalent.projection.filtering import TalentEstimates
from truetalent.projection.scales import MIN_REPEATS
from truetalent.projection.specification import FitStage, WeakPrior, lognormal_prior
from truetalent.projection.stagewise import StagewiseFit
from truetalent.projection.subsamples import TimeBins


def estimate_dispersion(fitting: StagewiseFit, bins: TimeBins, known: bool) -> dict[str, WeakPrior]:
    """Set luck's variance from the scatter of rows within bins. Where too few repeat, give its prior instead."""
    evaluator, family, initial = bins.evaluator, bins.family, fitting.params["noise"]
    if known or "noise" in fitting.held:
        return {}
    n, trials = evaluator["n"], bins("n")
    repeats = bins.total(np.sign(n)) - 1
    if repeats.sum() < MIN_REPEATS:
        return (
            {}
            if family.name == "binomial"
            else {"noise": lognormal_prior(initial, 1.0, least=float(family.name == "poisson"))}
        )
    miss = evaluator["y"] - n * evaluator["par"]
    scatter = np.sum(bins.total(miss**2 / np.where(n > 0, n, np.inf)) - bins.total(miss) ** 2 / trials)
    due = repeats @ (family.variance(bins("y") / trials) * trials / np.maximum(trials - family.size_offset, 1e-9))
    if due > 0 and scatter > 1e-9 * initial * due:
        plain = family.name != "normal" and scatter / due < 1 + 2 * np.sqrt(2 / repeats.sum())
        fitting.params["noise"] = 1.0 if plain else float(scatter / due)
    return {}


def calibrate(
    fitting: StagewiseFit, estimates: TalentEstimates, bins: TimeBins, priors: dict[str, WeakPrior], df: float
) -> None:
    """Scale the model's variances to the misses of its own forecasts, a bin at a time."""
    family, params = bins.family, fitting.params
    first = TalentEstimates(*map(bins.first, estimates))._replace(context=bins("context"))
    rate, variance = first.in_context(family)
    unit, known = family.variance(rate), np.isfinite(rate)
    columns = {
        "miss": bins("y") / bins("n") - rate,
        "luck": unit / bins("n"),
        "modelled": variance / params["noise"],
        "unit": unit * (unit / family.variance(first.talent)),
    }
    least = 0.02 * params["noise"] / params["rough_ballast"]
    priors = {"doubt": lognormal_prior(1, 0.25), "least_doubt": lognormal_prior(least, 1.5), **priors}
    params |= {name: prior.start for name, prior in priors.items() if name not in fitting.held}
    if known.any():
        stage = FitStage(["miss ~ Normal(0, sqrt(noise*(luck + doubt*modelled) + least_doubt*unit))"], priors)
        fitting.fit(stage, lambda name: columns[name][known], columns)
    if "least_doubt" not in fitting.held:
        # Each fitted parameter adds its own error: on average, one bin's miss spread over all the bins.
        modelled = np.median((columns["modelled"] / unit)[known]) if known.any() else 0
        missed = params["noise"] * (1 / np.mean(bins.n) + params["doubt"] * modelled)
        params["least_doubt"] += float(missed * df / max(len(rate) - df, 2))
