"""Each parameter's likely size, by dimensional analysis: what is added must be alike, and exponents are near 1."""

from collections.abc import Sequence

import numpy as np

from truetalent.arrays import Floats
from truetalent.language import functions as f
from truetalent.language import graph as g
from truetalent.language.graph import ZERO, Node, name_of
from truetalent.model.term import Term
from truetalent.optimize.structure import vector_positions

_ALIKE = (g.add, g.subtract, f.maximum, f.minimum, *f.COMPARISONS)
_SAME = (g.negate, f.absolute)


def log_sizes(values: Floats) -> Floats:
    """Two measures of a column: its distance from zero, and its spread. Either may be the one that counts."""
    values = np.ravel(values)
    values = values[np.isfinite(values)]
    size = np.abs(values).max(initial=0)
    if not size:
        return np.zeros(2)
    values = values / size
    square, mean = values @ values / len(values), values.sum() / len(values)
    return np.asarray(np.log([square, square - mean**2 if square - mean**2 > 1e-15 else square]) / 2 + np.log(size))


def parameter_scales(terms: Sequence[Term], targets: Sequence[list[Floats | None]], size: int) -> Floats:
    """(2, parameters): a size under each measure. All the levels of an effect share one."""
    unknowns = {u: term for term in terms for p in term.decomposition.predictors for u, _ in p.summands}
    order = {name: i for i, name in enumerate(dict.fromkeys(map(name_of, unknowns)))}
    # A log size is linear in the unknowns' log sizes; the last two entries are its constant under each measure.
    axes = np.eye(len(order), len(order) + 2)
    equations = [1e-3 * row for row in axes]  # a faint pull towards 1, for a size that nothing else settles
    for term, guesses in zip(terms, targets, strict=True):
        equations += _equations(term, guesses, {unknown: axes[order[name_of(unknown)]] for unknown in unknowns})
    scales = np.ones((2, size))
    if order:
        system = np.array(equations)
        solution = np.linalg.solve(system[:, :-2].T @ system[:, :-2], -system[:, :-2].T @ system[:, -2:])
        for term in terms:
            for unknown in unknowns.keys() & term.values.keys():
                first, last = vector_positions(term, unknown)[[0, -1]]
                scales[:, first : last + 1] = np.exp(np.clip(solution[order[name_of(unknown)], :, None], -300, 300))
    return scales


def _equations(term: Term, targets: list[Floats | None], sizes: dict[Node, Floats]) -> list[Floats]:
    """Combinations of log sizes that should be 0. Each node's own log size is added to `sizes`."""
    if not sizes:
        return []
    one = 0 * next(iter(sizes.values()))
    equations: list[Floats] = []

    def measured(values: Floats) -> Floats:
        return np.concatenate([one[:-2], log_sizes(values)])

    def alike(parts: list[Floats]) -> Floats:
        equations.extend(part - parts[0] for part in parts[1:])
        return parts[0]

    for predictor in term.decomposition.predictors:
        parts = [] if predictor.offset is ZERO else [measured(term.values[predictor.offset])]
        parts += [sizes[u] + measured(term.values[x]) for u, x in predictor.summands]
        sizes[predictor.slot] = alike(parts)
    for node in g.walk(term.decomposition.inners):
        args = [sizes[arg] for arg in node.args]
        if node.op is g.TIMELINE:
            sizes[node] = measured(term.values[node].times - term.values[node].times.mean())
        elif not node.args:
            sizes.setdefault(node, one if node.op is g.SLOT else measured(term.values[node]))
        elif node.op in (g.multiply, g.divide):
            sizes[node] = args[0] + args[1] if node.op is g.multiply else args[0] - args[1]
        elif node.op in _ALIKE or node.op is f.where:
            sides = sorted(node.args[1:] if node.op is f.where else node.args, key=lambda arg: bool(arg.unknowns))
            common = alike([sizes[arg] for arg in sides if arg is not ZERO] or [one])
            sizes[node] = one if node.op in f.COMPARISONS else common
        elif node.op in _SAME or node.op is f.sqrt:
            sizes[node] = args[0] / (2 if node.op is f.sqrt else 1)
        elif node.op is f.power and node.args[1].op is g.CONSTANT:
            sizes[node] = args[0] * node.args[1].label
        elif node.op is f.past:
            equations += [args[1] + args[3]] if node.args[1].unknowns else []
            sizes[node] = args[0] + measured(np.bincount(term.values[node.args[3]].groups) / 2)
        elif node.op in (f.sin, f.cos):  # a few cycles
            equations.append(args[0] - measured(np.array(8.0)))
            sizes[node] = one
        else:
            # A logarithm takes any size; so does the base of a power.
            equations += [] if node.op is f.log or node.op in f.CONDITIONS else args[-1:]
            sizes[node] = one
    for argument, target in zip(term.decomposition.arguments, targets, strict=True):
        if argument.link or target is not None:
            equations.append(sizes[argument.inner] - (one if argument.link or target is None else measured(target)))
    return equations
