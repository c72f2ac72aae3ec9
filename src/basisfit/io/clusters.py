"""The `cluster` option: the names of columns, or a label for each row."""

from dataclasses import replace
from typing import Any

from basisfit.errors import BasisfitError
from basisfit.io.alignment import RowIndex, aligned
from basisfit.io.memory.series import check_in_memory
from basisfit.io.rows import Mapped, Rows, Source

MOST_WAYS = 2


def cluster_names(cluster: object) -> tuple[str, ...]:
    """The columns that it names; none where it holds labels."""
    if isinstance(cluster, str):
        return (cluster,)
    short = isinstance(cluster, list | tuple) and len(cluster) <= MOST_WAYS
    if short and all(isinstance(name, str) for name in cluster):  # type: ignore[attr-defined]
        return tuple(dict.fromkeys(cluster))  # type: ignore[call-overload]
    return ()


def cluster_ways(cluster: object) -> int:
    return 0 if cluster is None else len(cluster_names(cluster) or _label_columns(cluster))


def with_labels(source: Source, cluster: Any, index: RowIndex | None, *, in_memory: bool) -> Source:
    """The rows grouped by a vector of labels, or by two as a frame, matrix or list."""
    from basisfit.io.levels.keys import clusters_of

    columns = _label_columns(cluster)
    if isinstance(cluster, str) or not in_memory or not 0 < len(columns) <= MOST_WAYS:
        raise BasisfitError(
            "cluster is a label for each row of data in memory, or a column's name for a formula "
            "fit; or two of either. Give it so."
        )
    groups = [clusters_of(aligned(labels, "cluster", index)) for labels in columns]

    def grouped(rows: Rows) -> Rows:
        for codes, _ in groups:
            if len(codes) != rows.count:
                raise BasisfitError(
                    f"cluster has {len(codes):,} rows but the data have {rows.count:,}. Give one "
                    f"label per row, or the names of at most {MOST_WAYS} columns."
                )
        return replace(rows, groups=tuple(groups))

    return Mapped(source, grouped, source.labels)


def _label_columns(cluster: Any) -> list[Any]:
    if hasattr(type(cluster), "columns"):
        check_in_memory(cluster)
        return [cluster[name] for name in getattr(cluster, "column_names", cluster.columns)]
    if getattr(cluster, "ndim", 1) == 2:
        return list(cluster.T)
    if isinstance(cluster, list | tuple) and len(cluster) <= MOST_WAYS:
        vectors = all(hasattr(each, "__len__") and not isinstance(each, str) for each in cluster)
        return list(cluster) if vectors else [cluster]
    return [cluster]
