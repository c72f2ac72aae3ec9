"""CSV whose text stays text when a spreadsheet opens it."""

from collections.abc import Sequence
from typing import IO

import polars as pl

from basisfit.errors import BasisfitError
from basisfit.io.cells.numbers import NUMBER_PATTERN

_STARTS_FORMULA = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r])"  # noqa: RUF001  The wide forms start one too.


def write_csv(file: IO[bytes], columns: Sequence[tuple[str, pl.Series]], *, header: bool) -> None:
    """The names need not be distinct."""
    if header:
        names = _defused(pl.Series([name for name, _ in columns], dtype=pl.String))
        heading = pl.DataFrame([[name or None] for name in names], orient="col")
        heading.write_csv(file, include_header=False)
    try:
        frame = pl.DataFrame({str(j): _writable(series) for j, (_, series) in enumerate(columns)})
        frame.write_csv(file, include_header=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OverflowError) as error:
        cause = str(error).partition("\n")[0]
        raise BasisfitError(
            f"A column cannot be written as CSV: {cause}. Remove any with impossible dates or zones."
        ) from None


def _writable(series: pl.Series) -> pl.Series:
    if series.dtype.is_float():
        return series.fill_nan(None)
    if series.dtype in (pl.String, pl.Categorical, pl.Enum):
        return _defused(series.cast(pl.String))
    if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Duration, pl.Object):
        texts = [None if cell is None else str(cell) for cell in series.to_list()]
        return _defused(pl.Series(texts, dtype=pl.String))
    return series


def _defused(cells: pl.Series) -> pl.Series:
    """A leading apostrophe marks a cell as text. Signed numbers stay numbers."""
    cell = pl.first()
    is_number = cell.str.strip_chars(" ").str.contains(NUMBER_PATTERN)
    risky = cell.str.contains(_STARTS_FORMULA) & ~is_number
    marked = pl.when(risky).then("'" + cell).when(cell != "").then(cell)
    return cells.to_frame().select(marked).to_series()
