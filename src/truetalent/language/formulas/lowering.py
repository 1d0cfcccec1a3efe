"""Write a parsed formula out as model text, given the values of its variables."""

import re
from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from truetalent.arrays import Floats
from truetalent.errors import DataError, ModelError, listed, plural
from truetalent.language.expression import Columns
from truetalent.language.formulas import coding
from truetalent.language.formulas.coding import Column, Factor
from truetalent.language.formulas.families import LINKS
from truetalent.language.formulas.formula import Coefficient, Component, Dropped, Formula, Predictor
from truetalent.language.formulas.statement import ParsedFormula, columns_in
from truetalent.language.formulas.terms import PROCESSES, GroupTerm, Terms, Variable
from truetalent.language.smooth_calls import holds_text
from truetalent.language.smooths import DEFAULT_K
from truetalent.language.syntax import quoted, quoted_text

_TERMS_IN_A_SUM = 100  # longer sums are split among definitions, to stay within a statement's limit
_SIMPLE = re.compile(r"`[^`]+`|\w+|\w*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")


class Lowered(NamedTuple):
    text: str
    formula: Formula
    notes: list[str]


def bracketed(expression: str) -> str:
    """Safe to multiply."""
    return expression if _SIMPLE.fullmatch(expression) else f"({expression})"


class Writer:
    """Gathers a formula's lines of model text."""

    def __init__(self, parsed: ParsedFormula, columns: Columns, values: Mapping[Variable, Floats | Factor]) -> None:
        """`values` are those of the outcome and every variable, in the rows that will be fitted."""
        self.parsed, self.columns, self.values = parsed, columns, values
        outcome = values[parsed.outcome]
        self.rows = len(outcome.codes if isinstance(outcome, Factor) else outcome)
        self.pieces = {
            variable: coding.factor_pieces(variable, own)
            if isinstance(own := values[variable], Factor)
            else coding.number_pieces(variable, own, bracketed(variable.expression))
            for variable in parsed.variables
        }
        self.names: set[str] = set()
        self.definitions: list[str] = []
        self.effects: list[str] = []
        self.coefficients: list[Coefficient] = []
        self.components: list[Component] = []
        self.relations: dict[str, dict[str, dict[str, float]]] = {}  # of each part's aliased coefficients
        self.dropped: list[Dropped] = []
        self.defaults: dict[str, float] = {}
        self.counts = parsed.weights

    def lowered(self) -> Lowered:
        parsed, family = self.parsed, self.parsed.family
        designs = {prefix: self._design(prefix, terms) for prefix, terms in parsed.parts.items()}
        eta = mean = self._sum("eta", "", designs[""])
        if family.name != "ordered":
            mean = self._defined("mu", LINKS[family.link].format(eta))
        outcome, trials = self._outcome()
        distribution = family.distribution.format(
            mean=mean, trials=trials, dispersion=self._dispersion(designs), other=self._other()
        )
        if family.name == "binomial" and trials == "1":
            distribution = f"Bernoulli({mean})"
        if "zero:" in designs:
            chance = f"logistic({self._sum('zero', 'zero:', designs['zero:'])})"
            distribution = f"{'Hurdle' if family.truncated else 'ZeroInflated'}({chance}, {distribution})"
        elif family.truncated:
            distribution = f"Truncated({distribution}, low=1)"
        text = "\n".join([*self.definitions, f"{outcome} ~ {distribution}", *self.effects])
        predictors = [self._predictor(variable) for variable in parsed.variables if variable.kind != "offset"]
        kept = predictors, self.coefficients, self.dropped, self.components, self.counts, self.defaults
        return Lowered(text, Formula(parsed.text, family.name, family.link, eta, mean, *kept), self._notes())

    def _predictor(self, variable: Variable) -> Predictor:
        own = self.values[variable]
        levels, conditions = own[:2] if isinstance(own, Factor) else ([], [])
        return Predictor(
            variable.label, variable.expression, columns_in(variable.expression, self.columns), levels, conditions
        )

    def _notes(self) -> list[str]:
        notes = [
            f"{variable.label} has a level called NA, which was fitted like any other. If it marks a blank, "
            f"leave those rows out with where='{variable.expression} != \"NA\"'."
            for variable, own in self.values.items()
            if isinstance(own, Factor) and "NA" in own.names
        ]
        if self.dropped:
            count = plural(len(self.dropped), "coefficient")
            names = listed(dropped.name for dropped in self.dropped)
            notes.append(f"Dropped {count} that the data cannot tell from earlier ones: {names}.")
        return notes

    def _free(self, wanted: str) -> str:
        """A plain name that is neither a column nor in use."""
        name = stem = re.sub(r"\W+", "_", wanted).strip("_")
        if quoted(name) != name:
            name = stem = f"u_{name}"
        copies = 1
        while name in self.names or self.columns.find(name) is not None:
            copies += 1
            name = f"{stem}{copies}"
        self.names.add(name)
        return name

    def _defined(self, wanted: str, text: str) -> str:
        name = self._free(wanted)
        self.definitions.append(f"{name} = {text}")
        return name

    def _design(self, prefix: str, terms: Terms) -> list[Column]:
        """The columns that are not aliased. Their names are taken before any other."""
        has_cutpoints = self.parsed.family.name == "ordered" and not prefix
        columns = coding.design(Terms(terms.fixed, intercept=has_cutpoints or terms.intercept), self.pieces)
        # Smooths' straight lines come straight after the intercept, so that the term which repeats one is what goes.
        lines = [column for smooth in terms.smooths for column in self._unpenalised(smooth)]
        first = sum(not column.pieces for column in columns)
        every = [*columns[:first], *lines, *columns[first:]]
        dropped = {
            place - len(lines): _relation(every, place, weights)
            for place, weights in coding.aliased(every, self.rows).items()
            if place >= first + len(lines)
        }
        kept, relations = [], self.relations.setdefault(prefix, {})
        for place, column in enumerate(columns):
            name = prefix + column.name
            if has_cutpoints and not column.pieces:
                continue
            if name in self.names:
                raise ModelError(f"Two coefficients would both be called {name}. Rename one of their columns.")
            self.names.add(name)
            if place in dropped:
                relations[name] = dropped[place]
            else:
                kept.append(column)
            if not prefix:
                pieces = {piece.variable.label: piece.suffix for piece in column.pieces}
                self.coefficients.append(Coefficient(name, column.term, pieces, place in dropped))
        return kept

    def _unpenalised(self, smooth: Variable) -> list[Column]:
        """The columns that a smooth can fit at no cost."""
        (x,) = self.pieces[smooth]
        centred = x._replace(text=f"({x.text} - {float(x.values.mean())!r})", values=x.values - x.values.mean())
        if smooth.by is None:
            return [Column((centred,))]
        pieces = self.pieces[smooth.by]
        if self._is_by_factor(smooth.by):
            return [Column((centred, piece)) for piece in pieces]
        return [Column((centred, pieces[-1])), Column((pieces[-1],))]

    def _is_by_factor(self, by: Variable) -> bool:
        """As in mgcv, a condition is a number: its smooth applies where it is true."""
        own = self.values[by]
        return isinstance(own, Factor) and (by.kind == "factor" or own.names != ["FALSE", "TRUE"])

    def _smooth(self, smooth: Variable) -> str:
        arguments = [smooth.expression] + ([f"k={smooth.size}"] if smooth.size != DEFAULT_K else [])
        if by := smooth.by:
            is_plain = by.kind == "plain" and (
                not self._is_by_factor(by) or holds_text(self.columns, *columns_in(by.expression, self.columns))
            )
            arguments.append(f"by={by.expression}" if is_plain else f"by=factor({by.expression})")
        return f"smooth({', '.join(arguments)})"

    def _sum(self, wanted: str, prefix: str, design: list[Column]) -> str:
        """Define one linear predictor, and give its name."""
        terms = self.parsed.parts[prefix]
        summands = [column.times(f"coef({quoted_text(prefix + column.name)})") for column in design]
        summands += map(self._smooth, terms.smooths)
        summands += [bracketed(offset.expression) for offset in terms.offsets]
        summands += [summand for group in terms.groups for summand in self._group(prefix, group)]
        if len(summands) > _TERMS_IN_A_SUM:
            parts = [summands[first : first + _TERMS_IN_A_SUM] for first in range(0, len(summands), _TERMS_IN_A_SUM)]
            summands = [self._defined(f"{wanted}_part", _added(part)) for part in parts]
        name = self._defined(wanted, _added(summands))
        self.dropped += [Dropped(own, name, relation) for own, relation in self.relations[prefix].items()]
        return name

    def _group(self, prefix: str, group: GroupTerm) -> list[str]:
        """Declare a group term's effects, and give what they add to the linear predictor."""
        if group.process:
            return [self._in_time(prefix, group, group.process)]
        columns = coding.design(group.terms, self.pieces)
        group_name = prefix + ":".join(variable.label for variable in group.index)
        index = ", ".join(variable.expression for variable in group.index)
        stem = prefix + " ".join(variable.expression for variable in group.index)
        stems = [f"{stem} {column.name}" if column.pieces else stem for column in columns]
        effects = [self._free(f"u {name}") for name in stems]
        sds = [self._free(f"sd {name}") for name in stems]
        for column, effect, sd in zip(columns, effects, sds, strict=True):
            self.components.append(Component(group_name, column.name, sd, effect))
        indexed = [f"{effect}[{index}]" for effect in effects]
        if group.correlated and len(columns) > 1:
            pairs = combinations([column.name if column.pieces else "" for column in columns], 2)
            correlations = [self._free(f"cor {stem} {one} {other}") for one, other in pairs]
            self.effects.append(f"{', '.join(indexed)} ~ Correlated({', '.join(sds + correlations)})")
        else:
            self.effects += [f"{effect} ~ Normal(0, {sd})" for effect, sd in zip(indexed, sds, strict=True)]
        return [column.times(effect) for column, effect in zip(columns, indexed, strict=True)]

    def _in_time(self, prefix: str, group: GroupTerm, process: str) -> str:
        (*series, time), (distribution, memory) = group.index, PROCESSES[process]
        stem = prefix + " ".join(variable.expression for variable in group.index)
        effect, sd, memory = (self._free(f"{word} {stem}") for word in ("u", "sd", memory))
        name = prefix + ":".join(variable.label for variable in series or [time])
        self.components.append(Component(name, f"{process}({time.expression})", sd, effect))
        indexed = f"{effect}[{', '.join(variable.expression for variable in group.index)}]"
        self.effects.append(f"{indexed} ~ {distribution}({sd}, {memory})")
        return indexed

    def _dispersion(self, designs: Mapping[str, list[Column]]) -> str | None:
        family, weights = self.parsed.family, self.parsed.weights
        if family.dispersion is None:
            return None
        if self.parsed.parts.get("dispersion:") == Terms(intercept=False):
            in_time = any(group.process for group in self.parsed.parts[""].groups)
            if not in_time or (family.name, family.link, weights) != ("gaussian", "identity", None):
                raise ModelError(
                    "dispersion='~ 0' leaves all of the residual to a term such as ar1(year | player). "
                    "It needs one, in a plain Gaussian formula without weights."
                )
            return "0"
        if "dispersion:" in designs:
            log = self._sum(f"log_{family.dispersion}", "dispersion:", designs["dispersion:"])
            name = self._defined(family.dispersion, f"exp({log})")
        else:
            name = self._free(family.dispersion)
            if family.name == "gaussian":
                self.components.append(Component("Residual", None, name, None))
        if weights is None or family.weighted is None:
            return name
        self.counts = f"1 if {weights} > 0 else {weights}"  # so that 0 leaves a row out, and less is refused
        self._default(weights, 1.0)
        return family.weighted.format(name, bracketed(weights))

    def _default(self, expression: str, value: float) -> None:
        """Let new rows go without this, if it is one column that no term uses."""
        names = columns_in(expression, self.columns)
        used = {name for variable in self.parsed.variables for name in columns_in(variable.expression, self.columns)}
        if len(names) == 1 and quoted(names[0]) == expression and names[0] not in used:
            self.defaults[names[0]] = value

    def _other(self) -> str | None:
        family, grades = self.parsed.family, self.values[self.parsed.outcome]
        if family.name == "ordered" and isinstance(grades, Factor):
            return ", ".join(f"coef({quoted_text(f'{low}|{high}')})" for low, high in pairwise(grades.names))
        return self._free(family.other) if family.other else None

    def _outcome(self) -> tuple[str, str]:
        """The left of the ~ line, and the trials."""
        parsed, y, values = self.parsed, self.parsed.outcome.expression, self.values[self.parsed.outcome]
        if isinstance(values, Factor):
            return self._graded(values), "1"
        if parsed.failures is not None:
            if (trials := parsed.failures.removesuffix(f" - {y}")) != parsed.failures and _SIMPLE.fullmatch(y):
                self._default(trials, 1.0)
                return y, trials
            self._default(y, 0.0)
            self._default(parsed.failures, 1.0)
            return y, f"{bracketed(y)} + {bracketed(parsed.failures)}"
        if not parsed.family.has_trials or (parsed.family.name == "binomial" and np.isin(values, (0, 1)).all()):
            return y, "1"
        if parsed.weights is None or not ((values >= 0) & (values <= 1)).all():
            raise DataError(
                f"{parsed.outcome.label} needs its trials. Write cbind({y}, n - {y}) for counts, "
                "or give shares with their trials as weights."
            )
        self.counts = None
        self._default(parsed.weights, 1.0)
        return f"floor({bracketed(y)}*{bracketed(parsed.weights)} + 0.5)", parsed.weights

    def _graded(self, grades: Factor) -> str:
        """An outcome of labels as a number: 1 for the second of two, or each grade's rank."""
        family, label = self.parsed.family.name, self.parsed.outcome.label
        if len(grades.names) < 2:
            raise DataError(f"{label} is {grades.names[0]} in every row, so there is nothing to fit.")
        if family == "ordered":
            return " + ".join(f"{rank}*({condition})" for rank, condition in enumerate(grades.conditions, 1))
        if family == "binomial" and len(grades.names) == 2:
            return grades.conditions[1]
        raise DataError(
            f"{label} holds labels: {listed(grades.names)}. Use family='binomial' for two of them or 'ordered' for "
            f"grades, or say which counts, as in I({grades.conditions[-1]}) ~ x."
        )


def _relation(columns: list[Column], place: int, weights: Mapping[int, float]) -> dict[str, float]:
    """A column less its combination of others. It is empty for a term that only repeats another, as I(x) does x."""
    others = {columns[other].text: -weight for other, weight in weights.items()}
    return {} if columns[place].text in others else {columns[place].text: 1.0} | others


def _added(summands: list[str]) -> str:
    if len(one_line := " + ".join(summands)) <= 80:
        return one_line or "0"
    return "(\n    " + "\n    + ".join(summands) + "\n)"
