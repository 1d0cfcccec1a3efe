"""Choose the integrator: the smooth one, or where effects meet kinks, a grid or else Lindstrom-Bates linearisation."""

from truetalent.mixed.grid import GridMarginal
from truetalent.mixed.marginal import MarginalLikelihood
from truetalent.mixed.nonsmooth import LindstromBates
from truetalent.mixed.smoothing import Smoothing
from truetalent.model.problem import Problem


def marginal_of(problem: Problem, integrate: str, nonsmooth: bool) -> MarginalLikelihood:
    """Kinks call for a rough one at once. Ends and peaks do only if they are met, so then it must be asked for."""
    marginal = MarginalLikelihood(problem, integrate)
    smoothing = Smoothing(marginal.exact.latents)
    marginal.has_range_limits = bool(smoothing.limits)
    if not (nonsmooth or smoothing.kinks):
        return marginal

    on_grid = GridMarginal(marginal.exact, integrate, smoothing)
    return on_grid if on_grid.nodes > 1 else LindstromBates(marginal.exact, smoothing)
