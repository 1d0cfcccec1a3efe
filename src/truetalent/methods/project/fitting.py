"""Fit a recipe on the engine, stage by stage: the league, the conditions, talent, and the width of its intervals."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.data import Data, Labels
from truetalent.engine.problem import Problem
from truetalent.engine.solve import solve
from truetalent.engine.tracking.base import Columns, Estimates
from truetalent.engine.tracking.decay import Decay
from truetalent.engine.tracking.drift import Drift
from truetalent.engine.tracking.sheet import line_of, names_in, reached
from truetalent.language.statements import Names, parse_model
from truetalent.methods.project.copies import Bins, Copy, latest, pooled
from truetalent.methods.project.formulas import Prior, Recipe, Stage, near
from truetalent.methods.project.scales import FEWEST_REPEATS
from truetalent.progress import task

# Past these sizes more rows move no estimate that matters, so the parameters are fitted on a copy.
_BINS = 25_000
_LATENT_BINS = 8_000
_CONDITION_ROWS = 50_000


class Fitting:
    """`params` gains each stage's parameters in turn. Those that it has to begin with are held."""

    def __init__(self, recipe: Recipe, tracker: Decay, rows: Columns, held: Mapping[str, float]) -> None:
        self.recipe, self.held, self.kind = recipe, held, tracker.kind
        self.params = {**recipe.scales, **held}
        self.tracker = replace(tracker, params=self.params)
        self.sheet = self.tracker.sheet(rows)
        self.spreads: dict[str, Floats] = {}  # each parameter's row of the square root of its stage's covariance
        self.notes: list[str] = []

    def run(self) -> tuple[Estimates, Decay]:
        sheet, stages, period = self.sheet, self.recipe.stages, self.params["period"]
        with task("Fitting the projection", 4) as advance:
            self._fit(stages["league"], pooled(sheet, period / 12))
            advance()
            for name in ("setting", "levels"):
                if name in stages:
                    self._fit(stages[name], latest(sheet, _CONDITION_ROWS))
            advance()
            spells = Bins(sheet, self.kind, period / 6, _BINS)
            noise = {} if self._measure_noise(spells) else {"noise": near(self.params["noise"], 1.0)}
            if isinstance(self.tracker, Drift):
                self._fit_latent(stages["talent"], noise)
                noise = {}
            else:
                self._fit(stages["talent"], Bins.finest(sheet, self.kind, period, _BINS))
            advance()
            estimates, after = self.tracker.follow(sheet)
            self._calibrate(estimates, spells, noise)
        return after.calibrated(estimates), replace(after, memory=sheet.remembered())

    def _fit_latent(self, stage: Stage, noise: dict[str, Prior]) -> None:
        bins = Bins.finest(self.sheet, self.kind, self.params["period"], _LATENT_BINS)
        if self.kind.name == "normal":
            stage = stage._replace(priors=stage.priors | noise)
        elif noise:
            self.params["noise"] = 1.0
        weight = 1 if self.kind.name == "normal" else 1 / self.params["noise"]
        self._fit(stage, lambda name: bins("level" if name == "league" else name), weight)

    def _measure_noise(self, bins: Bins) -> bool:
        """Luck's variance, from the scatter of rows within each bin. Says whether it is now settled."""
        if "noise" in self.held or self.recipe.ledger.known_luck:
            return True
        n, kind = self.sheet["n"], self.kind
        miss = self.sheet["y"] - n * self.sheet["par"]
        trials, repeats = bins("n"), bins.total((n > 0) * 1.0)[bins.kept] - 1
        if repeats.sum() < FEWEST_REPEATS:
            return kind.name == "binomial"
        scatter = (
            bins.total(miss**2 / np.where(n > 0, n, np.inf))[bins.kept] - bins.total(miss)[bins.kept] ** 2 / trials
        )
        unit = kind.variance(bins("y") / trials) * trials / np.maximum(trials - kind.extra, 1e-9)
        if repeats @ unit > 0 and scatter.sum() > 1e-9 * self.params["noise"] * (repeats @ unit):
            noise = float(scatter.sum() / (repeats @ unit))
            plain = kind.name != "normal" and noise < 1 + 2 * np.sqrt(2 / repeats.sum())
            self.params["noise"] = 1.0 if plain else noise
        return True

    def _calibrate(self, estimates: Estimates, bins: Bins, noise: dict[str, Prior]) -> None:
        """Scale the model's variances to the misses of its own forecasts, a sixth of a period at a time."""
        kind, luck = self.kind, self.params["noise"]
        rate, variance = estimates.take(bins.firsts[bins.kept])._replace(context=bins("context")).in_context(kind)
        unit, talent = kind.variance(rate), bins.first(estimates.talent)
        columns = {
            "miss": bins("y") / bins("n") - rate,
            "luck": unit / bins("n"),
            "modelled": variance,
            "unit": unit**2 / kind.variance(talent),
        }
        latent = isinstance(self.tracker, Drift)
        priors = {"doubt": near(1 if latent else luck, 0.5), **noise}
        priors["least_doubt"] = near(0.02 * luck / self.params.get("ballast", self.params["rough_ballast"]), 1.5)
        lines = ["miss ~ Normal(0, sqrt(noise*luck + doubt*modelled + least_doubt*unit))"]
        if noise and kind.name == "poisson":
            lines.append("noise >= 1")
        self._fit(Stage(lines, priors), columns.__getitem__, own=columns)
        if "least_doubt" not in self.held:  # the league's rate and the prior's centre are themselves estimates
            self.params["least_doubt"] += 3 * self.params["noise"] / float(self.sheet["n"].sum())

    def _fit(self, stage: Stage, copy: Copy, weight: float = 1, own: Columns | None = None) -> None:
        """Formulas that involve the stage's parameters are model text; what they rest on becomes columns."""
        free = {name: prior for name, prior in stage.priors.items() if name not in self.held}
        if not free:
            return
        formulas = {} if own else self.recipe.formulas
        moving = {
            name: formula
            for name, formula in formulas.items()
            if free.keys() & reached(formulas, [formula]) or not names_in(formula)
        }
        names = [name for name in reached(moving, stage.lines) if name not in free]
        lines = [line_of(name, moving[name]) for name in names if name in moving]
        lines += [f"{name} = {self.params[name]!r}" for name in names if name in self.params]
        lines += [*stage.lines, *(f"{name} ~ {prior.text}" for name, prior in free.items())]
        given = [name for name in names if name in (own or {**formulas, **self.sheet.rows}) and name not in moving]
        columns = {name: copy(name) for name in given}
        if "observed" in names:
            columns["observed"] = copy("y") / columns["n"]
        model = parse_model("\n".join(lines), Names(list(columns)))
        data = Data.of(columns, {name: _labels(columns[name]) for name in model.labels})
        weight /= 2 if self.recipe.halves and not own else 1
        problem = Problem(model, data, None if weight == 1 else np.full(data.n, weight))
        estimate = solve(problem, {name: prior.start for name, prior in free.items()}, "laplace", search=False).estimate
        if not estimate.converged:
            self.notes.append(f"The fit of {next(iter(free))} and its like did not settle, so it may not be the best.")
        self.params |= dict(zip(problem.layout.names, map(float, estimate.theta), strict=True))
        self.spreads |= dict(zip(problem.layout.names, estimate.spread, strict=True))


def _labels(column: Floats) -> Labels:
    levels, codes = np.unique(column, return_inverse=True)
    return Labels(codes, levels.tolist())
