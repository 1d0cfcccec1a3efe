"""The methods by which a fit or a posterior is read. Their work is in `reading`, which is imported only when needed."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from truetalent.errors import Error
from truetalent.io.requests.expressions import names_of
from truetalent.language.graph import Node
from truetalent.language.model import Likelihood
from truetalent.results.arguments import CheckedMethods
from truetalent.results.variables import Fitted

if TYPE_CHECKING:
    from truetalent.results.marginal_mean import MarginalMean

Names = str | Sequence[str] | None


class Reads(CheckedMethods):
    """Each takes the mean of one trial, with group effects at their population's centre unless their level is named.

    at        values to hold columns at, such as {"age": [25, 30], "position": "C"}; each combination gets a row
    scale     "response", or "link" for the linear predictor
    outcome   with several outcomes, the one whose mean is read
    quantity  a definition to read in place of the outcome's mean
    """

    def _fitted(self) -> Fitted:
        raise NotImplementedError

    def _line(self, outcome: str | None) -> tuple[Likelihood, int]:
        raise NotImplementedError

    def _quantity(self, name: str) -> Node:
        raise NotImplementedError

    def _table(self, columns: Any, index: Any = None) -> Any:
        raise NotImplementedError

    def _level(self, level: float | None) -> float:
        raise NotImplementedError

    def _mean(self, outcome: str | None, quantity: str | None, scale: str, level: float | None) -> "MarginalMean":
        from truetalent.results.marginal_mean import MarginalMean

        if quantity is not None and outcome is not None:
            raise Error("Give quantity or outcome, not both: one names a definition, and the other what is observed.")
        node = None if quantity is None else self._quantity(quantity)
        return MarginalMean(self._fitted(), *self._line(outcome), node, scale, self._level(level))

    def means(
        self,
        name: Names = None,
        *,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        scale: str = "response",
        outcome: str | None = None,
        quantity: str | None = None,
        level: float | None = None,
    ) -> Any:
        """Estimated marginal means, for each level of these columns: mean, se, a fit's df, low, high.

        Other factors are balanced on the scale of the link, and numbers stand at their means, unless `at` sets them,
        as in {"age": [25, 30]}. A mean that the data do not determine is left blank, with a warning.
        """
        from truetalent.results.reading import means

        mean = self._mean(outcome, quantity, scale, level)
        return self._table(means(mean, names_of(name) + names_of(by), at).to_dict())

    def contrast(
        self,
        expression: str | Sequence[str] | Mapping[str, str],
        *,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        scale: str = "response",
        outcome: str | None = None,
        quantity: str | None = None,
        level: float | None = None,
    ) -> Any:
        """Expressions of parameters, such as "MachineC - MachineB": estimate, se, df, statistic, p, low, high.

        A posterior has `chance_above` in place of the test. Given a column, it is the difference between each pair of
        that column's `means`, and takes their options.
        """
        from truetalent.results.reading import contrasts, differences

        texts = dict(expression) if isinstance(expression, Mapping) else {text: text for text in names_of(expression)}
        if not texts:
            raise Error("Give an expression of parameters, such as 'b - a', or a factor.")
        fitted = self._fitted()
        if isinstance(expression, str) and (fitted.is_variable(expression) or expression in (at or {})):
            mean = self._mean(outcome, quantity, scale, level)
            return self._table(differences(mean, expression, names_of(by), at).to_dict())
        if by or at or outcome or quantity or scale != "response":
            raise Error(
                "by, at, scale, outcome and quantity are for a column's means. Leave them out of an expression."
            )
        return self._table(contrasts(fitted, texts, self._level(level)).to_dict())

    def slopes(
        self,
        name: Names = None,
        *,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        scale: str = "response",
        outcome: str | None = None,
        quantity: str | None = None,
        level: float | None = None,
    ) -> Any:
        """Average marginal effects of these columns, or of all: term, and the columns of `contrast`.

        A number's is the mean's slope, and a factor's the difference from its reference, averaged over the fitted
        rows. With `by` or `at`, all those rows are put at each level or value in turn.
        """
        from truetalent.results.reading import slopes

        mean = self._mean(outcome, quantity, scale, level)
        return self._table(slopes(mean, names_of(name), names_of(by), at).to_dict())

    def relativities(
        self,
        name: str,
        *,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        outcome: str | None = None,
        quantity: str | None = None,
        level: float | None = None,
    ) -> Any:
        """Each level's mean as a multiple of the reference level's: relativity, se, low, high.

        A group's levels are multiples of the typical group, and have `credibility`: the weight on their own record.
        """
        from truetalent.results.reading import relativities

        mean = self._mean(outcome, quantity, "response", level)
        return self._table(relativities(mean, name, names_of(by), at).to_dict())
