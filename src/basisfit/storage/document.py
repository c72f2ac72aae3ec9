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
from basisfit.numerics import Array
from basisfit.storage.matrices import blocks_of, fill_from
from basisfit.storage.migrations import MIGRATIONS

VERSION = 2
MAX_BYTES = 4 << 30
_MOST_ENTRIES = MAX_BYTES // 8
_MOST_STRETCH = 64  # The length of a packed matrix, over a side that the model fixes.
_MOST_LOOSE_ENTRIES = 1 << 22  # Where it fixes none.
_MOST_SPARSE_SIDE = 1_000_000
_BINARY_FROM_ENTRIES = 2000  # Smaller matrices stay readable.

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
        for part in (json.dumps(head).encode()[:-1], b',\n"content": ', body, b"}\n"):
            file.write(part)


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


def packed(value: Any, like: Array | None = None) -> Json:
    """A number, an array or a sparse array. JSON has no NaN or infinity, so those become text.

    A large matrix leaves out the rows that it shares with one that it is `like`.
    """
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
    if value.ndim == 2 and value.size >= _BINARY_FROM_ENTRIES and value.dtype == np.float64:
        item = {"shape": list(value.shape), "order": order}
        if like is not None and like.shape == value.shape:
            changed = np.flatnonzero((value != like).any(axis=1))
            if 2 * len(changed) < len(value):
                return item | {"changed": changed.tolist(), "to": packed(value[changed])}
        return item | {"blocks": blocks_of(value)}
    values = value.ravel(order).tolist()
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        values = list(map(packed, values))
    return {"shape": list(value.shape), "order": order, "values": values}


def unpacked(
    item: Json,
    *shapes: tuple[int | None, ...],
    dtype: type = float,
    like: Array | None = None,
    side: int = 0,
) -> Any:
    """The value, which must have one of the shapes. None in a shape stands for any length.

    A few bytes can describe a huge packed matrix, so its length is held in proportion to `side`,
    which is by default the longest that is given.
    """
    found = tuple(item["shape"]) if isinstance(item, dict) else ()
    if min(found, default=0) < 0 or not any(
        len(s) == len(found) and all(n in (None, m) for n, m in zip(s, found, strict=True))
        for s in shapes
    ):
        raise ValueError(f"an array has the shape {found}")
    if not isinstance(item, dict):
        return item if type(item) is int else float(item)
    if "rows" in item:
        from scipy.sparse import csr_array

        if max(found) > _MOST_SPARSE_SIDE:
            raise ValueError("a matrix is too large")
        return csr_array((np.array(item["values"], float), (item["rows"], item["columns"])), found)
    if "values" in item:
        return np.array(item["values"], dtype).reshape(found, order=item["order"])
    side = side or max(length or 0 for shape in shapes for length in shape)
    in_proportion = (
        max(found) <= _MOST_STRETCH * side if side else math.prod(found) <= _MOST_LOOSE_ENTRIES
    )
    if dtype is not float or not in_proportion or math.prod(found) > _MOST_ENTRIES:
        raise ValueError("a matrix is too large")
    matrix = np.zeros(found, order=item["order"])
    if "blocks" in item:
        fill_from(matrix, item["blocks"])
    elif like is None or like.shape != found or len(item["changed"]) > len(like):
        raise ValueError("its parts disagree")
    else:
        matrix[:] = like
        matrix[item["changed"]] = unpacked(item["to"], (len(item["changed"]), found[1]))
    return matrix


def optional(item: Json, *shapes: tuple[int | None, ...]) -> Any:
    return None if item is None else unpacked(item, *shapes)


def texts(item: Json) -> tuple[str, ...]:
    if not isinstance(item, list) or not all(isinstance(each, str) for each in item):
        raise ValueError("names are not text")
    return tuple(item)
