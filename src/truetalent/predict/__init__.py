"""The predictive distribution of new rows under a fitted model: means, intervals, odds, scores and draws."""
