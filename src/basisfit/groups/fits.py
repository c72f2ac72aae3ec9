"""What `lm_by` returns."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from basisfit.checks import one_of
from basisfit.design.design import Design
from basisfit.errors import BasisfitError, BasisfitWarning, NoSuchKey, counted, listing, warn
from basisfit.formula.reader import FormulaReader, TableSource
from basisfit.groups.results import solve_stack
from basisfit.groups.stack import Stack
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas, spans
from basisfit.result.evaluate import Cautions
from basisfit.result.fit import Fit
from basisfit.result.predictive import critical_value, two_sided_p
from basisfit.rows import side_by_side
from basisfit.sources.keys import KeyIndex, evident_matchings, grouping, key_of, typed_columns
from basisfit.sources.table import Batch
from basisfit.summary.summary import Summary
from basisfit.summary.survey import no_usable_rows
from basisfit.text import aligned

_SHOWN_GROUPS = 20


class Fits(Mapping[Any, Fit]):
    """A `Fit` for each group, by its value in the `by` column, or a tuple of values for several.

    `coef`, `stderr`, `sigma`, `r2`, `n` and `flags` hold every group's, in the order of the keys.
    A group that could not be fitted has a stand-in, which is false and prints the cause.
    """

    def __init__(
        self,
        stack: Stack,
        reader: FormulaReader,
        by: tuple[str, ...],
        solve: Callable[[Summary], Fit],
        *,
        plain: bool,
        save: Callable[["Fits", Any], None],
        as_pandas: bool = False,
    ) -> None:
        self._matchings = reader.keys or evident_matchings(stack.keys, len(by), reader.options)
        values = typed_columns(stack.keys, self._matchings)
        order = np.lexsort(values[::-1])
        self._stack, self._values = stack.taken(order), [column[order] for column in values]
        self._reader, self._solve, self._save, self._as_pandas = reader, solve, save, as_pandas
        self.by, self.formula = by, reader.formula
        self.names, self.targets = list(stack.model.names), list(reader.labels.targets)
        with np.errstate(all="ignore"), serial_blas(), warnings.catch_warnings():
            warnings.simplefilter("ignore", BasisfitWarning)  # One warning speaks for all groups.
            self._results = solve_stack(
                self._stack, plain, reader.labels.weights_are_std, self._fit_at
            )
        for array in self._results[:-1]:
            array.flags.writeable = False
        self.coef, self.stderr = (
            self._by_target(self._results.coef),
            self._by_target(self._results.stderr),
        )
        self.n, self.flags = self._stack.tallies[:, 0].astype(int), self._results.flags
        self.n_dropped = int(self._stack.tallies[:, 1].sum()) + stack.ungrouped

    def _by_target(self, values: Array) -> Array:
        return values[..., 0] if len(self.targets) == 1 else values

    def _fit_at(self, group: int) -> Fit:
        if not self._stack.tallies[group, 0]:
            raise no_usable_rows(int(self._stack.tallies[group, 1]))
        return self._solve(self._stack.summary(group))

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self._stack.keys, self._matchings, self._reader.options)

    def __getitem__(self, group: Any) -> Fit:
        position = self._index.find(key_of(group))
        if position is None or position < 0:
            raise NoSuchKey(f"There is no group {group!r}. The groups are {listing(self)}.")
        with np.errstate(all="ignore"), serial_blas(), warnings.catch_warnings():
            warnings.simplefilter("ignore", BasisfitWarning)
            try:
                return self._fit_at(position)
            except BasisfitError as error:
                message = f"The group {group!r} has no fit. {error}"
                return cast(Fit, _NoFit(self, position, message))

    def __contains__(self, group: object) -> bool:
        return self._index.find(key_of(group)) not in (None, -1)

    def __iter__(self) -> Iterator[Any]:
        columns = [column.tolist() for column in self._values]
        return iter(columns[0]) if len(columns) == 1 else zip(*columns, strict=True)

    def __len__(self) -> int:
        return len(self._stack.keys)

    @property
    def sigma(self) -> Array:
        rss, dof = self._results.rss, self._results.dof
        return self._by_target(np.sqrt(rss / np.where(dof > 0, dof, np.nan)))

    @property
    def r2(self) -> Array:
        model = self._stack.model
        total = np.square(self._stack.factors[:, model.intercept :, model.width :]).sum(axis=1)
        return self._by_target(1 - self._results.rss / np.where(total > 0, total, np.nan))

    def _columns(self) -> dict[str, Any]:
        results = self._results
        count, width, targets = results.coef.shape
        group, target, term = (index.ravel() for index in np.indices((count, targets, width)))
        with np.errstate(all="ignore"):
            coef, errors = results.coef[group, term, target], results.stderr[group, term, target]
            t = coef / errors
        own = {"target": np.array(self.targets)[target]} if targets > 1 else {}
        own |= {"term": np.array(self.names)[term], "coef": coef, "stderr": errors, "tvalue": t}
        own |= {"pvalue": two_sided_p(t, results.test_dof[group, target]), "n": self.n[group]}
        own |= {
            name: getattr(self, name).reshape(count, targets)[group, target]
            for name in ("sigma", "r2")
        }
        own["flag"] = np.array(self.flags)[group]
        names = [f"{name}_group" if name in own else name for name in self.by]
        return {name: column[group] for name, column in zip(names, self._values, strict=True)} | own

    def table(self) -> Any:
        """A row for each group and term: in pandas if the data were, and otherwise in Polars."""
        if not self._as_pandas:
            return pl.DataFrame(self._columns())
        import pandas as pd

        return pd.DataFrame(self._columns())

    def predict(self, data: Any) -> Array:
        """The mean at each row, from its own group's fit. A Dask data frame gives a lazy result."""
        return self._per_row(data, None, "mean")[0]

    def interval(
        self, data: Any, level: float = 0.95, kind: str = "prediction"
    ) -> tuple[Array, Array]:
        """(lower, upper) as in `Fit.interval`; a new observation has its group's mean weight."""
        _, lower, upper = self._per_row(data, level, kind)
        return lower, upper

    def save(self, path: Any) -> None:
        """Write one JSON file, without rows, that `bf.load` reads."""
        self._save(self, path)

    def _per_row(self, data: Any, level: float | None, kind: str) -> list[Array]:
        one_of("kind", kind, ("prediction", "mean"))
        source = self._reader.read(data, by=self.by)

        def with_warnings(batch: Batch) -> list[Array]:
            outputs, cautions = self._of_batch(source, batch, level, kind)
            cautions.report()
            return outputs

        if lazy := source.lazy_batches(with_warnings, 1 if level is None else 3):
            return lazy
        batches = source.fold_batches(
            lambda batch: [self._of_batch(source, batch, level, kind)], list.__add__
        )
        sum((cautions for _, cautions in batches), Cautions()).report()
        return [
            self._by_target(np.concatenate(parts))
            for parts in zip(*(b for b, _ in batches), strict=True)
        ]

    def _of_batch(
        self, source: TableSource, batch: Batch, level: float | None, kind: str
    ) -> tuple[list[Array], Cautions]:
        """The mean and, given a level, the lower and upper limits."""
        stack, results, rows = self._stack, self._results, source.rows(batch)
        model, (codes, keys) = stack.model, grouping(batch.columns[-len(self.by) :])
        found = [self._index.find(key, source.key_spellings) for key in keys]
        if None in found:
            place = batch.place(int((codes == (unknown := found.index(None))).argmax()))
            raise BasisfitError(
                f"The group {keys[unknown]!r} at {place} was not in the fit. "
                f"Its groups are {listing(self)}."
            )
        for column, name in enumerate(self.by):
            source.note_spellings(name, self._index.respellings(keys, found, column))
        groups = np.array([*found, -1])[codes]
        outputs = [
            np.empty((batch.count, len(self.targets))) for _ in range(1 if level is None else 3)
        ]
        critical = None if level is None else critical_value(level, results.test_dof)
        cautions = Cautions()
        with np.errstate(all="ignore"):
            for span in spans(batch.count, max((1 << 20) // results.roots[0].size, 16)):
                x, own = side_by_side(rows.unchecked(span)[0]), groups[span]
                rows.usable(span, x, x[:, :0], None)
                columns = Design.raw(model).columns(
                    x, None, stack.centres[own, : stack.variables].T
                )
                columns[np.isnan(x).any(axis=1) | (own < 0)] = np.nan
                mean = outputs[0][span] = (
                    np.einsum("ip,ipk->ik", columns, results.working[own]) + results.offset[own]
                )
                is_open = (np.abs(np.einsum("ip,ipk->ik", columns, results.probes[own])) > 1).any(
                    axis=1
                )
                low, high = stack.ranges[own].transpose(1, 0, 2)[:, :, model.curved_inputs]
                far = np.abs(x[:, model.curved_inputs] - (low + high) / 2) > 0.6 * (high - low)
                far &= (own >= 0)[:, None] & (low <= high)
                names = frozenset(
                    model.inputs[i]
                    for i, hit in zip(model.curved_inputs, far.T, strict=True)
                    if hit.any()
                )
                cautions += Cautions(int(far.any(axis=1).sum()), names, int(is_open.sum()))
                if critical is not None:
                    leverage = np.square(
                        np.einsum("ip,ikpr->ikr", columns, results.roots[own])
                    ).sum(axis=-1)
                    leverage += (kind == "prediction") * (
                        stack.tallies[own, 0] / stack.tallies[own, 2]
                    )[:, None]
                    half = np.where(
                        is_open[:, None],
                        np.nan,
                        critical[own] * np.sqrt(leverage * results.variance[own]),
                    )
                    outputs[1][span], outputs[2][span] = mean - half, mean + half
        return outputs, cautions

    def _report(self) -> None:
        if self.n_dropped:
            warn(
                f"Dropped {counted(self.n_dropped, 'row')} for missing values. "
                'Pass missing="raise" to refuse such rows.'
            )
        if any(self.flags):
            flagged = [key for key, flag in zip(self, self.flags, strict=True) if flag]
            warn(
                "The data do not determine a whole fit in "
                f"{counted(len(flagged), 'group')}: {listing(flagged)}. See the flag column."
            )

    def __repr__(self) -> str:
        """The first target's coefficients, a line for each group."""
        shown = min(len(self), _SHOWN_GROUPS)
        numbers = np.column_stack(
            [self._results.coef[:shown, :8, 0], self.sigma.reshape(len(self), -1)[:shown, 0]]
        )
        rows = [
            [
                ", ".join(str(column[i]) for column in self._values),
                f"{self.n[i]:,}",
                *(f"{v:.6g}".replace("nan", "-") for v in numbers[i]),
                self.flags[i],
            ]
            for i in range(shown)
        ]
        lines = aligned([[", ".join(self.by), "n", *self.names[:8], "sigma", "flag"], *rows])
        more = [f"... and {len(self) - shown:,} more groups"] * (len(self) > shown)
        return "\n".join([f"{self.formula}, for each {', '.join(self.by)}", "", *lines, *more])


class _NotFitted(BasisfitError, AttributeError):
    pass


class _NoFit:
    """Holds a group's place among the fits, with NaN for its numbers. Any other use raises."""

    def __init__(self, fits: Fits, group: int, message: str) -> None:
        self._message, self.names, self.n = message, fits.names, int(fits.n[group])
        self.coef, self.stderr = fits.coef[group], fits.stderr[group]
        self.sigma = self.r2 = self.coef[0]

    def __getattr__(self, name: str) -> Any:
        raise _NotFitted(vars(self).get("_message", name))

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self._message
