"""Each parameter's place in the model, read off the graph: linear, a shift along the data, a knot or a multiplier."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Bools, Floats, Ints
from truetalent.language import functions as f
from truetalent.language.graph import COLUMN, CONSTANT, ZERO, Node, derivative, divide, multiply, negate, walk
from truetalent.language.program import evaluate
from truetalent.model.decomposition import Decomposition, LinearPredictor
from truetalent.model.term import Term


class Crossing(NamedTuple):
    """An expression, such as x - k, that matters where it passes zero, and a parameter that slides it."""

    term: int
    node: Node
    unknown: Node
    slope: float
    kink: bool


class Multiplier(NamedTuple):
    """A linear parameter times a factor that can be astronomically large or small, as in a * exp(-b * year)."""

    term: int
    argument: int
    place: int
    factor: Node


class Slide(NamedTuple):
    """A corner or a step that lies along a column, at a parameter or at a sum of them, such as k + gap."""

    weights: Floats  # of the parameters, in its position
    direction: Floats  # in which they move it by 1, and move no other
    values: Floats  # the sorted positions at which it meets a row
    step: bool  # whether it is written as a comparison

    @property
    def place(self) -> int | None:
        """Of the parameter at which it lies; None for a sum."""
        return int(self.weights.argmax()) if np.count_nonzero(self.weights) == 1 else None


class Structure(NamedTuple):
    linear: Bools
    crossings: list[Crossing]
    multipliers: list[Multiplier]
    knots: dict[int, Floats]  # by parameter, the sorted values at which it meets a row
    slides: list[Slide]
    kinked: bool  # whether the objective has kinks, at knots or elsewhere
    jumps: bool  # whether it has steps, which no slope points to
    periodic: bool  # whether it has a fitted frequency, whose optimum is narrow among many
    extra_starts: int  # the scattered starts that its distributions call for

    @property
    def sliding(self) -> Bools:
        """Which parameters place a corner or a step."""
        return sum((np.abs(slide.weights) for slide in self.slides), np.zeros(len(self.linear))) > 0


def vector_positions(term: Term, unknown: Node) -> Ints:
    places = term.values[unknown]
    return np.flatnonzero(np.bincount(places)) if np.ndim(places) else np.array([places])


def kinks(decomposition: Decomposition) -> Iterator[tuple[Node, Node]]:
    """Each node that has a kink or a jump, with the expression that is zero there."""
    for node in walk(decomposition.inners):
        if node.unknowns and (gap := f.kink_distance(node)) is not None:
            yield node, gap


@lru_cache(maxsize=256)
def _nonlinear_predictors(decomposition: Decomposition) -> list[LinearPredictor]:
    """The fewest predictors that must be fixed for the arguments to be linear in the rest."""
    clashes: dict[Node, set[Node]] = {predictor.slot: set() for predictor in decomposition.predictors}
    for argument in decomposition.arguments:
        for slot in argument.inner.unknowns:
            slope = derivative(argument.inner, slot)
            clashes[slot] |= slope.unknowns if slope is not ZERO else {slot}
    for _, gap in kinks(decomposition):
        for slot in gap.unknowns:
            clashes[slot].add(slot)
    sizes = {p.slot: len(p.columns) + 9 * len(p.lookups) for p in decomposition.predictors}  # a look-up has many levels
    linear_here: set[Node] = set()
    for slot in sorted(clashes, key=lambda slot: -sizes[slot] + sum(map(sizes.__getitem__, clashes[slot]))):
        if slot not in clashes[slot] and not clashes[slot] & linear_here:
            linear_here.add(slot)
    return [predictor for predictor in decomposition.predictors if predictor.slot not in linear_here]


def partly_linear(term: Term, node: Node) -> bool:
    """Whether a node has both linear and nonlinear predictors, so that some must be drawn and some can be solved."""
    nonlinear = {predictor.slot for predictor in _nonlinear_predictors(term.decomposition)}
    return bool(node.unknowns & nonlinear and node.unknowns - nonlinear)


def analyse_structure(terms: Sequence[Term], size: int) -> Structure:
    linear = np.ones(size, bool)
    for term in terms:
        for predictor in _nonlinear_predictors(term.decomposition):
            for unknown, _ in predictor.summands:
                linear[term.values[unknown]] = False
    crossings = [crossing for i, term in enumerate(terms) for crossing in _crossings(i, term)]
    slides = _slides(terms, crossings, size)
    return Structure(
        linear,
        crossings,
        [multiplier for i, term in enumerate(terms) for multiplier in _multipliers(i, term, linear)],
        {slide.place: slide.values for slide in slides if slide.place is not None},
        slides,
        kinked=any(next(kinks(term.decomposition), None) for term in terms),
        jumps=any(node.op in f.COMPARISONS for term in terms for node, _ in kinks(term.decomposition)),
        periodic=any(node.op in (f.sin, f.cos) for term in terms for node in walk(term.decomposition.inners)),
        extra_starts=max(term.distribution.extra_starts for term in terms),
    )


def _slides(terms: Sequence[Term], crossings: Sequence[Crossing], size: int) -> list[Slide]:
    """Those at sums are left out unless each can move on its own."""
    breaks: dict[tuple[float, ...], list[Floats]] = {}
    steps = set()
    for crossing in (crossing for crossing in crossings if crossing.kink):
        term, weights = terms[crossing.term], np.zeros(size)
        inside = [p for p in term.decomposition.predictors if p.slot in crossing.node.unknowns]
        if len(inside) > 1 or inside[0].lookups or any(x.op is not CONSTANT for _, x in inside[0].columns):
            continue
        for parameter, coefficient in inside[0].columns:
            weights[term.values[parameter]] = coefficient.label
        key = tuple(weights / weights[term.values[crossing.unknown]] + 0.0)
        gaps = evaluate(crossing.node, term.at(np.zeros((1, size))))
        breaks.setdefault(key, []).append(np.ravel(gaps) / -crossing.slope)
        if any(gap is crossing.node and node.op in f.COMPARISONS for node, gap in kinks(term.decomposition)):
            steps.add(key)
    values = {key: np.unique(np.concatenate(parts)) for key, parts in breaks.items()}
    keys = [key for key, own in values.items() if len(own) > 1]
    if keys and np.linalg.matrix_rank(keys) < len(keys):
        keys = [key for key in keys if np.count_nonzero(key) == 1]
    directions = np.linalg.pinv(keys).T.round(12) if keys else np.zeros((0, size))
    return [
        Slide(np.array(key), direction, values[key][np.isfinite(values[key])], key in steps)
        for key, direction in zip(keys, directions, strict=True)
    ]


def _crossings(index: int, term: Term) -> Iterator[Crossing]:
    """For each kink, and each nonlinear predictor that holds data, the parameter that most simply slides it."""
    nonlinear = _nonlinear_predictors(term.decomposition)
    sums = [p.slot for p in nonlinear if p.offset.rowwise or any(x.rowwise for _, x in p.summands)]
    gaps = dict.fromkeys(sums, False) | {gap: True for _, gap in kinks(term.decomposition)}
    for node, kink in gaps.items():
        sliders = [
            (len(predictor.summands), unknown, slope.label * coefficient.label)
            for predictor in nonlinear
            if (slope := derivative(node, predictor.slot)).op is CONSTANT and slope is not ZERO
            for unknown, coefficient in predictor.summands
            if coefficient.op is CONSTANT and coefficient is not ZERO
        ]
        if sliders:
            _, unknown, rate = min(sliders, key=lambda slider: slider[0])
            yield Crossing(index, node, unknown, rate, kink)


def _multipliers(index: int, term: Term, linear: Bools) -> Iterator[Multiplier]:
    """Lone linear parameters whose factor has an exponential or a power of a column that is far from 0."""
    predictors = {predictor.slot: predictor for predictor in term.decomposition.predictors}

    def far_from_zero(node: Node) -> bool:
        inner = [x for slot in node.unknowns for _, x in predictors[slot].columns]
        leaves = walk([node, *inner, *(predictors[slot].offset for slot in node.unknowns)])
        columns = [term.values[leaf] for leaf in leaves if leaf.op is COLUMN]
        return any(abs(column.mean()) > 2 * column.std() for column in columns)

    for k, argument in enumerate(term.decomposition.arguments):
        for slot, predictor in predictors.items():
            if len(predictor.columns) != 1 or predictor.lookups or predictor.offset is not ZERO:
                continue
            (parameter, coefficient), *_ = predictor.columns
            if linear[term.values[parameter]] and slot in argument.inner.unknowns:
                factor = derivative(argument.inner, slot) * coefficient
                factors = walk([factor], stop=lambda node: node.op not in (multiply, divide, negate))
                if any(node.op in (f.exp, f.power) and node.unknowns and far_from_zero(node) for node in factors):
                    yield Multiplier(index, k, term.values[parameter], factor)


def parameters_on_kinks(terms: Sequence[Term], structure: Structure, theta: Floats) -> list[int]:
    """The parameters that slide a kink on which some row sits."""
    places = []
    for index, node, unknown, _, kink in structure.crossings:
        gaps = np.abs(evaluate(node, terms[index].at(theta[None])))
        if kink and gaps.min() < 1e-6 * gaps.mean():
            places += vector_positions(terms[index], unknown).tolist()
    return places
