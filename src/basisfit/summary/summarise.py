"""From rows to their summary, by the first reducer that applies and passes its own check."""

from collections.abc import Callable
from typing import NamedTuple

from basisfit.io.rows import Block, Rows, merge_pairwise, spread_out
from basisfit.model.model import Model
from basisfit.numerics.threads import in_order, spans
from basisfit.summary import cells, cholesky_qr, sparse, sparse_columns, sparse_inputs, thresholds
from basisfit.summary.block import check_defined, summarise_block
from basisfit.summary.job import Job
from basisfit.summary.summary import HEAD_ROWS, Partial, Summary, check_size, merge, sample_size

__all__ = ["REDUCERS", "Reducer", "check_defined", "summarise"]


class Reducer(NamedTuple):
    """`run` is as accurate as Householder QR, or else returns None to hand over to the next."""

    name: str
    applies: Callable[[Job], bool]
    run: Callable[[Job], Partial | None]


def _fits_one_block(job: Job) -> bool:
    count = job.rows.count
    if thresholds.suits_sparse_matrix(job.model, count):
        return False
    return (
        count * (thresholds.entries_of_work(job.model) + job.targets) <= thresholds.BLOCK_ENTRIES
        or count <= thresholds.BLOCK_ROWS_PER_COLUMN * job.model.width
    )


def _one_block(job: Job) -> Partial:
    return summarise_block(job.rows.clean(), job.model)


def _tsqr(job: Job) -> Partial:
    """Tall-skinny QR (Demmel, Grigori, Hoemmen and Langou, 2012): blocks' factors merge in a tree.

    Each block has its own working columns, so no sample can mislead it.
    """
    length = max(thresholds.BLOCK_ENTRIES // job.size, 2 * job.model.width)

    def work(span: slice) -> Partial:
        return summarise_block(job.rows.clean(span), job.model)

    parts = in_order(work, spans(job.rows.count, length), task_bytes=24 * length * job.size)
    return merge_pairwise(parts, merge)


REDUCERS = (
    Reducer("sparse inputs", sparse_inputs.applies, sparse_inputs.run),
    Reducer("one block", _fits_one_block, _one_block),
    Reducer("sparse", sparse.precedes_cells, sparse.run),
    Reducer("cells", cells.applies, cells.run),
    Reducer("sparse", sparse.follows_cells, sparse.run),
    Reducer("sparse columns", sparse_columns.applies, sparse_columns.run),
    Reducer("Cholesky QR", cholesky_qr.applies, cholesky_qr.run),
    Reducer("TSQR", lambda _: True, _tsqr),
)


def summarise(rows: Rows, model: Model) -> Partial:
    """The summary of the usable rows, or only their tally if there are none."""
    check_size(rows.count, model.width)
    job = Job(rows, model)
    for reducer in REDUCERS:
        if reducer.applies(job) and (summary := reducer.run(job)) is not None:
            break
    assert summary is not None  # The last reducer never hands over.
    if isinstance(summary, Summary):
        summary.reducers = frozenset([reducer.name])
        if rows.share == 1 or not rows.batch:
            summary.head = _first_rows(summary, rows)
        if rows.share < 1:
            _thin_sample(summary, rows.share)
    return summary


def _first_rows(summary: Summary, rows: Rows) -> Block | None:
    """A sample of all the rows serves as it is, so that a small fit pays nothing."""
    assert summary.sample is not None
    if len(summary.sample.x) == summary.tally.n:
        return summary.sample
    head = rows.clean(slice(min(HEAD_ROWS, len(summary.sample.x))))
    return head.take(slice(None)) if len(head.x) > 1 else None


def _thin_sample(summary: Summary, share: float) -> None:
    """A worker of a cluster sends back only its share of the sample."""
    assert summary.sample is not None
    summary.extent = summary.ranges()
    wanted = int(sample_size(summary.design.model, len(summary.offset)) * share) + 1
    summary.sample = summary.sample.take(spread_out(len(summary.sample.x), wanted))
