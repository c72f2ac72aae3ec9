"""Tables as text, as HTML and as data frames."""

from collections.abc import Iterable, Mapping
from html import escape
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

DataFrame: TypeAlias = "pd.DataFrame | pl.DataFrame"
Parts: TypeAlias = tuple[Mapping[str, ArrayLike], Mapping[str, ArrayLike]]  # As for `by_target`.
_Result = TypeVar("_Result", bound="Tabular")

_MOST_ROWS_SHOWN = 20
_DIGITS = {"p": 3, "f": 4, "df": 4, "edf": 4}  # Of the columns that need fewer than the rest.


def aligned(rows: list[list[str]]) -> list[str]:
    """Lines with the first column to the left, and a rule under the header."""
    rows = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *body = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )
    rule = "-" * (sum(widths) + 2 * (len(widths) - 1))
    return [header, rule, *body]


def as_html(rows: list[list[str]], remarks: Iterable[str] = (), *, labelled: bool = True) -> str:
    """The first row is the header. If the rows are `labelled`, the first column does it."""

    def line(cells: list[str], tag: str) -> str:
        style = "text-align:right;white-space:nowrap"
        shown = [f'<{tag} style="{style}">{escape(cell)}</{tag}>' for cell in cells]
        if labelled:
            shown[0] = f'<th style="text-align:left">{escape(cells[0])}</th>'
        return f"<tr>{''.join(shown)}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    below = "".join(f"<p>{escape(text)}</p>" for text in remarks)
    return f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>{below}"


def of_target(values: ArrayLike, k: int) -> float:
    """Target k's value, where the targets may share one."""
    each = np.ravel(values)
    return each[min(k, len(each) - 1)]


def p_text(p: float) -> str:
    return "-" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def data_frame(columns: Mapping[str, ArrayLike], as_pandas: bool) -> DataFrame:
    if as_pandas:
        import pandas as pd

        return pd.DataFrame(dict(columns))
    import polars as pl

    return pl.DataFrame(dict(columns))


def text_column(labels: ArrayLike, codes: ArrayLike, as_pandas: bool) -> ArrayLike:
    """labels[codes] for `data_frame`, with each label converted only once."""
    texts = np.asarray(labels).tolist()
    if as_pandas:
        import pandas as pd

        return pd.Index(texts).take(np.asarray(codes)).array
    import polars as pl

    return pl.Series(texts, dtype=pl.String).gather(np.asarray(codes))


def by_target(
    labels: Mapping[str, ArrayLike], values: Mapping[str, ArrayLike], targets: tuple[str, ...]
) -> dict[str, ArrayLike]:
    """Long columns. Where there are `targets`, each of `values` has them as its last axis, or lacks it."""
    if not targets:
        return {name: np.ravel(each) for name, each in (*labels.items(), *values.items())}
    grids = np.broadcast_arrays(*(np.asarray(each) for each in values.values()))
    count = grids[0].size // len(targets)
    columns: dict[str, ArrayLike] = {"target": np.repeat(targets, count)}
    columns |= {name: np.tile(each, len(targets)) for name, each in labels.items()}
    return columns | {
        name: grid.reshape(count, len(targets)).T.ravel()
        for name, grid in zip(values, grids, strict=True)
    }


class Tabular:
    """A result that is a table, in a notebook too."""

    _as_pandas = False
    _targets: tuple[str, ...] = ()  # Empty where the user gave one.

    def _parts(self) -> Parts:
        raise NotImplementedError

    def _columns(self) -> Mapping[str, ArrayLike]:
        return by_target(*self._parts(), self._targets)

    def _remarks(self) -> list[str]:
        return []

    def table(self) -> DataFrame:
        """These figures as a data frame; with several targets, those of each in turn.

        Returns
        -------
        DataFrame
            In pandas if the fitted data were, and otherwise in Polars.

        Examples
        --------
        >>> bf.fit([1, 2, 3, 4], [1, 3, 2, 5]).mean([2, 3]).table().columns
        ['value', 'stderr', 'lower', 'upper']
        """
        return data_frame(self._columns(), self._as_pandas)

    def _cells(self) -> list[list[str]]:
        columns = {name: np.asarray(each) for name, each in self._columns().items()}
        count = len(first := next(iter(columns.values())))
        half = _MOST_ROWS_SHOWN // 2
        shown = (
            range(count)
            if count <= _MOST_ROWS_SHOWN
            else [*range(half), None, *range(count - half, count)]
        )
        if first.dtype.kind != "U" and count > 1:
            columns = {"row": np.arange(count)} | columns
        body = [
            ["…" if row is None else _cell(name, each[row]) for name, each in columns.items()]
            for row in shown
        ]
        return [list(columns), *body]

    def __repr__(self) -> str:
        return "\n".join([*aligned(self._cells()), *self._remarks()])

    def _repr_html_(self) -> str:
        cells = self._cells()
        labelled = len(cells) > 2 or bool(self._parts()[0])
        return as_html(cells, self._remarks(), labelled=labelled)


def styled(result: _Result, as_pandas: bool, targets: tuple[str, ...]) -> _Result:
    """Tells a new result, which may be frozen, how its table is to look."""
    vars(result).update(_as_pandas=as_pandas, _targets=targets)
    return result


def _cell(name: str, value: np.generic) -> str:
    if isinstance(value, np.floating):
        return "-" if np.isnan(value) else f"{value:.{_DIGITS.get(name, 7)}g}"
    if isinstance(value, np.datetime64):
        return str(value.astype("M8[s]")).removesuffix("T00:00:00").replace("NaT", "-")
    return str(value)
