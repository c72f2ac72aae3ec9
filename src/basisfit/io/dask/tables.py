"""Tables whose parts are read by Dask's workers."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from basisfit.errors import BasisfitError
from basisfit.io.dask.tasks import blocks_of, fold_parts, in_partition, on_index
from basisfit.io.files.paths import DataFile
from basisfit.io.files.sentinels import refusing_sentinels
from basisfit.io.files.several import FilesTable, check_alike
from basisfit.io.memory.frames import FrameTable
from basisfit.io.memory.parted import HEAD_ROWS, PartedTable
from basisfit.io.options import ReadOptions
from basisfit.io.rows import Part, merge_pairwise
from basisfit.io.table import Batch, Range, Requests, Table
from basisfit.numerics import Array

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

RANGE_BYTES = 1 << 27
_BATCHES_PER_PART = 1 << 20  # At most, so that each batch has a number of its own.


class DaskTable(PartedTable):
    def __init__(self, frame: "dd.DataFrame", options: ReadOptions) -> None:
        self._frame = frame
        self._empty = FrameTable(frame._meta, options)
        super().__init__(self._empty, options)
        self._keys = dict(zip(self.names, frame.columns, strict=True))

    def _read_head(self, name: str) -> FrameTable:
        """From the first partition that has values."""
        for partition in self._frame[[self._keys[name]]].dropna().partitions:
            if len(head := partition.map_partitions(lambda part: part.head(HEAD_ROWS)).compute()):
                break
        return FrameTable(head, self.options)

    def _typed_column(self, name: str) -> FrameTable | None:
        return self._empty if self._frame._meta[self._keys[name]].dtype.kind in "fiubMm" else None

    def _selected(self, requests: Requests) -> "dd.DataFrame":
        return self._frame[[self._keys[name] for name in self.names_in(requests)]]

    def batches(self, requests: Requests, *, whole: bool = False) -> Iterator[Batch]:
        frame = self._frame if whole else self._selected(requests)
        read = partial(_on_partition, lambda batch: batch, requests, self.options)
        for index, partition in enumerate(frame.partitions):
            yield read(index, frame.npartitions, partition.compute())

    def fold(
        self, requests: Requests, work: Callable[[Batch], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        blocks = blocks_of({"data": self._selected(requests)})["data"]
        read = partial(_on_partition, work, requests, self.options)
        tasks = [(partial(read, index, len(blocks)), block) for index, block in enumerate(blocks)]
        return fold_parts(tasks, merge)

    def lazily(
        self,
        requests: Requests,
        work: Callable[[Batch], list[Array]],
        outputs: int,
        targets: Sequence[str],
    ) -> "list[dd.Series | dd.DataFrame]":
        """Results on the frame's own index: series for one target, and frames for several."""
        read = partial(_on_partition, work, requests, self.options)
        return on_index(read, [self._selected(requests)], outputs, targets)


def _on_partition(
    work: Callable[[Batch], Part],
    requests: Requests,
    options: ReadOptions,
    index: int,
    count: int,
    frame: "pd.DataFrame",
) -> Part:
    batch = FrameTable(frame, options, partial(in_partition, index)).batch(requests, index)
    return work(replace(batch, share=1 / count))


class SharedFiles(FilesTable):
    """Files that every worker can open at the same paths, each whole or in a few ranges."""

    def fold(
        self, requests: Requests, work: Callable[[Batch], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        if any(file.path == "-" for file in self.files):
            raise BasisfitError(
                "A cluster cannot read standard input. Give files that its workers can open."
            )
        ranges = []
        for file, path in zip(self.files, self.paths, strict=True):
            parts = max(1, round(os.path.getsize(path) / RANGE_BYTES))
            ranges += [(file._replace(path=path), Range(part, parts)) for part in range(parts)]
        job = _Job(self.open_one, self.paths[0], tuple(self.data_names), requests, len(ranges))
        tasks = [
            (partial(job.reduce, work, merge, index, *each),) for index, each in enumerate(ranges)
        ]
        return fold_parts(tasks, partial(_merge_present, merge))


class _Job(NamedTuple):
    """What a worker needs to read any range of any file."""

    open_one: Callable[[DataFile], Table]
    first_path: str
    first_names: Sequence[str]
    requests: Requests
    ranges: int

    def reduce(
        self,
        work: Callable[[Batch], Part],
        merge: Callable[[Part, Part], Part],
        index: int,
        file: DataFile,
        rows: Range,
    ) -> Part | None:
        """A file that cannot be split is read whole for its first range, and not for the others."""
        table = self.open_one(file)
        check_alike(table, file.path, self.first_path, self.first_names)
        is_split = table.narrow_to(rows)
        if not is_split and rows.part:
            return None
        try:
            return merge_pairwise(map(work, self._batches(table, index)), merge)
        except BasisfitError:
            if not is_split:
                raise
        # Only now is it worth counting the lines above the range, for the message.
        table.narrow_to(rows, count_lines=True)
        return merge_pairwise(map(work, self._batches(table, index)), merge)

    def _batches(self, table: Table, index: int) -> Iterator[Batch]:
        requests = table.requests_like(self.requests)
        for batch in refusing_sentinels(table.batches(requests), requests, table.options.keep):
            number = index * _BATCHES_PER_PART + batch.index
            yield replace(batch, index=number, share=1 / self.ranges)


def _merge_present(
    merge: Callable[[Part, Part], Part], first: Part | None, second: Part | None
) -> Any:
    return first if second is None else second if first is None else merge(first, second)
