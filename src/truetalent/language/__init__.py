"""The model language: text to a checked expression graph, with its functions and distributions."""
