"""A file of readings, written back with the x behind each."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from basisfit.cli.common import number_or_text, say_reading_scale, within_values
from basisfit.cli.table_output import Columns, Writer, each_batch, extended, joined
from basisfit.errors import BasisfitError, listing
from basisfit.formula.arithmetic import columns_in
from basisfit.formula.reader import as_formula_reader
from basisfit.formula.source import numeric_expression
from basisfit.formula.syntax import quoted
from basisfit.inference.calibration import Inversion, Misses
from basisfit.inference.calibration.inversion import check_original, invert, target_position
from basisfit.inference.fitted import FittedModel
from basisfit.inference.prediction.original_scale import on_fitted_scale
from basisfit.inference.questions.axis import (
    axis_of,
    dates_after,
    numeric_columns,
    used_columns,
    varied_column,
)
from basisfit.io.columns import NUMBER
from basisfit.io.levels.labels import settle
from basisfit.io.opening import open_table
from basisfit.io.options import File
from basisfit.io.rows import EVERY_ROW, Labels, Rows
from basisfit.numerics import Array

_AT_THE_END = 1e-9  # Of the range: such an x is not outside it.


class _Readings(NamedTuple):
    """A row for each sample."""

    mean: Array  # On the fitted scale.
    replicates: Array  # Of the observations behind it.
    variance: Array  # Of one of them: 1 / weight or y_std², or NaN where the fit is to say.
    others: Array  # The other inputs, with levels as codes and dates as days.


class ReadingsFile:
    """It holds a batch at a time, unless rows are pooled by `sample`."""

    def __init__(
        self,
        fitted: FittedModel,
        data: File,
        *,
        level: float,
        given: dict[str, object],
        original: bool,
        reading: Sequence[str] = (),
        sample: str | None = None,
        replicates: str = "1",
        weights: str | None = None,
        y_std: str | None = None,
        within: tuple[str, str] | None = None,
        target: str | None = None,
    ) -> None:
        fitted.refuse_effects("Calibration by invert")
        self._fitted = fitted
        self._level = level
        self._k = target_position(fitted, target)
        self._reader = reader = as_formula_reader(fitted.reader)
        own = [column.text for column in columns_in(reader.target_nodes[self._k])]
        wanted = [*(reading or [*own, "reading"]), *used_columns(fitted.reader)]
        self.table = table = open_table(data, reader.options, wanted)
        self._fixed = {name: value for name, value in given.items() if value is not None}
        self._varied = self._varied_column(given)
        self._others = self._other_columns(given)
        self._columns = list(map(table.find, reading)) or [self._reading_column(own)]
        if original:
            check_original(y_std)
        # The target's own column means here what it meant in the fit.
        self._original = original or self._columns == list(map(self._found, own))
        self._sample = sample and table.find(sample)
        dated = reader.kinds.get(self._varied, NUMBER).name == "date"
        self._within = within_values(within, dated=dated)
        self._replicates = number_or_text(replicates)
        counts = [table.find(replicates)] if isinstance(self._replicates, str) else []
        if weights is None and y_std is None and self._has_own_weights(own):
            weights, y_std = reader.own_weights()
        self._are_std = y_std is not None
        inputs = (*map(self._as_input, self._others), *map(quoted, [*self._columns, *counts]))
        kinds = reader.kinds | dict.fromkeys([*self._columns, *counts], NUMBER)
        rules = replace(reader, inputs=inputs, labels=Labels(inputs), kinds=kinds, offset=None)
        self._source = rules.read(table, None, number_or_text(weights), number_or_text(y_std))
        # For each column of times with a zone: its cells, by their days, which do not tell the zone.
        zoned = (name for name in self._others if kinds.get(name, NUMBER).zoned)
        self._as_written: dict[str, dict[float, object]] = {name: {} for name in zoned}
        self._misses = Misses()

    def write(self, writer: Writer) -> None:
        held: list[tuple[Columns, _Readings]] = []

        def work(columns: Columns, rows: Rows) -> None:
            readings = self._read(rows)
            self._note_times(columns, readings)
            if self._sample:
                held.append((columns, readings))
            else:
                writer.write(extended(columns, self._results(readings)))

        each_batch(self._source, work)
        if self._sample:
            writer.write(self._by_sample(held))
        writer.finish()
        self._misses.report()
        if not self._original:
            say_reading_scale(self._reader, self._k)

    def _found(self, name: str) -> str | None:
        with suppress(BasisfitError):
            return self.table.find(name)
        return None

    def _varied_column(self, given: dict[str, object]) -> str:
        """Of several numeric inputs, the one that is neither given nor in the file."""
        reader = self._fitted.reader
        columns = set(used_columns(reader)) - set(given)
        free = [name for name in numeric_columns(reader) if name in columns]
        lacking = [name for name in free if not self._found(name)]
        if len(lacking) == 1:
            return lacking[0]
        advice = "Fix the others with --given name=value, or with --given name for a column."
        return varied_column(reader, None, given, advice)

    def _other_columns(self, given: dict[str, object]) -> list[str]:
        """Those whose values come from the file: inputs, and any that only the noise reads."""
        side = [each.text for node in self._reader.side_nodes.values() for each in columns_in(node)]
        needed = used_columns(self._fitted.reader)
        if unused := [name for name in given if name not in (*needed, *side)]:
            raise BasisfitError(
                f"--given has {listing(unused)}, which the fit does not use. It has {listing(needed)}."
            )
        noise = [
            each.text
            for name in self._fitted.noise_columns()
            if name in self._reader.side_nodes
            for each in columns_in(self._reader.side_nodes[name])
        ]
        names = dict.fromkeys([*needed, *given, *filter(self._found, noise)])
        others = [name for name in names if name != self._varied and name not in self._fixed]
        if lacking := [name for name in others if not self._found(name)]:
            raise BasisfitError(
                f"The curve depends on {listing(lacking)} too, which the readings lack. "
                f"Add the column, or --given {lacking[0]}=VALUE."
            )
        return others

    def _reading_column(self, own: list[str]) -> str:
        names = [*own[: len(set(own)) == 1], self._reader.labels.targets[self._k], "reading"]
        if found := next(filter(None, map(self._found, names)), None):
            return found
        rest = set(self.table.data_names) - set(map(self._found, used_columns(self._fitted.reader)))
        if len(rest) == 1 and len(self.table.data_names) == len(self._others) + 1:
            return rest.pop()
        raise BasisfitError(
            f"There is no column {names[0]!r} of readings. Name one of "
            f"{listing(self.table.names)} with --reading."
        )

    def _has_own_weights(self, own: list[str]) -> bool:
        """A column that the fit was weighted by. Arithmetic on x or y is followed along the curve."""
        reader = self._reader
        if reader.weights and reader.weighs_new_rows:
            with suppress(BasisfitError):
                names = {
                    each.text for each in columns_in(numeric_expression(reader.weights, self.table))
                }
                return names.isdisjoint([self._varied, *own])
        return False

    def _as_input(self, name: str) -> str:
        return quoted(name) if name in self._reader.kinds else f"C({quoted(name)})"

    def _note_times(self, columns: Columns, readings: _Readings) -> None:
        for name, cells in self._as_written.items():
            if not self._sample:
                cells.clear()
            days = readings.others[:, self._others.index(name)].tolist()
            cells.update(zip(days, dict(columns)[self.table.find(name)].to_list(), strict=True))

    def _as_given(self, name: str, values: Array) -> Array:
        reader = self._reader
        if name in self._as_written:
            return np.array([self._as_written[name].get(day) for day in values.tolist()], object)
        if name not in reader.kinds:
            return np.array(reader.levels[name].labels, object)[values.astype(np.intp)]
        return (
            dates_after(reader.origin or "", values)
            if reader.kinds[name].name == "date"
            else values
        )

    def _read(self, rows: Rows) -> _Readings:
        with np.errstate(all="ignore"):
            rows.kept(EVERY_ROW)  # Refuses values that are not allowed, while their place is known.
            pieces, _, weights = rows.unchecked(EVERY_ROW)
        edges = np.cumsum([len(self._others), len(self._columns)])
        others, values, counts = np.hsplit(np.hstack(pieces), edges)
        if self._original:
            scaled = (
                on_fitted_scale(self._fitted.reader, self._k, each, rows.place) for each in values.T
            )
            values = np.column_stack(list(scaled))
        each = counts[:, 0] if counts.shape[1] else np.full(rows.count, self._replicates)
        present = (~np.isnan(values)).sum(axis=1)
        if len(faults := np.flatnonzero(~((each >= 1) & (each % 1 == 0)) & (present > 0))):
            where = f" at {rows.place(int(faults[0]))}" * counts.shape[1]
            raise BasisfitError(f"--replicates is {each[faults[0]]:g}{where}; give 1, 2 or more.")
        with np.errstate(all="ignore"):
            mean = np.nansum(values, axis=1) / present
            variance = np.full(rows.count, np.nan) if weights is None else 1 / weights
        # As in a fit, a row of weight 0 is left out.
        mean[np.isinf(variance) | np.isnan(others).any(axis=1)] = np.nan
        return _Readings(mean, np.where(np.isnan(mean), 0, each * present), variance, others)

    def _as_levels(self, labels: pl.Series) -> pl.Series:
        """A sample's spellings are merged as a category's are."""
        if labels.dtype != pl.String:
            return labels
        counts = Counter(labels.drop_nulls())
        renamed = settle(self._source.table, self._sample or "", counts, counts.copy).renamed
        return labels.replace(renamed) if renamed else labels

    def _by_sample(self, held: list[tuple[Columns, _Readings]]) -> Columns:
        """A row for each sample and setting, with the columns that do not vary within any."""
        columns = list(joined([columns for columns, _ in held]))
        rows = _Readings(*map(np.concatenate, zip(*(each for _, each in held), strict=True)))
        labels = self._as_levels(dict(columns)[self._sample or ""])
        columns = [(name, labels if name == self._sample else each) for name, each in columns]
        keys = pl.DataFrame(
            [labels.alias(""), *(pl.Series(str(j), each) for j, each in enumerate(rows.others.T))]
        )
        place = pl.int_range(pl.len())
        firsts = keys.with_columns(place=place).select(pl.col("place").min().over(keys.columns))
        first = np.where(labels.is_null(), np.arange(len(labels)), firsts.to_series())
        shown, codes = np.unique(first, return_inverse=True)
        pooled = _pooled(rows, codes, shown)
        kept = [
            (name, series.gather(shown))
            for name, series in columns
            if name not in self._columns and series.equals(series.gather(first))
        ]
        counted = [("replicates", pooled.replicates.astype(int)), ("reading", pooled.mean)]
        return extended(
            kept, [*counted[: 1 if self._is_transformed else 2], *self._results(pooled)]
        )

    @property
    def _is_transformed(self) -> bool:
        return self._original and self._reader.target_nodes[self._k].kind != "name"

    def _results(self, readings: _Readings) -> list[tuple[str, object]]:
        dated = self._reader.kinds[self._varied].name == "date"
        found = np.full((3, len(readings.mean)), np.datetime64("NaT", "us") if dated else np.nan)
        flags = np.full(len(readings.mean), "", "U12")
        stated = ~np.isnan(readings.variance)
        for group in (stated, ~stated):
            if len(members := np.flatnonzero(group & (readings.replicates > 0))):
                part = _Readings(*(each[members] for each in readings))
                found[:, members], flags[members] = self._inverted(part)
        return [*zip(Inversion._fields, found, strict=True), ("flag", flags)]

    def _inverted(self, readings: _Readings) -> tuple[Inversion, Array]:
        """All of these readings have a stated variance, or none has."""
        columns = zip(self._others, readings.others.T, strict=True)
        given = {name: self._as_given(name, values) for name, values in columns}
        stated = not np.isnan(readings.variance[0])
        found, misses = invert(
            self._fitted,
            readings.mean,
            level=self._level,
            within=self._within,
            replicates=readings.replicates,
            target=self._k,
            weights=1 / readings.variance if stated and not self._are_std else None,
            y_std=np.sqrt(readings.variance) if stated and self._are_std else None,
            given=self._fixed | given,
        )
        self._misses += misses
        first = self._fixed | {name: values[0] for name, values in given.items()}
        with np.errstate(all="ignore"):
            axis = axis_of(self._fitted.reader, self._fitted.summary.ranges(), given=first)
        low, high = axis.extent or (-np.inf, np.inf)
        slack = _AT_THE_END * (high - low)
        x = axis.numbers(found.x, "x")
        cases = [np.isnan(x), x < low - slack, x > high + slack]
        return found, np.select(cases, ["not reached", "below range", "above range"], "")


def _pooled(rows: _Readings, codes: Array, firsts: Array) -> _Readings:
    """Weighted means, where all of a sample's rows have a stated variance."""
    usable = rows.replicates > 0

    def sums(values: Array) -> Array:
        return np.bincount(codes, np.where(usable, values, 0.0), len(firsts))

    with np.errstate(all="ignore"):
        stated = sums(np.isnan(rows.variance)) == 0
        weights = rows.replicates / np.where(stated[codes], rows.variance, 1.0)
        count = sums(rows.replicates)
        variance = np.where(stated, count / sums(weights), np.nan)
        return _Readings(
            sums(weights * rows.mean) / sums(weights), count, variance, rows.others[firsts]
        )
