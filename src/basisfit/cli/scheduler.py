"""`--scheduler`: a Dask cluster for the length of one command."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from basisfit.errors import BasisfitError, missing_extra

_CONNECT_SECONDS = 10
_LOCAL: dict[str, Any] = {
    "host": "127.0.0.1",
    "threads_per_worker": 1,
    "silence_logs": logging.CRITICAL,
    # Without a dashboard, the scheduler would still serve HTTP on every interface.
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


@contextmanager
def cluster_at(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        raise BasisfitError(missing_extra("--scheduler", "dask")) from None
    with ExitStack() as running:
        cluster = running.enter_context(LocalCluster(**_LOCAL)) if address == "local" else address
        try:
            running.enter_context(Client(cluster, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise BasisfitError(
                f"No Dask scheduler answers at {address!r}: {error}. Check the address."
            ) from None
        yield
