"""Maximum likelihood for a whole problem, with its effects integrated out: the fit, its profiles and its
diagnostics.
"""
