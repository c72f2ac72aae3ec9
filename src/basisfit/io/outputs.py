"""Writing a file whole or not at all, and never over an input."""

import os
import secrets
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from basisfit.errors import BasisfitError
from basisfit.io.options import FilePath

_STOPS = [stop for stop in signal.Signals if stop.name in ("SIGTERM", "SIGHUP")]


class Stopped(SystemExit):
    """A request to end the process, with the status that a shell gives for its signal."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.name = signal.Signals(number).name


@contextmanager
def unwinding_when_stopped() -> Iterator[None]:
    """SIGTERM and SIGHUP raise `Stopped`, so that temporary files are removed on the way out.

    A signal that the program handles or ignores is left alone.
    """
    in_main = threading.current_thread() is threading.main_thread()
    taken = [stop for stop in _STOPS if in_main and signal.getsignal(stop) is signal.SIG_DFL]
    received: list[int] = []

    def on_signal(number: int, _frame: object) -> None:
        received.append(number)
        raise Stopped(number)

    for stop in taken:
        signal.signal(stop, on_signal)
    try:
        yield
    finally:
        for stop in taken:
            signal.signal(stop, signal.SIG_DFL)
        if received:  # A library may have swallowed it, or turned it into an error of its own.
            raise Stopped(received[0])


def check_output(path: FilePath, inputs: Iterable[FilePath]) -> None:
    if not isinstance(path, str | os.PathLike) or path == "-":
        raise BasisfitError(f"The path is {path!r}; give a file's name.")
    for other in inputs:
        linked = os.path.exists(path) and os.path.exists(other) and os.path.samefile(path, other)
        if linked or os.path.realpath(path) == os.path.realpath(other):
            raise BasisfitError(
                f"Writing {os.fspath(path)} would overwrite a file that this job uses. Give another name."
            )
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(os.path.realpath(path))):
        raise BasisfitError(
            f"Cannot write {os.fspath(path)}: give a file's name in a folder that exists."
        )


@contextmanager
def whole_output(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Passes nothing on until all is written."""
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, stream)
        stream.flush()


@contextmanager
def whole_file(path: FilePath, inputs: Iterable[FilePath] = ()) -> Iterator[IO[bytes]]:
    """An earlier file at the path stays until the new one is complete."""
    check_output(path, inputs)
    with unwinding_when_stopped(), _replacing(path) as file:
        yield file


@contextmanager
def _replacing(path: FilePath) -> Iterator[IO[bytes]]:
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".basisfit-{secrets.token_hex(6)}.tmp")
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # A pipe or a device cannot be replaced.
            with open(path, "wb") as device, whole_output(device) as file:
                yield file
            return
        with open(draft, "xb") as file:
            if os.path.exists(target):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise BasisfitError(f"Cannot write {os.fspath(path)}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            os.unlink(draft)
