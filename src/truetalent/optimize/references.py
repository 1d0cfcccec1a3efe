"""Choose the reference levels of free effects, as treatment contrasts do: those that other parameters stand for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.model.problem import Problem
from truetalent.numerics.codes import factorize
from truetalent.numerics.symmetric import diagonal
from truetalent.optimize.space import ParameterSpace

_UNDONE = 1e-9  # the share of a shift's information that is left, at which other parameters undo all of it


class FreeEffect(NamedTuple):
    """The levels of a free effect, or the heights of a spline."""

    span: slice
    margins: list[tuple[slice, Ints]]  # each effect on fewer of its columns, and which of its levels share one there
    preference: Ints  # its levels, in the order in which they would be held


def free_effects(problem: Problem) -> list[FreeEffect]:
    """Main effects come before their interactions."""
    layout, indexes = problem.layout, problem.model.indexes
    names = [name for name in problem.model.parameters if name in layout.starts]
    effects = []
    for name in sorted(names, key=lambda name: len(indexes[name][0]) if name in indexes else 1):
        span, margins = layout.span(name), []
        if name not in indexes:
            effects.append(FreeEffect(span, [], np.arange(span.stop - span.start)))
            continue
        levels = layout.levels[name]
        pairs = [(other, own, theirs) for other in names for theirs in indexes.get(other, ()) for own in indexes[name]]
        for other, own, theirs in pairs:
            if set(theirs) < set(own):
                places = [own.index(column) for column in theirs]
                shared = factorize(list(levels.codes[places]), [len(levels.values[i]) for i in places])[0]
                margins.append((layout.span(other), shared))
        effects.append(FreeEffect(span, margins, np.argsort((levels.codes > 0).sum(axis=0), kind="stable")))
    return effects


def hold_references(
    effects: Sequence[FreeEffect], information: Floats, theta: Floats, space: ParameterSpace
) -> tuple[ParameterSpace, list[int]]:
    """The space with a level held for each shift of an effect that other parameters can undo; and those levels.

    The shifts are of all the levels, and in an interaction, of those that share a level of a main effect. Any other
    redundancy, as of two leagues that never meet, is left to be diagnosed. Levels are held at 0, or if they
    multiply, at 1. `information` is any matrix that is flat just where the model is, at `theta`.
    """
    identity, alone = np.eye(len(theta)), np.ones(len(theta), bool)
    for effect in effects:
        alone[effect.span] = False
    shift, reference = np.where(space.low == 0, theta, 1.0), (space.low == 0) * 1.0
    legal = (space.floor <= reference) & (reference <= space.ceiling)
    legal &= (space.low < reference) & (reference < space.high)
    others, held = identity[:, alone], []
    for span, margins, preference in effects:
        shared = [np.zeros(len(preference), np.intp), *(codes for _, codes in margins)]
        members = np.hstack([codes[:, None] == np.arange(codes.max() + 1) for codes in shared])
        shifts = np.zeros((len(theta), members.shape[1]))
        shifts[span] = members * shift[span, None]
        undone = _undone(shifts, np.hstack([others, *(identity[:, margin] for margin, _ in margins)]), information)
        chosen = span.start + preference[_independent_rows(members[preference][:, undone])]
        held += chosen[legal[chosen]].tolist()
        if not (undone[0] and legal[chosen].all()):
            others = np.column_stack([others, shifts[:, 0]])
    fixed = np.isin(np.arange(len(theta)), held)
    floor, ceiling = (np.where(fixed, reference, bound) for bound in (space.floor, space.ceiling))
    return replace(space, floor=floor, ceiling=ceiling), held


def _undone(shifts: Floats, others: Floats, information: Floats) -> Bools:
    """Which shifts leave nothing when they are regressed on the other directions."""
    others = others / np.sqrt(np.maximum((others * (information @ others)).sum(axis=0), 1e-300))
    moved = information @ shifts
    overlap = others.T @ moved
    explained = (overlap * (np.linalg.pinv(others.T @ information @ others, 1e-13, True) @ overlap)).sum(axis=0)
    return np.asarray((shifts * moved).sum(axis=0) - explained < _UNDONE * (diagonal(information) @ shifts**2))


def _independent_rows(matrix: Bools) -> Ints:
    """The earliest rows that span the rest, by Gram-Schmidt."""
    left, rows = matrix.astype(np.float64), []
    while len(remaining := np.flatnonzero(np.vecdot(left, left) > _UNDONE)):
        rows.append(remaining[0])
        row = left[remaining[0]]
        left = left - np.outer(left @ row, row / (row @ row))
    return np.array(rows, np.intp)
