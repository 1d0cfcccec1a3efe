"""What a result keeps of its formula, beside the model text that it was lowered to."""

from typing import NamedTuple


class Predictor(NamedTuple):
    """A variable on the right of the formula."""

    label: str  # as R prints it
    expression: str  # as model text
    columns: list[str]
    levels: list[str]  # a factor's, the reference first; a number has none
    conditions: list[str]  # the model text that picks out each level's rows


class Coefficient(NamedTuple):
    """One column of the mean's design matrix."""

    name: str
    term: str
    pieces: dict[str, str]  # each variable's label, and its level or its column's number; "" for a plain number
    aliased: bool  # if so it was dropped, and is no parameter


class Dropped(NamedTuple):
    """An aliased coefficient, of the mean, the dispersion or the zeros."""

    name: str
    linear_predictor: str  # the definition that it would have been part of
    relation: dict[str, float]  # columns as model text, its own first, with weights that make them add up to 0


class Component(NamedTuple):
    """An sd: of one term of a group, or of the residual."""

    group: str
    term: str | None
    parameter: str
    effect: str | None


class Formula(NamedTuple):
    text: str
    family: str
    link: str
    linear_predictor: str  # the names of two definitions in the model text
    mean: str
    predictors: list[Predictor]
    coefficients: list[Coefficient]
    dropped: list[Dropped]
    components: list[Component]
    counts: str | None  # the expression by which rows are counted, where the weights say so
    defaults: dict[str, float]  # for the columns that R predicts without: weights and trials

    @property
    def labels(self) -> list[str]:
        """The factors' columns. A row in which one is blank, or names a total, is left out."""
        return [name for predictor in self.predictors if predictor.levels for name in predictor.columns]
