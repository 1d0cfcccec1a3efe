"""Maximum likelihood for a whole problem, with its effects integrated out: the fit, profiles and diagnostics."""
