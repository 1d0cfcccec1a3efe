"""The marginal log-likelihood's gradient, and a cheap estimate of its curvature, at a mode.

With F the log joint, H minus its Hessian by the latents, and S the inverse of H, Laplace's value is F - log det H / 2.
Its gradient has three parts: F's own; -tr(S dH) / 2, which needs third derivatives and S only where H has entries;
and the same through the moving mode, which takes one more solve.
"""

from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.joint import Joint, Mode
from truetalent.engine.effects.line import Keyed, Line, gathered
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
        by_mode, partial = direct.by_mode.copy(), []
        for i, (line, frame, outer, _) in enumerate(self.lines):
            inverse = {pair: pick(direct.inverse, entries) for pair, entries in line.entries.items()}
            # The covariances of each channel with each latent, and then with each channel.
            half = gathered(
                ((b, k), loading * inverse[min(j, k), max(j, k)])
                for (b, j), loading in frame.loadings.items()
                for k in range(len(line.places))
            )
            thirds = {key: part for key, part in outer.items() if len(key) == 3}
            wanted = {key[1:] for key in thirds}
            full = gathered(
                ((b, c), half[b, k] * (loading * (0.5 if b == c else 1.0)))
                for (c, k), loading in frame.loadings.items()
                for b in line.channels.active
                if (b, c) in wanted
            )
            bends = gathered((key[0], part * full[key[1:]]) for key, part in thirds.items())
            line.push(frame, bends, by_mode)
            own = (
                {key: part for key, part in outer.items() if len(key) == 1}
                if direct.slopes is None
                else direct.slopes[i]
            )
            parts: list[tuple[Any, Any]] = [*own.items(), *(((a,), part) for a, part in bends.items())]
            parts += [
                ((a, j), outer[a, b] * half[b, j])
                for a, j in frame.loadings
                for b in line.channels.active
                if (a, b) in outer
            ]
            partial.append(gathered(parts))
        shift = np.zeros(mode.z.shape) if not by_mode.any() else mode.factor.solve(by_mode[:, None])[:, 0]
        if direct.slopes is None:
            shift += mode.step
        gradient = np.zeros((len(mode.z), joint.parameters))
        for (line, frame, outer, pulls), slopes in zip(self.lines, partial, strict=True):
            own = dict(enumerate(pick(shift, places) for places in line.places))
            moved = gathered((b, loading * own[j]) for (b, j), loading in frame.loadings.items())
            parts = [
                ((key[0],), part * moved[key[1]]) for key, part in outer.items() if len(key) == 2 and key[1] in moved
            ]
            parts += [((a, j), outer[a,] * own[j]) for a, j in frame.loadings if (a,) in outer]
            line.pull(pulls, gathered([*slopes.items(), *parts]), gradient)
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
            jacobian = {key: part for key, part in pulls.items() if len(key) == 2}
            seconds = [(key, part) for key, part in outer.items() if len(key) == 2]
            weighted = gathered(
                ((s, b), part * pull) for (s, a), pull in jacobian.items() for (c, b), part in seconds if a == c
            )
            squares = (
                (s, t, part, pull) for (s, b), part in weighted.items() for (t, a), pull in jacobian.items() if a == b
            )
            for (s, t), weight in gathered(((s, t), part * pull) for s, t, part, pull in squares if s <= t).items():
                block = np.zeros(own.shape)
                line.square(s, t, weight, block)
                own -= block if s == t else block + block.mT
            parts = (
                ((s, j), part * x)
                for (s, b), part in weighted.items()
                for (a, j), x in frame.loadings.items()
                if a == b
            )
            for (s, j), weight in gathered(parts).items():
                line.cross(s, line.places[j], weight, cross)
            parts = (
                (key[::2], outer[key[1],] * pull) for key, pull in pulls.items() if len(key) == 3 and key[1:2] in outer
            )
            for (s, j), weight in gathered(parts).items():
                line.cross(s, line.places[j], weight, turn)
        white = factor.whiten(np.concatenate([cross, cross + turn], axis=1))
        return own - white[:, :size] @ white[:, :size].mT, factor.draw(white[:, size:])
