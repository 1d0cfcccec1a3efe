"""Draws from the posterior: independent proposals with importance weights where they pass their checks, or NUTS."""
