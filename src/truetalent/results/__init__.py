"""What the verbs return: immutable, and saved as JSON."""
