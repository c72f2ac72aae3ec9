"""Coefficients from one set of working columns to another, or to the user's columns."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from decimal import Context, Decimal, localcontext
from math import fsum, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.numerics.extended import Pair, two_product

Matrix = Any  # Dense where small, else SciPy's sparse array: both take `@`, `.T` and `abs`.

_DENSE_WIDTH = 128
_SPARSE_SHARE = 0.01  # Of the entries. With more, BLAS multiplies faster.
_NARROW = 8  # Up to this width, a loop in Python is quicker than array operations.
_SPARE_DIGITS = 40
_DIGITS_PER_DEGREE = 18  # Each power of a variable far from zero can cancel all of a float64.


def to_user(design: Design) -> Matrix:
    """T, with user coefficients = T @ working coefficients."""
    layout = design.model.layout
    if layout.is_flat and layout.width > _NARROW:
        return _shifting(design, -design.shifts)
    values = np.array(_multiplied_out(design, design.shifts.tolist(), design.scales))
    rows, columns, indices = layout.entry_arrays
    return from_entries(layout.width, rows, columns, values[indices], distinct=True)


def to_user_exactly(design: Design, coef: Pair, offset: Array) -> Array:
    """T @ coef, with `offset` added to the intercept, rounded only once."""
    layout = design.model.layout
    high, low = coef
    if layout.is_flat:  # Only the intercept differs from its working coefficient.
        result = high.copy()
        if design.model.intercept:
            shifts = -design.shifts[:, None]
            terms = [
                *two_product(shifts, high[1:]),
                shifts * low[1:],
                high[:1],
                low[:1],
                offset[None],
            ]
            result[0] = [fsum(column) for column in np.concatenate(terms).T.tolist()]
        return result
    result = np.empty(high.shape)
    with _enough_digits(design):
        values = _decimal_values(design)
        for target in range(high.shape[1]):
            pairs = zip(high[:, target].tolist(), low[:, target].tolist(), strict=True)
            working = [Decimal(value) + Decimal(error) for value, error in pairs]
            user = [Decimal(offset[target])] + [Decimal(0)] * (layout.width - 1)
            for row, column, index in layout.entries:
                user[row] += values[index] * working[column]
            result[:, target] = list(map(float, user))
    return result


def change_of_design(old: Design, new: Design) -> Matrix:
    """M, with new columns = old columns @ M, each entry correctly rounded. `new` may have fewer."""
    layout = old.model.layout
    if layout.is_flat and new.model is old.model:
        return _shifting(old, old.shifts - new.shifts)
    if new.model is old.model and not len(layout.anchored):
        return _changed_by_variable(old, new)
    degrees = layout.column_degrees
    place = {monomial: row for row, monomial in enumerate(old.model.monomials)}
    rows, columns, values = [], [], []
    with _enough_digits(old):
        basis = _decimal_columns(old)
        for column, rest in enumerate(_decimal_columns(new)):
            if new.model is not old.model:
                rest = defaultdict(
                    Decimal, {place[new.model.monomials[row]]: value for row, value in rest.items()}
                )
            # Back substitution: a working column holds its own power and lower ones only.
            queue = sorted((-degrees[row], row) for row in rest)
            while queue:
                row = heapq.heappop(queue)[1]
                share = rest[row] / basis[row][row]
                for lower, value in basis[row].items():
                    if lower not in rest:
                        heapq.heappush(queue, (-degrees[lower], lower))
                    rest[lower] -= share * value
                rows.append(row)
                columns.append(column)
                values.append(float(share))
    change = from_entries(layout.width, rows, columns, values)
    return change if new.model.width == layout.width else change[:, : new.model.width]


def _changed_by_variable(old: Design, new: Design) -> Matrix:
    """Where every factor is shifted, each entry is a product of entries for one variable."""
    layout = old.model.layout
    steps: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for step, (variable, level) in enumerate(layout.steps[:, 2:].tolist()):
        steps[variable][level] = step
    with _enough_digits(old):
        tables = {
            variable: _change_of_nodes(old, new, [levels[level] for level in sorted(levels)])
            for variable, levels in steps.items()
        }
    powers = [Counter(monomial) for monomial in old.model.monomials]
    with localcontext(Context(prec=_SPARE_DIGITS, traps=[])):  # A product cannot cancel.
        values = [
            float(prod(tables[v][power][powers[row][v]] for v, power in powers[column].items()))
            for row, column, _ in layout.entries
        ]
    rows, columns, _ = layout.entry_arrays
    return from_entries(layout.width, rows, columns, values)


def _change_of_nodes(old: Design, new: Design, steps: list[int]) -> list[list[Decimal]]:
    """Each of one variable's new Newton polynomials, as coefficients of its old ones."""
    nodes = [Decimal(old.shifts[step]) for step in steps]
    scales = [Decimal(old.scales[step]) for step in steps]
    table = [[Decimal(1)]]
    for step in steps:
        node = Decimal(new.shifts[step])
        scale = Decimal(new.scales[step])
        product = [Decimal(0)] * (len(table) + 1)
        for k, value in enumerate(table[-1]):
            product[k] += scale * value * (nodes[k] - node)
            product[k + 1] += scale * value / scales[k]
        table.append(product)
    return table


def _shifting(design: Design, amounts: Array) -> Matrix:
    """Adds a constant to each column of a flat layout. Without an intercept, they are all 0."""
    width = design.model.width
    diagonal = np.arange(width)
    rows = np.append(diagonal, np.zeros(width - 1, int))
    columns = np.append(diagonal, diagonal[1:])
    values = np.append(np.ones(width), amounts[len(amounts) - width + 1 :])
    return from_entries(width, rows, columns, values)


def shifted_by(model: Model, centres: Array) -> Array:
    """For each row of `centres`, the T of columns whose nodes all lie there and are not scaled."""
    layout = model.layout
    shifts = centres.T[layout.variables]
    shifts[layout.anchored] = 0.0
    values = _multiplied_out(Design.raw(model), list(shifts), [1.0] * len(shifts))
    matrices = np.zeros((len(centres), layout.width, layout.width))
    for row, column, index in layout.entries:
        matrices[:, row, column] = values[index]
    return matrices


def identity(width: int) -> Matrix:
    return from_entries(width, np.arange(width), np.arange(width), np.ones(width))


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def compact(matrix: Matrix) -> Matrix:
    """Sparse, if it is wide and nearly all 0."""
    if not isinstance(matrix, np.ndarray) or len(matrix) <= _DENSE_WIDTH:
        return matrix
    if np.count_nonzero(matrix) > _SPARSE_SHARE * matrix.size:
        return matrix
    from scipy.sparse import csr_array

    return csr_array(matrix)


def _enough_digits(design: Design) -> AbstractContextManager[Context]:
    degree = max(design.model.layout.column_degrees)
    return localcontext(Context(prec=_SPARE_DIGITS + _DIGITS_PER_DEGREE * degree, traps=[]))


def _multiplied_out(design: Design, shifts: Sequence[Any], scales: Sequence[Any]) -> list[Any]:
    """The values that `Layout.entries` index, in floats, decimals or arrays, as given."""
    values = [0, 1]
    for step, raised, same in design.model.layout.expansion:
        values.append(scales[step] * (values[raised] - shifts[step] * values[same]))
    return values


def _decimal_values(design: Design) -> list[Decimal]:
    shifts = map(Decimal, design.shifts.tolist())
    scales = map(Decimal, design.scales)
    return _multiplied_out(design, list(shifts), list(scales))


def _decimal_columns(design: Design) -> list[defaultdict[int, Decimal]]:
    layout = design.model.layout
    values = _decimal_values(design)
    columns: list[defaultdict[int, Decimal]] = [defaultdict(Decimal) for _ in range(layout.width)]
    for row, column, index in layout.entries:
        columns[column][row] += values[index]
    return columns


def from_entries(
    width: int,
    rows: Array | list[int],
    columns: Array | list[int],
    values: ArrayLike,
    *,
    distinct: bool = False,
) -> Matrix:
    """A square matrix. Entries at one place add up, unless they are said to be `distinct`."""
    if width > _DENSE_WIDTH:
        from scipy.sparse import csr_array

        return csr_array((values, (rows, columns)), shape=(width, width))
    matrix = np.zeros((width, width))
    if distinct:
        matrix[rows, columns] = values
    else:
        np.add.at(matrix, (np.asarray(rows, int), np.asarray(columns, int)), values)
    return matrix
