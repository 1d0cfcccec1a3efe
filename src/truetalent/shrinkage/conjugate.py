"""The conjugate families, under their former path while their users move to `language.distributions.conjugate`."""

from truetalent.language.distributions.conjugate import CONJUGATE_FAMILIES, ConjugateFamily, conjugate_family

__all__ = ["CONJUGATE_FAMILIES", "ConjugateFamily", "conjugate_family"]
