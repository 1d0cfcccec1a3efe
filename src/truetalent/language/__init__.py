"""Model text to a checked expression graph."""
