"""Reading the next batch while this one is in use, with a progress bar on a terminal."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from basisfit.numerics.threads import may_use_threads


class _Step(Protocol):
    done: float  # The share of the table that has been read.


_Batch = TypeVar("_Batch", bound=_Step)


def read_ahead(batches: Iterator[_Batch]) -> Iterator[_Batch]:
    batch = next(batches, None)
    if batch is None or batch.done >= 1 or not may_use_threads():
        yield from [] if batch is None else [batch]
        yield from batches
        return
    with ThreadPoolExecutor(1, "basisfit-reader") as reader:
        while batch is not None:
            coming = reader.submit(lambda: next(batches, None))
            yield batch
            batch = coming.result()


def with_progress(batches: Iterator[_Batch]) -> Iterator[_Batch]:
    """The bar appears only once the work has taken a second."""
    first = next(batches)
    if first.done >= 1 or not (sys.stderr and sys.stderr.isatty()):
        yield first
        yield from batches
        return
    from tqdm import tqdm

    shape = "Reading {percentage:3.0f}% {bar} {elapsed}, {remaining} to go"
    with tqdm(total=1.0, bar_format=shape, delay=1, leave=False) as bar:
        yield first
        for batch in batches:
            bar.update(max(min(batch.done, 1.0) - bar.n, 0.0))
            yield batch
