"""Regressed lines are drawn as projected ones are."""

from truetalent.display.plots.projectedlines import KINDS as PROJECTED

KINDS = PROJECTED | {
    "ranking": PROJECTED["ranking"]._replace(caption="The best and the worst, each with its interval.")
}
