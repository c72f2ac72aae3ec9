"""What the rows say of the groups that were solved together: which need a single fit after all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Basis
from basisfit.io.rows import Rows, side_by_side
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.statistics import neighbour_correlation
from basisfit.solve.groups.degrees import SURELY_CALM
from basisfit.solve.groups.own_knots import follow_each_other
from basisfit.solve.groups.solved import Solved
from basisfit.solve.methods import varying
from basisfit.solve.methods.ar1 import gate
from basisfit.solve.variance.gate import Variable
from basisfit.solve.variance.residuals import Residuals
from basisfit.summary.stack import Stack

# Clear evidence of AR(1) noise is a score of 3.3, so less than this will not become it.
_SERIAL_SCORE = 2.5
# The correlation of neighbours' inputs, from which a curve can hide the noise's.
_FOLLOWS_ROWS = 0.3


class Checks(NamedTuple):
    asked: Basis  # Before it learned its knots.
    noise: bool  # As `noise="auto"` has it.
    dates: Sequence[int]
    curves: Sequence[Sequence[int]]  # The inputs of each smooth whose size was left open.

    def doubted(self, stack: Stack, solved: Solved, rows: Rows) -> Array:
        """A mask of the solved groups. `rows` has all from the first of them to the last."""
        model = stack.model
        covered = slice(solved.groups[0], solved.groups[-1] + 1)
        counts = stack.counts[covered].astype(int)
        stops = counts.cumsum()
        x, y = side_by_side(rows.x), side_by_side(rows.y)
        weights = np.ones(rows.count) if rows.weights is None else rows.weights
        centres = stack.centres[covered, : stack.variables].repeat(counts, axis=0).T
        columns = Design.raw(model).columns(x, None, centres)
        if solved.widening is not None:
            order = np.lexsort([x[:, 0], np.arange(len(counts)).repeat(counts)])
            middles = (x[order] + x[np.roll(order, -1)]) / 2
            between = Design.raw(model).columns(middles, None, centres)
        _, *inputs = varying.variables_of(model, rows, y[:, 0])
        assert solved.gains is not None
        is_noisy = solved.rss[:, 0] > stack.taken(solved.groups).rounding_squares()[:, 0]

        def is_doubted(place: int, group: int, gains: Array) -> bool:
            stop = stops[group - covered.start]
            own = slice(stop - counts[group - covered.start], stop)
            mean = columns[own] @ solved.working[place] + stack.offsets[group]
            scaled = (y[own] - mean) * np.sqrt(weights[own, None])
            dof = solved.dof[place, 0]
            if follow_each_other(scaled, x[own], self.curves, dof):
                return True
            leverage = np.square(columns[own] @ solved.roots[place]) @ gains
            if solved.widening is not None:
                rising = leverage[order[own] - own.start]
                probes = np.square(between[own][:-1] @ solved.roots[place]) @ gains
                if (probes > SURELY_CALM * np.maximum(rising[:-1], rising[1:])).any():
                    return True
            if not (self.noise and is_noisy[place]):
                return False
            residuals = Residuals(mean[:, 0], scaled[:, 0], np.fmin(leverage * weights[own], 1.0))
            if self._may_be_serial(scaled[:, 0], x[own], dof, bool(model.categories)):
                return True
            variables = [Variable(None, residuals.mean)]
            variables += [each._replace(values=each.values[own]) for each in inputs]
            return dof >= varying.LEAST_GATE_DOF and (
                varying.evidence_in(residuals, variables, weighted=rows.weights is not None)
                is not None
            )

        places = range(len(solved.groups))
        return np.array(list(map(is_doubted, places, solved.groups, solved.gains[..., 0])), bool)

    def _may_be_serial(self, scaled: Array, x: Array, dof: float, has_levels: bool) -> bool:
        """`gate.is_suspect`, less the suspects that a richer mean would surely clear."""
        count = len(x)
        if count < gate.LEAST_ROWS:
            return False
        if gate.is_greedy(count - dof, count):
            return True
        if self.dates:
            order = x[:, self.dates[0]].argsort()
            if not np.diff(x[order, self.dates[0]]).all():
                return has_levels  # Each may then be a series.
            x, scaled = x[order], scaled[order]
        found = neighbour_correlation(scaled) * count**0.5
        score = found + gate.fitting_bias(count, dof) * count**0.5
        if abs(score) <= gate.SCREEN_SCORE:
            return False
        if max(map(neighbour_correlation, (x - x.mean(axis=0)).T)) > _FOLLOWS_ROWS:
            return not -_SERIAL_SCORE < score < 0
        return bool(abs(found) > _SERIAL_SCORE)
