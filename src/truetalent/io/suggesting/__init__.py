"""Propose what a table's columns are for, from the data first and the names second."""
