"""Parse model text into a `Model`: likelihoods, effects, priors, definitions and bounds, with every name resolved."""

import ast
import math
from collections.abc import Iterable, Mapping
from itertools import pairwise

from truetalent.errors import ModelError, nearest, unknown
from truetalent.language import functions as f
from truetalent.language import graph, stateful
from truetalent.language.distributions import read_distribution
from truetalent.language.distributions.real import Normal
from truetalent.language.exposures import with_empty_rows_allowed
from truetalent.language.expression import Columns, Reader
from truetalent.language.graph import COLUMN, CONSTANT, LEVEL, PARAMETER, REAL, TIMELINE, ZERO, Node, Range, leaf, walk
from truetalent.language.model import Effect, Likelihood, Model, Prior, from_table
from truetalent.language.processes import with_partial_correlations, with_residuals_in_time
from truetalent.language.reuse import Lookups, reused
from truetalent.language.smooth_calls import as_factor, read_smooth
from truetalent.language.smooths import MAX_ALL_SMOOTHS_K, Smooth
from truetalent.language.syntax import Statement, Syntax

MAX_STATEMENTS = 1_000
MAX_NODES = 20_000
MAX_SPLINE_DF = 30
_LOOKALIKE = 0.75  # difflib's ratio: one wrong letter in four


class NamedColumns:
    """Columns known by name alone: a list of them, or a saved model's `columns`."""

    def __init__(self, names: Iterable[str] | Mapping[str, str]) -> None:
        self._meanings = dict(names) if isinstance(names, Mapping) else {name: name for name in names}
        self.names = list(self._meanings.values())

    def find(self, name: str) -> str | None:
        return self._meanings.get(name)


def parse_model(text: str, columns: Columns) -> Model:
    """The same text and columns give the same object, so that a refit finds its derivatives already worked out."""

    def read() -> tuple[Lookups, Model]:
        reader = ModelReader(Syntax(text), columns)
        return reader.looked_up, reader.model()

    return reused(text, columns, read)


def _parts(tree: ast.expr) -> list[ast.expr]:
    return tree.elts if isinstance(tree, ast.Tuple) else [tree]


class ModelReader(Reader):
    def __init__(self, syntax: Syntax, columns: Columns) -> None:
        super().__init__(syntax, columns)
        self.declared: set[str] = set()
        self.written: dict[str, ast.expr] = {}  # each definition's right side
        self.definitions: dict[str, Node] = {}
        self.unfinished: list[str] = []
        self.unknowns: dict[str, ast.expr] = {}  # each parameter and effect, where it first stands
        self.widths: dict[str, int] = {}  # how many columns index it; 0 for a parameter
        self.meanings: dict[str, str] = {}
        self.looked_up: dict[str, str | None] = {}
        self.recased: dict[str, ast.Name] = {}  # where a column in another case stands, and a parameter could
        self.bounds: dict[str, Range] = {}
        self.smooths: dict[str, Smooth] = {}
        self.filling = False

    def model(self) -> Model:
        statements = self.syntax.statements()
        if len(statements) > MAX_STATEMENTS:
            raise ModelError(f"The model has more than {MAX_STATEMENTS:,} statements. Write it with effects instead.")
        for statement in statements:
            self._declare(statement)
        lines: dict[ast.expr, Likelihood | Effect | Prior] = {}
        for sign, left, right in statements:
            if sign == "=" and isinstance(left, ast.Name):
                self.name(left)
            elif sign == "~" and left:
                lines[left] = self._line(left, right)
            elif not sign:
                self._bound(right)
        effects = tuple(line for line in lines.values() if isinstance(line, Effect))
        effects += tuple(
            Effect((name,), smooth.index, Normal(ZERO, smooth.sd))
            for smooth in self.smooths.values()
            for name in smooth.effects
        )
        grouped = {name for effect in effects for name in effect.names}
        parameters = [name for name in self.unknowns if name not in grouped]
        parameters.sort(key=lambda name: self.unknowns[name].col_offset)
        model = Model(
            text=self.syntax.text,
            likelihoods=tuple(line for line in lines.values() if isinstance(line, Likelihood)),
            effects=effects,
            priors=tuple(line for line in lines.values() if isinstance(line, Prior)),
            definitions={name: self.definitions[name] for name in self.written},
            bounds=self.bounds,
            parameters=tuple(parameters),
            columns=self.meanings,
            lookalikes={name: column for name in parameters if (column := self._lookalike(name))},
            smooths=tuple(self.smooths.values()),
        )
        self._check(model, lines)
        return with_partial_correlations(with_empty_rows_allowed(with_residuals_in_time(model)))

    def _declare(self, statement: Statement) -> None:
        if statement.sign not in ("param", "="):
            return
        for name in [statement.left] if statement.left else _parts(statement.right):
            if not isinstance(name, ast.Name):
                raise self.syntax.error(name, "Expected a plain name here.")
            if name.id in self.written or (statement.left and name.id in self.declared):
                raise self.syntax.error(name, f"{name.id} is defined twice. Give one of them another name.")
            if statement.left:
                self.written[name.id] = statement.right
            else:
                self.declared.add(name.id)

    def _lookalike(self, name: str) -> str | None:
        """The column that a parameter may be a misspelling of."""
        if len(name) < 3 or name in self.declared or not isinstance(self.unknowns[name], ast.Name):
            return None
        # b_age, b12 and sd_team are named after their columns on purpose.
        used = {column.casefold() for column in self.meanings.values()}
        close = nearest(
            name, [c for c in self.columns.names if c[:1].casefold() == name[0].casefold()], cutoff=_LOOKALIKE
        )
        return next((c for c in close if c.casefold() not in used or c.casefold() not in name.casefold()), None)

    # Statements

    def _line(self, left: ast.expr, right: ast.expr) -> Likelihood | Effect | Prior:
        """A ~ line, whose left side says which kind it is."""
        parts = _parts(left)
        nodes = [self.read(part) for part in parts]
        distribution = read_distribution(self, right, of_outcome=not any(node.unknowns for node in nodes))
        if len(nodes) != distribution.outcomes:
            raise self.syntax.error(left, f"{distribution.name} needs {distribution.outcomes} name(s) left of the ~.")
        if all(node.op is LEVEL for node in nodes):
            if len({node.label[1] for node in nodes}) > 1:
                raise self.syntax.error(left, "Correlated effects must have the same index.")
            return Effect(tuple(node.label[0] for node in nodes), nodes[0].label[1], distribution)
        if getattr(distribution, "for_effects", False):
            raise self.syntax.error(left, f"{distribution.name} describes an effect, such as u[player], not this.")
        if all(node.rowwise and not node.unknowns for node in nodes):
            names = [n.label if n.op is COLUMN else self.syntax.source(p) for n, p in zip(nodes, parts, strict=True)]
            return Likelihood(tuple(names), tuple(nodes), distribution)
        stray = next((node.label for node in walk(nodes) if node.op is PARAMETER), None)
        if nodes[0].op is PARAMETER and len(nodes) == 1:
            if distribution.discrete or any(argument.node.rowwise for argument in distribution.arguments()):
                raise self.syntax.error(left, unknown("column", stray, self.columns.names))
            return Prior(nodes[0], distribution)
        message = "Left of a ~ stands an expression of columns, one parameter, or an effect."
        raise self.syntax.error(left, f"{message} {unknown('column', stray, self.columns.names)}" if stray else message)

    def _bound(self, tree: ast.expr) -> None:
        if not isinstance(tree, ast.Compare):
            message = "Expected a line such as y ~ Normal(a + b*x, s), a definition with =, or a bound like 0 < k < 9."
            raise self.syntax.error(tree, message)
        for left, op, right in zip([tree.left, *tree.comparators], tree.ops, tree.comparators, strict=False):
            if not isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                raise self.syntax.error(tree, "A bound uses < or >. To fix a value, define it with a single =.")
            small, large = map(self.read, (left, right) if isinstance(op, ast.Lt | ast.LtE) else (right, left))
            target, number = (large, small) if small.op is CONSTANT else (small, large)
            if target.op not in (PARAMETER, LEVEL) or number.op is not CONSTANT:
                message = (
                    "A bound compares one parameter with a number. To keep b above a, define b = a + gap and write "
                    "gap > 0. To choose rows, use `where`."
                )
                raise self.syntax.error(tree, message)
            name = graph.name_of(target)
            limit = Range(low=number.label) if target is large else Range(high=number.label)
            self.bounds[name] = self.bounds.get(name, REAL).meet(limit)
            if self.bounds[name].low >= self.bounds[name].high:
                raise self.syntax.error(tree, f"No value of {name} meets its bounds.")

    def _check(self, model: Model, lines: Mapping[ast.expr, Likelihood | Effect | Prior]) -> None:
        if not model.likelihoods:
            for prior in model.priors:
                name = prior.parameter.label
                raise self.syntax.error(self.unknowns[name], unknown("column", name, self.columns.names))
            raise ModelError("The model has no likelihood. Add a line such as y ~ Normal(a + b*x, s).")
        if not isinstance(self.columns, NamedColumns):  # whose meanings were settled when the model was fitted
            self._check_spellings()
        if len(model.nodes) > MAX_NODES:
            raise ModelError(f"The model has more than {MAX_NODES:,} parts. Write it with effects instead.")
        described: set[str] = set()
        for left, line in lines.items():
            if isinstance(line, Likelihood):
                continue
            for name in line.names if isinstance(line, Effect) else [line.parameter.label]:
                if name in described:
                    raise self.syntax.error(left, f"{name} has two ~ lines. Keep one.")
                if isinstance(line, Effect) and name in self.bounds:
                    raise self.syntax.error(left, f"A group effect has no bounds. Give {name} a Beta or Gamma line.")
                described.add(name)
        arguments = [argument.node for line in lines.values() for argument in line.distribution.arguments()]
        for node in walk(arguments, stop=lambda node: node.op is f.past):
            if node.op is f.past and node.args[2] is not ZERO:
                raise ModelError(
                    "present() sees a row's own result, so it may stand only inside a past(). Move it there."
                )
        used = graph.names_in(arguments)
        for smooth in model.smooths:
            if smooth.effects[0] not in used:
                place = self.unknowns[smooth.parameters[0]]
                raise self.syntax.error(place, "No ~ line depends on this smooth. Use it in one, or take it out.")
            used.update(smooth.parameters)
        for name, place in self.unknowns.items():
            if name not in used:
                close = nearest(name, [*self.columns.names, *used], cutoff=0.7)
                remedy = f"Did you mean {close[0]}?" if close else "Use it in one, or take it out."
                raise self.syntax.error(place, f"{name} is not a column, and no ~ line depends on it. {remedy}")

    def _check_spellings(self) -> None:
        """In time*Time, one name is surely a coefficient, but both would be read as the column."""
        for name, tree in self.recased.items():
            column = self.meanings[name]
            if others := [other for other, meant in self.meanings.items() if meant == column and other != name]:
                raise self.syntax.error(
                    tree,
                    f"{name} and {others[0]} would both be read as the column {column}. If {name} is a parameter, "
                    f"rename it or add: param {name}. If it is the column, spell the two alike.",
                )

    # Expressions

    def name(self, tree: ast.Name) -> Node:
        """In order of precedence: a definition, a column, pi, or a parameter."""
        name = tree.id
        if name in self.definitions:
            return self.definitions[name]
        if name in self.written and name not in self.unfinished:
            self.unfinished.append(name)
            self.definitions[name] = self.read(self.written[name])
            self.unfinished.pop()
            return self.definitions[name]
        if name not in self.declared and (column := self._column(tree)):
            return column
        if name in self.unfinished:
            raise self.syntax.error(tree, f"{name} is defined in terms of itself. Give one of them another name.")
        if name in self.syntax.quoted or (name == "pi" and name not in self.declared):
            return super().name(tree)
        self._note(name, tree, 0)
        return leaf(PARAMETER, name)

    def _column(self, tree: ast.Name, could_be_parameter: bool = True) -> Node | None:
        column = self.looked_up[tree.id] = self.columns.find(tree.id)
        if column is None:
            return None
        if could_be_parameter and len(tree.id) == 1 and column.swapcase() == tree.id != column:
            message = f"{tree.id} could be the column {column} or a parameter. Write {column}, or add: param {tree.id}"
            raise self.syntax.error(tree, message)
        if could_be_parameter and tree.id != column and tree.id not in self.written:
            self.recased.setdefault(tree.id, tree)
        self.meanings[tree.id] = column
        return leaf(COLUMN, column)

    def _note(self, name: str, tree: ast.expr, width: int) -> None:
        """Record an unknown, which must always have the same number of index columns."""
        self.unknowns.setdefault(name, tree)
        if self.widths.setdefault(name, width) != width:
            first = self.syntax.source(self.unknowns[name])
            raise self.syntax.error(tree, f"{name} is written {first} elsewhere. Index it the same way throughout.")

    def _index(self, tree: ast.expr) -> tuple[str, ...]:
        names = []
        for part in tree.elts if isinstance(tree, ast.Tuple | ast.List) else [tree]:
            if not isinstance(part, ast.Name):
                raise self.syntax.error(part, "Expected the name of a column here.")
            if not (column := self._column(part, could_be_parameter=False)):
                raise self.syntax.error(part, unknown("column", part.id, self.columns.names))
            names.append(column.label)
        if not names:
            raise self.syntax.error(tree, "Expected the name of a column here.")
        return tuple(names)

    def level(self, name: str, tree: ast.Subscript) -> Node:
        if name in self.written:
            raise self.syntax.error(tree, f"{name} is a definition, so it takes no index. Rename one of the two.")
        index = self._index(tree.slice)
        self._note(name, tree, len(index))
        return leaf(LEVEL, (name, index))

    def functions(self) -> list[str]:
        own = ["coef", "mean", "sd", "smooth", "spline", "ns_column", "bs_column", "past", "present"]
        return sorted([*super().functions(), *own])

    def call(self, name: str, tree: ast.Call) -> Node:
        if name in ("past", "present"):
            return self._past(name, tree)
        if name == "spline":
            return self._spline(tree)
        if name == "smooth":
            return self._smooth(tree)
        if name in ("ns_column", "bs_column"):
            return self._basis_column(name, tree)
        if name == "coef":
            return self._coefficient(tree)
        if name in ("mean", "sd"):
            if tree.keywords or len(tree.args) != 1:
                raise self.syntax.error(tree, f"{name} takes one column.")
            x = self._data(tree.args[0], name)
            args = (f.filled(x, 0), f.missing(x)) if self.filling else (x, ZERO)
            key = self.syntax.source(tree) + (" where not blank" if self.filling else "")
            return (stateful.mean if name == "mean" else stateful.sd)(*args, label=key)
        was, self.filling = self.filling, self.filling or name == "fill"
        node = super().call(name, tree)
        self.filling = was
        return node

    def read(self, tree: ast.expr, text: bool = False) -> Node:
        node = super().read(tree, text)
        if isinstance(tree, ast.Call | ast.Compare):
            inside = walk(filter(from_table, walk([node], stop=from_table)))
            if any(part.op is f.past or part.op in stateful.STATEFUL for part in inside):
                raise self.syntax.error(tree, "Blanks and text belong to columns, not to mean(), sd() or past().")
        return node

    def _data(self, tree: ast.expr, function: str) -> Node:
        """An argument that must be made of columns alone."""
        node = self.read(tree)
        stray = next((part.label for part in walk([node]) if part.op is PARAMETER), None)
        if node.unknowns or not node.rowwise:
            detail = f" {unknown('column', stray, self.columns.names)}" if stray else ""
            raise self.syntax.error(tree, f"{function} needs a column here, or an expression of columns.{detail}")
        return node

    def _spline(self, tree: ast.Call) -> Node:
        args = [*tree.args, *(keyword.value for keyword in tree.keywords if keyword.arg == "df")]
        if len(args) != 2 or len(tree.args) + len(tree.keywords) != 2:
            raise self.syntax.error(tree, "spline takes a column and its degrees of freedom: spline(age, 4).")
        x, df = self._data(args[0], "spline"), self.read(args[1])
        if df.op is not CONSTANT or df.label not in range(1, MAX_SPLINE_DF + 1):
            raise self.syntax.error(args[1], f"A spline's df is a whole number from 1 to {MAX_SPLINE_DF}.")
        name = f"spline({self.syntax.source(args[0])})"
        while self.unknowns.get(name, tree) is not tree:
            name += "'"
        self._note(name, tree, 1)
        return stateful.spline(x, df, leaf(PARAMETER, name), label=name)

    def _smooth(self, tree: ast.Call) -> Node:
        """Each call is a curve of its own, as a spline is. One that is shared is given a name with =."""
        smooth = read_smooth(self, tree, self._data)
        while smooth.name in self.smooths:
            name = smooth.name + "'"
            smooth = smooth._replace(name=name, basis=smooth.basis.op(*smooth.basis.args, label=name))
        self.smooths[smooth.name] = smooth
        if sum(one.k for one in self.smooths.values()) > MAX_ALL_SMOOTHS_K:
            raise self.syntax.error(tree, f"The smooths' k add up to more than {MAX_ALL_SMOOTHS_K}. Lower some.")
        for by in (keyword.value for keyword in tree.keywords if keyword.arg == "by"):
            if isinstance(by, ast.Name):
                self.looked_up[as_factor(by.id)] = by.id  # no table has it, so the next one is asked about text again
                self.meanings |= {as_factor(column): column for column in smooth.index}
        for name in smooth.parameters:
            self._note(name, tree, len(smooth.index))
        curve = smooth.curve(smooth.basis)
        return smooth.by * curve if smooth.by else curve

    def _basis_column(self, name: str, tree: ast.Call) -> Node:
        match tree:
            case ast.Call(args=[x, ast.Constant(value=float() as column), ast.List(elts=written), *rest], keywords=[]):
                knots = [node.label if node.op is CONSTANT else math.nan for node in map(self.read, written)]
                are_knots = all(low < high for low, high in pairwise(knots)) and 2 <= len(knots) <= MAX_SPLINE_DF + 1
                degree = {"1": 1, "2": 2, "3": 3}.get(" ".join(map(ast.unparse, rest)).removesuffix(".0"))
                if are_knots and name == "ns_column" and not rest and column in range(1, len(knots)):
                    return stateful.ns_column(self._data(x, name), int(column), knots)
                if are_knots and name == "bs_column" and degree and column in range(1, len(knots) + degree - 1):
                    return stateful.bs_column(self._data(x, name), int(column), knots, degree)
        usage = "ns_column(age, 1, [19, 27, 38]), or with a degree, bs_column(age, 1, [19, 27, 38], 3)"
        raise self.syntax.error(tree, f"Give a column's number and rising knots: {usage}.")

    def _coefficient(self, tree: ast.Call) -> Node:
        """coef("age") is a parameter with that name, whatever the name holds and whatever the columns are called."""
        match tree:
            case ast.Call(args=[ast.Constant(value=str() as name)], keywords=[]) if name and name not in self.written:
                self._note(name, tree, 0)
                return leaf(PARAMETER, name)
        raise self.syntax.error(tree, 'coef takes a name that no definition has, in quotes: coef("age").')

    def _past(self, name: str, tree: ast.Call) -> Node:
        options = {keyword.arg: keyword.value for keyword in tree.keywords}
        allowed = {"by", "time", "half_life"} if name == "past" else {"by", "time"}
        if len(tree.args) != 1 or "time" not in options or not options.keys() <= allowed:
            fading = ", with half_life=h if it should fade" if name == "past" else ""
            raise self.syntax.error(tree, f"Write {name}(x, by=player, time=date){fading}.")
        x, rate = self.read(tree.args[0]), ZERO
        if any(node.op is LEVEL for node in x.unknowns):
            raise self.syntax.error(tree.args[0], "An effect cannot stand inside past(). Move it outside.")
        if "half_life" in options:
            half_life = self.read(options["half_life"])
            if half_life.rowwise or (half_life.op is CONSTANT and half_life.label <= 0):
                raise self.syntax.error(options["half_life"], "A half-life is one positive number, or a parameter.")
            rate = math.log(2) / half_life
        by = self._index(options["by"]) if "by" in options else ()
        time = self._data(options["time"], "time")
        if any(part.op is f.past or part.op in stateful.STATEFUL for part in walk([time])):
            raise self.syntax.error(options["time"], "A time is a column, or plain arithmetic on columns.")
        return f.past(x, rate, 0 if name == "past" else -1, leaf(TIMELINE, (by, time)))
