"""Numbers only: derivatives, optima and integrals."""
