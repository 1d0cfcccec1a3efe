"""A model joined to its rows: the layout of its unknowns, and its log density with exact derivatives."""
