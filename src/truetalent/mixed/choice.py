"""The list of integrators, and the choice among them."""

from truetalent.mixed.integrators.base import Integrator
from truetalent.mixed.integrators.checked import CheckedLaplace
from truetalent.mixed.integrators.collapsed import Collapsed
from truetalent.mixed.integrators.grid import Grid
from truetalent.mixed.integrators.laplace import Exact, Laplace
from truetalent.mixed.integrators.lindstrom_bates import LindstromBates
from truetalent.mixed.integrators.propagation import Propagation
from truetalent.mixed.integrators.quadrature import AdaptiveQuadrature
from truetalent.mixed.integrators.tilted import TiltedLaplace
from truetalent.mixed.joint_density import JointDensity
from truetalent.mixed.latents import Latents
from truetalent.mixed.marginal import MarginalLikelihood
from truetalent.mixed.smoothing import Smoothing
from truetalent.model.problem import Problem

# In order of preference. `Laplace` takes any problem that is not smoothed, and the last any that is. Those between
# them are reached only as replacements for `CheckedLaplace`, or by a saved name.
INTEGRATORS: list[type[Integrator]] = [
    Exact,
    AdaptiveQuadrature,
    CheckedLaplace,
    Laplace,
    TiltedLaplace,
    Collapsed,
    Propagation,
    Grid,
    LindstromBates,
]


def marginal_of(problem: Problem, integrate: str = "auto", smooth: bool = False, saved: str = "") -> MarginalLikelihood:
    """With the first integrator that offers itself, or the one that a fit has `saved` the name of.

    Kinks call at once for one that smooths. Limits and several peaks do only if they are met, so then the caller
    must ask to `smooth`.
    """
    smoothing = Smoothing(JointDensity(Latents(problem)))
    again = [kind for kind in INTEGRATORS if kind.name == saved]
    smooth = smooth or bool(smoothing.kinks) or any(kind.smooths for kind in again)
    offers = (kind.offer(smoothing, integrate) for kind in again + INTEGRATORS if kind.smooths == smooth)
    return MarginalLikelihood(next(offer for offer in offers if offer), smoothing)
