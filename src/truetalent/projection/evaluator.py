"""Evaluate named formulas of the model language on rows, carrying the state of past() from one batch to the next."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from truetalent.arrays import Floats, Ints
from truetalent.language.functions import past
from truetalent.language.graph import COLUMN, PARAMETER, ZERO, Node, leaf, walk
from truetalent.language.program import Program
from truetalent.language.statements import NamedColumns, parse_model
from truetalent.model.past import Timeline
from truetalent.numerics.codes import factorize
from truetalent.projection.filtering import PanelRows

_NAME = re.compile(r"\b(?!if\b|else\b)[a-z]\w*\b(?![(=])", re.ASCII)  # not a function, nor a keyword argument


def names_in(formula: str) -> list[str]:
    return _NAME.findall(formula)


def renamed(formula: str, rename: Callable[[str], str]) -> str:
    return _NAME.sub(lambda match: rename(match.group()), formula)


def line_of(name: str, formula: str) -> str:
    """A definition. One that runs over several lines is held together by brackets."""
    return f"{name} = ({formula})".replace("\n", "\n    ") if "\n" in formula else f"{name} = {formula}"


def dependencies(formulas: Mapping[str, str], roots: Iterable[str]) -> dict[str, None]:
    """Every name that these lines rest on, through any number of formulas, as an ordered set."""
    found: dict[str, None] = {}
    waiting = [name for root in roots for name in names_in(root)]
    for name in waiting:
        if name not in found:
            found[name] = None
            waiting += names_in(formulas.get(name, ""))
    return found


class _CompiledFormulas(NamedTuple):
    nodes: Mapping[str, Node]
    pasts: list[Node]  # those that look back, which present() does not
    programs: Mapping[Node, Program]  # each works from the other named parts, so that none is computed twice


@lru_cache(maxsize=32)
def _compile(formulas: tuple[tuple[str, str], ...], columns: Collection[str]) -> _CompiledFormulas:
    written = dict(formulas)
    parameters = [name for name in dependencies(written, written) if name not in written and name not in columns]
    # A model must have a likelihood that uses each of its parameters. This one is never evaluated.
    lines = [line_of(*pair) for pair in formulas] + [f"y ~ Normal({' + '.join(['0', *parameters])}, 1)"]
    nodes = parse_model("\n".join(lines), NamedColumns(columns)).definitions
    pasts = [node for node in walk(nodes.values()) if node.op is past]
    parts = {*nodes.values(), *pasts, *(arg for node in pasts for arg in node.args[:3])}
    programs = {node: Program([node], parts - {node}) for node in parts if node.op is not past}
    return _CompiledFormulas(nodes, [node for node in pasts if node.args[2] is ZERO], programs)


class PastState(NamedTuple):
    """Each past() as it stood at one time, that time's own rows included."""

    time: float
    sums: Mapping[Node, tuple[Ints, Floats]]  # each group's key, in order, and its sum


class FormulaEvaluator:
    """Each formula is worked out once, when first asked for. So `params` may gain entries, but none may change."""

    def __init__(
        self,
        formulas: Mapping[str, str],
        params: Mapping[str, float],
        rows: PanelRows,
        past_state: PastState | None = None,
    ) -> None:
        self.formulas, self.params, self.rows, self.past_state = formulas, params, rows, past_state
        self._compiled = _compile(tuple(formulas.items()), frozenset(rows))
        self._values: dict[Node, Any] = {leaf(COLUMN, name): column for name, column in rows.items()}
        self._keys: dict[Node, Ints] = {}  # by timeline: a key for each group, which is the same in every batch

    def __getitem__(self, name: str) -> Floats:
        if name in self.rows:
            return self.rows[name]
        return np.broadcast_to(self._value(self._compiled.nodes[name]), len(self.rows["time"]))

    def _value(self, node: Node) -> Any:
        if node not in self._values:
            if node.op is PARAMETER:
                self._values[node] = np.float64(self.params[node.label])
            elif node.op is past:
                self._values[node] = self._past(node)
            else:
                program = self._compiled.programs[node]
                (self._values[node],) = program({part: self._value(part) for part in program.inputs})
        return self._values[node]

    def _past(self, node: Node) -> Floats:
        x, rate, order = map(self._value, node.args[:3])
        line = self._timeline(node.args[3])
        sums = line.sums(x, rate, int(order))
        if self.past_state is None or order:
            return sums
        keys, held = self.past_state.sums[node]
        own = self._keys[node.args[3]]
        places = np.minimum(np.searchsorted(keys, own), len(keys) - 1)
        carried = np.where(keys[places] == own, held[places], 0.0)
        return np.asarray(sums + carried[line.groups] * np.exp(-rate * (line.times - self.past_state.time)))

    def _timeline(self, node: Node) -> Timeline:
        if node not in self._values:
            times = self.rows["time"]
            labels = [self.rows[name].astype(np.intp, copy=False) for name in node.label[0]]
            labels = labels or [np.zeros(len(times), np.intp)]
            codes = [label - label.min() for label in labels]
            groups, firsts = factorize(codes, [int(column.max()) + 1 for column in codes])
            self._keys[node] = reduce(lambda key, code: (key << 32) + code, [label[firsts] for label in labels])
            self._values[node] = Timeline(groups, times)
        line: Timeline = self._values[node]
        return line

    def final_state(self) -> PastState:
        """What the next batch needs of these rows and of those before them."""
        times, sums = self.rows["time"], {}
        last = float(times.max())
        fades: dict[Node, Any] = {ZERO: 1.0}
        for node in self._compiled.pasts:
            x, rate = map(self._value, node.args[:2])
            if node.args[1] not in fades:
                fades[node.args[1]] = np.exp(rate * (times - last))
            totals = np.bincount(self._timeline(node.args[3]).groups, x * fades[node.args[1]])
            keys = self._keys[node.args[3]]
            if self.past_state:
                old_keys, held = self.past_state.sums[node]
                keys, places = np.unique(np.concatenate([old_keys, keys]), return_inverse=True)
                held = held * np.exp(rate * (self.past_state.time - last))
                totals = np.bincount(places, np.concatenate([held, totals]))
            sums[node] = (keys, np.asarray(totals, np.float64))
        return PastState(last, sums)
