"""Recognise a linear mixed model, however it was written: y = X b + sum of loading * Z z + sigma * noise."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.distributions.positive import LogNormal
from truetalent.language.graph import LEVEL, ONE, PARAMETER, ZERO, Node
from truetalent.language.model import Model
from truetalent.language.processes import Correlated
from truetalent.language.program import Program
from truetalent.mixed.effects import latent
from truetalent.mixed.latents import Latents
from truetalent.model.decomposition import LinearCombination, linear_combinations


class Summand(NamedTuple):
    """A part of the mean: a loading, which is a function of the spreads, times a column of data, times a latent."""

    loading: Node
    column: Node
    level: Node  # the latent's leaf


class LinearModel(NamedTuple):
    outcome: Node  # less any offset
    log_jacobian: Node  # of the outcome, where that is a log
    fixed: LinearCombination  # each coefficient or free level, with its column
    summands: list[Summand]
    sigma: Node
    luck: Node  # each row's sd over sigma
    # Each loading is one entry of the Cholesky factor of a block, and has the place of one of that block's parameters.
    places: dict[Node, int]
    blocks: list[tuple[Ints, Ints]]  # the places of the sds, and of the partial correlations
    cells: list[tuple[Ints, Ints, Ints]]  # which loadings each block has, and their rows and columns in its factor
    columns: list[Node]  # all of the above that are data
    program: Program  # which works those out


def linear_model(latents: Latents) -> LinearModel | None:
    """For a normal or lognormal outcome. The effects must be normal, and each spread a parameter with no other job."""
    model, (line, *others) = latents.problem.model, latents.distributions
    if others or model.likelihoods[0].outcomes[0].unknowns or model.priors or model.bounds:
        return None
    if not latents.standard.all():
        return None
    earlier = _recognised(model, line.args, tuple(latents.layout.names))
    if not earlier:
        earlier.append(_recognise(latents))
    return earlier[0]


@lru_cache(maxsize=64)
def _recognised(model: Model, arguments: tuple[Node, ...], names: tuple[str, ...]) -> list[LinearModel | None]:
    """A place for the answer, which depends on no more than these, so that a refit need not find it again."""
    return []


def _recognise(latents: Latents) -> LinearModel | None:
    layout, (line,), outcome = latents.layout, latents.distributions, latents.problem.model.likelihoods[0].outcomes[0]
    mean, sd = line.args
    fixed, summands = {}, []
    for part, column in _combination(mean).items():
        if part is ONE or part.op in (PARAMETER, LEVEL):
            fixed[part] = column
        elif own := _summands(part, column):
            summands += own
        else:
            return None
    (sigma, luck), *rest = _combination(sd).items()
    factors = _factors(latents, {summand.loading for summand in summands})
    if rest or sigma.op is not PARAMETER or not factors or not summands:
        return None
    offset, (places, blocks) = fixed.pop(ONE, ZERO), factors
    spreads = [*places.values(), layout.places[sigma.label]]
    jobs = np.bincount(spreads, minlength=len(layout.names)) + layout.mask(fixed)
    if (jobs != 1).any():
        return None
    log_jacobian = -f.log(outcome) if type(line) is LogNormal else ZERO
    outcome = f.log(outcome) if type(line) is LogNormal else outcome
    cells = [_cholesky_cells(block, spreads) for block in blocks]
    outcome -= offset
    columns = list(dict.fromkeys([outcome, log_jacobian, luck, *fixed.values(), *(one.column for one in summands)]))
    program = Program(columns, latents.values)
    return LinearModel(outcome, log_jacobian, fixed, summands, sigma, luck, places, blocks, cells, columns, program)


def _combination(node: Node) -> LinearCombination:
    return linear_combinations([node])[node]


def _summands(part: Node, column: Node) -> list[Summand]:
    """A product of something of the parameters and something linear in the latents, multiplied out."""
    if part.op is g.multiply:
        for loadings, levels in ([_combination(node) for node in order] for order in (part.args, part.args[::-1])):
            if all(level.op is latent for level in levels):
                return [
                    Summand(loading, column * one * other, level.args[0])
                    for loading, one in loadings.items()
                    for level, other in levels.items()
                ]
    return []


def _factors(latents: Latents, loadings: set[Node]) -> tuple[dict[Node, int], list[tuple[Ints, Ints]]] | None:
    """Each loading's place, and the blocks; None if some loading is not a free entry of a Cholesky factor."""
    places: dict[Node, int] = {}
    blocks, named = [], latents.layout.places
    for line in (block.distribution for block, _ in latents.blocks):
        if isinstance(line, Correlated) and line.free and all(node.op is PARAMETER for node in line.args):
            rows, own = line.covariance_cholesky(), np.array([named[node.label] for node in line.args])
            entries = [row[-1] for row in rows] + [rows[i][j] for j, i in line.pairs()]
            if entries[0] not in places:
                places |= dict(zip(entries, own.tolist(), strict=True))
                blocks.append((own[: line.outcomes], own[line.outcomes :]))
    alone = [node for node in loadings if node.op is PARAMETER and node not in places]
    for node in sorted(alone, key=lambda node: named[node.label]):
        places[node] = named[node.label]
        blocks.append((np.array([places[node]]), np.zeros(0, np.intp)))
    return (places, blocks) if loadings == places.keys() else None


def _cholesky_cells(block: tuple[Ints, Ints], spreads: list[int]) -> tuple[Ints, Ints, Ints]:
    sds, pairs = block
    columns, rows = np.triu_indices(len(sds), 1)
    diagonal = np.arange(len(sds))
    own = np.array([spreads.index(place) for place in (*sds, *pairs)])
    return own, np.append(diagonal, rows), np.append(diagonal, columns)


def dense_design(model: LinearModel, latents: Latents, columns: dict[Node, Floats]) -> tuple[Ints, Floats]:
    """The coefficients' places, and their columns with the outcome's last: (coefficients + 1, rows)."""
    places, rows = np.flatnonzero(latents.layout.mask(model.fixed)), latents.problem.data.n
    design = np.zeros((len(places) + 1, rows))
    for unknown, column in model.fixed.items():
        own = np.searchsorted(places, latents.values[unknown])
        design[(own, np.arange(rows)) if own.ndim else int(own)] += columns[column]
    design[-1] = columns[model.outcome]
    return places, design
