"""Group effects, integrated out of the likelihood."""
