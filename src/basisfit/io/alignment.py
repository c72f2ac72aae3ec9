"""The one rule for arguments that carry a pandas index: rows are paired by label, or refused.

The first argument with an index sets the order of the rows, and so of the results. Arguments
without one are taken to be in that order.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.numerics import Array

if TYPE_CHECKING:
    import pandas as pd


class RowIndex(NamedTuple):
    """The labels of an argument's rows."""

    owner: str  # The argument, as messages call it.
    labels: "pd.Index"


class Unpaired(BasisfitError):
    """Two indexes that do not say which rows belong together."""


def row_index(value: Any, owner: str) -> RowIndex | None:
    """That of a pandas series or frame, or of the first series in a dict."""
    kind = type(value)
    if kind is np.ndarray or value is None:
        return None
    if hasattr(kind, "iloc"):
        return None if hasattr(kind, "compute") else RowIndex(owner, value.index)
    if isinstance(value, Mapping):
        return first_index({_column(key): column for key, column in value.items()})
    return None


def first_index(arguments: Mapping[str, Any]) -> RowIndex | None:
    """The index that sets the order for these arguments, given by name."""
    return next(filter(None, map(row_index, arguments.values(), arguments)), None)


def aligned(value: Any, owner: str, reference: RowIndex | None) -> Any:
    """A series or frame with its rows in the order of `reference`. Other values are unchanged."""
    if reference is None or isinstance(value, Mapping):
        return value
    order = order_for(row_index(value, owner), reference)
    return value if order is None else value.iloc[order]


def aligned_square(value: Any, owner: str, reference: RowIndex | None) -> Any:
    """A frame with its rows and its columns in the order of `reference`, or else of its own rows."""
    own = row_index(value, owner)
    if own is None or np.ndim(value) != 2:
        return value
    by_rows = aligned(value, owner, reference)
    return aligned(by_rows.T, f"{owner}'s columns", reference or own).T.to_numpy()


def aligned_column(columns: Mapping[Any, Any], reference: RowIndex | None, key: Any) -> Any:
    """One column of a dict. Columns that are never asked for need not agree with the rest."""
    return aligned(columns[key], _column(key), reference)


def by_position(value: Any) -> Any:
    """A series without its index."""
    return value if row_index(value, "") is None else np.asarray(value)


def order_for(own: RowIndex | None, reference: RowIndex | None) -> Array | None:
    """Where each of the reference's labels is in `own`; None if the rows need not move."""
    if own is None or reference is None:
        return None
    wanted = reference.labels
    labels = _with_levels_like(own.labels, wanted)
    if labels.equals(wanted):
        return None
    if len(labels) != len(wanted):
        raise Unpaired(
            f"{own.owner} has {len(labels):,} rows but {reference.owner} has {len(wanted):,}. "
            "Give one value per row: with the same index, or by position with .to_numpy()."
        )
    if not (labels.is_unique and wanted.is_unique):
        raise _unpaired(own, reference, "differ and repeat a label")
    if labels.nlevels != wanted.nlevels:
        raise _unpaired(own, reference, "have different numbers of levels")
    order = labels.get_indexer_for(wanted)
    if len(order) != len(wanted) or not np.array_equal(np.sort(order), np.arange(len(order))):
        raise _unpaired(own, reference, "hold different labels")
    return order


def _with_levels_like(labels: "pd.Index", wanted: "pd.Index") -> "pd.Index":
    """(firm, year) and (year, firm) label the same rows."""
    if labels.nlevels == 1 or labels.names == wanted.names:
        return labels
    names = set(labels.names)
    swapped = names == set(wanted.names) and len(names) == labels.nlevels == wanted.nlevels
    return labels.reorder_levels(wanted.names) if swapped else labels


def _column(key: Any) -> str:
    return f"column {str(key)!r}"


def _unpaired(own: RowIndex, reference: RowIndex, fault: str) -> Unpaired:
    return Unpaired(
        f"The indexes of {reference.owner} and {own.owner} {fault}, so their rows cannot be paired. "
        f"Give them the same index, or pair them by position with .to_numpy() on {own.owner}."
    )
