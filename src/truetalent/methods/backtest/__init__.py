"""Which method predicts best?"""

from truetalent.methods.backtest.verb import backtest

__all__ = ["backtest"]
