"""Parse one side of a formula into terms, by the algebra of Wilkinson and Rogers (1973) with lme4's bars."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from truetalent.errors import ModelError
from truetalent.language.expression import Columns
from truetalent.language.formulas import factors
from truetalent.language.formulas.factors import Levels
from truetalent.language.formulas.tokens import (
    FACTORS,
    GROUP_CALLS,
    SPECIALS,
    Call,
    as_call,
    closing,
    error,
    expression,
    label,
    split,
)
from truetalent.language.smooths import DEFAULT_K, MAX_SMOOTH_K, MIN_K
from truetalent.language.statements import MAX_SPLINE_DF, ModelReader
from truetalent.language.syntax import Syntax, Token, quoted

MAX_FORMULA_TERMS = 1_000
PROCESSES = {"ar1": ("AR1", "rho"), "ou": ("Drift", "half_life")}  # by glmmTMB's name: ours, and its second argument
_CUBIC_BASES = ('"tp"', '"cr"', '"ps"', '"bs"')  # mgcv's names for splines that differ little from ours


class Variable(NamedTuple):
    """What a formula multiplies together: a column, an expression, or a call that gives several columns."""

    label: str  # as R prints it
    expression: str  # its values, as model text
    kind: str = "plain"  # or factor, poly, raw poly, ns, bs, offset, smooth
    size: int = 1  # a polynomial's degree, a spline's df, or a smooth's k
    by: "Variable | None" = None  # a smooth's factor, or the number that multiplies it
    levels: Levels = Levels()
    knots: tuple[float, ...] = ()  # a spline's inner ones, if they are given
    degree: int = 3  # of a B-spline


Term = tuple[Variable, ...]


class GroupTerm(NamedTuple):
    """(terms | index), for one index."""

    terms: "Terms"
    index: Term  # type: ignore[assignment]
    correlated: bool
    process: str | None = None  # for an effect in time, whose time is the last of the index


@dataclass(frozen=True)
class Terms:
    fixed: list[Term] = field(default_factory=list)
    groups: list[GroupTerm] = field(default_factory=list)
    intercept: bool | None = None  # None where it is not mentioned, and so is there

    @property
    def variables(self) -> list[Variable]:
        """Those that need values: not the columns that only index groups."""
        inner = [variable for group in self.groups for variable in group.terms.variables]
        inner += [smooth.by for smooth in self.smooths if smooth.by]
        return list(dict.fromkeys([*(variable for term in self.fixed for variable in term), *inner]))

    @property
    def smooths(self) -> list[Variable]:
        return [term[0] for term in self.fixed if term[0].kind == "smooth"]

    @property
    def offsets(self) -> list[Variable]:
        return [term[0] for term in self.fixed if term[0].kind == "offset"]

    @property
    def estimated(self) -> list[Term]:
        """The terms that have coefficients: main effects first, then pairs, and so on."""
        return sorted((term for term in self.fixed if term[0].kind not in ("offset", "smooth")), key=len)


class TermParser:
    """Recursive descent. From loosest to tightest, the operators are + and -, * and /, %in%, :, and ^."""

    def __init__(self, syntax: Syntax, columns: Columns, others: Sequence[str] = ()) -> None:
        """`others` are the columns that a dot stands for."""
        self.syntax, self.columns, self.others = syntax, columns, others
        self._order: dict[Variable, int] = {}  # a term lists its variables in the order of their first mention

    def terms(self, tokens: Sequence[Token]) -> Terms:
        whole = Terms()
        for sign, part in self._operands(tokens, ("+", "-"), signed=True):
            own = self._product(part)
            if sign == "-":
                kept = [term for term in whole.fixed if term not in own.fixed]
                intercept = whole.intercept if own.intercept is None else not own.intercept
                whole = Terms(kept, [group for group in whole.groups if group not in own.groups], intercept)
            else:
                intercept = whole.intercept if own.intercept is None else own.intercept
                groups = whole.groups + [group for group in own.groups if group not in whole.groups]
                whole = Terms(self._distinct(whole.fixed + own.fixed), groups, intercept)
        return whole

    def _operands(
        self, tokens: Sequence[Token], signs: Sequence[str], signed: bool = False
    ) -> list[tuple[str, Sequence[Token]]]:
        """The parts between the signs, each with the sign before it. A `signed` part may lack anything to its left."""
        parts: list[tuple[str, Sequence[Token]]] = []
        sign, first, place = "", 0, 0
        while place <= len(tokens):
            if place < len(tokens) and tokens[place].text not in signs:
                place = closing(tokens, place) + 1
                continue
            if place > first:
                parts.append((sign, tokens[first:place]))
            elif place == len(tokens) or not signed or sign == "-":
                culprit = tokens[min(place, len(tokens) - 1)]
                raise error(self.syntax, [culprit], f"{culprit.text} needs a term on each side.")
            sign = tokens[place].text if place < len(tokens) else ""
            first = place = place + 1
        return parts

    def _product(self, tokens: Sequence[Token]) -> Terms:
        (_, first), *rest = self._operands(tokens, ("*", "/"))
        if not rest:
            return self._interaction(first)
        terms = self._plain(self._interaction(first), first)
        for sign, part in rest:
            right = self._plain(self._interaction(part), part)
            if sign == "*":
                terms = self._distinct([*terms, *right, *self._crossed(terms, right)])
            else:
                outer = tuple(variable for term in terms for variable in term)
                terms = self._distinct([*terms, *self._crossed([outer], right)])
        return Terms(terms)

    def _interaction(self, tokens: Sequence[Token]) -> Terms:
        (_, first), *rest = self._operands(tokens, (":", "%in%"))
        if not rest:
            return self._power(first)
        terms = self._plain(self._power(first), first)
        for _, part in rest:
            terms = self._crossed(terms, self._plain(self._power(part), part))
        return Terms(terms)

    def _power(self, tokens: Sequence[Token]) -> Terms:
        (_, base), *rest = self._operands(tokens, ("^",))
        if not rest:
            return self._atom(base)
        terms = crossed = self._plain(self._atom(base), base)
        if len(terms) == 1:
            message = f"In a formula, ^ crosses terms and does not square a column. Write I({label(tokens)})."
            raise error(self.syntax, tokens, message)
        if len(rest) > 1:
            raise error(self.syntax, tokens, "Give one power, as in (a + b + c)^2.")
        for _ in range(self._whole(rest[0][1], "A power") - 1):
            crossed = self._crossed(crossed, terms)
        return Terms(crossed)

    def _atom(self, tokens: Sequence[Token]) -> Terms:
        if tokens[0].text == "(" and closing(tokens, 0) == len(tokens) - 1 and len(tokens) > 2:
            return self._bracketed(tokens)
        if len(tokens) == 1 and tokens[0].text in ("0", "1"):
            return Terms(intercept=tokens[0].text == "1")
        if len(tokens) == 1 and tokens[0].text == ".":
            return Terms(self._distinct((self._noted(Variable(name, quoted(name))),) for name in self.others))
        call = as_call(self.syntax, tokens)
        if call and (groups := self._group_call(call, tokens)):
            return groups
        if call or (len(tokens) == 1 and tokens[0].kind in ("name", "quoted")):
            return Terms([(self._noted(self.variable(tokens)),)])
        if any(token.text in ("|", "||") for token in tokens):
            raise error(self.syntax, tokens, "A group's term needs its own brackets, as in (1 | player).")
        raise error(self.syntax, tokens, "This is not a term. Join terms with +, and put arithmetic inside I().")

    def _group_call(self, call: Call, tokens: Sequence[Token]) -> Terms | None:
        """glmmTMB's and mgcv's ways to write a group term; None if the call is not one."""
        if call.name in PROCESSES:
            return self._in_time(tokens)
        if call.name in ("us", "diag") and len(split(tokens[2:-1], "|")) == 2:
            groups = self._bracketed(tokens[1:]).groups
            return Terms(groups=[group._replace(correlated=call.name == "us") for group in groups])
        if call.name != "s" or label(call.keywords.get("bs", [])) != '"re"':
            return None
        index = tuple(map(self.variable, call.arguments))
        if len(index) != 1 or len(call.keywords) > 1 or not self._are_columns(index):
            message = 'Write s(g, bs = "re") with one column. For a slope write (0 + x | g), and for pairs (1 | g:h).'
            raise error(self.syntax, tokens, message)
        return Terms(groups=[GroupTerm(Terms(intercept=True), index, True)])

    def _are_columns(self, index: Term) -> bool:
        return {variable.expression for variable in index} <= set(map(quoted, self.columns.names))

    def _indexes(self, tokens: Sequence[Token]) -> list[Term]:
        call = as_call(self.syntax, tokens)
        if call and call.name == "interaction" and call.arguments:
            return [tuple(map(self.variable, call.arguments))]
        return self._plain(self.terms(tokens), tokens)

    def _bracketed(self, tokens: Sequence[Token]) -> Terms:
        for bar in ("|", "||"):
            sides = split(tokens[1:-1], bar)
            if len(sides) == 1:
                continue
            if len(sides) > 2 or not all(sides):
                raise error(self.syntax, tokens, f"Write (1 {bar} player) or (x {bar} player).")
            terms, indexes = self.terms(sides[0]), self._indexes(sides[1])
            if terms.groups or terms.offsets or terms.smooths or not (terms.fixed or terms.intercept is not False):
                raise error(self.syntax, sides[0], "Left of a bar stand the terms that vary by group, or 1.")
            if not all(map(self._are_columns, indexes)):
                raise error(self.syntax, sides[1], "Right of a bar stand columns, as in player, a:b or a/b.")
            return Terms(groups=[GroupTerm(terms, index, bar == "|") for index in indexes])
        return self.terms(tokens[1:-1])

    def _in_time(self, tokens: Sequence[Token]) -> Terms:
        """ar1(year | player), or as glmmTMB has it, ar1(factor(year) + 0 | player). One series needs no bar."""
        name, sides = tokens[0].text, split(tokens[2:-1], "|")
        parts = [self._plain(self.terms(side), side) for side in sides if side]
        index = tuple(variable for part in parts[::-1] for term in part for variable in term)
        shaped = len(parts) == len(sides) <= 2 and all(len(part) == 1 for part in parts) and len(parts[0][0]) == 1
        if not shaped or not self._are_columns(index):
            raise error(
                self.syntax, tokens, f"Write {name}(time | series) with two columns, as in {name}(year | player)."
            )
        return Terms(groups=[GroupTerm(Terms(), index, False, name)])

    def _plain(self, terms: Terms, tokens: Sequence[Token]) -> list[Term]:
        if terms.smooths:
            raise error(self.syntax, tokens, "A smooth is only added to other terms. To cross it, write s(x, by = g).")
        if terms.groups or terms.offsets or not terms.fixed:
            raise error(self.syntax, tokens, "This can only be added to other terms, with +.")
        return terms.fixed

    def _crossed(self, left: list[Term], right: list[Term]) -> list[Term]:
        return self._distinct(one + other for one in left for other in right)

    def _distinct(self, terms: Iterable[Term]) -> list[Term]:
        found: dict[Term, None] = {}
        for term in terms:
            found[tuple(sorted(set(term), key=self._order.__getitem__))] = None
            if len(found) > MAX_FORMULA_TERMS:
                raise ModelError(f"The formula expands to more than {MAX_FORMULA_TERMS:,} terms. Cross fewer of them.")
        return list(found)

    def _noted(self, variable: Variable) -> Variable:
        self._order.setdefault(variable, len(self._order))
        return variable

    def variable(self, tokens: Sequence[Token]) -> Variable:
        call = as_call(self.syntax, tokens)
        if call is None or call.name not in SPECIALS:
            return Variable(label(tokens), self.expression(tokens))
        if not call.arguments:
            raise error(self.syntax, tokens, f"{call.name} needs a column.")
        if call.name in GROUP_CALLS:
            usage = "a*b, or (1 | a:b)" if call.name == "interaction" else f"{call.name}(x | g) as a term of its own"
            raise error(self.syntax, tokens, f"Write {usage}.")
        if call.name == "relevel":
            inner = self.variable(call.arguments[0])
            if inner.kind not in ("plain", "factor"):
                raise error(self.syntax, call.arguments[0], "relevel takes a column or a factor.")
            levels = inner.levels._replace(reference=factors.reference_level(self.syntax, tokens, call))
            return Variable(label(tokens), inner.expression, "factor", levels=levels)
        variable = Variable(label(tokens), self.expression(call.arguments[0]), call.name)
        if call.name in FACTORS:
            return variable._replace(kind="factor", levels=factors.factor_levels(self.syntax, tokens, call))
        if call.name == "cut":
            band, levels = factors.bands(self.syntax, tokens, call, variable.expression)
            return Variable(variable.label, band, "factor", levels=levels)
        if call.name in ("poly", "ns", "bs"):
            return self._basis(variable, call, tokens)
        if call.name in ("s", "smooth"):
            return self._smooth(variable, call, tokens)
        if call.name == "cbind":
            raise error(self.syntax, tokens, "cbind(successes, failures) belongs left of the ~.")
        if len(call.arguments) > 1 or call.keywords:
            raise error(self.syntax, tokens, f"{call.name} takes one column.")
        return variable

    def _basis(self, variable: Variable, call: Call, tokens: Sequence[Token]) -> Variable:
        keywords, size_name = dict(call.keywords), "degree" if call.name == "poly" else "df"
        if call.name == "poly" and label(keywords.pop("raw", [])) in ("TRUE", "T"):
            variable = variable._replace(kind="raw poly")
        fewest = 1  # columns, when there is no inner knot
        if call.name == "bs":
            fewest = self._whole(keywords.pop("degree"), "The degree", most=3) if "degree" in keywords else 3
            variable = variable._replace(degree=fewest)
        if call.name != "poly" and len(call.arguments) == 1 and keywords.keys() <= {"knots"}:
            knots = factors.numbers_in(self.syntax, keywords.get("knots", []))
            return variable._replace(size=fewest + len(knots), knots=knots)
        sizes = [*call.arguments[1:], *keywords.values()]
        if len(sizes) != 1 or not keywords.keys() <= {size_name}:
            raise error(self.syntax, tokens, f"Write {call.name}(x, {size_name}), as in {call.name}(age, 3).")
        return variable._replace(size=self._whole(sizes[0], f"The {size_name}", fewest))

    def _smooth(self, variable: Variable, call: Call, tokens: Sequence[Token]) -> Variable:
        keywords = dict(call.keywords)
        if (kind := keywords.pop("bs", None)) and label(kind) not in _CUBIC_BASES:
            raise error(self.syntax, kind, "A smooth is a cubic spline: leave bs out.")
        if len(call.arguments) > 1 or not keywords.keys() <= {"k", "by"}:
            raise error(self.syntax, tokens, "A smooth is of one column: s(age), s(age, k = 20) or s(age, by = team).")
        k = self._whole(keywords["k"], "A smooth's k", MIN_K, MAX_SMOOTH_K) if "k" in keywords else DEFAULT_K
        by = self.variable(keywords["by"]) if "by" in keywords else None
        if by and by.kind != "plain" and (by.kind != "factor" or not self._are_columns((by,))):
            raise error(self.syntax, keywords["by"], "by is a column, factor(column), or an expression of columns.")
        return variable._replace(kind="smooth", size=k, by=by)

    def _whole(self, tokens: Sequence[Token], what: str, least: int = 1, most: int = MAX_SPLINE_DF) -> int:
        if label(tokens) not in map(str, range(least, most + 1)):
            raise error(self.syntax, tokens, f"{what} is a whole number from {least} to {most}.")
        return int(label(tokens))

    def expression(self, tokens: Sequence[Token]) -> str:
        """As model text, checked here so that an error is underlined in the formula."""
        text = expression(self.syntax, tokens, self.columns)
        try:
            syntax = Syntax(text)
            is_constant = not ModelReader(syntax, self.columns).read(syntax.expression()).rowwise
        except ModelError as refusal:
            raise error(self.syntax, tokens, str(refusal).splitlines()[0]) from None
        if is_constant:
            raise error(self.syntax, tokens, "This is the same in every row. A term needs a column.")
        return text
