"""Results with a row for each input row: means, residuals, intervals and predictive scales."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.inference.prediction.predictive import critical_value
from basisfit.io.reader import Reader
from basisfit.io.rows import OFFSET, Rows, Source, side_by_side, surely_finite
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.threads import in_order, serial_blas, spans
from basisfit.solve.effects.found import Effects
from basisfit.solve.evaluate import Cautions, Evaluated, evaluate
from basisfit.solve.solution import Solution


class RowNoise(NamedTuple):
    """What turns a leverage into the scale of the curve, or of a new observation."""

    variance: Array  # Each target's, at weight 1.
    of_row: Callable[[Evaluated], Array] | None = None  # A new row's own; None for the curve alone.
    effects: Effects | None = None
    widening: Array | float = 1.0  # In `variance`, for a chosen size. It is not of the effects.

    def scale(self, block: Evaluated) -> Array:
        total = (
            np.zeros(block.mean.shape) if block.leverage is None else block.leverage * self.variance
        )
        slots = None if block.rows is None or block.leverage is None else block.rows.slots
        if self.effects is not None and slots is not None and np.any(self.widening != 1):
            excess = self.variance * (1 - 1 / self.widening)
            total -= self.effects.leverage(slots[:, block.span])[:, None] * excess
        if self.of_row is not None:
            total += self.of_row(block)
        return np.sqrt(total, out=total)


class BlockJob(NamedTuple):
    """`fill` takes a block and its part of each output."""

    solution: Solution
    fill: Callable[..., None]
    outputs: int
    with_leverage: bool = False
    with_offset: bool = True  # Whether the rows' own counts, if they have one.

    def of_rows(self, rows: Rows) -> tuple[list[Array], Cautions]:
        if not self.with_offset and OFFSET in rows.side:
            rows = replace(rows, side={k: v for k, v in rows.side.items() if k != OFFSET})
        results = [np.empty((rows.count, len(self.solution.rss))) for _ in range(self.outputs)]

        def consume(block: Evaluated) -> None:
            self.fill(block, *(result[block.span] for result in results))

        entries = rows.count * self.solution.summary.design.model.width
        with np.errstate(all="ignore"), serial_blas(entries):
            return results, evaluate(self.solution, rows, consume, with_leverage=self.with_leverage)

    def without_rows(self) -> "BlockJob":
        return self._replace(solution=self.solution.without_rows())


class RowJob(Protocol):
    """A `BlockJob`, or one for fits by group."""

    @property
    def outputs(self) -> int: ...

    def of_rows(self, rows: Rows) -> tuple[list[Array], Cautions]: ...

    def without_rows(self) -> "RowJob":
        """As it is sent to workers."""


def run(job: RowJob, source: Source, reader: Reader, *, lazy: bool = True) -> list[Any]:
    """The job's outputs, with at most one warning of each kind. Dask data give Dask results."""
    single = reader.single_target
    if lazy and getattr(source, "is_lazy", False):
        on_dask: Any = source
        work = partial(_on_partition, job.without_rows(), single)
        results = on_dask.lazily(work, job.outputs, None if single else len(reader.labels.targets))
        if results is not None:
            return results
    batches = source.fold(lambda rows: [job.of_rows(rows)], list.__add__)
    sum((cautions for _, cautions in batches), Cautions()).report()
    outputs = map(joined, zip(*(results for results, _ in batches), strict=True))
    return [output[:, 0] if single else output for output in outputs]


def _on_partition(job: RowJob, single_target: bool, rows: Rows) -> list[Array]:
    results, cautions = job.of_rows(rows)
    cautions.report()
    return [result[:, 0] if single_target else result for result in results]


def design_matrix(design: Design, source: Source) -> Array:
    def of_rows(rows: Rows) -> list[Array]:
        if rows.sparse is not None:
            raise BasisfitError("x is sparse, and the design matrix is dense. Pass x.toarray().")
        width = design.model.width
        matrix = np.empty((rows.count, width), order="F")

        def work(span: slice) -> None:
            inputs = side_by_side(rows.unchecked(span)[0])
            matrix[span] = design.columns(inputs)
            if not surely_finite(inputs):
                matrix[span][~rows.usable(span, inputs, inputs[:, :0], None)[0]] = np.nan

        deque(in_order(work, spans(rows.count, max((1 << 18) // width, 64)), 1 << 22), maxlen=0)
        return [matrix]

    with np.errstate(all="ignore"), serial_blas():
        parts: list[Array] = source.fold(of_rows, list.__add__)
    return joined(parts)


def means(block: Evaluated, out: Array) -> None:
    out[:] = block.prediction


def residuals(block: Evaluated, out: Array) -> None:
    np.subtract(side_by_side(block.y), block.mean, out=out)


def limits(
    noise: RowNoise, critical: Array, block: Evaluated, lower: Array, upper: Array, *mean: Array
) -> None:
    half = noise.scale(block)
    half *= critical
    middle = block.prediction
    np.subtract(middle, half, out=lower)
    np.add(middle, half, out=upper)
    for out in mean:
        out[:] = middle


def random_limits(
    effects: Effects,
    noise: RowNoise,
    level: float,
    dof: float,
    block: Evaluated,
    *outputs: Array,
) -> None:
    """A new level's variance is known only as well as the levels allow (Satterthwaite, 1946)."""
    assert block.rows is not None and block.rows.slots is not None
    slots = block.rows.slots[:, block.span]
    is_new = effects.counts[slots] == 0
    critical = np.full((slots.shape[1], 1), critical_value(level, dof))
    if (rows := is_new.any(axis=0)).any():
        parts = (effects.diagonal[slots] * is_new)[:, rows] * noise.variance / noise.widening
        shares = np.nan_to_num(parts / np.square(noise.scale(block)[rows, 0]))
        spare = np.array(effects.levels())[:, None] - 1
        uncertainty = (shares**2 / spare).sum(axis=0) + (1 - shares.sum(axis=0)) ** 2 / dof
        critical[rows, 0] = critical_value(level, 1 / uncertainty)
    limits(noise, critical, block, *outputs)


def sided_limits(
    fill: Callable[..., None], above: Solution, block: Evaluated, *outputs: Array
) -> None:
    """The lower limit from the block's leverage, and the upper one from that of `above`."""
    assert block.rows is not None
    assert block.leverage is not None
    fill(block, *outputs)
    x = side_by_side(block.rows.unchecked(block.span)[0])
    leverage = above.covariance.variances(above.summary.design.columns(x)) + 0 * block.leverage
    fill(block._replace(leverage=leverage), np.empty(block.mean.shape), outputs[1])


def skewed_limits(
    noise: RowNoise, critical: Array, ends: Array, block: Evaluated, *outputs: Array
) -> None:
    """Between two quantiles of the noise, `ends`, and wider by the curve's own error."""
    assert noise.of_row is not None
    deviation = np.sqrt(noise.of_row(block))
    half = np.hypot(deviation * np.ptp(ends) / 2, critical * RowNoise(noise.variance).scale(block))
    curve = block.prediction
    middle = curve + deviation * ends.mean()
    for out, values in zip(outputs, (middle - half, middle + half, curve), strict=False):
        out[:] = values


def scales(noise: RowNoise, block: Evaluated, out: Array) -> None:
    out[:] = np.where(np.isnan(block.prediction), np.nan, noise.scale(block))


def means_and_scales(noise: RowNoise, block: Evaluated, mean: Array, scale: Array) -> None:
    mean[:] = block.prediction
    scales(noise, block, scale)


def joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
