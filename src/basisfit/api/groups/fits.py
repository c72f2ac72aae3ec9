"""What `lm_by` returns."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np
import polars as pl

from basisfit.api.fit import Fit
from basisfit.api.groups.index import GroupIndex
from basisfit.api.groups.results import Outcome, solve_stack
from basisfit.checks import one_of
from basisfit.errors import BasisfitError, NoSuchKey, counted, listing, warn
from basisfit.formula.reader import FormulaReader, TableSource
from basisfit.inference import rowwise
from basisfit.inference.evaluate import Cautions, Evaluated, far_rows
from basisfit.inference.predictive import critical_value, two_sided_p
from basisfit.inference.rowwise import Job, Noise
from basisfit.io.rows import Rows, side_by_side
from basisfit.io.table import Batch
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.numerics.threads import spans
from basisfit.summary.stack import Stack, rows_by_group
from basisfit.tabulate import aligned

_BLOCK_ENTRIES = 1 << 20
_SHOWN_GROUPS = 20


class Fits(Mapping[Any, Fit]):
    """A `Fit` for each group, by its value in the `by` column, or a tuple of values for several.

    `coef`, `stderr`, `sigma`, `r2`, `n` and `flags` hold every group's, in the order of the keys.
    A group that could not be fitted has a stand-in, which is false and prints the cause.
    """

    def __init__(
        self,
        stack: Stack,
        index: GroupIndex,
        reader: FormulaReader,
        own: Mapping[int, Outcome],
        *,
        solve: Callable[[int], Outcome],
        save: Callable[[Any], None],
        as_pandas: bool = False,
    ) -> None:
        self._stack = stack
        self._index = index
        self._reader = reader
        self._own = own
        self._solve = solve
        self._save = save
        self._as_pandas = as_pandas
        self.by = index.by
        self.formula = reader.formula
        self.names = list(stack.model.names)
        self.targets = list(reader.labels.targets)
        self._results = solve_stack(stack, reader.labels.weights_are_std, own)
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

    def __getitem__(self, group: Any) -> Fit:
        position = self._index.find(group)
        if position is None:
            raise NoSuchKey(f"There is no group {group!r}. The groups are {listing(self)}.")
        outcome = self._own.get(position) or self._solve(position)
        if isinstance(outcome, Fit):
            return outcome
        return cast(Fit, _NoFit(self, position, f"The group {group!r} has no fit. {outcome}"))

    def __contains__(self, group: object) -> bool:
        return self._index.find(group) is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._index)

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
        return {
            name: column[group] for name, column in zip(names, self._index.values, strict=True)
        } | own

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
        self._save(path)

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
        rows = source.rows(batch)
        groups = self._index.of_rows(rows, source)
        shape = (rows.count, len(self.targets))
        outputs = [np.empty(shape) for _ in range(1 if level is None else 3)]
        with np.errstate(all="ignore"):
            cautions = self._of_stack(rows, groups, level, kind, outputs)
        for group, members in rows_by_group(groups, np.array(list(self._own), np.intp)):
            if isinstance(fit := self._own[group], Fit):
                job = Job(fit._solution, rowwise.means, 1)
                if level is not None:
                    job = fit._limits_job(level, kind, absolute=False, with_mean=True)
                results, more = job.of_rows(rows.taken(members))
                cautions += more
                for output, result in zip(outputs, [results[-1], *results[:-1]], strict=True):
                    output[members] = result
        return outputs, cautions

    def _of_stack(
        self, rows: Rows, groups: Array, level: float | None, kind: str, outputs: list[Array]
    ) -> Cautions:
        """Fills the outputs, with NaN for the groups that have a fit of their own."""
        stack = self._stack
        results = self._results
        design = Design.raw(stack.model)
        critical = None if level is None else critical_value(level, results.test_dof)
        cautions = Cautions()
        for span in spans(rows.count, max(_BLOCK_ENTRIES // stack.roots[0].size, 16)):
            x = side_by_side(rows.unchecked(span)[0])
            own = groups[span]
            rows.usable(span, x, x[:, :0], None)
            columns = design.columns(x, None, stack.centres[own, : stack.variables].T)
            columns[np.isnan(x).any(axis=1) | (own < 0)] = np.nan
            mean = np.einsum("ip,ipk->ik", columns, results.working[own]) + stack.offsets[own]
            outputs[0][span] = mean
            low, high = stack.ranges[own].transpose(1, 2, 0)
            cautions += far_rows(
                stack.model, [np.where(np.isnan(mean[:, :1]), np.nan, x)], low, high
            )
            if critical is not None:
                leverage = column_squares(np.einsum("ip,ipr->ri", columns, stack.roots[own]))
                variance = results.variance[own]
                usual_weight = stack.tallies[own, 2:3] / stack.tallies[own, :1]
                noise = Noise(variance, variance if kind == "prediction" else None, usual_weight)
                block = Evaluated(span, mean, leverage[:, None], [], None)
                rowwise.limits(noise, critical[own], block, outputs[1][span], outputs[2][span])
        return cautions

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
                ", ".join(str(column[i]) for column in self._index.values),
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
