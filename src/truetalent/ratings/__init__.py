"""`rate`: teams' ratings from results, and the matches and seasons that they predict."""
