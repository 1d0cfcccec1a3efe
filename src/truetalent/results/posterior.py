"""The result of `sample`: equally weighted draws, with their means, sds and central intervals."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from truetalent.arrays import Floats, Ints
from truetalent.errors import Error, unknown
from truetalent.io.readers.frames import as_kind
from truetalent.language.graph import PARAMETER, leaf
from truetalent.language.model import Model
from truetalent.language.program import evaluate
from truetalent.model.layout import Layout
from truetalent.predict.unknowns import Draws
from truetalent.results.checking import LeaveOneOut, binned_replicates, leave_one_out
from truetalent.results.model_result import ModelResult
from truetalent.results.predicting import check_draws
from truetalent.sampling.pointwise import MAX_POINTWISE, Pointwise, can_replicate, check_cells

_REPLICATES = 400  # behind a predictive check: enough for the ends of a 95% interval
_REPLICATED_CELLS = 8_000_000  # with many rows there are fewer replicates, though never under _MIN_REPLICATES
_MIN_REPLICATES = 20


def named_draws(model: Model, layout: Layout, theta: Floats) -> dict[str, Floats]:
    """The draws of each parameter, and then of each definition that is one number."""
    draws = dict(zip(layout.names, theta.T.copy(), strict=True))
    values = {leaf(PARAMETER, name): column for name, column in draws.items()}
    numbers = {name: node for name, node in model.definitions.items() if not node.rowwise}
    return draws | {name: evaluate(node, values) + np.zeros(len(theta)) for name, node in numbers.items()}


def _unused(name: str, taken: set[str]) -> str:
    """The name with as many underscores as make it new. It is then taken too."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Posterior(ModelResult):
    """Equally weighted draws from a model's posterior."""

    route: str  # "importance sampling", "nested Laplace", "quadrature" or "HMC"
    priors: dict[str, str]  # those that were supplied because the model gave none
    ess: dict[str, float]  # how many independent draws each quantity's are worth
    pareto_k: float  # of the importance weights; nan for chains
    chains: int
    divergences: int  # trajectories of the chains that failed even in their shortest steps
    parameter_draws: Floats  # (draws, parameters), chain after chain
    kept: Ints  # the draws that have their group effects too: all, unless the levels are very many
    effect_draws: NDArray[np.float32]  # (kept, levels)

    @cached_property
    def _unknowns(self) -> Draws:
        return Draws(np.hstack([self.parameter_draws[self.kept], self.effect_draws]))

    @cached_property
    def _numbers(self) -> dict[str, Floats]:
        return named_draws(self.bound, self.layout, self.parameter_draws)

    @property
    def draws(self) -> dict[str, NDArray[np.floating]]:
        """By name. A group effect's are (draws, levels), with the levels in the order of `effects`.

        A smooth's are (draws, coefficients).
        """
        first, views = len(self.layout.names), dict[str, NDArray[np.floating]](self._numbers)
        for name in self.groups:
            span = self.layout.span(name)
            views[name] = self.effect_draws[:, span.start - first : span.stop - first]
        for smooth in self.bound.smooths:
            spans = slice(
                self.layout.span(smooth.effects[0]).start - first, self.layout.span(smooth.effects[-1]).stop - first
            )
            views[smooth.name] = self.effect_draws[:, spans]
        for view in views.values():
            view.flags.writeable = False
        return views

    @property
    def params(self) -> dict[str, float]:
        """Posterior means: of the parameters, and then of the definitions that are one number."""
        return {name: float(draws.mean()) for name, draws in self._numbers.items()}

    @property
    def se(self) -> dict[str, float]:
        """Posterior sds."""
        with np.errstate(all="ignore"):  # hypot, since a multiplier's square can overflow
            sizes = {name: np.hypot.reduce(draws - draws.mean()) for name, draws in self._numbers.items()}
        return {name: float(size / np.sqrt(len(self.parameter_draws) - 1)) for name, size in sizes.items()}

    def interval(self, name: str, level: float | None = None) -> tuple[float, float]:
        """The central interval of a parameter, or of a definition that is one number."""
        level = self._level(level)
        if name in self.bound.indexes:
            raise Error(f"{name} has a value for each level. Use effects({name!r}).")
        if name not in self._numbers:
            raise Error(unknown("parameter", name, self._numbers))
        low, high = np.quantile(self._numbers[name], [(1 - level) / 2, (1 + level) / 2])
        return float(low), float(high)

    @cached_property
    def estimates(self) -> pl.DataFrame:
        """`table`, as Polars."""
        means, sds = self.params, self.se
        rows = [(name, means[name], sds[name], *self.interval(name), self.ess[name]) for name in means]
        schema = {"name": pl.String} | dict.fromkeys(["mean", "sd", "low", "high", "ess"], pl.Float64)
        return pl.DataFrame(rows, schema, orient="row").fill_nan(None)

    @property
    def table(self) -> Any:
        """name, mean, sd, low, high, ess."""
        return as_kind(self.estimates.clone(), self.frame_kind)

    @cached_property
    def _leave_one_out(self) -> LeaveOneOut:
        sizes = [size for size in self.ess.values() if size > 0]
        efficiency = float(np.mean(sizes)) / len(self.parameter_draws) if self.chains > 1 and sizes else 1.0
        return leave_one_out(Pointwise(self.problem, self._unknowns.vectors), efficiency)

    def loo(self) -> LeaveOneOut:
        """The log density of each row given the others, by Pareto-smoothed importance sampling: elpd, se, pareto_k."""
        found = self._leave_one_out
        return replace(found, table=as_kind(found.table.clone(), self.frame_kind, self._index))

    @property
    def main_outcome(self) -> str:
        """The one that is checked unless another is named."""
        return self._line(None)[0].names[0]

    def predictive_check(self, outcome: str | None = None, *, seed: int = 0, level: float | None = None) -> Any:
        """How many rows have each value of an outcome, beside replicates of them: value, observed, mean, low, high.

        Values are in bins of equal width, and the outer two gather the tails.
        """
        check_draws(1, seed)
        (line, place), problem, vectors = self._line(outcome), self.problem, self._unknowns.vectors
        if not can_replicate(line):
            raise Error(f"{line.names[place]} is censored or has only a density, so it has no replicates. Try loo().")
        count = min(len(vectors), _REPLICATES, max(_REPLICATED_CELLS // problem.data.n, _MIN_REPLICATES))
        drawn = Pointwise(problem, vectors[:: len(vectors) // count][:count]).replicates(
            line, np.random.default_rng(seed)
        )
        observed = evaluate(line.outcomes[place], problem.values)
        return self._table(binned_replicates(observed, drawn[place], problem.weights, self._level(level)))

    def _by_row(self, seed: int) -> dict[str, dict[str, Floats]]:
        """ArviZ's groups that have a value for each row. Those of draws are (draws, rows)."""
        problem, draws = self.problem, Pointwise(self.problem, self._unknowns.vectors)
        observed = dict(zip(self.outcomes, (evaluate(y, problem.values) for y in self._outcome_nodes), strict=True))
        loglik, rng = np.empty((len(self.kept), problem.data.n)), np.random.default_rng(seed)
        replicates: dict[str, Floats] = {}
        for rows, own in draws.log_densities():
            loglik[:, rows] = own.T if problem.weights is None else own.T * problem.weights[rows]
        for line in filter(can_replicate, self.bound.likelihoods):
            replicates.update(zip(line.names, draws.replicates(line, rng), strict=True))
        joint = {", ".join(self.outcomes): loglik}
        return {"observed_data": observed, "log_likelihood": joint, "posterior_predictive": replicates}

    def to_arviz(self, *, rows: bool | None = None, seed: int = 0) -> Any:
        """The draws for ArviZ, with each effect's levels as a labelled dimension. Where some draws lack their group
        effects, it has only the others. ArviZ keeps the names draw and chain, so those become draw_ and chain_.

        rows  whether to add each row's outcome, log-likelihood and replicates, which az.loo and az.plot_ppc need;
              by default, if the rows are at hand and are not too many
        seed  for the replicates
        """
        check_draws(1, seed)
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                import arviz
        except ImportError as error:
            raise Error(f"ArviZ cannot be imported ({error}). Run: pip install 'truetalent[arviz]'") from None
        layout, draws = self.layout, self.draws
        posterior: dict[str, Any] = {name: values[self.kept] for name, values in self._numbers.items()}
        indexed = [name for name in layout.levels if name not in self.bound.basis_effects]
        for name in indexed:
            for level in layout.names[layout.span(name)]:
                del posterior[level]
            posterior[name] = draws[name] if name in self.groups else self.parameter_draws[self.kept, layout.span(name)]
        posterior |= {name: draws[name] for name in self.smooths}
        groups = {"posterior": posterior}
        if rows or (rows is None and self.has_data and len(self.kept) * self.problem.data.n <= MAX_POINTWISE):
            check_cells(len(self.kept), self.problem.data.n)
            groups |= self._by_row(seed)
        chains = 1 if len(self.kept) % self.chains else self.chains
        names = [name for group in groups.values() for name in group]
        taken = {"chain", "draw", *names}
        titles = {name: _unused(name, taken) if name in ("chain", "draw") else name for name in dict.fromkeys(names)}
        axes = {name: _unused("_".join([name, *self.bound.indexes[name][0]]), taken) for name in indexed}
        dims = {titles[name]: [axis] for name, axis in axes.items()}
        coords: dict[str, Any] = {axis: layout.levels[name].names() for name, axis in axes.items()}
        if by_row := [name for name in titles if name not in posterior]:
            axis = _unused("row", taken)
            dims |= {titles[name]: [axis] for name in by_row}
            coords[axis] = self.problem.data.rows
        shaped: dict[str, Any] = {
            kind: {
                titles[name]: values if kind == "observed_data" else values.reshape(chains, -1, *values.shape[1:])
                for name, values in group.items()
            }
            for kind, group in groups.items()
            if group
        }
        if arviz.__version__.startswith("0."):  # the last series that runs on Python 3.11
            return arviz.from_dict(**shaped, coords=coords, dims=dims)
        return arviz.from_dict(shaped, coords=coords, dims=dims)
