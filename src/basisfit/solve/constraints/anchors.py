"""Fixed points as heavy rows, so that sizes and strengths are chosen for a curve that meets them.

They also settle what the other rows leave open, as in a calibration with one standard. The points
are met exactly afterwards.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from basisfit.bases.base import Basis
from basisfit.io.rows import Tally
from basisfit.model.model import Model
from basisfit.numerics.linalg import column_squares
from basisfit.solve.data import Data
from basisfit.solve.problem import FixedPoints, Problem, Result
from basisfit.summary.summary import Reduced, Summary

_HEAVY = 1e3  # Each point's weight, over that of all the rows.


class _Anchored:
    read_rows = None

    def __init__(self, data: Data, fixed: FixedPoints) -> None:
        self.survey = data.survey
        self._data = data
        self._fixed = fixed
        self._plain: dict[Model, Summary] = {}

    def model(self, basis: Basis) -> Model:
        return self._data.model(basis)

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        self._plain |= zip(models, self._data.summaries(models), strict=True)
        return [self._with_points(self._plain[model]) for model in models]

    def plain(self, model: Model) -> Summary:
        return self._plain.get(model) or self._data.summaries([model])[0]

    def _with_points(self, summary: Summary) -> Summary:
        points, heights, _ = self._fixed
        count = len(points)
        weight = _HEAVY * summary.tally.weight
        rows = np.sqrt(weight) * summary.design.columns(points)
        targets = np.sqrt(weight) * (heights[:, None] - summary.offset)
        reduced = Reduced(rows, targets, 0 * summary.offset).merge(summary.reduced)
        tally = summary.tally.plus(Tally(count, 0, count * weight, count * np.log(weight)))
        return replace(summary, reduced=reduced, tally=tally)


def anchored(fit: Callable[[Problem], Result], problem: Problem) -> Result:
    """The solution's summary and sum of squares are those of the rows alone."""
    assert problem.through is not None
    if not problem.spec.chooses_curve(problem.scope):
        result = fit(problem)
        if result.solution.undetermined is None:
            return result
    data = _Anchored(problem.data, problem.through)
    result = fit(replace(problem, data=data))
    solution = result.solution
    design = solution.summary.design
    summary = data.plain(design.model).moved_to(design, solution.summary.offset)
    factor, targets, residual_ss = summary.reduced
    rss = residual_ss + column_squares(targets - factor @ solution.working)
    return result._replace(solution=replace(solution, summary=summary, rss=rss))
