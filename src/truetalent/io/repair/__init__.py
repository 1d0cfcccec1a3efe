"""Repair what exports add to a table: summary rows, traded players' totals, and marks on names."""
