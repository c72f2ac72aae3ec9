"""Bases, readers and summaries as JSON, and back. Models and accumulators both hold these."""

from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from basisfit.bases.basis import Basis, unsaveable
from basisfit.bases.registry import saved_class, saved_name
from basisfit.io.array_reader import ArrayReader
from basisfit.io.options import ReadOptions
from basisfit.io.rows import Labels, Tally
from basisfit.model.design import Design
from basisfit.model.model import Model, model_of
from basisfit.model.nodes import Nodes
from basisfit.storage.document import Json, packed, texts, unpacked
from basisfit.storage.effects import levels_from, levels_json
from basisfit.summary.summary import Reduced, Summary

_KIND_ARGUMENT = "kind="  # Stands for an argument named "kind", as that key names the class.


def basis_json(basis: Basis) -> Json:
    def plain(value: object) -> Json:
        if isinstance(value, Basis):
            return basis_json(value)
        if isinstance(value, tuple):
            return list(map(plain, value))
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, str | int | None) or (isinstance(value, float) and isfinite(value)):
            return value
        raise unsaveable(basis)

    arguments = {name: plain(value) for name, value in basis.saved_arguments().items()}
    if "kind" in arguments:
        arguments[_KIND_ARGUMENT] = arguments["kind"]
    return arguments | {"kind": saved_name(type(basis))}


def basis_from(item: Json) -> Any:
    """A basis, or one of a basis's arguments."""
    if isinstance(item, list):
        return tuple(map(basis_from, item))
    if not isinstance(item, dict):
        return item
    arguments = {name: basis_from(value) for name, value in item.items() if name != "kind"}
    if _KIND_ARGUMENT in arguments:
        arguments["kind"] = arguments.pop(_KIND_ARGUMENT)
    return saved_class(item["kind"])(**arguments)


def reader_json(reader: Any) -> Json:
    labels = reader.labels._asdict()
    if isinstance(reader, ArrayReader):
        return {
            "labels": labels,
            "scope": reader.scope,
            "named": reader.named,
            "single_target": reader.single_target,
        }
    return {
        "labels": labels,
        **{
            name: getattr(reader, name)
            for name in ("formula", "inputs", "targets", "origin", "weights", "side", "series")
        },
        "columns": {
            name: {"name": kind.name, "date_format": kind.date_format, "zoned": kind.zoned}
            for name, kind in reader.kinds.items()
        },
        "levels": {
            name: {"labels": levels.labels, **levels.matching._asdict()}
            for name, levels in reader.levels.items()
        },
        "keys": [matching._asdict() for matching in reader.keys],
        "na": reader.options.na,
        "date_format": reader.options.date_format,
        "keep": reader.options.keep,
        "weighs_new_rows": reader.weighs_new_rows,
        "offset": reader.offset,
        "effects": reader.effects and levels_json(reader.effects),
    }


def reader_from(item: Json) -> Any:
    given = item["labels"]
    flags = bool(given["weights_are_std"]), bool(given["refuse_missing"])
    labels = Labels(texts(given["inputs"]), texts(given["targets"]), *flags)
    if "formula" not in item:
        scope = texts(item["scope"])
        if scope == labels.inputs:  # The same object, or rows would be read column by column.
            scope = labels.inputs
        return ArrayReader(scope, bool(item["named"]), labels, bool(item["single_target"]))
    from basisfit.formula.reader import FormulaReader
    from basisfit.formula.rules import Levels
    from basisfit.io.columns import Kind
    from basisfit.io.levels.labels import Matching

    def matching(each: Json) -> Matching:
        return Matching(bool(each["numeric"]), bool(each["loose"]), texts(each["dropped"]))

    reader = FormulaReader(
        texts([item["formula"]])[0],
        labels,
        texts(item["inputs"]),
        texts(item["targets"]),
        {name: Kind(**kind) for name, kind in item["columns"].items()},
        {
            name: Levels(texts(each["labels"]), matching(each))
            for name, each in item["levels"].items()
        },
        item["origin"],
        item["weights"],
        ReadOptions(item["na"], item["date_format"], keep=item["keep"]),
        keys=tuple(map(matching, item["keys"])),
        side=dict(zip(item["side"], texts([*item["side"].values()]), strict=True)),
        series=item["series"],
        weighs_new_rows=bool(item["weighs_new_rows"]),
        offset=texts([item["offset"]])[0] if item.get("offset") else None,
    )
    if item.get("effects"):
        reader = replace(reader, effects=levels_from(item["effects"], reader.options))
    reader.check()
    return reader


def model_json(model: Model) -> Json:
    return {"basis": basis_json(model.basis), "scope": model.scope, "intercept": model.intercept}


def model_from(item: Json) -> Model:
    return model_of(basis_from(item["basis"]), texts(item["scope"]), bool(item["intercept"]))


def summary_json(summary: Summary) -> Json:
    return {
        "centres": packed(summary.design.centres),
        "nodes": {
            str(variable): nodes._asdict() for variable, nodes in summary.design.nodes.items()
        },
        "factor": packed(summary.reduced.factor),
        "targets": packed(summary.reduced.targets),
        "leftover": packed(summary.reduced.residual_ss),
        "offset": packed(summary.offset),
        "tally": summary.tally._asdict(),
        "ranges": packed(summary.ranges()),
    }


def tally_from(item: Json) -> Tally:
    return Tally(
        int(item["n"]), int(item["dropped"]), float(item["weight"]), float(item["log_weight"])
    )


def summary_from(item: Json, model: Model, labels: Labels) -> Summary:
    count = len(labels.targets)
    tally = tally_from(item["tally"])
    nodes = {}
    if labels.inputs != model.inputs or not (count and 0 < tally.n < 2**62 and tally.weight > 0):
        raise ValueError("its parts disagree")
    for variable, degree in model.layout.curved.items():
        lists = [list(map(float, item["nodes"][str(variable)][name])) for name in Nodes._fields]
        if list(map(len, lists)) != [degree + 1, degree + 1, degree]:
            raise ValueError("a polynomial has the wrong number of nodes")
        nodes[variable] = Nodes(*lists)
    design = Design(model, unpacked(item["centres"], (sum(model.piece_widths),)), nodes)
    factor = unpacked(item["factor"], (None, model.width))
    reduced = Reduced(
        factor,
        unpacked(item["targets"], (len(factor), count)),
        unpacked(item["leftover"], (count,)),
    )
    ranges = unpacked(item["ranges"], (2, len(model.inputs)))
    return Summary(design, reduced, unpacked(item["offset"], (count,)), tally, None, ranges)
