"""The x, y and weights of a fit to arrays, paired as `Rows`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from basisfit.errors import BasisfitError, Note, listing, no_such_column
from basisfit.io.alignment import aligned, first_index, order_for
from basisfit.io.clusters import with_labels
from basisfit.io.dask.arrays import DaskRows
from basisfit.io.memory.arrays import Columns, any_lazy, check_lengths, columns_of, row_weights
from basisfit.io.rows import Labels, Rows, Source
from basisfit.io.sparse import is_sparse
from basisfit.numerics import Array


class ArrayReader(NamedTuple):
    """Reads x and y as they were given to the fit: by name where both have names, else by position."""

    scope: tuple[str, ...]
    named: bool
    labels: Labels
    single_target: bool
    formula: str | None = None
    weights: None = None
    notes: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    dates: tuple[int, ...] = ()
    time_is_date: bool = False
    side_names: tuple[str, ...] = ()
    weighs_new_rows: bool = False

    def rows(self, x: Columns, y: Columns | None, weights: Any, y_std: Any) -> Rows:
        if x.flat and len(self.scope) > 1:
            x = self._as_one_row(x)
        inputs = self.inputs_of(x)
        count = len(inputs[0])
        if len(inputs) > 1:
            check_lengths(inputs, count, "A later column")
        targets = [] if y is None else self.targets_of(y)
        reference = x.row_index or (y and y.row_index)
        if reference:
            if y and (order := order_for(y.row_index, reference)) is not None:
                check_lengths(targets, len(order), "y")
                targets = [target[order] for target in targets]
            weights = aligned(weights, "weights", reference)
            y_std = aligned(y_std, "y_std", reference)
        check_lengths(targets, count, "y")
        labels = self.labels
        if y is None or labels.weights_are_std != (y_std is not None):
            labels = labels._replace(
                targets=labels.targets if y else (), weights_are_std=y_std is not None
            )
        return Rows(inputs, targets, row_weights(weights, y_std, count), labels, count)

    def read(
        self,
        x: Any,
        y: Any = None,
        weights: Any = None,
        y_std: Any = None,
        *,
        targets: bool = False,
    ) -> Source:
        if targets and y is None:
            raise BasisfitError("y is missing. Pass both x and y.")
        if any_lazy(x, y, weights, y_std):
            if is_sparse(x):
                raise BasisfitError("x is sparse, so the rest must be in memory. Call compute().")
            return DaskRows(self, x, y if targets else None, weights, y_std)
        return self.rows(
            columns_of(x, "x"), columns_of(y, "y") if targets else None, weights, y_std
        )

    def read_new(self, x: Any, weights: Any, y_std: Any, columns: Sequence[str] = ()) -> Source:
        return self.read(x, None, weights, y_std)

    def weights_at(self, inputs: Mapping[str, Array]) -> None:
        return None

    def read_again(self, x: Any, y: Any, weights: Any, y_std: Any, cluster: Any = None) -> Source:
        source = self.read(x, y, weights, y_std, targets=True)
        if cluster is None:
            return source
        index = first_index({"x": x, "y": y, "weights": weights, "y_std": y_std})
        return with_labels(source, cluster, index, in_memory=isinstance(source, Rows))

    @property
    def offset(self) -> None:
        return None

    def describe(self, index: int, value: float) -> str:
        return f"{self.labels.inputs[index]} = {value:.10g}"

    def remarks(self, target: int) -> list[Note]:
        return []

    def _as_one_row(self, x: Columns) -> Columns:
        """A vector with a value for each input. A frame's row has their names as its index."""
        assert x.matrix is not None
        names = tuple(map(str, x.row_index.labels)) if x.row_index else ()
        if set(self.labels.inputs) <= set(names):
            return Columns(len(names), names, False, x.matrix.T)
        if len(x.matrix) == len(self.scope):
            return Columns(len(self.scope), None, False, x.matrix.T)
        return x

    def inputs_of(self, x: Columns) -> list[Array]:
        scope = self.scope
        inputs = self.labels.inputs
        if x.names is not None and not x.flat and (self.named or set(inputs) <= set(x.names)):
            return x.pick(_positions(inputs, x.names))
        if x.width != len(scope):
            raise BasisfitError(
                f"x has {x.width:,} columns but the model has {len(scope):,}: {listing(scope)}. "
                "Give those columns, with a row for each point."
            )
        return x.pick(None if inputs is scope else _positions(inputs, scope))

    def targets_of(self, y: Columns) -> list[Array]:
        names = self.labels.targets
        if y.names is not None and set(names) <= set(y.names):
            return y.pick(_positions(names, y.names))
        if y.width != len(names):
            raise BasisfitError(
                f"y has {y.width:,} columns but the model has {len(names):,} targets."
            )
        return y.pick()


def _positions(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    position = {name: i for i, name in enumerate(names)}
    for name in wanted:
        if name not in position:
            raise BasisfitError(no_such_column(name, names))
    return [position[name] for name in wanted]
