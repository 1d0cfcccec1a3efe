"""The coordinates in which the marginal likelihood's derivatives are worked out."""

from copy import copy

import numpy as np

from truetalent.arrays import Floats
from truetalent.engine.effects.line import Line
from truetalent.engine.fitting.space import Space
from truetalent.engine.objective import Slopes, rebased

_COLLINEAR = 1e-9  # the least eigenvalue of some columns' scaled products; below it, squaring them loses too much
_REDUNDANT = 1e-12  # the least part of a column that is its own


class Local:
    """The log of a positive parameter, the logit of a bounded one, and any other as it is.

    But the coefficients of nearly collinear columns, such as a polynomial in the year, give way to those of the same
    columns made orthogonal. `lines` differentiate by these, and `turn` takes a change in the parameters to them.
    """

    def __init__(self, space: Space, lines: list[Line]) -> None:
        self.space, self.curved, self.lines = space, space.curved, list(lines)
        self.turn: Floats | None = None
        uses = np.bincount(
            np.concatenate([np.zeros(0, np.intp), *(columns for line in lines for columns in line.columns)]),
            minlength=len(space.low),
        )
        free = (uses == 1) & ~space.curved
        for i, line in enumerate(lines):
            for s, (columns, design) in enumerate(zip(line.columns, line.designs, strict=True)):
                if 1 < len(columns) <= design.shape[1] and free[columns].all() and _collinear(design):
                    self._uncorrelate(i, s)

    def _uncorrelate(self, i: int, s: int) -> None:
        line = copy(self.lines[i])
        orthogonal, upper = np.linalg.qr(line.designs[s].T)
        if np.all(np.abs(np.diagonal(upper)) > _REDUNDANT * np.linalg.norm(upper, axis=0)):
            self.turn = np.eye(len(self.curved)) if self.turn is None else self.turn
            self.turn[np.ix_(line.columns[s], line.columns[s])] = upper
            line.designs = [*line.designs[:s], orthogonal.T.copy(), *line.designs[s + 1 :]]
            self.lines[i] = line

    def units(self, theta: Floats) -> Floats:
        return np.where(self.curved, self.space.units(theta)[0], 1.0)

    def apart(self, theta: Floats, to: Floats) -> Floats:
        step = np.where(self.curved, self.space.step(theta, to), to - theta)
        return step if self.turn is None else step @ self.turn.T

    def move(self, theta: Floats, steps: Floats) -> Floats:
        steps = steps if self.turn is None else np.asarray(np.linalg.solve(self.turn, steps.T).T)
        return np.where(self.curved, self.space.move(theta, steps), theta + steps)

    def written(self, theta: Floats, slopes: Slopes, basis: Floats | None) -> Slopes:
        """The same derivatives by the parameters as written, or along a basis of them."""
        value, gradient, curvature, rough = slopes
        units = self.units(theta)
        square, bends = units[:, None] * units[..., None], gradient * self.space.units(theta)[1]
        curvature = curvature + bends[..., None] * np.eye(theta.shape[1])
        slopes = Slopes(value, gradient / units, curvature / square, rough / square)
        if self.turn is not None:
            basis = self.turn[None] if basis is None else self.turn @ basis
        return slopes if basis is None else rebased(slopes, basis)


def _collinear(design: Floats) -> bool:
    products = design @ design.T
    sizes = np.sqrt(np.diagonal(products)) + 1e-150
    return bool(np.linalg.eigvalsh(products / sizes / sizes[:, None])[0] < _COLLINEAR)
