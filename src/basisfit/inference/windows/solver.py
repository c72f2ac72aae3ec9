"""Which way each window is solved. Each way checks its results, and hands on those in doubt.

1. Short windows, in runs that are centred on one shared row.
2. Long or doubtful ones, in ever shorter runs that have the nodes of all their shared rows.
3. What is left, one window at a time, as `lm` would fit it.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from basisfit.inference.windows.factors import SolvedWindows, by_arrays, by_kernel
from basisfit.inference.windows.results import Estimates
from basisfit.model.conversion import change_of_design, to_user
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.linalg import inflation_of, invert_upper, norms
from basisfit.numerics.threads import in_order, spans
from basisfit.solve.unpenalised.least_squares import least_squares
from basisfit.solve.unpenalised.rank import find_rank
from basisfit.summary import thresholds
from basisfit.summary.summary import Summary
from basisfit.summary.windows.runs import (
    KeyedRows,
    Runs,
    Windows,
    about_cores,
    about_shared_rows,
    ranges,
)

_TASK_ENTRIES = 1 << 20  # Of the windows' factors.
_ARRAY_ENTRIES = 1 << 18  # Likewise, for NumPy at one time.
_SHORTENINGS = (4, 16, 128)  # A run's ends move at most a window's length over each in turn.
_LEAST_RUN = 3  # Fewer windows are quicker alone.

# From some runs' windows, their firsts and their numbers, to the runs and the inflation allowed.
_LayOut = Callable[[Windows, Array, Array], tuple[Runs, Array]]


@dataclass(frozen=True)
class WindowSolver:
    """Fills in `estimates`, whose `n` is known already."""

    series: KeyedRows
    estimates: Estimates
    compiled: bool

    def solve(self, windows: Windows) -> None:
        length = max(_TASK_ENTRIES // self.series.size**2, 4 * self.series.longest_edge)
        tasks = [windows.taken(span) for span in spans(len(windows.starts), length)]
        deque(in_order(self._solve_task, tasks, task_bytes=16 * _TASK_ENTRIES), maxlen=0)

    def _solve_task(self, windows: Windows) -> None:
        edge = self.series.longest_edge
        pending = windows.stops - windows.starts > edge
        if self.series.earlier:
            pending |= np.isin(windows.starts, list(self.series.earlier))
        if not pending.any():
            pending = self._about_shared_rows(windows)
        elif not pending.all():
            pending[~pending] = self._about_shared_rows(windows.taken(~pending))
        for shortening in _SHORTENINGS:
            windows = windows.taken(pending)
            if not len(windows.starts):
                return
            rows = self.estimates.n[windows.places]
            reach = np.minimum(rows, _SHORTENINGS[0] * edge) // shortening
            pending = self._about_cores(windows, reach)
        self._alone(windows.taken(pending))

    @property
    def _allowed_inflation(self) -> float:
        flat = self.series.model.layout.is_flat
        return thresholds.WINDOW_FLAT_INFLATION if flat else thresholds.WINDOW_INFLATION

    def _allowed_beside(self, core: Summary) -> float:
        least = self._allowed_inflation
        most = thresholds.WINDOW_FLAT_INFLATION
        return least if least == most else float(np.clip(_inherent_inflation(core), least, most))

    def _about_shared_rows(self, windows: Windows) -> Array:
        def lay_out(part: Windows, firsts: Array, runs: Array) -> tuple[Runs, Array]:
            allowed = np.full(len(runs), self._allowed_inflation)
            return about_shared_rows(self.series, part, firsts), allowed

        firsts = windows.sharing_a_row()
        return self._in_runs(windows, firsts, np.arange(len(firsts) - 1), lay_out)

    def _about_cores(self, windows: Windows, reach: Array) -> Array:
        # Every window of a run starts before the first one stops.
        firsts = windows.sharing_a_core(np.minimum(reach, windows.stops - windows.starts - 1))
        chosen = np.flatnonzero(np.diff(firsts) >= _LEAST_RUN)
        shared = windows.starts[firsts[chosen + 1] - 1], windows.stops[firsts[chosen]]
        cores = dict(zip(chosen.tolist(), self.series.summaries(*shared), strict=True))

        def lay_out(part: Windows, firsts: Array, runs: Array) -> tuple[Runs, Array]:
            own = [cores[run] for run in runs.tolist()]
            allowed = np.array([self._allowed_beside(core) for core in own])
            return about_cores(self.series, part, firsts, own), allowed

        return self._in_runs(windows, firsts, chosen, lay_out)

    def _in_runs(self, windows: Windows, firsts: Array, chosen: Array, lay_out: _LayOut) -> Array:
        """Solves the chosen runs. Gives a mask of the windows that are still to be solved."""
        pending = np.ones(len(windows.starts), bool)
        counts = np.diff(firsts)

        def attempt(runs: Array, solve: Callable[..., SolvedWindows]) -> None:
            whole = len(runs) == len(counts)
            members = slice(None) if whole else ranges(firsts[runs], counts[runs])
            part = windows.taken(members)
            laid_out, allowed = lay_out(part, np.append(0, counts[runs].cumsum()), runs)
            solved = solve(laid_out, self.series.model)
            pending[members] = ~self._put(part.places, solved, laid_out, allowed)

        if self.compiled and len(chosen):
            attempt(chosen, by_kernel)
            chosen = chosen[np.logical_or.reduceat(pending, firsts[:-1])[chosen]]
        moves = sum(end[firsts[1:] - 1] - end[firsts[:-1]] for end in windows[:2])
        lengths = np.minimum(windows.stops - windows.starts, self.series.longest_edge)
        for runs in self._alike(chosen, moves + lengths[firsts[:-1]] if len(chosen) else counts):
            attempt(runs, by_arrays)
        return pending

    def _alike(self, runs: Array, lengths: Array) -> Iterator[Array]:
        """Batches of runs of like length, as NumPy pads each to the longest."""
        classes = np.frexp(lengths[runs])[1]
        for power in np.unique(classes).tolist():
            alike = runs[classes == power]
            for span in spans(len(alike), (4 * _ARRAY_ENTRIES >> power) // self.series.size**2):
                yield alike[span]

    def _put(self, places: Array, solved: SolvedWindows, runs: Runs, allowed: Array) -> Array:
        """Gives a mask of the results that stand. Later ones overwrite the others."""
        sound = (solved.squared_inflation < runs.by_window(np.square(allowed))) & (solved.doubt < 1)
        # Which coefficients a dependence leaves open is clear only where the rest are well apart.
        clear = solved.squared_inflation < thresholds.WINDOW_RANK_INFLATION**2
        sound &= clear | (solved.rank == self.series.model.width)
        sound &= np.isfinite(solved.rss).all(axis=1)
        solved.coef[:, 0] += runs.by_window(runs.offsets)
        in_a_row = places[-1] - places[0] == len(places) - 1 and (np.diff(places) == 1).all()
        self.estimates.put(
            slice(places[0], places[-1] + 1) if in_a_row else places,
            solved.coef,
            np.sqrt(solved.variances),
            solved.rss,
            solved.rank,
            known_noise=self.series.labels.weights_are_std,
        )
        return sound

    def _alone(self, windows: Windows) -> None:
        series = self.series
        summaries = series.summaries(windows.starts, windows.stops)
        for summary, start, stop, place in zip(summaries, *windows, strict=True):
            rows = None if start in series.earlier else partial(series.between, start, stop)
            solution = least_squares(summary, rows)
            errors = solution.coef_covariance.deviations()[:, 0]
            errors[solution.without_errors()] = np.nan
            self.estimates.put(
                slice(place, place + 1),
                solution.coef,
                errors[None],
                solution.rss[None],
                np.array([solution.rank]),
                known_noise=series.labels.weights_are_std,
            )


def _inherent_inflation(core: Summary) -> float:
    """What a window may have beside this core, and still be as exact as QR on its raw columns."""
    rank = find_rank(core)
    own = thresholds.WINDOW_OVER_CORE * rank.inflation
    if own <= thresholds.WINDOW_INFLATION:
        return own
    model = core.design.model
    factor = core.reduced.factor
    raw_lengths = norms(factor @ change_of_design(core.design, Design.raw(model)), 0)
    raw = inflation_of(to_user(core.design) @ rank.root, raw_lengths)
    # No nodes would part the straight columns, if it is they that are nearly dependent.
    straight = np.linalg.qr(factor[:, np.array(model.layout.column_degrees) <= 1]).R
    root = invert_upper(straight) if straight.size else None
    among_straight = 0.0 if root is None else inflation_of(root, norms(straight, 0))
    if not among_straight < thresholds.WINDOW_FLAT_INFLATION:
        among_straight = 0.0
    excused = max(raw / thresholds.WINDOW_UNDER_RAW, thresholds.WINDOW_OVER_CORE * among_straight)
    return min(own, excused)
