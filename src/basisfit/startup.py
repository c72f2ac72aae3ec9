"""Loading NumPy, SciPy and this package makes many objects and no garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """Searching those objects again and again would take a tenth of a small command's time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # This makes them old, which spares their first search too.
            gc.freeze()
            gc.unfreeze()
        if was_on:
            gc.enable()
