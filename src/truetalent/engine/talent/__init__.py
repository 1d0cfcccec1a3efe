"""One entity's talent given its population: its prior, its posterior and its next sample."""
