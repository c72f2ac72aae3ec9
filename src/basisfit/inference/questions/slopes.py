"""Derivatives of the curve with respect to one of the user's columns."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from basisfit.checks import confidence_level, whole_number
from basisfit.errors import BasisfitError
from basisfit.formula import has_formula
from basisfit.inference.fitted import FittedModel, Moments
from basisfit.inference.prediction.rowwise import joined
from basisfit.inference.questions.axis import varied_column
from basisfit.inference.questions.blocks import (
    blank_missing,
    cautions_at,
    checked_inputs,
    in_blocks,
    of_each_batch,
)
from basisfit.inference.questions.cancelling import without_cancelled
from basisfit.inference.questions.estimate import Estimate, estimate_of
from basisfit.io.reader import AnyData, Reader
from basisfit.io.rows import OFFSET, Rows, Source, surely_finite
from basisfit.model.derivatives import Motion, along_input, moving_columns
from basisfit.numerics import Array
from basisfit.numerics.threads import CACHE_ENTRIES, cache_spans, in_order
from basisfit.solve.evaluate import Cautions, slope_engine, summed_slopes

_MOST_ORDER = 8
_CELL_WIDTH = 4  # The numbers that a row takes in the pass by cells.


class Slope(NamedTuple):
    """How the inputs move at some rows. It is sent to workers."""

    name: str
    order: int
    plain: int | None  # The input that is the column itself, where no other involves it.
    nodes: dict[int, Any]  # Otherwise, the arithmetic of each input that does.
    offset: Any = None  # The offset's, if it does.

    @staticmethod
    def of(reader: Reader, wrt: str | int | None, order: int) -> "Slope":
        order = whole_number("order", order, 1, _MOST_ORDER)
        name = varied_column(reader, wrt)
        if not has_formula(reader):
            return Slope(name, order, reader.labels.inputs.index(name), {})
        from basisfit.formula.calculus import reads
        from basisfit.formula.readings import category_of

        nodes = {
            i: n for i, n in enumerate(reader.input_nodes) if reads(n, name) and not category_of(n)
        }
        offset = next((node for node in reader.offset_nodes if reads(node, name)), None)
        if [node.kind for node in nodes.values()] == ["name"]:
            return Slope(name, order, next(iter(nodes)), {}, offset)
        return Slope(name, order, None, nodes, offset)

    @property
    def columns(self) -> dict[str, str]:
        """The expressions that the rows must have as their side."""
        if not (nodes := [*self.nodes.values(), *filter(None, [self.offset])]):
            return {}
        from basisfit.formula.readings import as_text, readings_in

        return {key: as_text(reading) for key, reading in readings_in(*nodes).items()}

    def of_offset(self, rows: Rows) -> Array | float:
        """Its derivative at each row; NaN where it is missing."""
        if OFFSET not in rows.side:
            return 0.0
        from basisfit.formula.calculus import jet_of

        with np.errstate(all="ignore"):
            rate = jet_of(self.offset, rows.side, self.name, self.order)[-1] if self.offset else 0.0
        return np.where(np.isnan(rows.side[OFFSET]), np.nan, rate)

    def motion(self, rows: Rows, x: Array, span: slice) -> Motion:
        if self.plain is not None:
            return along_input(x[span], self.plain, self.order)
        from basisfit.formula.calculus import jet_of

        columns = {name: values[span] for name, values in rows.side.items()}
        return {i: jet_of(node, columns, self.name, self.order) for i, node in self.nodes.items()}


def derivative(
    fitted: FittedModel,
    x: AnyData,
    *,
    wrt: str | int | None,
    order: int,
    average: bool,
    level: float,
) -> Estimate:
    confidence_level(level)
    reader: Any = fitted.reader
    slope = Slope.of(reader, wrt, order)
    if has_formula(reader) and len(reader.inputs) > 1:
        x = reader.opened(x)
        moving = slope.nodes if slope.plain is None else [slope.plain]
        fitted = without_cancelled(fitted, reader.absent_inputs(x), moving)
        reader = fitted.reader
    source: Source = reader.read_with(x, slope.columns) if slope.columns else reader.read(x)
    fitted = replace(fitted, solution=fitted.solution.without_rows())
    if average:
        total, count, cautions = source.fold(partial(_summed, fitted, slope), _added)
        if not count:
            raise BasisfitError("No row has all of the inputs, so there is no slope to average.")
        cautions.report()
        return estimate_of(
            fitted, fitted.linear(total[None, :-1] / count).plus(total[-1] / count), level, ()
        )
    parts = of_each_batch(source, partial(slopes_at, fitted, slope))
    sum((cautions for _, cautions in parts), Cautions()).report()
    moments = Moments(*(joined([each[k] for each, _ in parts]) for k in range(2)))
    return estimate_of(fitted, moments, level)


def slopes_at(fitted: FittedModel, slope: Slope, rows: Rows) -> tuple[Moments, Cautions]:
    x = checked_inputs(rows)
    design = fitted.summary.design
    # By the chain rule, a first derivative needs only that with respect to the one input.
    by_cells = x.shape[1] == 1 and (
        slope.plain is not None or (slope.order == 1 and bool(slope.nodes))
    )
    engine = slope_engine(fitted.solution, rows, slope.order) if by_cells else None

    def work(span: slice) -> Moments:
        motion = slope.motion(rows, x, span)
        if engine is None:
            columns, functions = moving_columns(design, x[span], motion)
            return fitted.linear(functions, columns)
        value, leverage = engine([x[span]])
        if slope.plain is None:
            rate = np.reshape(motion[0][1], (-1, 1))
            return Moments(value * rate, leverage * fitted.curve_variance * np.square(rate))
        return Moments(value, leverage * fitted.curve_variance)

    moments = in_blocks(
        fitted, len(x), work, _width(fitted, slope) if engine is None else _CELL_WIDTH
    )
    return blank_missing(moments, x).plus(slope.of_offset(rows)), cautions_at(fitted, x)


def _width(fitted: FittedModel, slope: Slope) -> int:
    model = fitted.model
    moving = {model.inputs[index] for index in slope.nodes or [slope.plain] if index is not None}
    return 1 + sum(len(term.columns) for term in model.terms if moving & set(term.inputs))


_Sum = tuple[Array, int, Cautions]


def _summed(fitted: FittedModel, slope: Slope, rows: Rows) -> _Sum:
    """The total has the derivative of each working column, and then that of the offset."""
    x = checked_inputs(rows)
    of_offset = np.broadcast_to(slope.of_offset(rows), len(x))
    known = ~np.isnan(of_offset)
    if not surely_finite(x):
        known &= np.isfinite(x).all(axis=1)
    if x.shape[1] == 1 and slope.plain is not None and known.all():
        by_cells = summed_slopes(fitted.summary, rows, x, slope.order)
        if by_cells is not None:
            return np.append(by_cells, of_offset.sum()), len(x), cautions_at(fitted, x)

    def work(span: slice) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            columns, functions = moving_columns(
                fitted.summary.design, x[span], slope.motion(rows, x, span)
            )
        return columns, (functions if known[span].all() else functions[known[span]]).sum(axis=0)

    total = np.append(np.zeros(fitted.model.width), of_offset[known].sum())
    tasks = cache_spans(len(x), _width(fitted, slope))
    for columns, sums in in_order(work, tasks, 16 * CACHE_ENTRIES):
        total[columns] += sums
    return total, int(known.sum()), cautions_at(fitted, x)


def _added(first: _Sum, second: _Sum) -> _Sum:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]
