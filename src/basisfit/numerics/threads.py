"""Threads that each run single-threaded BLAS, within the limits that the user has set.

Workers live for one call only, so a forked child inherits no pool.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS before the libraries are listed.
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

_SCRATCH_BYTES = 96 << 20


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _BlasHold:
    """BLAS settings are process-wide: the first caller in changes them, the last out restores."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.saved: list[int] = []

    def acquire(self) -> None:
        with self.lock:
            if not self.holders:
                self.saved = [library.get_num_threads() for library in _blas_libraries()]
                self._apply([1] * len(self.saved))
            self.holders += 1

    def release(self) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self._apply(self.saved)

    def reset_in_child(self) -> None:
        """The threads that held it do not exist after a fork."""
        if self.holders:
            self._apply(self.saved)
        self.lock, self.holders = threading.Lock(), 0

    @staticmethod
    def _apply(counts: list[int]) -> None:
        for library, count in zip(_blas_libraries(), counts, strict=True):
            library.set_num_threads(count)


_hold = _BlasHold()
_local = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.reset_in_child)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Run BLAS on one thread, which also makes its rounding repeatable."""
    _hold.acquire()
    try:
        yield
    finally:
        _hold.release()


def _allowed_threads() -> int:
    if getattr(_local, "is_worker", False):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    settings = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"))
    limits = [int(setting) for setting in settings if setting.isdigit()]
    return max(1, min([cores or 1, *_hold.saved, *limits]))


def _start_worker() -> None:
    _local.is_worker = True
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
        pool = ThreadPoolExecutor(workers, "basisfit", _start_worker)
        pending: deque[Future[Result]] = deque()
        try:
            for task in tasks:
                pending.append(pool.submit(work, task))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def spans(count: int, most: int) -> list[slice]:
    """Cut `count` rows into slices of nearly equal length, none longer than `most`."""
    parts = -(-count // max(most, 1))
    if parts > 2:  # So that two or four threads finish together.
        parts = min(-(-parts // 4) * 4, count)
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]
