"""What is doubtful about a fit, in sentences with remedies."""

from typing import TYPE_CHECKING

import numpy as np

from truetalent.errors import listed

if TYPE_CHECKING:
    from truetalent.engine.solve import Solution


def sentences(solution: "Solution") -> list[str]:
    estimate, model = solution.estimate, solution.problem.model
    named = {
        kind: [name for name, doubt in estimate.doubts.items() if doubt == kind] for kind in estimate.doubts.values()
    }
    values = dict(zip(solution.problem.layout.names, estimate.reported.tolist(), strict=True))
    notes = []
    if names := named.get("unidentified"):
        typos = [
            f"{name} is fitted as a parameter; did you mean the column {model.lookalikes[name]}? "
            for name in names
            if name in model.lookalikes
        ]
        if len(names) > 1:
            cause = f"{listed(names)} are not identified: they trade off, so other values fit just as well"
        else:
            cause = f"{names[0]} is not identified: other values fit just as well"
        notes.append(
            f"{''.join(typos)}{cause}, and no standard error is given. Take one out, fix its value with =, or give it a prior."
        )
    if names := named.get("unbounded"):
        one = len(names) == 1
        notes.append(
            f"{listed(names)} {'is' if one else 'are'} unbounded: the fit keeps improving as {'it runs' if one else 'they run'} "
            "off to infinity, as when a predictor separates the outcomes perfectly. The values shown are only where the "
            f"search stopped. Add {_prior(solution, names[-1])}."
        )
    notes += [_at_limit(solution, name, values[name]) for name in named.get("limit", [])[:8]]
    for name in named.get("bound", [])[:8]:
        notes.append(
            f"{name} rests on its bound, {values[name]:g}, so it has no standard error. Widen the bound "
            "unless you mean it."
        )
    if edge := named.get("edge"):
        notes.append(
            f"The best fit lies at the edge of what is possible for some row, so {listed(edge)} have no standard errors. "
            "Use profile intervals, or keep the argument in range with exp() or logistic()."
        )
    if names := named.get("kink"):
        notes.append(
            f"The best {listed(names)} {'sits' if len(names) == 1 else 'sit'} on a kink or step of the likelihood, where a "
            "standard error means nothing. Use the profile interval."
        )
    notes += [
        f"{name} is held at {values[name]:g}; the other levels are measured from it."
        for name in named.get("reference", [])
    ]
    if not estimate.converged and "unbounded" not in named:
        moving = f" with {listed(named['moving'])} still moving, perhaps without end" if "moving" in named else ""
        remedy = "Simplify the model, add bounds or priors, or suggest values with `start`."
        notes.insert(0, f"The search stopped short of an optimum{moving}. {remedy}")
    return notes


def _prior(solution: "Solution", name: str) -> str:
    if "[" in name:
        effect = name.partition("[")[0]
        index = solution.problem.model.indexes.get(effect)
        return (
            f"a group effect's line, such as {effect}[{', '.join(index[0])}] ~ Normal(0, spread)"
            if index
            else "a prior"
        )
    scale = solution.space.scale[solution.problem.layout.places[name]]
    return f"a prior, such as {name} ~ Normal(0, {float(f'{5 * scale:.1g}'):g})"


def _at_limit(solution: "Solution", name: str, value: float) -> str:
    model, place = solution.problem.model, solution.problem.layout.places[name]
    if value == 0 and solution.estimate.theta[place] > solution.space.box()[0][place]:
        return f"The model fits every row exactly, so {name} is 0 and the likelihood has no top. Simplify the model."
    spreads = [
        f"{effect.names[0]}[{', '.join(effect.index)}]"
        for effect in model.effects
        if any(
            argument.node.label == name and argument.range.high == np.inf
            for argument in effect.distribution.arguments()
        )
    ]
    meaning = f", so {listed(spreads)} shows no spread beyond luck" if spreads else ""
    low, high = solution.interval(name)
    other = high if value <= low else low
    reach = f" The data allow {'up' if value <= low else 'down'} to {other:.3g} (95%)." if np.isfinite(other) else ""
    return f"{name} is at its limit, {'infinity' if value == np.inf else f'{value:g}'}{meaning}.{reach} It has no standard error; a prior would keep it off the limit."
