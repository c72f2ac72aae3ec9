"""Results with a row for each input row: means, residuals, intervals and predictive scales."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.inference.evaluate import Cautions, Evaluated, evaluate
from basisfit.io.rows import Rows, Source, side_by_side, surely_finite
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.threads import in_order, spans
from basisfit.solve.solution import Solution


class Noise(NamedTuple):
    """Per target: the variance that scales the leverage, and that of a new row of weight 1."""

    of_curve: Array
    of_row: Array | None  # None for the curve alone.
    usual_weight: float | Array

    def scale(self, block: Evaluated) -> Array:
        total = (
            np.zeros(block.mean.shape) if block.leverage is None else block.leverage * self.of_curve
        )
        if self.of_row is not None:
            total += self.of_row / (
                self.usual_weight if block.weights is None else block.weights[:, None]
            )
        return np.sqrt(total, out=total)


class Job(NamedTuple):
    """`fill` takes a block and its part of each output."""

    solution: Solution
    fill: Callable[..., None]
    outputs: int
    with_leverage: bool = False

    def of_rows(self, rows: Rows) -> tuple[list[Array], Cautions]:
        results = [np.empty((rows.count, len(self.solution.rss))) for _ in range(self.outputs)]

        def consume(block: Evaluated) -> None:
            self.fill(block, *(result[block.span] for result in results))

        with np.errstate(all="ignore"):
            return results, evaluate(self.solution, rows, consume, with_leverage=self.with_leverage)

    def with_warnings(self, single_target: bool, rows: Rows) -> list[Array]:
        results, cautions = self.of_rows(rows)
        cautions.report()
        return [result[:, 0] if single_target else result for result in results]

    def of_source(self, source: Source) -> list[Array]:
        """With at most one warning of each kind."""
        batches = source.fold(lambda rows: [self.of_rows(rows)], list.__add__)
        sum((cautions for _, cautions in batches), Cautions()).report()
        return [
            _joined(list(parts)) for parts in zip(*(results for results, _ in batches), strict=True)
        ]


def design_matrix(design: Design, source: Source) -> Array:
    def of_rows(rows: Rows) -> list[Array]:
        width = design.model.width
        matrix = np.empty((rows.count, width), order="F")

        def work(span: slice) -> None:
            inputs = side_by_side(rows.unchecked(span)[0])
            matrix[span] = design.columns(inputs)
            if not surely_finite(inputs):
                matrix[span][~rows.usable(span, inputs, inputs[:, :0], None)[0]] = np.nan

        deque(in_order(work, spans(rows.count, max((1 << 18) // width, 64)), 1 << 22), maxlen=0)
        return [matrix]

    with np.errstate(all="ignore"):
        return _joined(source.fold(of_rows, list.__add__))


def means(block: Evaluated, out: Array) -> None:
    out[:] = block.mean


def residuals(block: Evaluated, out: Array) -> None:
    np.subtract(side_by_side(block.y), block.mean, out=out)


def limits(
    noise: Noise, critical: Array, block: Evaluated, lower: Array, upper: Array, *mean: Array
) -> None:
    half = noise.scale(block)
    half *= critical
    np.subtract(block.mean, half, out=lower)
    np.add(block.mean, half, out=upper)
    for out in mean:
        out[:] = block.mean


def means_and_scales(noise: Noise, block: Evaluated, mean: Array, scale: Array) -> None:
    mean[:], scale[:] = block.mean, np.where(np.isnan(block.mean), np.nan, noise.scale(block))


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
