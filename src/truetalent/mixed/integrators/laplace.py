"""Laplace's approximation to the marginal log-likelihood, with its exact gradient and Gauss-Newton information.

With F the log joint, H minus its Hessian by the latents, and S the inverse of H, Laplace's value is F - log det H / 2.
Its gradient has three parts: F's own; -tr(S dH) / 2, which needs third derivatives and S only where H has entries;
and the same through the moving mode, which takes one more solve.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from truetalent.arrays import Bools, Floats
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.mixed.integrators.base import Gradient, Information, Integrator, LatentMoments, Locate
from truetalent.mixed.joint_density import TIGHT, JointDensity, Mode
from truetalent.mixed.latent_term import LatentTerm
from truetalent.mixed.smoothing import Smoothing
from truetalent.numerics.sparse_tensor import SparseTensor, add_tensors, contract, is_upper

_TOO_SLOW = "Quadrature would be too slow here, so the effects are integrated out by Laplace's method."
_NEARLY_NORMAL = 0.01  # a bound on Laplace's error, under which neither it nor its slopes are worth measuring
_UNMOVED = 5e-3  # a relative change in the latents, over which the rows' variances serve for a slight shift
_MAX_CROWDING = 4  # the latents squared over the rows; that bound grows with it, and is seldom met past this


class _Known(NamedTuple):
    """What has been worked out at the mode whose latents are `z`."""

    z: Floats
    variances: list[SparseTensor]  # of each term's latent predictors
    error: float | None = None


def _variances(joint: JointDensity, mode: Mode) -> list[SparseTensor]:
    inverse, terms = mode.factor.inverse(), zip(joint.terms, mode.linear_maps, strict=True)
    return [term.covariances(linear_map, inverse)[1] for term, linear_map in terms]


def _error_bound(joint: JointDensity, mode: Mode, variances: list[SparseTensor]) -> float:
    """About the most that the next term of Laplace's expansion can be (Shun and McCullagh, 1995).

    With v the variance of a row's predictor and w, t and q its next derivatives, that is the sum over rows of
    v² (|q| / 8 + 5 t² / 24 w), where w is no less than its own change over one sd.
    """
    error = 0.0
    for term, linear_map, own in zip(joint.terms, mode.linear_maps, variances, strict=True):
        for variance in own.values():
            second, third, fourth = map(np.abs, term.predictors.higher_derivatives(term.at(linear_map, mode.z)))
            skew = third * third / (second + third * np.sqrt(variance) + 1e-300)
            error += np.sum(np.broadcast_to(variance**2 * (fourth / 8 + 5 / 24 * skew), (1, term.n)))
    return float(error)


class Laplace(Integrator):
    name = "laplace"
    mode_tolerance = TIGHT  # since the log determinant is not level at the mode
    gives_means = False  # of the effects, in place of their modes

    def __init__(self, joint: JointDensity, notes: Sequence[str] = ()) -> None:
        self.joint, self._notes = joint, notes
        self._last = _Known(np.zeros(0), [])

    @classmethod
    def offer(cls, smoothing: Smoothing, integrate: str) -> Self | None:
        passed_over = integrate == "auto" and smoothing.exact.group_kernel is not None
        return cls(smoothing.exact, [_TOO_SLOW] if passed_over else [])

    def value(self, mode: Mode) -> Floats:
        value = mode.value - 0.5 * mode.factor.logdet + self.joint.size * LOG_ROOT_TAU
        return np.where(np.isfinite(value), value, -np.inf)

    def gradient(self, mode: Mode, terms: list[LatentTerm]) -> Gradient:
        partials = PartialDerivatives(None, np.zeros(mode.z.shape), mode.factor.inverse())
        expansion = Expansion(self.joint, mode, terms)
        gradient = expansion.gradient(self.value(mode), partials)
        if self._could_be_normal() and mode.z is not self._last.z:
            self._last = _Known(mode.z, expansion.variances)
        return gradient

    def _could_be_normal(self) -> bool:
        joint = self.joint
        plain = joint.quadratic or all(len(term.predictors.active) < 2 for term in joint.terms)
        few = joint.size**2 <= _MAX_CROWDING * joint.rows and not joint.symbolic.iterative
        return plain and few and joint.latents.normal and not self.smooths

    def is_nearly_normal(self, theta: Floats, locate: Locate) -> bool:
        if not self._could_be_normal() or self.joint.quadratic:
            return self._could_be_normal()
        if (mode := locate(theta)).z is not self._last.z:
            self._last = _Known(mode.z, _variances(self.joint, mode))
        if (error := self._last.error) is None:
            error = _error_bound(self.joint, mode, self._last.variances)
            self._last = self._last._replace(error=error)
        return error < _NEARLY_NORMAL

    def moments(self, mode: Mode) -> LatentMoments:
        expansion, centre, last = Expansion(self.joint, mode, self.joint.terms), mode.z + mode.step, self._last
        if self.gives_means:
            slight = last.error is not None and last.error < _NEARLY_NORMAL  # and so the shift is
            near = slight and np.allclose(last.z, mode.z, _UNMOVED, _UNMOVED)
            centre += expansion.skew_shift(last.variances if near else _variances(self.joint, mode))
        tangent = expansion.information().tangent[0]
        return LatentMoments(centre[0], tangent, mode.entries[0], *np.zeros((2, self.joint.size)))

    def notes(self) -> list[str]:
        return list(self._notes)


class Exact(Laplace):
    """Laplace's method where it has no error, because the log joint is quadratic in the latents."""

    name, error = "exact", 0.0

    @classmethod
    def offer(cls, smoothing: Smoothing, integrate: str) -> Self | None:
        return cls(smoothing.exact) if smoothing.exact.quadratic else None


class PartialDerivatives(NamedTuple):
    """The derivatives of an integral's log by what it is built from, each with the others held."""

    slopes: list[SparseTensor] | None  # for each term, by its latent predictors and loadings; None means those of F
    by_mode: Floats
    inverse: Floats  # -2 times the derivative by the entries of H; for Laplace, S


def _bends(outer: SparseTensor, covariances: SparseTensor) -> SparseTensor:
    """For each latent predictor, half of the third derivatives summed against the covariances."""
    return contract("abc,bc->a", outer, {(b, c): x / 2 if b == c else x for (b, c), x in covariances.items()})


class Expansion:
    """Every term's derivatives at a mode, up to the third. They serve any integral that is built on the mode and H."""

    def __init__(self, joint: JointDensity, mode: Mode, terms: list[LatentTerm], only: Bools | None = None) -> None:
        """With `only` some of the parameters, it gives just their scores and information, and takes less work."""
        self.joint, self.mode, self.terms = joint, mode, []
        self.variances: list[SparseTensor] = []  # of the latent predictors, as `gradient` found them
        for term, linear_map in zip(terms, mode.linear_maps, strict=True):
            values, predictors = term.at(linear_map, mode.z), term.predictors
            outer, jacobians = predictors.outer_derivatives, predictors.jacobians(values)
            if only is not None:
                wanted = [design.lookups or only[design.places].any() for design in term.designs]
                outer, jacobians = (
                    predictors.two_derivatives,
                    {key: x for key, x in jacobians.items() if wanted[key[0]]},
                )
            self.terms.append((term, linear_map, outer(values), jacobians))

    def gradient(self, value: Floats, partials: PartialDerivatives) -> Gradient:
        """The total derivative, through the mode and H. The value gains what the step not taken would add."""
        mode, by_mode, slopes = self.mode, partials.by_mode.copy(), []
        for i, (term, linear_map, outer, _) in enumerate(self.terms):
            half, full = term.covariances(linear_map, partials.inverse)
            bends = _bends(outer, full)
            self.variances.append(full)
            term.add_latent_gradient(linear_map, bends, by_mode)
            own = partials.slopes[i] if partials.slopes else {key: part for key, part in outer.items() if len(key) == 1}
            slopes.append(add_tensors(own, bends, contract("ab,bj->aj", outer, half, linear_map.loadings.__contains__)))
        shift = mode.factor.solve(by_mode[:, None])[:, 0] if by_mode.any() else by_mode
        shift = shift if partials.slopes else shift + mode.step
        gradient = np.zeros((len(mode.z), self.joint.parameters))
        for (term, linear_map, outer, jacobians), own in zip(self.terms, slopes, strict=True):
            moved = term.looked_up(shift)
            by_predictor = contract("ab,b->a", outer, contract("bj,j->b", linear_map.loadings, moved))
            by_loading = contract("a,j->aj", outer, moved, linear_map.loadings.__contains__)
            term.add_parameter_gradient(jacobians, add_tensors(own, by_predictor, by_loading), gradient)
        return Gradient(value + np.vecdot(by_mode, mode.step), gradient, self.information)

    def scores(self) -> tuple[Floats, Floats]:
        """The gradients of F, by the parameters and by the latents."""
        by_theta, by_z = np.zeros((len(self.mode.z), self.joint.parameters)), -self.joint.standard * self.mode.z
        for term, linear_map, outer, jacobians in self.terms:
            firsts = {key: part for key, part in outer.items() if len(key) == 1}
            term.add_latent_gradient(linear_map, firsts, by_z)
            term.add_parameter_gradient(jacobians, firsts, by_theta)
        return by_theta, by_z

    def skew_shift(self, variances: list[SparseTensor]) -> Floats:
        """The latents' mean less their mode, to first order in the third derivatives."""
        pull = np.zeros(self.mode.z.shape)
        for (term, linear_map, outer, _), own in zip(self.terms, variances, strict=True):
            term.add_latent_gradient(linear_map, _bends(outer, own), pull)
        return self.mode.factor.solve(pull[:, None])[:, 0]

    def information(self) -> Information:
        """Gauss-Newton's, with the latents integrated out: J' (W - W Z S Z' W) J, for J the predictors' derivatives.

        For the parameters of a normal variance that is half of the average information of Gilmour, Thompson and
        Cullis, so it is doubled. The misfit comes through the predictors that have latents: z'z, for the log of an sd.
        """
        joint, factor, latents = self.joint, self.mode.factor, self.joint.latents
        starts, size = len(self.mode.z), joint.parameters
        own, misfit = np.zeros((starts, size, size)), np.zeros((starts, size))
        cross, turn = np.zeros((2, starts, size, joint.size))
        for term, linear_map, outer, jacobians in self.terms:
            weighted = contract("sa,ab->sb", jacobians, outer)
            for (s, t), weight in contract("sb,tb->st", weighted, jacobians, is_upper).items():
                block = np.zeros(own.shape)
                term.designs[s].add_products(term.designs[t], weight, block)
                own -= block if s == t else block + block.mT
            term.add_loaded_products(linear_map, weighted, cross)
            term.add_cross_products(contract("saj,a->sj", jacobians, outer), turn)
            active: SparseTensor = {(a,): outer[a,] for a in term.predictors.active if (a,) in outer}
            term.add_parameter_gradient(jacobians, active, misfit)
        white = factor.whiten(np.concatenate([cross, cross + turn], axis=1))
        doubling = np.where(latents.variance_parameters & latents.normal, np.sqrt(2), 1)
        matrix = (own - white[:, :size] @ white[:, :size].mT) * doubling * doubling[:, None]
        return Information(matrix, factor.draw(white[:, size:]), misfit)
