"""Judge methods on held-out data: backtests forward in time, and split-half reliability."""
