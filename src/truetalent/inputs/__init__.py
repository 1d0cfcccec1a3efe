"""The rows and columns that a verb asks for, fetched from a table and checked."""
