"""Wilkinson formulas as R writes them: parsed into terms, coded against the data, and lowered to model text."""
