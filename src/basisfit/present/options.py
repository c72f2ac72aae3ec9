"""The kinds and options of pictures and equations, as types that need no Matplotlib to import."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from basisfit.inference.prediction.predictive import Seed
from basisfit.inference.questions.axis import Given
from basisfit.io.reader import AnyData, ArrayData
from basisfit.numerics import Array

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

    from basisfit.present.plot.canvas import Panels

PlotKind: TypeAlias = Literal[
    "fit",
    "terms",
    "observed",
    "residuals",
    "noise",
    "basis",
    "weighted",
    "cost",
    "selection",
    "path",
    "diagnostics",
    "fitted",
    "qq",
    "scale",
    "leverage",
]
Style: TypeAlias = Literal["text", "latex", "python", "excel", "sql", "c"]
Dialect: TypeAlias = Literal["sqlite", "duckdb"]

Key: TypeAlias = str | int  # A name, or a position from 0.
Truth: TypeAlias = Callable[[Array], ArrayLike]
CellAddresses: TypeAlias = str | Iterable[str] | Mapping[str, str] | None


class PlotOptions(TypedDict, total=False):
    """Those of every kind of picture. `basisfit.plot` says which kind takes which."""

    ax: Panels | None
    fig: FigureBase | None
    target: Key | None
    x: AnyData | None
    y: ArrayData | None
    data: AnyData | None
    level: float | None
    bands: bool
    equation: bool | None
    truth: Truth | None
    samples: int
    seed: Seed
    domain: ArrayLike | None
    terms: Key | Sequence[Key] | None
    at: ArrayLike | None
    coef: ArrayLike | None
    pair: Sequence[Key]
    parameter: Key | None


class EquationOptions(TypedDict, total=False):
    """`Fit.equation` describes them."""

    target: Key | None
    cells: CellAddresses
    dialect: Dialect | None
    exact: bool
    inverse: bool
    within: ArrayLike | None
    given: Given | None
    original: bool
