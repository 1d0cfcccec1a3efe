"""The distributions of the model language. Importing a module is what adds its distributions to the language."""

from truetalent.language.distributions import counts, limited, mixtures, ordered, positive, rates, tweedie  # noqa: F401
from truetalent.language.distributions.base import Argument, Distribution
from truetalent.language.distributions.reading import read_distribution

__all__ = ["Argument", "Distribution", "read_distribution"]
