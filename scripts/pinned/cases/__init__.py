"""The inputs that are put to each verb. Every module here is imported, and registers its cases."""
