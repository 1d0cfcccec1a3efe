"""Map the latents' conditional distribution to that of the effects, by linearising each effect in the latents."""

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.graph import derivative, walk
from truetalent.language.program import Program
from truetalent.mixed.conditional_effects import ConditionalEffects
from truetalent.mixed.joint_density import JointDensity
from truetalent.mixed.latents import looked_up_values
from truetalent.numerics.scatter import add_at


def condition_effects(
    joint: JointDensity, theta: Floats, z: Floats, tangent: Floats, entries: Floats, shape: Floats
) -> ConditionalEffects:
    """From the latents' means, slopes (parameters, latents), precision, and (2, latents) skewness and kurtosis."""
    latents, size = joint.latents, joint.size
    mean, slopes = np.empty(size), np.zeros((size, joint.parameters))
    places: list[Ints] = []
    loadings: list[Floats] = []
    for group in latents.groups:
        values = looked_up_values(group.values, np.append(theta, z)[None])
        for name, node in zip(group.effect.names, group.working, strict=True):
            span, depth = latents.span(name), 0
            unknowns = [part for part in walk([node]) if part in node.unknowns]
            mean[span], *partials = Program([node, *(derivative(node, unknown) for unknown in unknowns)])(values)
            for unknown, partial in zip(unknowns, partials, strict=True):
                place, partial = np.atleast_1d(group.values[unknown]), np.ravel(partial)
                if place[0] < joint.parameters:
                    add_at(slopes.reshape(-1), np.arange(span.start, span.stop) * joint.parameters + place, partial)
                    continue
                if depth == len(places):
                    places.append(np.arange(size))
                    loadings.append(np.zeros(size))
                places[depth][span], loadings[depth][span] = place - joint.parameters, partial
                slopes[span] += (tangent[:, place - joint.parameters] * partial).T
                depth += 1
    # Only an effect that is one latent times a positive number has that latent's shape.
    alone = (np.count_nonzero(loadings, axis=0) == 1) & (loadings[0] > 0) & (places[0] == np.arange(size))
    pairs, precision = np.array(joint.edges[:2]), entries[: size + len(joint.edges.entry)]
    skew, kurtosis = shape * alone
    return ConditionalEffects(
        mean, slopes, skew, kurtosis, np.array(places), np.array(loadings), pairs, precision, joint.variable_sets
    )
