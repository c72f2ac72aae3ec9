"""Robust errors and diagnostics mean something only on the rows that were fitted."""

from typing import Any, NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import Tally
from basisfit.numerics import Array
from basisfit.numerics.linalg import norms
from basisfit.solve.noise import Noise
from basisfit.solve.solution import Solution
from basisfit.solve.unpenalised.rank import TOLERANCE


class Fingerprint(NamedTuple):
    """The sums by which rows are recognised."""

    tally: Tally = Tally()
    rss: Any = 0.0

    def plus(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(self.tally.plus(other.tally), self.rss + other.rss)

    def check(self, solution: Solution, noise: Noise) -> None:
        check_same_rows(solution, self.tally, None if noise.correlation else self.rss)


def check_same_rows(solution: Solution, tally: Tally, rss: Array | None) -> None:
    """`rss` is None where the fit's own is of whitened rows, which these are not."""
    fitted = solution.summary.tally
    # Nearly dependent columns have large coefficients that cancel, which blurs the residuals.
    blur = TOLERANCE * norms(solution.summary.reduced.factor, 0) @ np.abs(solution.working)
    if tally.n != fitted.n:
        problem = f"there are {tally.n:,} usable rows, and the fit had {fitted.n:,}"
    elif not np.isclose(tally.weight, fitted.weight, rtol=1e-6, atol=0):
        problem = "their weights differ"
    elif rss is not None and not np.allclose(
        rss, solution.rss, rtol=1e-3, atol=1e8 * solution.summary.rounding_squares() + 1e3 * blur**2
    ):
        problem = "their residuals differ"
    else:
        return
    raise BasisfitError(
        f"These are not the rows of the fit: {problem}. Pass the same data, with its weights or y_std."
    )
