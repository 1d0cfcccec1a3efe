"""The summary of split-half reliability by sample size."""

import math

from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.results.stability import Stability


class StabilityView(View[Stability]):
    attributes = "luck level halves entities ballast ballast_interval stabilization_point table"

    def summary(self) -> Summary:
        result = self.result
        ends = w.ballast_range(*result.ballast_interval, result.level)
        if result.ballast < math.inf:
            ballast = w.size(result.ballast, result.luck)
            answer = [
                f"A record is half talent and half luck at {ballast} ({ends}): the ballast.",
                f"Reliability reaches 0.7 at {w.size(result.stabilization_point, result.luck)}. "
                'That is the "stabilization point" that is often published, and it is 7/3 of the ballast.',
            ]
        else:
            answer = [f"These records differ by no more than luck, so the ballast has no upper limit ({ends})."]
        answer.append(f"Measured on {w.counted(result.entities, 'entity', 'entities')}.")
        formats = dict.fromkeys(["measured", "low", "high", "implied"], w.SHARE) | {"trials": lambda n: w.figure(n, 2)}
        title = "How well two samples of one size agree, as measured and as the ballast implies"
        blocks = [TableBlock(result.points, title, formats=formats)]
        return Summary("How soon a record means something", answer, blocks, result.notes)
