"""R's families and links, as lines of model text."""

import re
from typing import NamedTuple

from truetalent.errors import ModelError, unknown

# Each link's inverse.
LINKS = {
    "identity": "{}",
    "log": "exp({})",
    "logit": "logistic({})",
    "probit": "normal_cdf({})",
    "cloglog": "-expm1(-exp({}))",
    "cauchit": "0.5 + atan({})/pi",
    "inverse": "1/{}",
    "sqrt": "{}^2",
}


class Family(NamedTuple):
    name: str
    link: str
    distribution: str  # with places for the mean, the trials, the dispersion and the other parameter
    dispersion: str | None = None  # the parameter that `dispersion=` models, on the log scale
    other: str | None = None
    # How a precision weight enters the dispersion, as in R's glm. Without this, a weight is a count of rows.
    weighted: str | None = None
    truncated: bool = False  # a count that is never 0, unless `zero=` makes it so

    @property
    def has_trials(self) -> bool:
        return "{trials}" in self.distribution


FAMILIES = {
    family.name: family
    for family in [
        Family("gaussian", "identity", "Normal({mean}, {dispersion})", "sigma", weighted="{}/sqrt({})"),
        Family("binomial", "logit", "Binomial({trials}, {mean})"),
        Family("betabinomial", "logit", "BetaBinomial({trials}, mean={mean}, ballast={dispersion})", "phi"),
        Family("poisson", "log", "Poisson({mean})"),
        Family("nbinom1", "log", "NegBinomial(mean={mean}, shape={mean}/{dispersion})", "phi"),
        Family("nbinom2", "log", "NegBinomial(mean={mean}, shape={dispersion})", "theta"),
        Family("gamma", "log", "Gamma(mean={mean}, shape={dispersion})", "shape", weighted="{}*{}"),
        Family("beta", "logit", "Beta(mean={mean}, ballast={dispersion})", "phi"),
        Family(
            "tweedie", "log", "Tweedie(mean={mean}, dispersion={dispersion}, power={other})", "phi", "power", "{}/{}"
        ),
        Family("student", "identity", "StudentT(df={other}, mean={mean}, scale={dispersion})", "sigma", "nu"),
        Family("ordered", "logit", "Ordered({mean}, {other})"),
    ]
}
FAMILIES |= {
    f"truncated_{name}": FAMILIES[name]._replace(name=f"truncated_{name}", truncated=True)
    for name in ("poisson", "nbinom1", "nbinom2")
}
_OTHER_NAMES = {
    "normal": "gaussian",
    "bernoulli": "binomial",
    "negbinomial": "nbinom2",
    "negative.binomial": "nbinom2",
    "nb": "nbinom2",
    "beta_family": "beta",
    "betar": "beta",
    "tw": "tweedie",
    "t_family": "student",
    "scat": "student",
    "cumulative": "ordered",
}
_QUASI = {"quasipoisson": "nbinom1", "quasibinomial": "betabinomial"}  # the likelihoods that allow as much variance
_AS_IN_R = re.compile(r"""([\w.]+) *\( *(?:(?:link *= *)?["']?([a-z]+)["']? *)?\)""")  # binomial(link = "probit")


def family_named(name: object, link: object = None) -> Family:
    """With the link that was asked for in the place of its usual one."""
    key = "gaussian" if name is None else str(name).lower().strip()
    if call := _AS_IN_R.fullmatch(key):
        if call[2] and link is not None and str(link).lower() != call[2]:
            raise ModelError(f"family names the {call[2]} link, but link is {link!r}. Give one of them.")
        key, link = call[1], call[2] or link
    if key in _QUASI:
        raise ModelError(f"{key} has no likelihood. To allow for extra variance, give family='{_QUASI[key]}'.")
    family = FAMILIES.get(_OTHER_NAMES.get(key, key))
    if family is None:
        raise ModelError(unknown("family", name, FAMILIES))
    if link is None:
        return family
    if str(link).lower() not in LINKS:
        raise ModelError(unknown("link", link, LINKS))
    if family.name == "ordered" and str(link).lower() != family.link:
        raise ModelError("The ordered family has only the logit link. Leave link out.")
    return family._replace(link=str(link).lower())
