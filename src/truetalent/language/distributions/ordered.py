"""Ordinal outcomes, by the cumulative logit (proportional odds) model."""

from itertools import pairwise

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import plural
from truetalent.language import functions as f
from truetalent.language.distributions.base import (
    Argument,
    Constraints,
    Distribution,
    Evaluate,
    InitialValues,
    is_whole,
)
from truetalent.language.distributions.roles import Role
from truetalent.language.graph import CONSTANT, REAL, Node, Range, total

MAX_GRADES = 100


class Ordered(Distribution):
    """Grades 1 to K, from a score and K - 1 increasing cutpoints: P(y <= j) = logistic(cj - score)."""

    variadic = discrete = True

    def argument_error(self) -> str | None:
        if not 2 <= len(self.args) <= MAX_GRADES:
            return f"Write Ordered(score, c1, c2, ...), with one cutpoint fewer than grades, up to {MAX_GRADES} grades."
        if any(a is b or (a.op is b.op is CONSTANT and a.label > b.label) for a, b in pairwise(self.args[1:])):
            return "The cutpoints of Ordered must increase."
        return None

    def arguments(self) -> list[Argument]:
        score, *cuts = self.args
        cutpoints = [Argument(f"cutpoint {j} of Ordered", cut, REAL, Role.OTHER) for j, cut in enumerate(cuts, 1)]
        return [Argument("score of Ordered", score, REAL, Role.LOCATION), *cutpoints]

    def logpdf(self, *y: Node) -> Node:
        # logistic(b - s) - logistic(a - s) = logistic(b - s) logistic(s - a) (1 - exp(a - b)), which is NaN if a > b.
        score, *cuts = self.args
        grade = [f.equal(y[0], j) for j in range(1, len(cuts) + 2)]
        sides = (grade[j] * f.softplus(score - c) + grade[j + 1] * f.softplus(c - score) for j, c in enumerate(cuts))
        return total(grade[j + 1] * f.log1mexp(a - b) for j, (a, b) in enumerate(pairwise(cuts))) - total(sides)

    def support(self) -> Range:
        return Range(1, len(self.args))

    def constraints(self, *y: Node) -> Constraints:
        grades = len(self.args)
        sentence = (
            f"With {plural(grades - 1, 'cutpoint')}, an Ordered outcome is a whole number from 1 to {grades}. "
            "Recode other grades on the left of the ~: y + 1 for grades that start at 0, "
            'or 1 + (result == "draw") + 2*(result == "win") for text.'
        )
        return [(f.both(is_whole(y[0]), f.both(f.at_most(1, y[0]), f.at_most(y[0], grades))), sentence)]

    def initial_values(self, value: Evaluate, *y: Floats) -> InitialValues:
        counts = np.bincount(y[0].astype(np.intp), minlength=len(self.args) + 1)[1:] + 0.5
        below = np.cumsum(counts)[:-1]
        cuts = np.log(below / (counts.sum() - below))
        # Cutpoints that are given fix the scale, and the score must then make up the difference.
        fixed = [float(np.mean(value(c))) - cut for c, cut in zip(self.args[1:], cuts, strict=True) if not c.unknowns]
        shift = float(np.mean(fixed)) if fixed else 0.0
        return [shift, *map(float, cuts + shift)]

    def _tail(self, y: Node, upper: bool) -> Node:
        score, *cuts = self.args
        above = score - total(f.equal(y, j + 1) * cut for j, cut in enumerate(cuts))
        return -f.softplus(-above if upper else above)

    def _above(self) -> list[Node]:
        return [f.logistic(self.args[0] - cut) for cut in self.args[1:]]

    def mean(self) -> tuple[Node, ...]:
        return (1 + total(self._above()),)

    def variance(self) -> tuple[Node, ...]:
        above = self._above()
        return (total((2 * j + 1) * chance for j, chance in enumerate(above)) - f.power(total(above), 2),)

    def draw(self, value: Evaluate, rng: np.random.Generator) -> tuple[Floats, ...]:
        score, *cuts = map(value, self.args)
        return (1.0 + np.sum(rng.logistic(score) > np.array(cuts), axis=0),)
