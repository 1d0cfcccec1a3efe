"""Laplace's approximation to the marginal log-likelihood, with its exact gradient and Gauss-Newton information.

With F the log joint, H minus its Hessian by the latents, and S the inverse of H, Laplace's value is F - log det H / 2.
Its gradient has three parts: F's own; -tr(S dH) / 2, which needs third derivatives and S only where H has entries;
and the same through the moving mode, which takes one more solve.
"""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.language.special import LOG_ROOT_TAU
from truetalent.mixed.joint_density import JointDensity, Mode
from truetalent.mixed.latent_term import LatentTerm
from truetalent.numerics.scatter import gather
from truetalent.numerics.sparse_tensor import SparseTensor, add_tensors, contract, is_upper


class PartialDerivatives(NamedTuple):
    """The derivatives of an integral's log by what it is built from, each with the others held."""

    slopes: list[SparseTensor] | None  # for each line, by its latent predictors and loadings; None means those of F
    by_mode: Floats
    inverse: Floats  # -2 times the derivative by the entries of H; for Laplace, S


def laplace_value(joint: JointDensity, mode: Mode) -> Floats:
    found = mode.value - 0.5 * mode.factor.logdet + joint.size * LOG_ROOT_TAU
    return np.where(np.isfinite(found), found, -np.inf)


class LaplaceExpansion:
    """The derivatives of every line at a mode."""

    def __init__(self, joint: JointDensity, mode: Mode, terms: list[LatentTerm]) -> None:
        self.joint, self.mode = joint, mode
        self.terms = []
        for term, linear_map in zip(terms, mode.linear_maps, strict=True):
            values = term.at(linear_map, mode.z)
            self.terms.append(
                (
                    term,
                    linear_map,
                    term.latent_predictors.outer_derivatives(values),
                    term.latent_predictors.jacobians(values),
                )
            )

    def gradient(self, direct: PartialDerivatives | None = None) -> tuple[Floats, Floats]:
        """The gradient, and what the step that was not taken would add to the value."""
        joint, mode = self.joint, self.mode
        direct = direct or PartialDerivatives(None, np.zeros(mode.z.shape), mode.factor.inverse())
        by_mode, slopes = direct.by_mode.copy(), []
        for i, (term, linear_map, outer, _) in enumerate(self.terms):
            inverse: SparseTensor = {pair: gather(direct.inverse, entries) for pair, entries in term.entries.items()}
            inverse |= {pair[::-1]: part for pair, part in inverse.items()}
            # The covariances of each latent predictor with each latent, and then with each latent predictor.
            half = contract("bj,jk->bk", linear_map.loadings, inverse)
            full = contract("bk,ck->bc", half, linear_map.loadings, {key[1:] for key in outer}.__contains__)
            bends = contract("abc,bc->a", outer, {(b, c): x / 2 if b == c else x for (b, c), x in full.items()})
            term.add_latent_gradient(linear_map, bends, by_mode)
            own = direct.slopes[i] if direct.slopes else {key: part for key, part in outer.items() if len(key) == 1}
            slopes.append(add_tensors(own, bends, contract("ab,bj->aj", outer, half, linear_map.loadings.__contains__)))
        shift = mode.factor.solve(by_mode[:, None])[:, 0] if by_mode.any() else by_mode
        shift = shift if direct.slopes else shift + mode.step
        gradient = np.zeros((len(mode.z), joint.parameters))
        for (term, linear_map, outer, jacobians), own in zip(self.terms, slopes, strict=True):
            moved = term.looked_up(shift)
            by_predictor = contract("ab,b->a", outer, contract("bj,j->b", linear_map.loadings, moved))
            by_loading = contract("a,j->aj", outer, moved, linear_map.loadings.__contains__)
            term.add_parameter_gradient(jacobians, add_tensors(own, by_predictor, by_loading), gradient)
        return gradient, np.vecdot(by_mode, mode.step)

    def misfit(self) -> Floats:
        """The part of the gradient that comes through the latent predictors with latents: z'z, for the log of an sd."""
        found = np.zeros((len(self.mode.z), self.joint.parameters))
        for term, _, outer, jacobians in self.terms:
            term.add_parameter_gradient(
                jacobians, {(a,): outer[a,] for a in term.latent_predictors.active if (a,) in outer}, found
            )
        return found

    def information(self) -> tuple[Floats, Floats]:
        """Gauss-Newton's information about the parameters with the latents integrated out, and the mode's tangent.

        The first is J' (W - W Z S Z' W) J, for J the predictors' derivatives at the mode. For the parameters of a
        variance it is half of the average information of Gilmour, Thompson and Cullis.
        """
        joint, factor = self.joint, self.mode.factor
        starts, size = len(self.mode.z), joint.parameters
        own, (cross, turn) = np.zeros((starts, size, size)), np.zeros((2, starts, size, joint.size))
        for term, linear_map, outer, jacobians in self.terms:
            weighted = contract("sa,ab->sb", jacobians, outer)
            for (s, t), weight in contract("sb,tb->st", weighted, jacobians, is_upper).items():
                block = np.zeros(own.shape)
                term.add_parameter_products(s, t, weight, block)
                own -= block if s == t else block + block.mT
            for (s, j), weight in contract("sb,bj->sj", weighted, linear_map.loadings).items():
                term.add_cross_products(s, term.places[j], weight, cross)
            for (s, j), weight in contract("saj,a->sj", jacobians, outer).items():
                term.add_cross_products(s, term.places[j], weight, turn)
        white = factor.whiten(np.concatenate([cross, cross + turn], axis=1))
        return own - white[:, :size] @ white[:, :size].mT, factor.draw(white[:, size:])
