"""Polars's threads do not survive a fork, and a query in the child waits for them for ever."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from basisfit.errors import BasisfitError

_THREAD_NAMES = "polars-[0-9]|async-executor|tokio-"  # Importing Polars starts none of these.


def _has_polars_threads(process: int) -> bool:
    """Only Linux lists them. Elsewhere, they are taken to run once Polars is imported."""
    if "polars" not in sys.modules:
        return False
    if not (tasks := Path(f"/proc/{process}/task")).is_dir():
        return True
    for task in tasks.iterdir():
        with suppress(OSError):  # The thread has just ended.
            if re.match(_THREAD_NAMES, (task / "comm").read_text(errors="replace")):
                return True
    return False


def _forked_before_import() -> bool:
    """For a worker that imports basisfit itself, too late for the hooks below."""
    processes = sys.modules.get("multiprocessing")
    return (
        processes is not None
        and processes.parent_process() is not None
        and processes.get_start_method(allow_none=True) == "fork"
        and _has_polars_threads(os.getppid())
        and not _has_polars_threads(os.getpid())
    )


_stuck = _stuck_in_child = _forked_before_import()


def _before_fork() -> None:
    global _stuck_in_child
    _stuck_in_child = _stuck or _has_polars_threads(os.getpid())


def _in_child() -> None:
    global _stuck
    _stuck = _stuck_in_child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def polars_is_stuck() -> bool:
    """Then a series can still be made, cast and converted, but no expression can run."""
    return _stuck


def stuck_error(work: str) -> BasisfitError:
    return BasisfitError(
        f"{work} needs Polars, which cannot run in a process that was forked after using it. "
        'Start the workers with multiprocessing.get_context("spawn").'
    )


def need_polars(work: str) -> None:
    if _stuck:
        raise stuck_error(work)
