"""`truetalent app`: pages on this computer alone, for people who work in spreadsheets. It computes no statistics."""
