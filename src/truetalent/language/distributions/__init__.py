"""The distributions of the model language. Importing a module is what adds its distributions to the language."""

from truetalent.language.distributions import (  # noqa: F401
    counts,
    mixtures,
    ordered,
    positive,
    rates,
    truncation,
    tweedie,
)
from truetalent.language.distributions.base import Argument, Distribution
from truetalent.language.distributions.parsing import read_distribution

__all__ = ["Argument", "Distribution", "read_distribution"]
