"""Tables whose parts are read by Dask's workers."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from basisfit.errors import BasisfitError
from basisfit.io.columns import Kind
from basisfit.io.dask.tasks import blocks_of, fold_parts, in_partition, on_index
from basisfit.io.files.paths import DataFile
from basisfit.io.files.sentinels import CheckedTable
from basisfit.io.files.several import WrappedTable, check_alike
from basisfit.io.memory.frames import FrameTable
from basisfit.io.options import ReadOptions
from basisfit.io.rows import Part, merge_pairwise
from basisfit.io.table import Batch, Requests, Table

RANGE_BYTES = 1 << 27
_HEAD_ROWS = 2000
_BATCHES_PER_PART = 1 << 20


class DaskTable(Table):
    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__(options)
        self._frame, self._empty = frame, FrameTable(frame._meta, options)
        self.names, self.data_names = self._empty.names, self._empty.data_names
        self._keys = dict(zip(self.names, frame.columns, strict=True))
        self._head = cache(self._read_head)

    def _read_head(self, name: str) -> FrameTable:
        """From the first partition that has values."""
        for partition in self._frame[[self._keys[name]]].dropna().partitions:
            if len(head := partition.map_partitions(lambda part: part.head(_HEAD_ROWS)).compute()):
                break
        table = FrameTable(head, self.options)
        table.notes = self.notes
        return table

    def kind(self, name: str, *, numeric: bool = False, usual: str | None = None) -> Kind:
        typed = self._frame._meta[self._keys[name]].dtype.kind in "fiubMm"
        head = self._empty if typed else self._head(name)
        return head.kind_in(self, name, numeric=numeric, usual=usual)

    def example(self, name: str) -> Any:
        return self._head(name).example(name)

    def _selected(self, requests: Requests) -> Any:
        return self._frame[
            list(dict.fromkeys(self._keys[name] for name, _ in requests))
            or list(self._frame.columns[:1])
        ]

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
        work: Callable[[Batch], list[Any]],
        outputs: int,
        targets: Sequence[str],
    ) -> list[Any]:
        """Results on the frame's own index: series for one target, and frames for several."""
        read = partial(_on_partition, work, requests, self.options)
        return on_index(read, [self._selected(requests)], outputs, targets)


def _on_partition(
    work: Callable[[Batch], Part],
    requests: Requests,
    options: ReadOptions,
    index: int,
    count: int,
    frame: Any,
) -> Part:
    batch = FrameTable(frame, options, partial(in_partition, index)).batch(requests, index)
    return work(replace(batch, share=1 / count))


class SharedFiles(WrappedTable):
    """Files that every worker can open at the same paths, each whole or in a few ranges."""

    def __init__(
        self, table: Table, files: Sequence[DataFile], open_one: Callable[[DataFile], Table]
    ) -> None:
        super().__init__(table)
        if any(file.path == "-" for file in files):
            raise BasisfitError(
                "A cluster cannot read standard input. Give files that its workers can open."
            )
        self._files = [file._replace(path=os.path.abspath(file.path)) for file in files]
        self._open_one = open_one

    def fold(
        self, requests: Requests, work: Callable[[Batch], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        parts = [
            (file, (i, count))
            for file in self._files
            for count in [_range_count(file.path)]
            for i in range(count)
        ]
        first = self.paths[0], tuple(self.data_names)
        read = partial(_on_range, self._open_one, first, requests, work, merge, len(parts))
        return fold_parts(
            [(partial(read, index, *part),) for index, part in enumerate(parts)],
            partial(_merge_present, merge),
        )


def _range_count(path: str) -> int:
    return max(1, round(os.path.getsize(path) / RANGE_BYTES))


def _on_range(
    open_one: Callable[[DataFile], Table],
    first: tuple[str, Sequence[str]],
    requests: Requests,
    work: Callable[[Batch], Part],
    merge: Callable[[Part, Part], Part],
    count: int,
    index: int,
    file: DataFile,
    part: tuple[int, int],
) -> Part | None:
    table = open_one(file)
    check_alike(table, file.path, *first)

    def reduced() -> Part:
        batches = CheckedTable(table).batches(table.requests_like(requests))
        return merge_pairwise(
            (
                work(replace(b, index=index * _BATCHES_PER_PART + b.index, share=1 / count))
                for b in batches
            ),
            merge,
        )

    if not table.narrow_to(*part):
        return None if part[0] else reduced()
    try:
        return reduced()
    except BasisfitError:  # Only now is it worth counting the lines before, for the message.
        table.narrow_to(*part, count_lines=True)
        return reduced()


def _merge_present(
    merge: Callable[[Part, Part], Part], first: Part | None, second: Part | None
) -> Any:
    return first if second is None else second if first is None else merge(first, second)
