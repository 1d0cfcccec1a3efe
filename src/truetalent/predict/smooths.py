"""What is read from a fitted smooth: its effective degrees of freedom, and its curve with a band."""

import numpy as np

from truetalent.arrays import Floats
from truetalent.fitting.spreads import location_factor, spread_parameters
from truetalent.language.graph import COLUMN, leaf, name_of
from truetalent.language.smooths import Smooth, basis_at, fitted_range
from truetalent.model.dataset import Dataset, Labels
from truetalent.model.layout import Layout, Levels
from truetalent.predict.predictor import Predictor
from truetalent.predict.unknowns import NormalApproximation

_POINTS = 101
_X = leaf(COLUMN, ("smooth", "x"))


def levels_of(smooth: Smooth, layout: Layout) -> Levels:
    """Those of its factor; or one, with no name."""
    return layout.levels[smooth.effects[0]]


def effective_df(fit: NormalApproximation) -> dict[str, float]:
    """The trace of each curve's block of the hat matrix, with the spreads held at their estimates.

    A free, unpenalised coefficient counts 1. Any other counts the share of its prior variance that the rows explain.
    """
    layout, effects, edf = fit.layout, fit.estimated_effects, dict[str, float]()
    spreads = spread_parameters(fit.model, layout)
    locations = location_factor(fit.estimate.covariance_factor, spreads)
    for smooth in fit.model.smooths:
        assert effects
        prior = fit.estimate.theta[layout.span(name_of(smooth.sd))] ** 2
        lines = [layout.names[layout.span(name_of(unknown))] for unknown in smooth.unpenalised]
        total = np.sum([[fit.estimate.diagnoses.get(name) != "reference" for name in own] for own in lines], 0, float)
        own = np.concatenate([np.r_[layout.span(name)] for name in smooth.effects]) - len(layout.names)
        left = effects.covariance(own, own) + np.square(effects.jacobian[own] @ locations).sum(axis=1)
        shares = np.where(prior > 0, left.reshape(-1, len(prior)) / np.where(prior > 0, prior, 1), 1)
        total += np.clip(1 - shares, 0, 1).sum(axis=0)
        names = [smooth.name + level for level in levels_of(smooth, layout).names()]
        edf |= dict(zip(names, total.tolist(), strict=True))
    return edf


def smooth_curve(predictor: Predictor, smooth: Smooth, level: float, at: Floats | None) -> tuple[Dataset, Floats]:
    """Rows for each level of its factor at each x, and (x, mean, low, high) there. By default x spans the data."""
    learnt, levels = predictor.layout.learnt[smooth.name], levels_of(smooth, predictor.layout)
    grid = np.linspace(*fitted_range(learnt, smooth.k), _POINTS) if at is None else at
    x, index = np.tile(grid, len(levels)), zip(smooth.index, levels.codes, levels.values, strict=True)
    labels = {name: Labels(np.repeat(codes, len(grid)), values) for name, codes, values in index}
    rows = Dataset({_X: x}, labels, np.arange(1, len(x) + 1))
    answer = predictor.mean(rows, smooth.curve(basis_at(_X, learnt, smooth.k)), level)
    return rows, np.vstack([x, answer.columns])
