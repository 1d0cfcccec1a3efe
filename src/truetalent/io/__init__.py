"""Tables in and out: readers, the parsing of cells, the repair of exports, and the rows that a verb requests."""
