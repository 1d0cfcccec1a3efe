"""The projection model, written in the model language on a panel's column names, with its weak priors and stages."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from truetalent.projection.panel import Covariate, Panel

_LINKS = {"binomial": ("logit", "logistic"), "poisson": ("log", "exp"), "normal": ("", "")}
_LIKELIHOODS = {
    "binomial": "y ~ Binomial(n, {})",
    "poisson": "y ~ Poisson(n*{})",
    "normal": "observed ~ Normal({}, sqrt(noise/n))",
}


class WeakPrior(NamedTuple):
    text: str
    start: float
    least: float = 0.0
    sd: float = 0.0  # where it is normal

    def lines(self, name: str) -> list[str]:
        return [f"{name} ~ {self.text}", *[f"{name} >= {self.least:g}"] * (self.least > 0)]


class FitStage(NamedTuple):
    """Parameters that are fitted together, with all earlier ones held."""

    lines: list[str]  # its ~ lines, apart from the priors
    priors: dict[str, WeakPrior]
    weight: float = 1.0  # of each row


def lognormal_prior(mode: float, spread: float, least: float = 0.0) -> WeakPrior:
    """For a positive parameter. A fit finds the mode, which a log-normal has at exp(mu - sigma^2)."""
    spread = max(round(spread, 2), 0.05)
    return WeakPrior(f"LogNormal({math.log(mode) + spread**2:.3f}, {spread:g})", mode, least)


def normal_prior(sd: float) -> WeakPrior:
    return WeakPrior(f"Normal(0, {sd:.3g})", 0.0, sd=sd)


def _past(x: str, by: str = "", half_life: str = "") -> str:
    return f"past({x}{f', by=[{by}]' * bool(by)}, time=time{f', half_life={half_life}' * bool(half_life)})"


def _centred(term: Covariate) -> str:
    """Never carried beyond the range that was fitted."""
    return f"clip({term.column}, {term.name}_low, {term.name}_high) - {term.name}_mean"


class ProjectionSpec:
    """The formulas, and the stages in which their parameters are fitted. `panel` holds the rows to fit on."""

    def __init__(self, panel: Panel, scales: Mapping[str, float], method: str, toward: str | float | None) -> None:
        self.panel, self.scales, self.luck = panel, scales, panel.luck
        self.has_ties = self.luck == "binomial" and bool((panel.rows["y"] % 1).any())  # ties, which count as half
        self.formulas: dict[str, str] = {}
        self.headings: dict[str, str] = {}  # the comment above a formula
        self.dummies: dict[str, tuple[Covariate, str]] = {}  # the formulas that stand for one level of a term
        self.talent_sd = scales["spread"]  # talent's rough sd on the link scale, which every prior is measured in
        self.league = self._league()
        self.conditions: list[FitStage] = []
        self._context()
        # The decay model's likelihood is too sure of each row, so its priors are narrowed to match.
        self.narrow = 1.0 if method == "drift" else scales["caution"] ** -0.5
        self.talent_sd *= self.narrow
        priors = self._centre(toward, latent=method == "drift")
        self.talent = self._drift(priors) if method == "drift" else self._decay(priors)

    def _link(self, x: str) -> str:
        return f"{_LINKS[self.luck][0]}({x})" if self.luck != "normal" or " " in x else x

    def _unlink(self, x: str) -> str:
        return f"{_LINKS[self.luck][1]}({x})"

    def _write(self, heading: str = "", /, **formulas: str) -> None:
        if heading:
            self.headings[next(iter(formulas))] = heading
        self.formulas |= formulas

    def _stage(self, mean: str, priors: dict[str, WeakPrior], *lines: str) -> FitStage:
        likelihood = "2*y ~ Binomial(2*n, {})" if self.has_ties else _LIKELIHOODS[self.luck]
        return FitStage([likelihood.format(mean), *lines], priors, 0.5 if self.has_ties else 1.0)

    def _league(self) -> FitStage:
        period, trials = self.scales["period"], _past("n", half_life="league_half_life")
        self._write(
            "The league's rate, as known before each time; `level` adds that time's own rows, for looking back on it.",
            league_total=f"{_past('y', half_life='league_half_life')} + league_ballast*league_mean",
            league_trials=f"{trials} + league_ballast",
        )
        league = "league_total / league_trials"
        level = "(league_total + present(y, time=time)) / (league_trials + present(n, time=time))"
        # It is fitted on twelfths of a period, which cannot tell a very short memory from none.
        priors = {"league_half_life": lognormal_prior(0.8 * period, 0.6, least=period / 4)}
        if not self.scales["seasonal"]:
            self._write(league=league, level=level, cold="0")
            return self._stage("league", priors)
        self._write(
            "A season's first weeks may run cold. That is no loss of talent, so `league` is the rate in mid-season.",
            early=f"1 / (1 + 10*{_past('played', 'season')}/season_rows) - 1/6",
            cold="cold_start*early",
            chill=f"cold_start*{_past('n*early', half_life='league_half_life')} / league_trials",
            league=self._unlink(f"{self._link(league)} - chill"),
            level=self._unlink(f"{self._link(level)} - chill + cold"),
        )
        priors["cold_start"] = normal_prior(0.3 * self.talent_sd)
        return self._stage(self._unlink(f"{self._link('league')} + cold"), priors)

    def _gap(self, expected: str, by: str, half_life: str, ballast: str) -> str:
        """How far a group's record lies above what was expected of it, after ballast, on the link scale."""
        below = f"({_past('n', by, half_life)} + {ballast})"
        sides = [f"({_past(x, by, half_life)} + {ballast}*league)\n      / {below}" for x in ("y", f"n*{expected}")]
        return "\n- ".join(map(self._link, sides))

    def _context(self) -> None:
        terms = [term for term in self.panel.covariates if term.role == "adjust"]
        if not terms:
            self._write(context="0", par="level")
            return
        slopes, priors = [], {"lift": normal_prior(self.talent_sd)}
        wide = 3 * math.sqrt(self.scales["noise"] + self.talent_sd**2) if self.luck == "normal" else 2
        for term in (term for term in terms if term.column not in self.panel.levels):
            name = term.name
            # From the conditions in which the league's rate was made, or a drift in them would count twice.
            usual = _past(f"n*({_centred(term)})", half_life="league_half_life")
            self.formulas[f"{name}_x"] = f"{_centred(term)}\n- {usual} / league_trials"
            slopes.append(f"{name}*{name}_x")
            priors[name] = normal_prior(wide / self.scales[f"{name}_sd"])
        self._write(
            "Conditions. Each level, such as an opponent, is judged against a rough estimate of those whom it met.",
            setting=" + ".join(slopes) or "0",
            plain=self._unlink(f"{self._link('level')} + setting"),
            lean=self._gap("plain", "entity", "rough_half_life", "rough_ballast"),
        )
        known = ["setting"]

        def expected_rate(league: str) -> str:
            return self._unlink(" + ".join([self._link(league), "lean", "lift", *known]))

        self.conditions.append(self._stage(expected_rate("league"), priors))
        # Each term is judged after those before it, so that two which overlap are not both credited.
        for term in (term for term in terms if self.scales.get(f"{term.name}_levels", True)):
            due, half_life, ballast = (f"{term.name}_{part}" for part in ("due", "half_life", "ballast"))
            self.formulas[due] = expected_rate("level")
            self.formulas[f"{term.name}_effect"] = self._gap(due, term.column, half_life, ballast)
            known.append(f"{term.name}_effect")
            priors = {
                half_life: lognormal_prior(self.scales["period"], 1.0),
                ballast: lognormal_prior(5 * self.scales["rough_ballast"], 2.0),
            }
            self.conditions.append(self._stage(expected_rate("league"), priors))
        if slopes and self.luck != "normal":
            # The rate at the mean distance is not the mean rate. Neutral is where an average entity has the league's.
            known.append("neutral")
            mean = self._unlink(" + ".join([self._link("level"), *known]))
            self.conditions.append(self._stage(mean, {"neutral": normal_prior(wide)}))
        self._write(context=" + ".join(known), par=self._unlink(f"{self._link('level')} + context"))

    def _centre(self, toward: str | float | None, latent: bool) -> dict[str, WeakPrior]:
        """The prior's distance from the league, on the link scale."""
        if toward is not None:
            self._write(centre="0" if toward == "mean" else f"{self._link(repr(toward))} - {self._link('league')}")
            return {}
        games, trials = (_past(x, "entity", "period") for x in ("played", "n"))
        self._write(
            "What earlier playing time says. Those who were there at the opening are not newcomers.",
            typical=f"({_past('n', half_life='period')} + row_trials) / ({_past('played', half_life='period')} + 1)",
            usage=f"log(({trials}/typical + few/5)\n/ ({games} + few/5))",
            settled="time - opening >= 0",
            founding="1 - settled",
            newness=f"settled / (1 + {_past('played', 'entity')}/few)",
            rust=f"settled / (1 + {games}/few)",
        )
        parts = {"centre_settled": ("settled", 1.0), "centre_founding": ("founding", 2.0), "newcomer": ("newness", 1.0)}
        parts |= {"centre_usage": ("usage", 0.5), "centre_usage_bend": ("usage^2", 0.2)}
        parts["centre_rust"] = ("rust", 0.3)
        if not latent and "age" not in self.panel.rows:  # it would bend the age curve
            self._write(experience=f"settled * log1p({_past('n', 'entity')} / (4*few*typical))")
            parts["centre_experience"] = ("experience", 0.3)
        if "age" in self.panel.rows and not latent:
            sd = self.scales["age_sd"]
            parts |= {"centre_age": ("years", 0.3 / sd), "centre_age_bend": ("years^2", 0.1 / sd**2)}
        for term in (term for term in self.panel.covariates if term.role == "toward"):
            parts |= self._toward(term)
        self._write(centre="\n+ ".join(f"{name}*{x}" for name, (x, _) in parts.items()))
        return {name: normal_prior(self.talent_sd * size) for name, (_, size) in parts.items()}

    def _toward(self, term: Covariate) -> dict[str, tuple[str, float]]:
        name = term.name
        if term.column not in self.panel.levels:
            x = _centred(term)
            if self.scales[f"{name}_varies"]:  # a row's own value, such as its minutes, is not known beforehand
                total, count = (_past(part, "entity", "period/12") for part in (f"played*({x})", "played"))
                x = f"{total}\n/ ({count} + 1e-200)"
            self.formulas[f"{name}_x"] = x
            return {name: (f"{name}_x", 3 / self.scales[f"{name}_sd"])}
        parts = {}
        for code in np.unique(self.panel.rows[term.column]):
            level = self.panel.levels[term.column][code]
            own = f"{name}_{re.sub(r'[^A-Za-z0-9]+', '_', level)}"
            while own in parts:
                own += "_"
            self.formulas[f"is_{own}"] = f"{term.column} == {code}"
            self.dummies[f"is_{own}"] = (term, level)
            parts[own] = (f"is_{own}", 2.0)
        return parts

    def _ageing(self) -> dict[str, WeakPrior]:
        self._write(years="clip(age, age_low, age_high) - age_mean")
        sd = self.scales["age_sd"]
        bend = normal_prior(0.3 * self.talent_sd / sd**2)
        return {"age_slope": normal_prior(self.talent_sd / sd), "age_bend": bend, "youth_bend": bend}

    def _decay(self, priors: dict[str, WeakPrior]) -> FitStage:
        own = {"ballast": lognormal_prior(self.scales["rough_ballast"], self.narrow)}
        own["half_life"] = lognormal_prior(2 * self.scales["period"], 1.2 * self.narrow)

        def record(x: str) -> str:
            whole = _past(x, "entity", "half_life")
            this_season = _past(x, "entity, season", "half_life")
            return f"carry*{whole}\n+ (1 - carry)*{this_season}" if self.scales["seasonal"] else whole

        if self.scales["seasonal"]:
            own["carry"] = WeakPrior("Beta(5, 1.5)", 0.85)
        self._write(
            "The fading record, and the rate that an average entity would have had in its place.",
            made=record("y"),
            tried=record("n"),
            faced=f"({record('n*par')}\n+ ballast*league) / (tried + ballast)",
            regressed=f"(made + ballast*{self._unlink(self._link('faced') + ' + centre')}) / (tried + ballast)",
        )
        score = f"{self._link('league')} + {self._link('regressed')} - {self._link('faced')}"
        if "age" in self.panel.rows:
            own |= self._ageing()
            self._write(
                "Ageing, from the record's mean age to now. Each is compared with itself, not with other survivors.",
                then=f"({record('n*years')}\n+ ballast*years) / (tried + ballast)",
                ageing=f"{age_curve('years')}\n- ({age_curve('then')})",
            )
            score += " + ageing"
        self._write(score=score, talent=self._unlink("score"), expected=self._unlink("score + context + cold"))
        return self._stage("expected", own | priors)

    def _drift(self, priors: dict[str, WeakPrior]) -> FitStage:
        own = {name: lognormal_prior(0.7 * self.talent_sd, 0.8) for name in ("skill_sd", "form_sd")}
        own["half_life"] = lognormal_prior(2 * self.scales["period"], 1.2)
        offset = f"{self._link('league')} + centre"
        if "age" in self.panel.rows:
            own |= self._ageing() | {"centre_debut": normal_prior(0.5 * self.talent_sd / self.scales["age_sd"])}
            self._write(
                "The age at debut has its own slope, so that ageing is measured within careers.",
                first=f"{_past('played', 'entity')} == 0",
                debut=f"({_past('played*first*years', 'entity')} + first*years)\n"
                f"/ ({_past('played*first', 'entity')} + first)",
            )
            offset += f" + centre_debut*debut + {age_curve('years')}"
        self._write(offset=offset)
        effects = ["skill[entity] ~ Normal(0, skill_sd)", "form[entity, time] ~ Drift(form_sd, half_life)"]
        return self._stage(
            self._unlink("offset + context + skill[entity] + form[entity, time]"), own | priors, *effects
        )


def age_curve(x: str) -> str:
    """A parabola with its own curvature on the young side."""
    return f"age_slope*{x} + age_bend*{x}^2 + youth_bend*min({x}, 0)^2"
