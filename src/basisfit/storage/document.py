"""The outer file: its format, version and checksum, and how arrays are spelled."""

import hashlib
import json
import math
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.io.outputs import whole_file
from basisfit.storage.migrations import MIGRATIONS

VERSION = 2
MAX_BYTES = 4 << 30

Json = Any


def _canonical(content: Json) -> bytes:
    return json.dumps(content, allow_nan=False, sort_keys=True, separators=(",", ":")).encode()


def write(path: Any, kind: str, content: Json, inputs: Iterable[str] = ()) -> None:
    body = _canonical(content)
    head = {
        "format": "basisfit",
        "version": VERSION,
        "kind": kind,
        "sha256": hashlib.sha256(body).hexdigest(),
    }
    with whole_file(path, inputs) as file:
        file.write(json.dumps(head).encode()[:-1] + b',\n"content": ' + body + b"}\n")


def read(path: Any) -> tuple[str, Json]:
    """The kind and the content."""
    if not isinstance(path, str | os.PathLike):
        raise BasisfitError(f"The path is {path!r}; give a file's name.")
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise BasisfitError(
                f"{path} is larger than {MAX_BYTES >> 30} GB, the limit for a model."
            )
        with open(path, "rb") as file:
            start = file.read(256)
            if not start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
                raise BasisfitError(
                    f"{path} is not a basisfit model. Give a file that save or --save wrote."
                )
            document = json.loads(start + file.read())
    except OSError as error:
        raise BasisfitError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except BasisfitError:
        raise
    except (ValueError, RecursionError):
        raise damaged(path, "it is cut short, or is not valid JSON") from None
    if (
        document.get("format") != "basisfit"
        or type(version := document.get("version")) is not int
        or version < 1
    ):
        raise BasisfitError(
            f"{path} is not a basisfit model. Give a file that save or --save wrote."
        )
    if version > VERSION:
        raise BasisfitError(
            f"{path} has format {version}, and this release reads up to {VERSION}. Upgrade basisfit."
        )
    try:
        intact = hashlib.sha256(_canonical(document["content"])).hexdigest() == document["sha256"]
    except (KeyError, ValueError, RecursionError):
        intact = False
    if not intact:
        raise damaged(path, "it was changed after it was saved")
    kind = str(document.get("kind"))
    content = document["content"]
    try:
        for earlier in range(version, VERSION):
            content = MIGRATIONS[earlier](kind, content)
    except (TypeError, ValueError, LookupError, AttributeError):
        raise damaged(path, f"its content does not follow format {version}") from None
    return kind, content


def damaged(path: Any, cause: str) -> BasisfitError:
    return BasisfitError(
        f"{path} is damaged: {cause}. Use a copy, or fit and save the model again."
    )


def packed(value: Any) -> Json:
    """A number, an array or a sparse array. JSON has no NaN or infinity, so those become text."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if hasattr(value, "nnz"):
        entries = value.tocoo()
        places = {"rows": entries.row.tolist(), "columns": entries.col.tolist()}
        return {"shape": list(value.shape), **places, "values": packed(entries.data)["values"]}
    # The order in memory decides how BLAS rounds, and predictions are to be identical.
    order = "F" if value.flags.f_contiguous and not value.flags.c_contiguous else "C"
    values = value.ravel(order).tolist()
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        values = list(map(packed, values))
    return {"shape": list(value.shape), "order": order, "values": values}


def unpacked(item: Json, *shapes: tuple[int | None, ...], dtype: type = float) -> Any:
    """The value, which must have one of the shapes. None in a shape stands for any length."""
    if not isinstance(item, dict):
        value: Any = item if type(item) is int else float(item)
    elif "rows" in item:
        from scipy.sparse import csr_array

        if max(item["shape"]) > 1_000_000:
            raise ValueError("a matrix is too large")
        value = csr_array(
            (np.array(item["values"], float), (item["rows"], item["columns"])), tuple(item["shape"])
        )
    else:
        value = np.array(item["values"], dtype).reshape(item["shape"], order=item["order"])
    found = np.shape(value)
    if not any(
        len(s) == len(found) and all(n in (None, m) for n, m in zip(s, found, strict=True))
        for s in shapes
    ):
        raise ValueError(f"an array has the shape {found}")
    return value


def optional(item: Json, *shapes: tuple[int | None, ...]) -> Any:
    return None if item is None else unpacked(item, *shapes)


def texts(item: Json) -> tuple[str, ...]:
    if not isinstance(item, list) or not all(isinstance(each, str) for each in item):
        raise ValueError("names are not text")
    return tuple(item)
