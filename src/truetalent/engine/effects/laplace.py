"""The marginal log-likelihood's gradient, and a cheap estimate of its curvature, at a mode.

With F the log joint, H minus its Hessian by the latents, and S the inverse of H, Laplace's value is F - log det H / 2.
Its gradient has three parts: F's own; -tr(S dH) / 2, which needs third derivatives and S only where H has entries;
and the same through the moving mode, which takes one more solve.
"""

from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.joint import Joint, Mode
from truetalent.engine.effects.keyed import Keyed, added, contract, ordered
from truetalent.engine.effects.line import Line
from truetalent.engine.effects.scatter import pick
from truetalent.language.special import LOG_ROOT_TAU


class Direct(NamedTuple):
    """The derivatives of an integral's log by what it is built from, each with the others held."""

    slopes: list[Keyed] | None  # for each line, by its channels and loadings; None means those of F
    by_mode: Floats
    inverse: Floats  # -2 times the derivative by the entries of H; for Laplace, S


def value(joint: Joint, mode: Mode) -> Floats:
    found = mode.value - 0.5 * mode.factor.logdet + joint.size * LOG_ROOT_TAU
    return np.where(np.isfinite(found), found, -np.inf)


class Expansion:
    """The derivatives of every line at a mode."""

    def __init__(self, joint: Joint, mode: Mode, lines: list[Line]) -> None:
        self.joint, self.mode = joint, mode
        self.lines = []
        for line, frame in zip(lines, mode.frames, strict=True):
            values = line.at(frame, mode.z)
            self.lines.append((line, frame, line.channels.outer(values), line.channels.pulls(values)))

    def gradient(self, direct: Direct | None = None) -> tuple[Floats, Floats]:
        """The gradient, and what the step that was not taken would add to the value."""
        joint, mode = self.joint, self.mode
        direct = direct or Direct(None, np.zeros(mode.z.shape), mode.factor.inverse())
        by_mode, slopes = direct.by_mode.copy(), []
        for i, (line, frame, outer, _) in enumerate(self.lines):
            inverse: Keyed = {pair: pick(direct.inverse, entries) for pair, entries in line.entries.items()}
            inverse |= {pair[::-1]: part for pair, part in inverse.items()}
            # The covariances of each channel with each latent, and then with each channel.
            half = contract("bj,jk->bk", frame.loadings, inverse)
            full = contract("bk,ck->bc", half, frame.loadings, {key[1:] for key in outer}.__contains__)
            bends = contract("abc,bc->a", outer, {(b, c): x / 2 if b == c else x for (b, c), x in full.items()})
            line.push(frame, bends, by_mode)
            own = direct.slopes[i] if direct.slopes else {key: part for key, part in outer.items() if len(key) == 1}
            slopes.append(added(own, bends, contract("ab,bj->aj", outer, half, frame.loadings.__contains__)))
        shift = mode.factor.solve(by_mode[:, None])[:, 0] if by_mode.any() else by_mode
        shift = shift if direct.slopes else shift + mode.step
        gradient = np.zeros((len(mode.z), joint.parameters))
        for (line, frame, outer, pulls), own in zip(self.lines, slopes, strict=True):
            moved = line.looked_up(shift)
            by_channel = contract("ab,b->a", outer, contract("bj,j->b", frame.loadings, moved))
            by_loading = contract("a,j->aj", outer, moved, frame.loadings.__contains__)
            line.pull(pulls, added(own, by_channel, by_loading), gradient)
        return gradient, np.vecdot(by_mode, mode.step)

    def misfit(self) -> Floats:
        """The part of the gradient that comes through the channels with latents: z'z, for the log of an sd."""
        found = np.zeros((len(self.mode.z), self.joint.parameters))
        for line, _, outer, pulls in self.lines:
            line.pull(pulls, {(a,): outer[a,] for a in line.channels.active if (a,) in outer}, found)
        return found

    def information(self) -> tuple[Floats, Floats]:
        """Gauss-Newton's information about the parameters with the latents integrated out, and the mode's tangent.

        The first is J' (W - W Z S Z' W) J, for J the channels' derivatives at the mode. For the parameters of a
        variance it is half of the average information of Gilmour, Thompson and Cullis.
        """
        joint, factor = self.joint, self.mode.factor
        starts, size = len(self.mode.z), joint.parameters
        own, (cross, turn) = np.zeros((starts, size, size)), np.zeros((2, starts, size, joint.size))
        for line, frame, outer, pulls in self.lines:
            weighted = contract("sa,ab->sb", pulls, outer)
            for (s, t), weight in contract("sb,tb->st", weighted, pulls, ordered).items():
                block = np.zeros(own.shape)
                line.square(s, t, weight, block)
                own -= block if s == t else block + block.mT
            for (s, j), weight in contract("sb,bj->sj", weighted, frame.loadings).items():
                line.cross(s, line.places[j], weight, cross)
            for (s, j), weight in contract("saj,a->sj", pulls, outer).items():
                line.cross(s, line.places[j], weight, turn)
        white = factor.whiten(np.concatenate([cross, cross + turn], axis=1))
        return own - white[:, :size] @ white[:, :size].mT, factor.draw(white[:, size:])
