"""What `lm_by` returns."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from basisfit.api.fit import Fit
from basisfit.api.groups.saving import save_solver
from basisfit.api.groups.solver import GroupSolver, solver_for
from basisfit.api.tables import Request
from basisfit.errors import BasisfitError, NoSuchKey, counted, dropped_rows, listing, warn
from basisfit.inference.fitted import IntervalKind, check_new_row_options
from basisfit.inference.groups.results import OWN_KNOTS
from basisfit.inference.prediction.predictive import two_sided_p
from basisfit.inference.prediction.rowwise import run
from basisfit.io.levels.codes import factorized
from basisfit.io.reader import PathLike, TableData
from basisfit.io.table import Table
from basisfit.numerics import Array
from basisfit.numerics.threads import in_order, spans
from basisfit.present.table import most_telling, scatter_name
from basisfit.tabulate import aligned, as_html, data_frame, text_column

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_TEST_ROWS = 20_000  # Of the table, for one thread.
_SOUND = {"", OWN_KNOTS}
_SHOWN_GROUPS = 20
_SHOWN_COEFFICIENTS = 8


class Fits(Mapping[Any, Fit]):
    """A mapping from each group to its `Fit`, as `lm_by` returns it.

    A key is a value of the `by` column, or a tuple of values for several columns. A group that
    could not be fitted has a stand-in, which is false and prints the cause. Arrays are in the order
    of the keys; with several targets, `coef`, `stderr`, `sigma` and `r2` gain a last axis.

    Attributes
    ----------
    coef, stderr : ndarray
        (groups, p) coefficients and their standard errors.
    n : ndarray
        (groups,) counts of the rows that were fitted.
    flags : list of str
        What is wrong with each group's fit; empty for a sound one. With "knots of its own" nothing
        is wrong, but its smooth does not compare with the others', and has NaN in `coef`.
    n_dropped : int
        The rows, in all, that were left out for a missing value.
    names, targets : list of str
        The names of the p coefficients, and of the targets.
    formula : str
        The formula that was fitted.
    by : tuple of str
        The columns whose values make the groups.
    internals : FittedGroups
        The typed model that basisfit's own code reads. It is not a stable interface.

    Examples
    --------
    >>> data = {"g": list("aaabbb"), "x": [0, 1, 2] * 2, "y": [1, 2.1, 3, 5, 3.1, 1]}
    >>> fits = bf.lm_by("y ~ x", data, "g")
    >>> list(fits)
    ['a', 'b']
    >>> fits.coef[:, 1]
    array([ 1., -2.])
    """

    def __init__(self, solver: GroupSolver, *, as_pandas: bool = False) -> None:
        self.internals = solver.fitted()
        self._solver = solver
        self._as_pandas = as_pandas
        self._stack = stack = solver.stack
        self._index = solver.index
        self._results = self.internals.results
        self.by = solver.index.by
        self.formula = solver.reader.formula
        self.names = list(stack.model.names)
        self.targets = list(solver.reader.labels.targets)
        self.coef = self._by_target(self._results.coef)
        self.stderr = self._by_target(self._results.stderr)
        self.n = stack.counts.astype(int)
        self.flags = self._results.flags
        self.n_dropped = int(self._stack.dropped.sum()) + stack.ungrouped

    def _by_target(self, values: Array) -> Array:
        return values[..., 0] if len(self.targets) == 1 else values

    def __getitem__(self, group: object) -> Fit:
        position = self._index.find(group)
        if position is None:
            raise NoSuchKey(f"There is no group {group!r}. The groups are {listing(self)}.")
        outcome = self.internals.own.get(position) or self._solver.solve(position)
        if not isinstance(outcome, str):
            return Fit(self.internals.weights.given_to(position, outcome))
        return cast(Fit, _NoFit(self, position, f"The group {group!r} has no fit. {outcome}"))

    def __contains__(self, group: object) -> bool:
        return self._index.find(group) is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._stack.keys)

    @property
    def sigma(self) -> Array:
        """(groups,) residual standard deviations; NaN for a group with no spare rows."""
        return self._by_target(np.sqrt(self._results.estimated_variance))

    @property
    def r2(self) -> Array:
        """(groups,) shares of each group's own sum of squares explained; NaN for a quantile."""
        return self._by_target(self._results.r2.copy())

    def _columns(self) -> dict[str, Any]:
        results = self._results
        count, width, targets = results.coef.shape
        coef = results.coef.mT
        errors = results.stderr.mT
        with np.errstate(all="ignore"):
            t = coef / errors
        dof = results.test_dof[..., None]
        p = in_order(
            lambda span: two_sided_p(t[span], dof[span]), spans(count, _TEST_ROWS // width)
        )
        flags = np.zeros(count, np.intp)
        texts = [""]
        if any(self.flags):
            flags, texts = cast(tuple[Array, list[str]], factorized(self.flags))

        def text(labels: ArrayLike, codes: Array) -> Any:
            return text_column(labels, codes, self._as_pandas)

        own: dict[str, Any] = {}
        if targets > 1:
            own["target"] = text(self.targets, np.tile(np.arange(targets).repeat(width), count))
        own["term"] = text(self.names, np.tile(np.arange(width), count * targets))
        own |= {"coef": coef.flatten(), "stderr": errors.flatten(), "tvalue": t.ravel()}
        own |= {"pvalue": np.concatenate(list(p)).ravel(), "n": self.n.repeat(targets * width)}
        own |= {"sigma": self.sigma.repeat(width), "r2": self.r2.repeat(width)}
        group = np.arange(count).repeat(targets * width)
        own["flag"] = text(texts, flags[group])
        keys = {
            f"{name}_group" if name in own else name: (
                text(column, group) if column.dtype.kind == "U" else column[group]
            )
            for name, column in zip(self.by, self._index.values, strict=True)
        }
        return keys | own

    def table(self) -> "pd.DataFrame | pl.DataFrame":
        """The coefficients and their tests, with a row for each group and term.

        Returns
        -------
        DataFrame
            In pandas if the data were, and otherwise in Polars.

        Examples
        --------
        >>> data = {"g": list("aaabbb"), "x": [0, 1, 2] * 2, "y": [1, 2.1, 3, 5, 3.1, 1]}
        >>> fits = bf.lm_by("y ~ x", data, "g")
        >>> fits.table().columns
        ['g', 'term', 'coef', 'stderr', 'tvalue', 'pvalue', 'n', 'sigma', 'r2', 'flag']
        """
        return data_frame(self._columns(), self._as_pandas)

    def predict(self, data: TableData) -> Array:
        """The mean at each row, from its own group's fit.

        Parameters
        ----------
        data : table or path
            The inputs and the `by` columns.

        Returns
        -------
        ndarray
            (n,) means, NaN where a value is missing. A Dask data frame gives a lazy result.

        Examples
        --------
        >>> data = {"g": list("aaabbb"), "x": [0, 1, 2] * 2, "y": [1, 2.1, 3, 5, 3.1, 1]}
        >>> fits = bf.lm_by("y ~ x", data, "g")
        >>> fits.predict({"g": ["a", "b"], "x": [1, 1]}).round(2)
        array([2.03, 3.03])
        """
        reader = self.internals.reader
        source = reader.read(data, by=self.by)
        return run(self.internals.means_job(source), source, reader)[0]

    def interval(
        self,
        data: TableData,
        level: float = 0.95,
        kind: IntervalKind = "prediction",
        *,
        weights: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
    ) -> tuple[Array, Array]:
        """Limits at each row, from its own group's fit.

        Parameters
        ----------
        data : table or path
            The inputs and the `by` columns.
        level : float, default 0.95
            The confidence level, between 0 and 1.
        kind : {"prediction", "mean"}, default "prediction"
            "prediction" bounds a new observation, and "mean" the curve.
        weights, y_std : array_like or str, optional
            Of the new rows, as for `Fit.interval`. By default they follow the group's own.

        Returns
        -------
        lower, upper : ndarray
            (n,) each.

        Examples
        --------
        >>> data = {"g": list("aaabbb"), "x": [0, 1, 2] * 2, "y": [1, 2.1, 3, 5, 3.1, 1]}
        >>> fits = bf.lm_by("y ~ x", data, "g")
        >>> np.round(fits.interval({"g": ["a"], "x": [1]}), 1)
        array([[0.8],
               [3.2]])
        """
        check_new_row_options(kind, weights, y_std)
        reader = self.internals.reader
        source = (
            reader.read(data, by=self.by)
            if kind == "mean"
            else self.internals.new_rows(data, weights, y_std)
        )
        lower, upper = run(self.internals.limits_job(source, level, kind), source, reader)
        return lower, upper

    def save(self, path: PathLike) -> None:
        """Write one JSON file, without rows, that `bf.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> data = {"g": list("aaabbb"), "x": [0, 1, 2] * 2, "y": [1, 2.1, 3, 5, 3.1, 1]}
        >>> fits = bf.lm_by("y ~ x", data, "g")
        >>> fits.save("groups.json")
        >>> list(bf.load("groups.json"))
        ['a', 'b']
        """
        self.internals.learn_weights()
        save_solver(self._solver, path)

    def __getstate__(self) -> dict[str, object]:
        self.internals.learn_weights()
        return vars(self)

    def _cells(self) -> list[list[str]]:
        """The first target's coefficients, a line for each group."""
        shown = min(len(self), _SHOWN_GROUPS)
        columns = most_telling(self._stack.model, range(len(self.names)), _SHOWN_COEFFICIENTS)
        coef = self._results.coef[:shown, columns, 0]
        numbers = np.column_stack([coef, self.sigma.reshape(len(self), -1)[:shown, 0]])
        rows = [
            [
                ", ".join(str(column[i]) for column in self._index.values),
                f"{self.n[i]:,}",
                *(f"{v:.6g}".replace("nan", "-") for v in numbers[i]),
                self.flags[i],
            ]
            for i in range(shown)
        ]
        names = (self.names[j] for j in columns)
        scatter = scatter_name(self.internals.reader.labels)
        return [[", ".join(self.by), "n", *names, scatter, "flag"], *rows]

    def _title(self) -> str:
        of_target = f"{self.targets[0]} in " * (len(self.targets) > 1)
        return f"{of_target}{self.formula}, for each {', '.join(self.by)}"

    def _omitted(self) -> list[str]:
        rest = {
            "more group": len(self) - _SHOWN_GROUPS,
            "more coefficient": len(self.names) - _SHOWN_COEFFICIENTS,
        }
        return [f"... and {counted(count, noun)}" for noun, count in rest.items() if count > 0]

    def __repr__(self) -> str:
        return "\n".join([self._title(), "", *aligned(self._cells()), *self._omitted()])

    def _repr_html_(self) -> str:
        title = f"<p><code>{escape(self._title())}</code></p>"
        return title + as_html(self._cells(), self._omitted())


class _NotFitted(BasisfitError, AttributeError):
    pass


class _NoFit:
    """Holds a group's place among the fits, with NaN for its numbers. Any other use raises."""

    def __init__(self, fits: Fits, group: int, message: str) -> None:
        self._message = message
        self.names = fits.names
        self.n = int(fits.n[group])
        self.coef = fits.coef[group]
        self.stderr = fits.stderr[group]
        self.sigma = self.r2 = self.coef[0]

    def __getattr__(self, name: str) -> Any:
        raise _NotFitted(vars(self).get("_message", name))

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self._message


def fit_groups(formula: str, table: Table, request: Request, *, as_pandas: bool = False) -> Fits:
    fits = Fits(solver_for(formula, table, request), as_pandas=as_pandas)
    if fits.n_dropped:
        warn(dropped_rows(fits.n_dropped))
    if set(fits.flags) - _SOUND:
        flagged = [key for key, flag in zip(fits, fits.flags, strict=True) if flag not in _SOUND]
        warn(
            "The data do not determine a whole fit in "
            f"{counted(len(flagged), 'group')}: {listing(flagged)}. See the flag column."
        )
    return fits
