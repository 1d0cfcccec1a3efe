"""How good is each one now, or next season?"""

from truetalent.methods.project.verb import project

__all__ = ["project"]
