"""Chains that move together, and learn their step, trajectory and metric from all their draws at once."""

import math
from collections.abc import Iterator

import numpy as np

from truetalent.arrays import Floats
from truetalent.sampling.hmc import Kernel, Metric, State, Transition
from truetalent.sampling.proposal import Proposal
from truetalent.sampling.target import Target
from truetalent.sampling.whitening import Whitened

_ACCEPTANCE = 0.85  # the mean chance at which the step is set; high, since a rejection repeats a draw
_MAX_STEP = 0.9  # radians of a standard normal's orbit; with jitter, still under a quarter of it
_STEP_JITTER, _TIME_JITTER = 0.3, 0.35  # each way, so that no period of the posterior is matched
_TURN = 1.7  # radians that the slowest coordinate should go round: a little past where it forgets its start
_MAX_STEPS, _MAX_BLIND_STEPS = 64, 3  # in a trajectory; and where the likelihood has steps that no gradient sees
_WINDOW_DRAWS, _LEAST_WINDOW = 96, 8  # draws of all chains, and iterations, between changes of the metric
_WINDOW_CELLS = 4_000_000  # draws times coordinates that a window holds
_LEAST_WINDOWS, _MOST_WINDOWS = 3, 12
_SETTLED = 1.5  # a window that changes no scale by more than this factor ends the warm-up
_FAR = 1.0  # sds from where the effects were whitened, past which that is done again
_FEWEST_JUMPS, _GOOD_JUMPS = 0.02, 0.15  # shares accepted: not worth proposing; enough to spare long trajectories
_JUMPS, _RARE_JUMPS = 1 / 3, 1 / 16  # for each leapfrog step; and where effects on many rows make them dear
_MANY_ROWS = 500
_MAX_WALLED = 0.4  # share of trajectories that may end where the model is impossible, before they are shortened
_HALVINGS = 30


class Ensemble:
    def __init__(self, target: Target, proposal: Proposal, starts: Floats, rng: np.random.Generator) -> None:
        self.target, self.proposal, self.rng = target, proposal, rng
        best = int(proposal.mixture.weights.argmax())
        self.white = Whitened(target, proposal.mixture.centres[best], proposal.mixture.scale_factors[best])
        self.size, self.blind = self.white.size, target.solution.context.search.structure.jumps
        self.metric = Metric.first(self.size, self.white.levels, self.white.correlation)
        self.step, self.time = 0.5, _TURN
        self.retries, self.jumping, self.work = False, False, 0.0
        self.jump_rate, self.jumps = _JUMPS, 0.0  # those proposed for each step, and the share lately accepted
        effects = rng.standard_normal((len(starts), self.white.levels))
        self.state = self._within_reach(np.hstack([self.white.whitened(starts), effects]))

    def _density(self, points: Floats, with_value: bool = True) -> tuple[Floats, Floats]:
        self.work += self.white.cost(len(points))
        return self.white(points, with_value)

    def _at(self, points: Floats) -> State:
        return State(points, *self._density(points))

    def _within_reach(self, points: Floats) -> State:
        """Starts that are impossible, or absurdly unlikely, are drawn in towards the mode."""
        least = self._at(0 * points[:1]).values[0] - 20 - 3 * points.shape[1]
        for halving in range(_HALVINGS + 1):
            state = self._at(points)
            if not (lost := ~(state.values > least)).any():
                break
            points = np.where(lost[:, None], points / 2 * (halving < _HALVINGS - 1), points)
        return state

    def advance(self) -> Transition:
        """One iteration: a trajectory and, where it helps, a jump."""
        rng, most = self.rng, _MAX_BLIND_STEPS if self.blind else _MAX_STEPS
        usual = min(self.time / self.step, most)
        steps = max(1, int(usual * rng.uniform(1 - _TIME_JITTER, 1 + _TIME_JITTER) + rng.random()))
        sizes = self.step * rng.uniform(1 - _STEP_JITTER, 1 + _STEP_JITTER, len(self.state.points))
        kernel = Kernel(self._density, self.metric, self.retries and not self.blind)
        moved = kernel.transition(self.state, sizes, steps, rng)
        self.state = moved.state
        for _ in range(self.jumping * int(self.jump_rate * max(usual, 3) + rng.random())):
            self.state = self._jump(self.state)
        return moved._replace(diverged=moved.diverged & (not self.blind))

    def _jump(self, state: State) -> State:
        """Metropolis and Hastings's step to parameters drawn afresh, which crosses between modes and into tails."""
        old, new = state.points[:, : self.size], self.white.whitened(self.proposal.draw(len(state.points), self.rng))
        effects = state.points[:, self.size :] + (new - old) @ self.metric.coupling
        trial = self._at(np.hstack([new, effects]))
        back, forth = np.split(self.proposal.logpdf(self.white.parameters(np.vstack([old, new]))), 2)
        accepted = self.rng.exponential(size=len(old)) > state.values - trial.values + forth - back
        self.jumps += 0.2 * (accepted.mean() - self.jumps)
        return state.replaced(accepted, trial)

    def warm_up(self, times: int) -> None:
        """In windows, until one leaves the metric much as it was. Each is `times` as long as usual."""
        length = times * max(_LEAST_WINDOW, _WINDOW_DRAWS // len(self.state.points))
        self.retries, self.jumping = False, self.size > 0
        self.jump_rate = _RARE_JUMPS if times == 1 and self.white.rows > _MANY_ROWS and self.white.levels else _JUMPS
        for window in range(1, _MOST_WINDOWS + 1):
            points, gradients, travel = self._window(length)
            before, self.metric = self.metric, self.metric.refitted(points, gradients)
            changes = np.linalg.svd(np.linalg.solve(before.root, self.metric.root), compute_uv=False)
            change = np.abs(np.log([1, *changes, np.median(np.r_[1, self.metric.scales / before.scales])])).max()
            if self.jumping and window > 1:
                self.proposal = self.proposal.refitted(self.white.parameters(points), np.ones(len(points)))
            if self.white.levels and window <= 2 and self._whitened_again(points):
                continue
            settled = change < math.log(_SETTLED)
            if settled or window >= _LEAST_WINDOWS:
                self._set_time(travel)
            if settled and window >= _LEAST_WINDOWS:
                break
        self.retries = True
        self.step = float(np.exp(np.mean([math.log(self.step) for _ in self._tuning(length, 0.5)])))
        self.jumping &= bool(self.jumps > _FEWEST_JUMPS)

    def _tuning(self, length: int, gain: float) -> Iterator[tuple[State, Transition]]:
        """Iterations, each of which moves the step towards the wanted chance of acceptance."""
        for _ in range(length):
            before, moved = self.state, self.advance()
            walled = np.isnan(moved.chances)
            chance = 0.0 if walled.all() else float(moved.chances[~walled].mean())
            if walled.mean() > _MAX_WALLED:
                self.time *= 0.8
                self.step = min(self.step, self.time)
            self.step = min(self.step * math.exp(gain * (chance - _ACCEPTANCE)), _MAX_STEP)
            yield before, moved

    def _window(self, length: int) -> tuple[Floats, Floats, Floats]:
        """Its later draws with their gradients, and each coordinate's correlation across an accepted trajectory."""
        stride, held, stuck = 1 + length * self.state.points.size // _WINDOW_CELLS, [], True
        squares, moves = np.zeros(self.state.points.shape[1]), 0
        for i, (before, moved) in enumerate(self._tuning(length, 1.5)):
            steps = moved.state.points - before.points
            squares, moves = squares + np.sum(steps**2, axis=0), moves + steps.any(axis=1).sum()
            stuck &= (self.state.points == before.points).all(axis=1)
            if i >= length // 4 and (length - 1 - i) % stride == 0:
                held.append(self.state)
        points, _, gradients = (np.stack(part) for part in zip(*held, strict=True))
        going = np.flatnonzero(~np.asarray(stuck)) if not np.all(stuck) else np.arange(points.shape[1])
        self.state = self.state.take(np.resize(going, points.shape[1]))  # a chain that never moved joins another
        points, gradients = (np.concatenate(list(part[:, going])) for part in (points, gradients))
        return points, gradients, 1 - squares / (2 * max(moves, 1) * points.var(axis=0))

    def _set_time(self, correlations: Floats) -> None:
        """In a normal, a coordinate's correlation is the cosine of the angle that it went round."""
        own, effects = np.split(np.nan_to_num(correlations), [self.size])
        slowest = max([*own, *(np.quantile(effects[span], 0.9) for span in self.white.spans.values())])
        wanted = self.time * min(_TURN / math.acos(np.clip(slowest, -1, 0.99)), 2)
        # Only an effect that is slow needs long trajectories, if the parameters can jump.
        spared = self.jumps > _GOOD_JUMPS and slowest in own
        self.time = min(max(wanted, min(self.time, _TURN)), _MAX_STEPS * self.step, 1.5 * _TURN if spared else math.inf)

    def _whitened_again(self, points: Floats) -> bool:
        """About the draws' centre, if that proves far from where the effects were whitened."""
        centre, white = points[:, : self.size].mean(axis=0), self.white
        if np.sum(centre**2) <= _FAR**2 * max(self.size / 4, 1):
            return False
        self.white = Whitened(self.target, white.parameters(centre[None])[0], white.root)
        self.metric = Metric.first(self.size, white.levels, self.white.correlation)
        self.state = self._at(self.white.backward(*white.forward(self.state.points)))
        return True
