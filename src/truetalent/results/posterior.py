"""The result of `sample`: equally weighted draws, with their means, sds and central intervals."""

import warnings
from dataclasses import dataclass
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
from truetalent.results.model_result import ModelResult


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

    route: str  # "importance sampling", "nested Laplace", "quadrature", "partial quadrature" or "NUTS"
    priors: dict[str, str]  # those that were supplied because the model gave none
    ess: dict[str, float]  # how many independent draws each quantity's are worth
    pareto_k: float  # of the importance weights; nan for NUTS
    chains: int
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
        """By name. A group effect's are (draws, levels), with the levels in the order of `effects`."""
        first, views = len(self.layout.names), dict[str, NDArray[np.floating]](self._numbers)
        for name in self.groups:
            span = self.layout.span(name)
            views[name] = self.effect_draws[:, span.start - first : span.stop - first]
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

    def to_arviz(self) -> Any:
        """The draws for ArviZ, with each effect's levels as a labelled dimension. Where some draws lack their group
        effects, it has only the others. ArviZ keeps the names draw and chain, so those become draw_ and chain_."""
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                import arviz
        except ImportError as error:
            raise Error(f"ArviZ cannot be imported ({error}). Run: pip install 'truetalent[arviz]'") from None
        layout, draws = self.layout, self.draws
        posterior: dict[str, Any] = {name: values[self.kept] for name, values in self._numbers.items()}
        for name in layout.levels:
            for level in layout.names[layout.span(name)]:
                del posterior[level]
            posterior[name] = draws[name] if name in self.groups else self.parameter_draws[self.kept, layout.span(name)]
        chains = 1 if len(self.kept) % self.chains else self.chains
        taken = {"chain", "draw", *posterior}
        titles = {name: _unused(name, taken) if name in ("chain", "draw") else name for name in posterior}
        axes = {name: _unused("_".join([name, *self.bound.indexes[name][0]]), taken) for name in layout.levels}
        group = {titles[name]: values.reshape(chains, -1, *values.shape[1:]) for name, values in posterior.items()}
        dims = {titles[name]: [axis] for name, axis in axes.items()}
        coords = {axis: layout.levels[name].names() for name, axis in axes.items()}
        if arviz.__version__.startswith("0."):  # the last series that runs on Python 3.11
            return arviz.from_dict(posterior=group, coords=coords, dims=dims)
        return arviz.from_dict({"posterior": group}, coords=coords, dims=dims)
