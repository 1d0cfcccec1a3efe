"""Regressed lines are drawn as projected ones are."""

from truetalent.display.plots.projectedlines import KINDS as PROJECTED

KINDS = PROJECTED | {
    "ranking": PROJECTED["ranking"]._replace(caption="The top and the bottom, each with its interval.")
}
