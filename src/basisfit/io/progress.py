"""Reading the next batch while this one is in use, with a progress bar on a terminal."""

import sys
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from basisfit.numerics.threads import may_use_threads


class _Step(Protocol):
    done: float  # The share of the table that has been read.


_Batch = TypeVar("_Batch", bound=_Step)


def read_ahead(batches: Iterator[_Batch]) -> Iterator[_Batch]:
    batch = next(batches, None)
    if batch and batch.done < 1 and may_use_threads():
        with ThreadPoolExecutor(1, "basisfit-reader") as reader:
            while batch:
                coming = reader.submit(lambda: next(batches, None))
                yield batch
                batch = coming.result()
    elif batch:
        yield batch
        yield from batches


def with_progress(batches: Iterator[_Batch]) -> Generator[_Batch, None, None]:
    """The bar appears only once the work has taken a second."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield from batches
        return
    from tqdm import tqdm

    shape = "Reading {percentage:3.0f}% {bar} {elapsed}, {remaining} to go"
    with tqdm(total=1.0, bar_format=shape, delay=1, leave=False) as bar:
        for batch in batches:
            bar.update(max(min(batch.done, 1.0) - bar.n, 0.0))
            yield batch
