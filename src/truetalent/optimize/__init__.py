"""Maximise an objective with no starting values from the user: multistart Newton, and checks of convergence."""
