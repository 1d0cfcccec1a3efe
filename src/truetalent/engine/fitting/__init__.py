"""From a problem to its best optimum, with a verdict on it: starts, search, climbing and profiles."""
