"""Integrate group (random) effects out of the likelihood: by Laplace's method, adaptive quadrature or a grid."""
