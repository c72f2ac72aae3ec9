"""Rows that stand for a whole source, and are the same however it is cut into batches."""

import numpy as np

from basisfit.io.rows import EVERY_ROW, Rows, Source, side_by_side, spread_out


def sample_of(source: Source, size: int) -> Rows:
    """Up to `size` rows, evenly spread and in their order, with their side columns.

    They are picked among all the rows, so some may not be usable. A source of no more is whole.
    """
    counts = getattr(source, "batch_counts", None) or source.fold(
        lambda rows: {rows.batch: rows.count}, lambda first, second: first | second
    )
    edges = np.cumsum([0, *counts.values()]).tolist()
    firsts = dict(zip(counts, edges, strict=False))
    chosen = spread_out(edges[-1], size)
    positions = np.arange(edges[-1]) if isinstance(chosen, slice) else chosen

    def picked(rows: Rows) -> list[Rows]:
        first = firsts[rows.batch]
        start, stop = np.searchsorted(positions, [first, first + rows.count])
        members = positions[start:stop] - first
        rows.kept(members)  # Refuses values that are not allowed, while their place is known.
        return [_detached(rows.taken(members))]

    parts = source.fold(picked, list.__add__)

    first = parts[0]
    weights = [part.weights for part in parts if part.weights is not None]
    sample = Rows(
        [np.concatenate([part.x[0] for part in parts])],
        [np.concatenate([part.y[0] for part in parts])],
        np.concatenate(weights) if weights else None,
        first.labels,
        len(positions),
    )
    sample.side = {name: np.concatenate([part.side[name] for part in parts]) for name in first.side}
    return sample


def _detached(rows: Rows) -> Rows:
    """In float64, with weights for y_std, and no hold on the batch."""
    x, y, weights = rows.unchecked(EVERY_ROW)
    labels = rows.labels._replace(weights_are_std=False)
    return Rows([side_by_side(x)], [side_by_side(y)], weights, labels, rows.count, side=rows.side)
