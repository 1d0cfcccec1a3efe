"""Code terms as the columns of a design matrix, as R's model.matrix does with treatment contrasts."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from truetalent.arrays import Floats, Ints
from truetalent.errors import DataError, ModelError
from truetalent.language import stateful
from truetalent.language.formulas.terms import Term, Terms, Variable
from truetalent.language.graph import COLUMN, leaf
from truetalent.language.program import evaluate

MAX_COEFFICIENTS = 1_000
INTERCEPT = "(Intercept)"
# A column is aliased if less than this share of its length lies outside the earlier columns. It is far above rounding,
# and below the share of a cubic in raw years.
_ALIASED = 1e-10
_NEGLIGIBLE = 1e-5  # of an aliased column's length: what rounding may assign to columns that are all but aliased
_BLOCK_ROWS, _ROWS_A_COLUMN = 2_000, 200  # in one block of the QR: at most, and where the columns are few
_X = leaf(COLUMN, "x")


class Factor(NamedTuple):
    """A variable's levels, the reference first, and each row's place among them."""

    names: list[str]
    conditions: list[str]  # the model text that picks out each level's rows
    codes: Ints

    def reordered(self, order: list[int]) -> "Factor":
        return Factor(
            [self.names[i] for i in order], [self.conditions[i] for i in order], np.argsort(order)[self.codes]
        )


class Piece(NamedTuple):
    """One of a variable's columns: a level's indicator, a polynomial of one degree, or the variable itself."""

    variable: Variable
    suffix: str  # what R adds to the variable's label
    text: str
    values: Floats | Ints
    code: int | None = None  # for a level, its place; `values` are then the codes

    def at(self, rows: slice) -> Floats:
        values = self.values[rows]
        return np.asarray(values if self.code is None else values == self.code, np.float64)


class Column(NamedTuple):
    """A product of pieces. The intercept is the product of none."""

    pieces: tuple[Piece, ...]

    @property
    def name(self) -> str:
        return ":".join(piece.variable.label + piece.suffix for piece in self.pieces) or INTERCEPT

    @property
    def term(self) -> str:
        return ":".join(piece.variable.label for piece in self.pieces) or INTERCEPT

    @property
    def text(self) -> str:
        return "*".join(piece.text for piece in self.pieces) or "1"

    def times(self, coefficient: str) -> str:
        return "*".join([coefficient, *(piece.text for piece in self.pieces)])


def factor_pieces(variable: Variable, factor: Factor) -> list[Piece]:
    if len(factor.names) < 2:
        raise DataError(f"{variable.label} is {factor.names[0]} in every row. Take it out of the formula.")
    levels = enumerate(zip(factor.names, factor.conditions, strict=True))
    return [Piece(variable, name, f"({condition})", factor.codes, code) for code, (name, condition) in levels]


def number_pieces(variable: Variable, x: Floats, text: str) -> list[Piece]:
    """`text` is the variable's expression, in brackets if a product needs them."""
    if variable.kind not in ("poly", "raw poly", "ns", "bs"):
        return [Piece(variable, "", text, x)]
    if not np.isfinite(x).all():
        raise DataError(f"{variable.label} is taken of values that are not finite. Filter those rows out with `where`.")
    degrees = range(1, variable.size + 1)
    if variable.kind == "raw poly":
        columns = [(text if degree == 1 else f"{text}^{degree}", x**degree) for degree in degrees]
    elif variable.kind == "poly":
        columns = _orthogonal_polynomials(variable, x, text)
    else:
        columns = _splines(variable, x)
    suffixes = [str(degree) if variable.size > 1 else "" for degree in degrees]
    return [Piece(variable, suffix, *column) for suffix, column in zip(suffixes, columns, strict=True)]


def _splines(variable: Variable, x: Floats) -> list[tuple[str, Floats]]:
    """R's ns() or bs(), with knots at the ends of x, and between them at its quantiles unless they are given."""
    is_natural = variable.kind == "ns"
    if variable.knots:
        knots = [float(x.min()), *variable.knots, float(x.max())]
        if not (np.diff(knots) > 0).all():
            raise DataError(f"{variable.label} needs distinct knots between {knots[0]:g} and {knots[-1]:g}.")
    else:
        stretches = variable.size if is_natural else variable.size - variable.degree + 1
        knots = stateful.quantile_knots(x, np.ones(len(x)), stretches, variable.label)
    written = f"[{', '.join(f'{knot:.12g}' for knot in knots)}]" + ("" if is_natural else f", {variable.degree}")
    columns = []
    for j in range(1, variable.size + 1):
        node = stateful.ns_column(_X, j, knots) if is_natural else stateful.bs_column(_X, j, knots, variable.degree)
        columns.append((f"{variable.kind}_column({variable.expression}, {j}, {written})", evaluate(node, {_X: x})))
    return columns


def _orthogonal_polynomials(variable: Variable, x: Floats, text: str) -> list[tuple[str, Floats]]:
    """R's poly(): each has unit length over these rows. It is written as the product of its roots' factors.

    The three-term recurrence gives a Jacobi matrix, and the roots are the eigenvalues of its leading blocks.
    """
    if len(np.unique(x)) <= variable.size:
        raise DataError(f"{variable.label} needs {variable.size + 1} distinct values. Give it a smaller degree.")
    before, current = np.zeros(len(x)), np.full(len(x), len(x) ** -0.5)
    diagonal, beside, leading, columns = [], [0.0], len(x) ** -0.5, []
    for _ in range(variable.size):
        diagonal.append(x * current @ current)
        following = (x - diagonal[-1]) * current - beside[-1] * before
        roots = eigvalsh_tridiagonal(diagonal, beside[1:])
        beside.append(float(np.linalg.norm(following)))
        before, current, leading = current, following / beside[-1], leading / beside[-1]
        factors = "*".join(f"({text} {'-' if root >= 0 else '+'} {abs(root):.15g})" for root in roots)
        columns.append((f"({leading:.15g}*{factors})", current))
    return columns


def design(terms: Terms, pieces: Mapping[Variable, list[Piece]]) -> list[Column]:
    """A factor drops its reference level if the rest of its term is within an earlier one; otherwise it keeps all."""
    has_intercept = terms.intercept is not False
    columns = [Column(())] if has_intercept else []
    earlier: list[Term] = [()]
    constant_is_covered = has_intercept
    for term in terms.estimated:
        choices = []
        for variable in term:
            own, rest = pieces[variable], set(term) - {variable}
            if own[0].code is not None:
                if constant_is_covered and any(rest <= set(other) for other in earlier):
                    own = own[1:]
                constant_is_covered = True
            choices.append(own)
        if len(columns) + math.prod(map(len, choices)) > MAX_COEFFICIENTS:
            raise ModelError(
                f"With {':'.join(variable.label for variable in term)} the formula has more than "
                f"{MAX_COEFFICIENTS:,} coefficients. Give a factor of many levels a group term, such as (1 | player)."
            )
        # The first variable's levels change fastest.
        columns += [Column(chosen[::-1]) for chosen in product(*choices[::-1])]
        earlier.append(term)
    return columns


def aliased(columns: Sequence[Column], rows: int) -> dict[int, dict[int, float]]:
    """The places of the columns that are combinations of earlier ones, each with the weights of those.

    The R of a QR decomposition is built up block by block, until it has full rank or the rows run out.
    """
    triangle, found = np.zeros((0, len(columns))), []
    stride = math.ceil(rows / min(_BLOCK_ROWS, _ROWS_A_COLUMN * max(len(columns), 1)))
    for first in range(stride if columns else 0):
        chosen = slice(first, rows, stride)
        block = np.ones((len(range(rows)[chosen]), len(columns)), order="F")
        for values, column in zip(block.T, columns, strict=True):
            for piece in column.pieces:
                values *= piece.at(chosen)
        # Rows that are not finite are refused by name when the model is bound to them.
        finite = block if math.isfinite(block.sum()) else block[np.isfinite(block).all(axis=1)]
        stacked = np.concatenate([triangle, finite])
        triangle = np.asarray(np.linalg.qr(stacked, mode="r"))
        is_worth_testing = first & (first + 1) == 0 or first == stride - 1  # each time that the rows have doubled
        if is_worth_testing and not (found := _dependent(triangle)):
            break
    return _combinations(triangle, found) if found else {}


def _combinations(matrix: Floats, dependent: list[int]) -> dict[int, dict[int, float]]:
    """By least squares; and then again without the columns whose part was only rounding, if they can be spared."""
    lengths, kept = np.linalg.norm(matrix, axis=0), np.delete(np.arange(matrix.shape[1]), dependent)
    units, combinations = matrix / np.where(lengths > 0, lengths, 1), {}
    for place, shares in zip(dependent, np.linalg.lstsq(units[:, kept], units[:, dependent])[0].T, strict=True):
        used = kept[np.abs(shares) > _NEGLIGIBLE]
        fewer = np.linalg.lstsq(units[:, used], units[:, place])[0]
        is_enough = np.linalg.norm(units[:, used] @ fewer - units[:, place]) <= 10 * _ALIASED
        places, weights = (used, fewer) if is_enough else (kept, shares)
        weights = weights * lengths[place] / lengths[places]
        combinations[place] = dict(zip(places.tolist(), weights.tolist(), strict=True))
    return combinations


def _dependent(matrix: Floats) -> list[int]:
    """By Gram-Schmidt, with each projection taken twice against rounding. The R of a QR shows if there are none."""
    if len(matrix) == matrix.shape[1] and (matrix.diagonal() ** 2 > _ALIASED**2 * (matrix**2).sum(axis=0)).all():
        return []
    basis, found = np.zeros((matrix.shape[1], len(matrix))), []
    for place, column in enumerate(matrix.T):
        rest = column
        for _ in range(2):
            rest = rest - basis[:place] @ rest @ basis[:place]
        if np.linalg.norm(rest) <= _ALIASED * np.linalg.norm(column):
            found.append(place)
        else:
            basis[place] = rest / np.linalg.norm(rest)
    return found
