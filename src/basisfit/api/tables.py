"""`lm`, for formulas on tables and files."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from basisfit.api.fit import Fit, framed_like
from basisfit.api.pipeline import fit_source
from basisfit.api.side import with_side_arrays
from basisfit.errors import BasisfitError, NoRows, listing
from basisfit.io.alignment import aligned_square
from basisfit.io.options import ReadingOptions, ReadOptions
from basisfit.io.reader import TableData
from basisfit.model.specification import (
    FitOptions,
    RowOptions,
    Specification,
    check_known,
    specify,
    takes,
)

if TYPE_CHECKING:
    from basisfit.formula.reader import FormulaSource
    from basisfit.io.table import Table


class TableOptions(FitOptions, ReadingOptions, total=False):
    """Those of a fit, and what overrides the way that a table is read."""


class Request(NamedTuple):
    """The options of one call, sorted by what they are for."""

    spec: Specification
    given: RowOptions
    reading: ReadOptions
    by: tuple[str, ...] = ()

    @staticmethod
    def of(options: Mapping[str, Any], by: tuple[str, ...] = ()) -> "Request":
        check_known(options, TableOptions)
        reading = {
            name: options[name] for name in options if name in ReadingOptions.__annotations__
        }
        fitting = {name: options[name] for name in options if name not in reading}
        return Request(*specify(None, fitting), ReadOptions.of(reading), by)

    def reserved(self) -> list[str]:
        """The columns that the options name, which are no part of a formula's `.`."""
        from basisfit.formula.plan import named_columns

        return [*self.by, *named_columns(self.spec, self.given)]

    def open(
        self,
        formula: str | None,
        data: object,
        also: Sequence[str] = (),
        *,
        on_workers: bool = False,
    ) -> "Table":
        """The data, whose header is known by the columns that are asked for."""
        # Polars and the parser take longer to import than all that arrays need.
        from basisfit.formula.arithmetic import columns_in
        from basisfit.formula.plan import parsed
        from basisfit.io.opening import open_table, refuse_unused_date_format

        named = [] if formula is None else [column.text for column in columns_in(parsed(formula))]
        wanted = [*named, *also, *self.reserved()]
        table = open_table(data, self.reading, wanted, on_workers=on_workers)
        refuse_unused_date_format(table, wanted)
        return table

    def bind(
        self, formula: str, table: "Table", *, with_effects: bool = False
    ) -> "tuple[Specification, FormulaSource]":
        from basisfit.formula.binding import bind

        return bind(formula, table, self.spec, self.given, self.by, with_effects=with_effects)


@takes(TableOptions)
def lm(formula: str, data: TableData, **options: Unpack[TableOptions]) -> Fit:
    """Fit a formula to a table.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ poly(x, 3) + s(z) + group"``. It is parsed, and never run as Python.
    data : path, list of paths, File, dict or frame
        A file, a glob or a folder; a dict of columns; or a pandas, Polars, Arrow or Dask table.
        The options of `File` override what is inferred about it.

    Returns
    -------
    Fit

    Examples
    --------
    >>> data = {"x": [0, 1, 0, 1], "g": ["a", "a", "b", "b"], "y": [1, 3, 6, 8]}
    >>> fit = bf.lm("y ~ x + g", data)
    >>> dict(zip(fit.names, fit.coef.tolist()))
    {'Intercept': 1.0, 'x': 2.0, 'g[b]': 5.0}
    """
    request = Request.of(options)
    return framed_like(data, fit_table(formula, request.open(formula, data), request))


def fit_table(formula: str, table: "Table", request: Request) -> Fit:
    try:
        spec, source = request.bind(formula, table, with_effects=True)
        rows = with_side_arrays(source, spec, request.given, table.row_index, table.in_memory)
        y_cov = aligned_square(request.given.y_cov, "y_cov", table.row_index)
        fit = Fit(fit_source(spec, rows, source.reader, request.given._replace(y_cov=y_cov)))
    except NoRows as error:
        empty = [name for name in table.data_names if table.example(name) is None]
        if not 0 < len(empty) < len(table.data_names):
            raise
        raise BasisfitError(f"{error} The table has no values in {listing(empty)}.") from None
    given = request.given
    if given.cluster is None:
        return fit
    return fit.robust(table, cluster=given.cluster, weights=given.weights, y_std=given.y_std)  # type: ignore[arg-type]
