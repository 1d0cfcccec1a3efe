"""Turn a fit's diagnoses into notes, each with its remedy."""

from collections import defaultdict
from itertools import groupby

import numpy as np

from truetalent.errors import listed
from truetalent.fitting.solve import Solution
from truetalent.language.distributions.roles import PRECISIONS, SCALES
from truetalent.language.graph import name_of
from truetalent.model.layout import Layout
from truetalent.notes import Note, only

_MAX_NAMED = 8  # parameters that get a sentence each, for one diagnosis


def diagnostic_notes(solution: Solution) -> list[str]:
    estimate, lookalikes = solution.estimate, solution.problem.model.lookalikes
    values = dict(zip(solution.problem.layout.names, estimate.reported.tolist(), strict=True))
    named: dict[str, list[str]] = defaultdict(list)
    for name, diagnosis in estimate.diagnoses.items():
        named[diagnosis].append(name)
    notes = []
    spike = solution.problem.collapsed_scale(estimate.theta) if named["edge"] and not estimate.converged else None
    if spike:
        spread, row = spike
        return [
            f"The {spread} shrinks to 0 in row {row}, which the fit then passes through exactly, so the "
            "likelihood has no top. Keep it away from 0: write it as exp(...), or bound its parameters."
        ]
    for line in solution.problem.model.effects:
        labels = [argument.node.label for argument in line.distribution.arguments()]
        zero = [name for name in labels[: len(line.names)] if name in named["limit"] and values[name] == 0]
        idle = [name for name in labels if name in named["unidentified"]]
        if zero and idle:
            named["unidentified"] = [name for name in named["unidentified"] if name not in idle]
            notes.append(f"{_subject(idle)} left with nothing to describe, since {_subject(zero)} 0.")
    if names := named["unidentified"]:
        typos = "".join(
            f"{name} is fitted as a parameter; did you mean the column {lookalikes[name]}? "
            for name in names
            if name in lookalikes
        )
        reason = "they trade off, so " if len(names) > 1 else ""
        notes.append(
            f"{typos}{_subject(names)} not identified: {reason}other values fit just "
            "as well, and no standard error is given. Take one out, fix its value with =, or give it a prior."
        )
    if names := named["unbounded"]:
        notes.append(
            f"{_subject(names)} unbounded: the fit keeps improving towards infinity, as when a predictor separates the "
            "outcomes perfectly. The values shown are only where the search stopped. "
            f"Add {_prior(solution, names[-1])}."
        )
    elif not estimate.converged and (named["moving"] or not _is_rough(solution)):
        moving = f" with {listed(named['moving'])} still moving, perhaps without end" if named["moving"] else ""
        notes.append(
            f"The search stopped short of an optimum{moving}. "
            "Simplify the model, add bounds or priors, or suggest values with `start`."
        )
    # A smooth whose sd is 0 is a straight line, which is an answer like any other.
    straight = {name_of(smooth.sd) for smooth in solution.problem.model.smooths}
    named["limit"] = [name for name in named["limit"] if solution.problem.layout.owner(name) not in straight]
    notes += [_at_limit(solution, name, values[name]) for name in named["limit"][:_MAX_NAMED]]
    if names := named["limit"][_MAX_NAMED:]:
        notes.append(f"{_subject(names)} at a limit too.")
    if names := named["bound"]:
        places = listed(f"{values[name]:g}" for name in names)
        notes.append(f"{_subject(names)} on a bound ({places}), with no standard error. Widen it unless you mean it.")
    if names := named["edge"]:
        notes.append(
            f"The best fit lies at the edge of what is possible for some row, so {_subject(names)} given no standard "
            "error. Use profile intervals, or keep the argument in range with exp() or logistic()."
        )
    if names := named["kink"]:
        text = f"{_subject(names)} best on a kink or step of the likelihood, where a standard error means nothing."
        notes.append(Note(f"{text} Use the profile interval.", "kink"))
    return notes + reference_notes(solution.problem.layout, {name: values[name] for name in named["reference"]})


def _is_rough(solution: Solution) -> bool:
    """Whether the integral over the effects has a note of its own that says why the fit cannot be vouched for."""
    return bool(solution.marginal and only(solution.marginal.integrator.notes(), "rough_integral"))


def reference_notes(layout: Layout, held: dict[str, float]) -> list[str]:
    """A note for each effect that has levels held."""
    effects = [list(names) for _, names in groupby(held, layout.owner)]
    return [
        f"{_subject(names)} held at {held[names[0]]:g}; the other levels are measured from "
        f"{'it' if len(names) == 1 else 'them'}."
        for names in effects
    ]


def _subject(names: list[str]) -> str:
    return f"{listed(names)} {'is' if len(names) == 1 else 'are'}"


def _prior(solution: Solution, name: str) -> str:
    effect = solution.problem.layout.owner(name)
    if index := solution.problem.model.indexes.get(effect):
        return f"a prior for the levels, such as {effect}[{', '.join(index[0])}] ~ Normal(0, spread)"
    scale = solution.space.scale[solution.problem.layout.places[name]]
    return f"a prior, such as {name} ~ Normal(0, {float(f'{5 * scale:.1g}'):g})" if effect == name else "a prior"


def _at_limit(solution: Solution, name: str, value: float) -> str:
    """What a parameter at an end of its range means, and how far from it the profile interval reaches."""
    place = solution.problem.layout.places[name]
    if value == 0 and solution.estimate.theta[place] > solution.space.box[0][place]:
        if any(prior.parameter.label == name for prior in solution.problem.model.priors):
            return f"{name} is 0, where the posterior density has no top. Use `sample`, or a prior that vanishes at 0."
        return f"The model fits every row exactly, so {name} is 0 and the likelihood has no top. Simplify the model."
    # The arguments of an effect's line at whose limit the levels are all alike.
    vanishing = SCALES if value == 0 else PRECISIONS
    spreads = [
        f"{effect.names[min(i, len(effect.names) - 1)]}[{', '.join(effect.index)}]"
        for effect in solution.problem.model.effects
        for i, argument in enumerate(effect.distribution.arguments())
        if argument.node.label == name and argument.role in vanishing
    ]
    meaning = f", so {listed(spreads)} shows no spread beyond luck" if spreads else ""
    if solution.spread_posterior.large:  # its profile would slow the fit
        reach = " Its interval says how far from there the data allow."
    else:
        ((low, high),) = solution.intervals([name])
        direction, other = ("up", high) if value <= low else ("down", low)
        reach = f" The data allow {direction} to {other:.3g} (95%)." if np.isfinite(other) else ""
    return (
        f"{name} is at its limit, {'infinity' if value == np.inf else f'{value:g}'}{meaning}.{reach} "
        "It has no standard error; a prior would keep it off the limit."
    )
