"""Files and frames to a `Table`, or to a `Lazy` one that stays with its engine."""
