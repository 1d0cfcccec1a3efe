"""The distributions of the model language."""

from truetalent.language.distributions import counts, custom, positive, rates, real
from truetalent.language.distributions.base import Argument, Distribution
from truetalent.language.distributions.reading import read_distribution

__all__ = ["Argument", "Distribution", "counts", "custom", "positive", "rates", "read_distribution", "real"]
