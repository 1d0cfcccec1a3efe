"""How good is each one really?"""

from truetalent.methods.regress.fitting import METHODS, fit_population
from truetalent.methods.regress.verb import regress

__all__ = ["METHODS", "fit_population", "regress"]
