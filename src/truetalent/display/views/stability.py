"""The summary of split-half reliability by sample size."""

import math

from truetalent.display import wording as w
from truetalent.display.document import Summary, TableBlock
from truetalent.display.views.base import View
from truetalent.results.stability import Stability


class StabilityView(View[Stability]):
    attributes = "luck level halves entities ballast ballast_interval stabilization_point table"

    def summary(self) -> Summary:
        found = self.result
        ends = w.ballast_range(*found.ballast_interval, found.level)
        if found.ballast < math.inf:
            answer = [
                f"A record is half talent and half luck at {w.size(found.ballast, found.luck)} ({ends}): the ballast.",
                f"Reliability reaches 0.7 at {w.size(found.stabilization_point, found.luck)}. "
                'That is the "stabilization point" that is often published, and it is 7/3 of the ballast.',
            ]
        else:
            answer = [f"These records differ by no more than luck, so the ballast has no upper limit ({ends})."]
        answer.append(f"Measured on {w.counted(found.entities, 'entity', 'entities')}.")
        formats = dict.fromkeys(["measured", "low", "high", "implied"], w.SHARE) | {"trials": lambda n: w.figure(n, 2)}
        title = "How well two samples of one size agree, as measured and as the ballast implies"
        blocks = [TableBlock(found.points, title, formats=formats)]
        return Summary("How soon a record means something", answer, blocks, found.notes)
