"""Map the latents' conditional distribution to that of the effects, by linearising each effect in the latents."""

from functools import lru_cache

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import PARAMETER, Node, derivative, walk
from truetalent.language.program import Program
from truetalent.mixed.conditional_effects import ConditionalEffects
from truetalent.mixed.integrators.base import LatentMoments
from truetalent.mixed.latents import Latents, looked_up_values
from truetalent.numerics.cholesky_kernels import Edges
from truetalent.numerics.scatter import gather


@lru_cache(maxsize=256)
def _with_partials(node: Node) -> tuple[list[Node], Program]:
    unknowns = [part for part in walk([node]) if part in node.unknowns]
    return unknowns, Program([node, *(derivative(node, unknown) for unknown in unknowns)])


def condition_effects(
    latents: Latents, edges: Edges, iterative: bool, theta: Floats, moments: LatentMoments
) -> ConditionalEffects:
    size, parameters = latents.size, latents.parameters
    mean, slopes, vector = np.empty(size), np.zeros((parameters, size)), np.concatenate([theta, moments.mean])[None]
    places: list[Ints] = []
    loadings: list[Floats] = []
    for block, form in latents.blocks:
        values = looked_up_values(block.values, vector)
        for name, node in zip(block.effect.names, form.working, strict=True):
            span, depth = latents.span(name), 0
            unknowns, program = _with_partials(node)
            mean[span], *partials = program(values)
            for unknown, partial in zip(unknowns, partials, strict=True):
                place, partial = block.values[unknown], partial.ravel()
                if unknown.op is PARAMETER:
                    slopes[place, span] += partial
                    continue
                if place[0] < parameters:
                    slopes[place, np.arange(span.start, span.stop)] += partial
                    continue
                if depth == len(places):
                    places.append(np.arange(size))
                    loadings.append(np.zeros(size))
                places[depth][span], loadings[depth][span] = place - parameters, partial
                slopes[:, span] += gather(moments.tangent, places[depth][span]) * partial
                depth += 1
    # Only an effect that is one latent times a positive number has that latent's shape.
    alone = (loadings[0] > 0) & (places[0] == np.arange(size))
    for other in loadings[1:]:
        alone &= other == 0
    skew, kurtosis = moments.skew * alone, moments.kurtosis * alone
    pairs = np.array([edges.left, edges.right])
    precision = moments.precision[: size + len(edges.entry)].copy()
    noise = np.array(places), np.array(loadings), pairs, precision
    return ConditionalEffects(mean, slopes.T, skew, kurtosis, *noise, latents.variable_sets(), iterative)
