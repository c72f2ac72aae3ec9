"""Options with a value for each row, given as arrays, joined to the rows as side columns."""

from dataclasses import replace
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError, no_such_column
from basisfit.io.alignment import RowIndex, aligned
from basisfit.io.memory.arrays import Columns, check_lengths, numbers, vector
from basisfit.io.rows import SERIES, TIME, X_STD, Mapped, Rows, Source
from basisfit.model.noise import NoiseRequest, Varying
from basisfit.model.specification import RowOptions, Specification
from basisfit.numerics import Array


def with_side_arrays(
    source: Source, spec: Specification, given: RowOptions, index: RowIndex | None, in_memory: bool
) -> Source:
    ar1 = spec.noise and spec.noise.ar1
    values = {X_STD: given.x_std, TIME: ar1 and ar1.time, SERIES: ar1 and ar1.by}
    side = {
        name: _column(name, aligned(value, name[:-1], index))
        for name, value in values.items()
        if value is not None and not isinstance(value, str)
    }
    if not side:
        return source
    for name, column in side.items():
        if column.ndim and not in_memory:
            raise BasisfitError(
                f"With a file or lazy data, {name} names a column. Add it to the data, and use bf.lm."
            )

    def joined(rows: Rows) -> Rows:
        for name, column in side.items():
            check_lengths([column] if column.ndim else [], rows.count, name[:-1])
        return rows.with_side(
            {name: np.broadcast_to(each, rows.count) for name, each in side.items()}
        )

    return joined(source) if isinstance(source, Rows) else Mapped(source, joined, source.labels)


def _column(name: str, value: Any) -> Array:
    if name == SERIES:
        from basisfit.io.levels.keys import clusters_of

        return clusters_of(value).as_numbers()
    if name == TIME and np.asarray(value).dtype.kind == "M":
        times = np.asarray(value)
        return (times - np.nanmin(times)) / np.timedelta64(1, "D")
    array = numbers(value, name[:-1])
    return np.ma.filled((vector(array, name[:-1]) if array.ndim else array).astype(float), np.nan)


def for_arrays(
    spec: Specification, given: RowOptions, x: Columns, inputs: tuple[str, ...]
) -> Specification:
    """With the columns of x in place of their names, and a basis in place of the noise's terms."""
    if isinstance(given.x_std, str):
        raise BasisfitError(f"x_std is {given.x_std!r}; with arrays, give numbers.")
    if spec.noise is None:
        return spec
    varying, ar1, on_evidence = spec.noise
    if varying and isinstance(varying.terms, str):
        from basisfit.formula.plan import basis_of_terms

        varying = Varying(basis_of_terms(varying, inputs))

    def column(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        names = x.names_or("x")
        if name not in names:
            raise BasisfitError(no_such_column(name, names))
        return x.column(names.index(name)) if x.column else x.pick([names.index(name)])[0]

    ar1 = ar1 and replace(ar1, time=column(ar1.time), by=column(ar1.by))
    return spec._replace(noise=NoiseRequest(varying, ar1, on_evidence))
