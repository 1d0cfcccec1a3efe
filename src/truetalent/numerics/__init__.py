"""Numerical building blocks that know no statistics: sparse Cholesky factors, quadrature rules, threads."""
