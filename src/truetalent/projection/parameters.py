"""A projection's parameters: their weak priors, the values at which a user may hold them, and their printout."""

import math
from collections.abc import Container, Mapping
from enum import Enum, auto
from numbers import Real
from typing import NamedTuple

from truetalent.errors import Error
from truetalent.language.distributions.base import Distribution
from truetalent.language.distributions.positive import LogNormal
from truetalent.language.distributions.real import Normal
from truetalent.language.graph import ZERO, constant
from truetalent.projection.panel import Panel

_FOR_EVER = 1e300  # stands for an infinite half-life, which model text cannot hold
_MIN_LOG_SD = 0.05  # so that no prior holds its parameter fixed

# Those that mean something in a sentence about the sport, as do the coefficients of the user's terms. The rest tune.
_READABLE = (
    *("ballast", "half_life", "carry", "skill_sd", "form_sd", "noise", "league_half_life", "cold_start", "newcomer"),
    *(
        "age_slope",
        "age_bend",
        "youth_bend",
        "peak_age",
        "growth",
        "decline",
        "prior_weight",
        "prior_stale",
        "prior_bias",
    ),
)


class Domain(Enum):
    """The values at which a parameter may be held."""

    REAL = auto()
    POSITIVE = auto()
    NOT_NEGATIVE = auto()
    SHARE = auto()
    HALF_LIFE = auto()  # positive, and infinite for no fading


class Parameter(NamedTuple):
    """One that is fitted. Its prior's numbers are rounded, so that model text shows them exactly."""

    prior: Distribution
    start: float
    domain: Domain
    least: float = 0.0  # a lower bound for the fit, if above 0
    sd: float = 0.0  # of its prior, where that is normal


def positive(mode: float, log_sd: float, least: float = 0.0, domain: Domain = Domain.POSITIVE) -> Parameter:
    """With a log-normal prior. A fit finds the mode, which lies at exp(mu - sigma^2)."""
    sigma = max(round(log_sd, 2), _MIN_LOG_SD)
    mu = round(math.log(mode) + sigma**2, 3)
    return Parameter(LogNormal(constant(mu), constant(sigma)), mode, domain, float(f"{least:g}"))


def half_life(mode: float, log_sd: float, least: float = 0.0) -> Parameter:
    return positive(mode, log_sd, least, Domain.HALF_LIFE)


def coefficient(sd: float) -> Parameter:
    """With a normal prior about 0."""
    return Parameter(Normal(ZERO, constant(float(f"{sd:.3g}"))), 0.0, Domain.REAL, sd=sd)


def checked_held(held: Mapping[str, object], domains: Mapping[str, Domain], names: Container[str]) -> dict[str, float]:
    """Those of the user's values that have these names. One with no domain may be any finite number."""
    return {name: _checked(name, held[name], domains.get(name, Domain.REAL)) for name in held if name in names}


def _checked(name: str, value: object, domain: Domain) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or math.isnan(value):
        raise Error(f"{name} is {value!r}, but it must be a number.")
    number = float(value)
    if domain in (Domain.POSITIVE, Domain.HALF_LIFE) and number <= 0:
        raise Error(f"{name} is {number:g}, but it must be above 0.")
    if domain is Domain.NOT_NEGATIVE and number < 0:
        raise Error(f"{name} is {number:g}, but it must be 0 or more.")
    if domain is Domain.SHARE and not 0 <= number <= 1:
        raise Error(f"{name} is {number:g}, but it is a share, from 0 to 1.")
    if domain is not Domain.HALF_LIFE and math.isinf(number):
        raise Error(f"{name} must be finite. Give a large number in its place.")
    return min(number, _FOR_EVER)


class Params(dict[str, float]):
    """Every parameter by name. It prints only those that a user can read."""

    def __init__(self, values: Mapping[str, float], panel: Panel) -> None:
        super().__init__(values)
        slopes = [term.name for term in panel.covariates]
        levels = tuple(f"{term.name}_" for term in panel.terms("toward") if term.column in panel.levels)
        self._shown = {name for name in values if name in _READABLE or name in slopes or name.startswith(levels)}

    def __repr__(self) -> str:
        entries = [f"{name!r}: {value:.5g}" for name, value in self.items() if name in self._shown]
        return f"{{{', '.join(entries)}}} (and {len(self) - len(entries)} for tuning; dict() shows all)"
