"""One column of cells as people write them, parsed as numbers, dates, labels or pairs."""
