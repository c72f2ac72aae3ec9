"""Dask collections as tasks, a block of rows each, which are reduced where they live."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np

from basisfit.io.rows import Part, merge_pairwise
from basisfit.numerics.threads import as_worker

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    from dask.delayed import Delayed

_FAN_IN = 8
# How Dask names the store of a shuffle on disk, its writes, and the tasks that feed any shuffle.
_DISK_STORE = "zpartd-"
_DISK_WRITE = "shuffle-partition-"
_FEEDS = (_DISK_WRITE, "shuffle-transfer-", "hash-join-transfer-", "group-")


def fold_parts(tasks: Sequence[tuple[Any, ...]], merge: Callable[[Part, Part], Part]) -> Part:
    """Run each (function, *arguments) through the user's own scheduler, and merge them as a tree."""
    from dask import delayed

    results = [delayed(on_worker)(*task) for task in tasks]
    while len(results) > 1:
        batches = (results[start : start + _FAN_IN] for start in range(0, len(results), _FAN_IN))
        results = [delayed(on_worker)(partial(_merged, merge), *batch) for batch in batches]
    return results[0].compute()


def on_worker(function: Callable[..., Part], *arguments: object) -> Part:
    with as_worker():
        return function(*arguments)


def _merged(merge: Callable[[Part, Part], Part], *parts: Part) -> Part:
    return merge_pairwise(parts, merge)


def in_partition(index: int, row: int) -> str:
    return f"row {row} of partition {index} (counting from 0)"


def is_frame(collection: object) -> bool:
    """A data frame or a series, as against an array."""
    return hasattr(type(collection), "divisions")


def is_shuffled(frame: "dd.DataFrame | dd.Series") -> bool:
    """Whether its rows are dealt out anew, as by set_index, sort_values, shuffle or merge."""
    steps = (type(step).__name__ for step in frame.expr.lower_completely().walk())
    return any("Shuffle" in step or "HashJoin" in step for step in steps)


def blocks_of(collections: Mapping[str, Any]) -> dict[str, list["Delayed"]]:
    """Each one's blocks of rows, in an order that is the same for all of them and on every pass."""
    from dask.base import collections_to_expr

    frames = {name: each for name, each in collections.items() if is_frame(each)}
    arrays = {name: each for name, each in collections.items() if name not in frames}
    blocks = {name: _of_array(each, alone=len(collections) == 1) for name, each in arrays.items()}
    if frames:
        # Optimised apart, each would read, cut and shuffle its own columns in its own way.
        plan = collections_to_expr(list(frames.values())).optimize()
        keys = plan.__dask_keys__() if len(frames) > 1 else [plan.__dask_keys__()]
        blocks |= zip(frames, _in_fixed_order(plan.__dask_graph__(), keys), strict=True)
    return blocks


def shuffle_inputs(block: "Delayed") -> int:
    """How many partitions feed the shuffles in this block's graph."""
    return sum(_is_named(key, _FEEDS) for key in block.dask)


def _of_array(array: "da.Array", *, alone: bool) -> list["Delayed"]:
    """An array made from a shuffled frame has that shuffle in its graph, to be put in order too."""
    array = array.rechunk({1: -1}) if array.ndim > 1 else array
    layers = (layer for layer in array.dask.layers.values() if layer.is_materialized())
    if alone or not any(_is_named(key, _FEEDS) for layer in layers for key in layer):
        return list(array.to_delayed().ravel())
    return _in_fixed_order(array.dask, [array.__dask_keys__()])[0]


def _in_fixed_order(graph: Mapping[Any, Any], keys: list[list[Any]]) -> list[list["Delayed"]]:
    """A shuffle on disk leaves rows in the order that its writes finish, so they take turns.

    Dask's other shuffles keep the order of their input.
    """
    from dask.core import flatten
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph

    tasks = dict(graph)
    previous: dict[str, Any] = {}
    for key in sorted(key for key in tasks if _is_named(key, _DISK_WRITE)):
        if key[0] in previous:
            tasks[key] = (_after, previous[key[0]], tasks[key])
        previous[key[0]] = key
    renamed = _rename_shuffled(tasks) if previous else {}
    layer = f"blocks-{uuid4().hex}"
    whole = HighLevelGraph.from_collections(layer, tasks)
    return [[Delayed(renamed.get(k, k), whole, layer=layer) for k in flatten(own)] for own in keys]


def _rename_shuffled(tasks: dict[Any, Any]) -> dict[Any, Any]:
    """New keys from each shuffle onwards, so that Dask cannot swap in the unordered tasks."""
    from dask._task_spec import convert_legacy_graph
    from dask.core import reverse_dict

    nodes = convert_legacy_graph(tasks)
    dependents = reverse_dict({key: node.dependencies for key, node in nodes.items()})
    waiting = [key for key in nodes if _is_named(key, _DISK_STORE)]
    renamed: dict[Any, Any] = {}
    while waiting:
        if (key := waiting.pop()) not in renamed:
            is_part = isinstance(key, tuple)
            renamed[key] = (f"{key[0]}-ordered", *key[1:]) if is_part else f"{key}-ordered"
            waiting += dependents[key]
    for key, new in renamed.items():
        del tasks[key]
        tasks[new] = nodes[key].substitute(renamed, key=new)
    return renamed


def _is_named(key: object, starts: str | tuple[str, ...]) -> bool:
    return isinstance(key, tuple) and str(key[0]).startswith(starts)


def _after(_earlier: object, result: Part) -> Part:
    """Makes one task wait for another."""
    return result


def on_index(
    work: Callable[..., list[Any]], arguments: Sequence[Any], outputs: int, targets: Sequence[str]
) -> list[Any]:
    """Lazy results on the first argument's index: series for one target, and frames for several.

    `work` takes a partition's number, the count of partitions, and its part of each argument.
    """
    import pandas as pd

    def results(*parts: Any, partition_info: Any = None) -> Any:
        arrays = on_worker(work, (partition_info or {}).get("number", 0), 1, *parts)
        return pd.DataFrame(np.column_stack(arrays), index=parts[0].index)

    first, *rest = arguments
    width = len(targets)
    meta = pd.DataFrame(np.empty((0, outputs * width)), index=first._meta.index)
    both = first.map_partitions(results, *rest, meta=meta)
    if width == 1:
        return [both[j].rename(targets[0]) for j in range(outputs)]
    names = [dict(enumerate(targets, start=j * width)) for j in range(outputs)]
    return [both[list(each)].rename(columns=each) for each in names]
