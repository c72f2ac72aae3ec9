"""Threads that each run single-threaded BLAS, within the limits that the user has set.

Starting threads costs a millisecond, so idle ones are kept. They end before a fork.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import product
from math import inf
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS before the libraries are listed.
from threadpoolctl import LibController, ThreadpoolController

from basisfit.numerics import Array

Task = TypeVar("Task")
Result = TypeVar("Result")

_SCRATCH_BYTES = 96 << 20  # For all the tasks that are under way.
CACHE_ENTRIES = 1 << 17  # A block of so many numbers stays in a core's cache.
_UNTHREADED_ENTRIES = 8000
_THREADED_PRODUCT = 100_000_000  # Multiplications.


class _Limit(NamedTuple):
    """Reads and sets the number of threads of one BLAS library."""

    get: Callable[[], int]
    set: Callable[[int], object]


def _limit_of(library: LibController) -> _Limit:
    """OpenBLAS's own functions where they serve: threadpoolctl's wrappers slow a small fit."""
    if library.internal_api == "openblas" and not _is_per_thread(library):
        for prefix, suffix in product(("", "scipy_"), ("", "64_", "_64")):
            names = [f"{prefix}openblas_{verb}_num_threads{suffix}" for verb in _Limit._fields]
            if hasattr(library.dynlib, names[0]):
                return _Limit(*(getattr(library.dynlib, name) for name in names))
    return _Limit(library.get_num_threads, library.set_num_threads)


def _is_per_thread(library: LibController) -> bool:
    """MKL and OpenMP builds have a limit for each thread; the others have one for the process."""
    return library.internal_api == "mkl" or library.info().get("threading_layer") == "openmp"


@cache
def _limits(per_thread: bool) -> list[_Limit]:
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [_limit_of(library) for library in libraries if _is_per_thread(library) == per_thread]


class _Hold:
    """Keeps some BLAS libraries at one thread: the first caller in sets it, the last out restores."""

    def __init__(self, *, per_thread: bool) -> None:
        self.per_thread = per_thread
        self.lock = threading.Lock()
        self.holders = 0
        self.saved: list[tuple[_Limit, int]] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.saved = []
                for limit in _limits(self.per_thread):
                    self.saved.append((limit, limit.get()))
                    limit.set(1)
            self.holders += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                for limit, count in self.saved:
                    limit.set(count)

    def reset_in_child(self) -> None:
        """The threads that held it do not exist after a fork."""
        self.lock = threading.Lock()
        if self.holders:
            self.holders = 1
            self.__exit__()


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.hold = _Hold(per_thread=True)
        self.is_worker = False


_shared_hold = _Hold(per_thread=False)
_thread = _ThreadState()
_idle_pools: dict[tuple[int, Callable[[], None] | None], ThreadPoolExecutor] = {}


def _end_idle_pools() -> None:
    for key in list(_idle_pools):
        if pool := _idle_pools.pop(key, None):
            pool.shutdown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared_hold.reset_in_child)
    os.register_at_fork(before=_end_idle_pools, after_in_child=_idle_pools.clear)


def serial_blas(entries: float = inf) -> AbstractContextManager[None]:
    """Run BLAS on one thread, which also makes its rounding repeatable.

    On a matrix of few `entries` it starts no threads, and holding it would take longer than the work.
    """
    if entries < _UNTHREADED_ENTRIES:
        return nullcontext()
    return _both_holds() if _limits(True) else _shared_hold


@contextmanager
def _both_holds() -> Iterator[None]:
    with _shared_hold, _thread.hold:
        yield


def _allowed_threads() -> int:
    if _thread.is_worker:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    settings = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    limits = [int(setting) for setting in settings if setting.isdigit()]
    limits += [count for _, count in _shared_hold.saved + _thread.hold.saved]
    return max(1, min([cores or 1, *limits]))


def may_use_threads() -> bool:
    with serial_blas():
        return _allowed_threads() > 1


@contextmanager
def as_worker() -> Iterator[None]:
    """For a task of someone else's scheduler, which has shared out the cores already."""
    before = _thread.is_worker
    _thread.is_worker = True
    try:
        with serial_blas(), np.errstate(all="ignore"):
            yield
    finally:
        _thread.is_worker = before


def _start_worker() -> None:
    _thread.is_worker = True
    _thread.hold.__enter__()  # It ends with the thread.
    np.seterr(all="ignore")  # Callers check their results for NaN and overflow.


def in_order(
    work: Callable[[Task], Result], tasks: Sequence[Task], task_bytes: int = 1
) -> Iterator[Result]:
    """Yield `work(task)` in the tasks' order, so that no sum depends on the number of threads."""
    if len(tasks) == 1:
        yield work(tasks[0])
        return
    with serial_blas():
        workers = min(_allowed_threads(), len(tasks), max(2, _SCRATCH_BYTES // task_bytes))
        if workers <= 1:
            yield from map(work, tasks)
            return
        yield from overlapped(work, tasks, workers, _start_worker)


def overlapped(
    work: Callable[[Task], Result],
    tasks: Iterable[Task],
    workers: int,
    start: Callable[[], None] | None = None,
) -> Iterator[Result]:
    """`map`, with a few tasks under way ahead of the one that is yielded."""
    pool = _idle_pools.pop((workers, start), None) or ThreadPoolExecutor(workers, "basisfit", start)
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])
        if _idle_pools.setdefault((workers, start), pool) is not pool:
            pool.shutdown()


def spans(count: int, most: int) -> list[slice]:
    """Cut `count` rows into slices of nearly equal length, none longer than `most`."""
    parts = -(-count // max(most, 1))
    if parts > 2:  # So that two or four threads finish together.
        parts = min(-(-parts // 4) * 4, count)
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


def cache_spans(count: int, width: int, least: int = 256) -> list[slice]:
    """`spans` that stay in the cache, where each row takes `width` numbers."""
    return spans(count, max(CACHE_ENTRIES // width, least))


def spans_within(span: slice, most: int) -> list[slice]:
    parts = spans(span.stop - span.start, most)
    return [slice(span.start + part.start, span.start + part.stop) for part in parts]


def matmul(left: Array, right: Array) -> Array:
    """left @ right, with the work shared among threads where there is enough of it."""
    rows, inner = left.shape
    columns = right.shape[1]
    if rows * inner * columns < _THREADED_PRODUCT:
        return left @ right
    result = np.empty((rows, columns))

    def work(span: slice) -> None:
        if rows > columns:
            np.matmul(left[span], right, out=result[span])
        else:
            np.matmul(left, right[:, span], out=result[:, span])

    deque(in_order(work, spans(max(rows, columns), -(-max(rows, columns) // 4))), maxlen=0)
    return result
