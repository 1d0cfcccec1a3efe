"""Regression to the mean: estimate a population's prior, by moments or likelihood, and each entity's posterior."""
