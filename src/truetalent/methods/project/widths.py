"""How wide luck is, and how wide the intervals must be."""

import numpy as np

from truetalent.engine.tracking.base import Estimates
from truetalent.methods.project.copies import Bins
from truetalent.methods.project.fitting import Fitting
from truetalent.methods.project.formulas import Prior, Stage, near
from truetalent.methods.project.scales import FEWEST_REPEATS


def measure_noise(fitting: Fitting, bins: Bins, known: bool) -> dict[str, Prior]:
    """Set luck's variance from the scatter of rows within bins. Where too few repeat, give its prior instead."""
    sheet, kind, rough = bins.sheet, bins.kind, fitting.params["noise"]
    if known or "noise" in fitting.held:
        return {}
    n, trials = sheet["n"], bins("n")
    repeats = bins.total(np.sign(n)) - 1
    if repeats.sum() < FEWEST_REPEATS:
        return {} if kind.name == "binomial" else {"noise": near(rough, 1.0, least=float(kind.name == "poisson"))}
    miss = sheet["y"] - n * sheet["par"]
    scatter = np.sum(bins.total(miss**2 / np.where(n > 0, n, np.inf)) - bins.total(miss) ** 2 / trials)
    due = repeats @ (kind.variance(bins("y") / trials) * trials / np.maximum(trials - kind.extra, 1e-9))
    if due > 0 and scatter > 1e-9 * rough * due:
        plain = kind.name != "normal" and scatter / due < 1 + 2 * np.sqrt(2 / repeats.sum())
        fitting.params["noise"] = 1.0 if plain else float(scatter / due)
    return {}


def calibrate(fitting: Fitting, estimates: Estimates, bins: Bins, priors: dict[str, Prior], freedom: float) -> None:
    """Scale the model's variances to the misses of its own forecasts, a bin at a time."""
    kind, params = bins.kind, fitting.params
    first = Estimates(*map(bins.first, estimates))._replace(context=bins("context"))
    rate, variance = first.in_context(kind)
    unit, known = kind.variance(rate), np.isfinite(rate)
    columns = {
        "miss": bins("y") / bins("n") - rate,
        "luck": unit / bins("n"),
        "modelled": variance / params["noise"],
        "unit": unit * (unit / kind.variance(first.talent)),
    }
    least = 0.02 * params["noise"] / params["rough_ballast"]
    priors = {"doubt": near(1, 0.25), "least_doubt": near(least, 1.5), **priors}
    params |= {name: prior.start for name, prior in priors.items() if name not in fitting.held}
    if known.any():
        stage = Stage(["miss ~ Normal(0, sqrt(noise*(luck + doubt*modelled) + least_doubt*unit))"], priors)
        fitting.fit(stage, lambda name: columns[name][known], columns)
    if "least_doubt" not in fitting.held:
        # Each fitted parameter adds its own error: on average, one bin's miss spread over all the bins.
        modelled = np.median((columns["modelled"] / unit)[known]) if known.any() else 0
        missed = params["noise"] * (1 / np.mean(bins.n) + params["doubt"] * modelled)
        params["least_doubt"] += float(missed * freedom / max(len(rate) - freedom, 2))
