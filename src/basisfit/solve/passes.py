"""What the methods share: the fit at the rows, new weights, and the loop that repeats a pass."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.rows import EVERY_ROW, Mapped, Rows, Source
from basisfit.numerics import Array
from basisfit.solve.evaluate import Evaluated, evaluate
from basisfit.solve.noise import VarianceFunction
from basisfit.solve.solution import Solution

Kept = TypeVar("Kept")

_MOST_PASSES = 400
_REMEMBERED_STEPS = 4
_SPELL = 15  # Passes of one kind of acceleration, before the other takes its turn.


class NotConverged(BasisfitError):
    """An iteration that did not settle."""


def means_at(solution: Solution, rows: Rows) -> Array:
    """The first target's fitted mean at every row; NaN where an input is missing."""
    means = np.empty(rows.count)

    def keep(block: Evaluated) -> None:
        means[block.span] = block.mean[:, 0]

    evaluate(solution, replace(rows, y=[], weights=None), keep, with_leverage=False)
    return means


def precisions(variance: VarianceFunction, solution: Solution, rows: Rows) -> Array:
    return 1 / variance(rows.columns(variance.columns), means_at(solution, rows))


def weights_of(rows: Rows) -> Array | None:
    """In float64, or 1 / y_std²."""
    return replace(rows, x=[], y=[]).unchecked(EVERY_ROW)[2]


def targets_of(rows: Rows) -> Array:
    """The first target, in float64."""
    return replace(rows, x=[], weights=None).unchecked(EVERY_ROW)[1][0][:, 0]


def with_targets(rows: Rows, targets: Array, factors: Array | None = None) -> Rows:
    """With each row's weight times its factor."""
    weights = weights_of(rows)
    if factors is not None:  # A row of weight 0 has no factor, and must not count as missing.
        weights = factors if weights is None else np.where(weights == 0, 0.0, weights * factors)
    labels = rows.labels._replace(weights_are_std=False)
    return replace(rows, y=[targets[:, None]], weights=weights, labels=labels, complete=False)


def reweighted(source: Source, factors: Callable[[Rows], Array]) -> Source:
    """With each row's weight, or 1 / y_std², times its factor. Missing rows' factors are ignored."""
    labels = source.labels._replace(weights_are_std=False)

    def change(rows: Rows) -> Rows:
        own = weights_of(rows)
        weights = factors(rows) if own is None else factors(rows) * own
        return replace(rows, weights=weights, labels=labels, complete=False)

    return mapped(source, change)


def clipped(source: Source, low: float, high: float) -> Source:
    """With its targets brought within these limits."""

    def change(rows: Rows) -> Rows:
        rows.kept()  # Refuses values that are not allowed, before they are hidden.
        return with_targets(rows, np.clip(targets_of(rows), low, high))

    return mapped(source, change)


def mapped(source: Source, change: Callable[[Rows], Rows]) -> Source:
    """With each batch changed into one that has weights, or none, in place of any y_std."""
    labels = source.labels._replace(weights_are_std=False)
    return change(source) if isinstance(source, Rows) else Mapped(source, change, labels)


def fixed_point(
    step: Callable[[Array], tuple[Array, Kept]],
    start: Array,
    tolerance: float,
    failure: str,
    *,
    descends: bool = False,
) -> Kept:
    """What `step` kept at a point that it moves by less than `tolerance`, in every coordinate.

    Anderson's acceleration (Walker and Ni, 2011) extrapolates from the last few steps, and starts
    afresh from a plain step wherever that makes matters worse. `failure` names the cause and a fix.
    It stalls on a plateau or near a saddle. So if each step `descends` some objective, it takes turns
    with Nesterov's momentum, which starts afresh on going uphill (O'Donoghue and Candès, 2015).
    """
    point = before = start
    run = 0
    images: list[Array] = []
    moves: list[Array] = []
    for count in range(_MOST_PASSES):
        image, kept = step(point)
        move = image - point
        if np.abs(move).max(initial=0.0) < tolerance:
            return kept
        drift, before = image - before, image
        if descends and count // _SPELL % 3 and np.isfinite(move).all():
            run = run + 1 if move @ drift > 0 else 0
            point = image + run / (run + 3) * drift
            images, moves = [], []
            continue
        if len(moves) > 1 and not np.linalg.norm(move) < np.linalg.norm(moves[-1]):
            point = images[-1]
            images, moves = [], []
            continue
        if not np.isfinite(move).all():
            break
        images = [*images[-_REMEMBERED_STEPS:], image]
        moves = [*moves[-_REMEMBERED_STEPS:], move]
        shares = np.linalg.lstsq(np.diff(moves, axis=0).T, move, rcond=1e-10)[0]
        point = image - shares @ np.diff(images, axis=0)
    raise NotConverged(f"The fit did not converge in {_MOST_PASSES} passes. {failure}")
