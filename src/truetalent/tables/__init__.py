"""Files and frames to typed columns, and back."""
