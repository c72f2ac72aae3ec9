"""Fixed points as heavy rows, so that sizes and strengths are chosen for a curve that meets them.

They also settle what the other rows leave open, as in a calibration with one standard. The points
are met exactly afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from basisfit.io.rows import Tally
from basisfit.model.model import Model
from basisfit.solve.data import DerivedData
from basisfit.solve.problem import FixedPoints, Inner, Problem, Result
from basisfit.summary.summary import Reduced, Summary

_HEAVY = 1e3  # Each point's weight, over that of all the rows.


@dataclass
class _Anchored(DerivedData):
    fixed: FixedPoints
    _of_rows: dict[Model, Summary] = field(default_factory=dict)

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        self._of_rows |= zip(models, self.plain.summaries(models), strict=True)
        return [self.with_points(self._of_rows[model]) for model in models]

    def without_points(self, model: Model) -> Summary:
        return self._of_rows.get(model) or self.plain.summaries([model])[0]

    def with_points(self, summary: Summary) -> Summary:
        points, heights, _ = self.fixed
        count = len(points)
        weight = _HEAVY * summary.tally.weight
        rows = np.sqrt(weight) * summary.design.columns(points)
        targets = np.sqrt(weight) * (heights[:, None] - summary.offset)
        reduced = Reduced(rows, targets, 0 * summary.offset).merge(summary.reduced)
        # Mean squares are over the tally's weight, so that stays the rows'.
        tally = summary.tally.plus(Tally(count, 0, 0.0, count * np.log(weight)))
        return replace(summary, reduced=reduced, tally=tally)


def anchored(fit: Inner, problem: Problem) -> Result:
    """The solution's summary and sum of squares are those of the rows alone."""
    assert problem.through is not None
    if not problem.spec.chooses(problem.scope):
        result = fit(problem)
        if result.solution.undetermined is None:
            return result
    data = _Anchored(problem.data, problem.through)
    result = fit(replace(problem, data=data, with_points=data.with_points))
    solution = result.solution
    design = solution.summary.design
    summary = data.without_points(design.model).moved_to(design, solution.summary.offset)
    rss = summary.reduced.rss_at(solution.working)
    return result._replace(solution=replace(solution, summary=summary, rss=rss))
