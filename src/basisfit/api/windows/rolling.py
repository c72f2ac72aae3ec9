"""What `lm_rolling` returns."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from basisfit.api.windows.reading import TableStretch, WindowedTable
from basisfit.inference.windows.results import Estimates
from basisfit.numerics import Array
from basisfit.tabulate import DataFrame, Tabular

if TYPE_CHECKING:
    import pandas as pd


class Rolling(Tabular):
    """The fit of each row's window, in the order of the rows, as `lm_rolling` returns it.

    With several targets, `coef`, `stderr` and `sigma` gain a last axis.

    Attributes
    ----------
    coef, stderr : ndarray
        (rows, p) coefficients and their standard errors. NaN until the first window is full.
    sigma : ndarray
        (rows,) residual standard deviations.
    n : ndarray
        (rows,) counts of the usable rows in each window.
    n_dropped : int
        The rows that no window uses, for a missing value.
    names, targets : list of str
        The names of the p coefficients, and of the targets.
    formula : str
        The formula that was fitted.
    by : tuple of str
        The columns whose values make the groups.
    time : str or None
        The column that orders the rows.

    Examples
    --------
    >>> rolling = bf.lm_rolling("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 1, 2, 7]}, 3)
    >>> rolling.coef[:, 1]
    array([nan, nan,  1.,  3.])
    """

    def __init__(
        self,
        table: WindowedTable,
        rows: TableStretch,
        estimates: Estimates,
        *,
        as_pandas: bool = False,
    ) -> None:
        for array in estimates:
            array.flags.writeable = False
        self.formula = table.reader.formula
        self.names = list(table.model.names)
        self.targets = list(table.labels.targets)
        self.by = table.by
        self.time = table.time
        self.coef, self.stderr, self.sigma = (
            each[..., 0] if len(self.targets) == 1 else each for each in estimates[:3]
        )
        self.n = estimates.n
        self.n_dropped = table.dropped
        self._estimates = estimates
        self._known_noise = table.labels.weights_are_std
        self._labels = table.labels_of(
            rows.groups, None if rows.times is None else rows.times.copy()
        )
        self._as_pandas = as_pandas
        index = table.table.row_index
        self._index: pd.Index | None = index.labels if index and as_pandas else None
        groups = f", for each {', '.join(self.by)}" if self.by else ""
        self._about = [f"{self.formula}, in {table.window.text}{groups}"]
        self._about += [note.text for note in table.reader.remarks(0) if note.topic == "dates"]

    @cached_property
    def flags(self) -> list[str]:
        """What is wrong with each window's fit; empty for a sound one, and one that is not full."""
        return self._estimates.flags(known_noise=self._known_noise)

    def __len__(self) -> int:
        return len(self.n)

    def _columns(self) -> Mapping[str, ArrayLike]:
        coef, stderr, sigma = self._estimates[:3]
        own: dict[str, ArrayLike] = {"n": self.n}
        for k, target in enumerate(self.targets):
            end = f"_{target}" if len(self.targets) > 1 else ""
            for kind, values in (("coef", coef), ("stderr", stderr)):
                own |= {f"{kind}_{name}{end}": values[:, j, k] for j, name in enumerate(self.names)}
            own[f"sigma{end}"] = sigma[:, k]
        own["flag"] = self.flags
        labels = {
            f"{name}_group" if name in own else name: _listed(values)
            for name, values in self._labels.items()
        }
        return labels | own

    def _remarks(self) -> list[str]:
        return self._about

    def table(self) -> DataFrame:
        """A row for each input row: its group and time, `n`, the estimates and the flag.

        Returns
        -------
        DataFrame
            In pandas, on the data's index, if the data were, and otherwise in Polars. With several
            targets, each one's columns end with its name.

        Examples
        --------
        >>> bf.lm_rolling("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 1, 2, 7]}, 3).table().columns
        ['n', 'coef_Intercept', 'coef_x', 'stderr_Intercept', 'stderr_x', 'sigma', 'flag']
        """
        frame = super().table()
        if self._index is not None:
            frame.index = self._index  # type: ignore[union-attr]
        return frame


def _listed(values: Array) -> ArrayLike:
    """Polars finds the type of a list, but not of an array of objects."""
    return values.tolist() if values.dtype == object else values
