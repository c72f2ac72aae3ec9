"""A fit with anything left to choose: sizes first, then strengths, then more knots if needed."""

from basisfit.bases.base import Basis, Names
from basisfit.model.specification import Options
from basisfit.solve.choice.criteria import Judge, Scores
from basisfit.solve.choice.knots import with_more_knots
from basisfit.solve.choice.selection import Selection
from basisfit.solve.choice.sizes import Data, Search, open_slots
from basisfit.solve.choice.strength import choose_strength
from basisfit.solve.least_squares import least_squares
from basisfit.solve.solution import Solution
from basisfit.summary.summary import Summary


def choose(
    data: Data, basis: Basis, scope: Names, options: Options, judge: Judge
) -> tuple[Solution, Selection | None]:
    smooths = any(leaf.smooths for leaf, _ in basis.leaves(scope))
    penalised = bool(options.penalty or options.prior or smooths)

    def assess(summary: Summary) -> Scores:
        return choose_strength(summary, options, judge).verdict()

    sizes = None
    if open_slots(basis, scope):
        summary, sizes = Search(basis, scope, options.intercept, data).run(
            judge, assess if penalised else None
        )
    else:
        (summary,) = data.summaries([data.model(basis)])
    if not penalised:
        return least_squares(summary, data.read_rows), sizes
    while True:
        outcome = choose_strength(summary, options, judge)
        solution = outcome.solve() or least_squares(summary, data.read_rows)
        larger = with_more_knots(basis, solution, data.survey) if smooths and data.survey else None
        if larger is None:
            return solution, sizes.plus(outcome.selection) if sizes else outcome.selection
        (summary,), judge.whole = data.summaries([data.model(larger)]), None
