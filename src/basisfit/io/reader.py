"""How a fit reads new data in the way that its own were read."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from numpy.typing import ArrayLike

from basisfit.errors import Note
from basisfit.io.options import File
from basisfit.io.rows import Labels, Source
from basisfit.numerics import Array


class Frame(Protocol):
    """A pandas, Polars, Arrow or Dask table."""

    @property
    def columns(self) -> Any: ...


PathLike: TypeAlias = str | os.PathLike[str]
ArrayData: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | Frame
TableData: TypeAlias = PathLike | Sequence[PathLike] | File | Mapping[str, ArrayLike] | Frame
AnyData: TypeAlias = ArrayData | TableData


class Reader(Protocol):
    @property
    def labels(self) -> Labels: ...

    @property
    def scope(self) -> tuple[str, ...]:
        """The inputs that the basis picked from."""

    @property
    def single_target(self) -> bool: ...

    @property
    def formula(self) -> str | None: ...

    @property
    def weights(self) -> str | None:
        """The column, or the arithmetic, that gave the weights or y_std."""

    @property
    def weighs_new_rows(self) -> bool:
        """Whether `weights` holds for new rows too."""

    @property
    def offset(self) -> str | None:
        """The arithmetic that is added to the mean, with no coefficient."""

    @property
    def notes(self) -> Sequence[str]:
        """What was inferred about the table."""

    @property
    def paths(self) -> tuple[str, ...]: ...

    @property
    def dates(self) -> Sequence[int]:
        """The inputs that hold a date."""

    @property
    def time_is_date(self) -> bool:
        """Whether the side column TIME is a column of dates."""

    @property
    def side_names(self) -> Sequence[str]:
        """The side columns that it reads for the noise."""

    def describe(self, index: int, value: float) -> str:
        """An input's value as the user would write it."""

    def remarks(self, target: int) -> list[Note]:
        """What a reader of the results must know about the units."""

    def read(
        self,
        x: Any,
        y: Any = None,
        weights: Any = None,
        y_std: Any = None,
        *,
        targets: bool = False,
    ) -> Source: ...

    def read_new(self, x: Any, weights: Any, y_std: Any, columns: Sequence[str] = ()) -> Source:
        """New rows with these of the side `columns`; and with the fit's weights, if x has them."""

    def weights_at(self, inputs: Mapping[str, Array]) -> Array | None:
        """The fit's weights, where they are arithmetic on these inputs."""

    def read_again(self, x: Any, y: Any, weights: Any, y_std: Any, cluster: Any = None) -> Source:
        """The rows of the fit itself, with a grouping for each way that they are clustered."""
