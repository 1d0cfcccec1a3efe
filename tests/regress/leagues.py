"""Made-up leagues with known talent."""

import numpy as np
import polars as pl

import truetalent as tt

COUNTED = {
    "binomial": {"successes": "y", "trials": "n"},
    "poisson": {"count": "y", "exposure": "n"},
    "normal": {"value": "y", "weight": "n"},
}
METHODS = ["auto", "tango", "buhlmann", "ml", "james-stein", "logit-normal", "npmle"]


def played(luck, talent, n, rng):
    if luck == "normal":
        return rng.normal(talent, 0.45 / np.sqrt(n))
    return rng.binomial(n, talent) if luck == "binomial" else rng.poisson(n * talent)


def league(luck="binomial", entities=60, rows=3, ballast=50, seed=0, trials=(10, 80)):
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(entities), rows)
    talent, n = rng.beta(0.3 * ballast, 0.7 * ballast, entities)[who], rng.integers(*trials, len(who))
    y = played(luck, talent, n, rng)
    return pl.DataFrame({"who": who, "y": y, "n": n, "truth": talent, "side": np.where(who % 2, "east", "west")})


def regress(data, luck="binomial", **options):
    return tt.regress(data, **({"entity": "who"} if "who" in data else {}), **COUNTED[luck], **options)


def column(result, name):
    """In the order of the entities."""
    return result.table.sort(result.entity)[name].to_numpy()
