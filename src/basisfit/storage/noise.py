"""What a fit found about its noise as JSON, and back. A file can name only a defined part."""

from dataclasses import fields
from typing import Any

import numpy as np

from basisfit.bases.base import Basis
from basisfit.io.rows import Labels
from basisfit.solve.methods import METHODS
from basisfit.solve.noise import Noise, NoisePart
from basisfit.solve.solution import Solution
from basisfit.storage import parts, solutions
from basisfit.storage.document import Json, packed, unpacked


def noise_json(value: Any) -> Json:
    if isinstance(value, Noise | NoisePart):
        content = {each.name: noise_json(getattr(value, each.name)) for each in fields(value)}  # type: ignore[arg-type]
        return {"part": type(value).__name__, "fields": content}
    if isinstance(value, tuple):
        return list(map(noise_json, value))
    if isinstance(value, Basis):
        return {"basis": parts.basis_json(value)}
    if isinstance(value, Solution):
        return solutions.solved_json(value)
    if isinstance(value, np.ndarray | float):
        return {"numbers": packed(float(value) if isinstance(value, float) else value)}
    return value.item() if isinstance(value, np.generic) else value


def noise_from(item: Json) -> Any:
    if isinstance(item, list):
        return tuple(map(noise_from, item))
    if not isinstance(item, dict):
        return item
    if "part" in item:
        kind = Noise if item["part"] == "Noise" else _part_named(item["part"])
        return kind(**{name: noise_from(value) for name, value in item["fields"].items()})
    if "numbers" in item:
        return unpacked(item["numbers"], (), (None,), (None, None))
    if "solution" in item:
        model = parts.model_from(item["model"])
        return solutions.solved_from(item, model, Labels(model.inputs, ("noise",)))
    return parts.basis_from(item["basis"])


def _part_named(name: str) -> type[NoisePart]:
    if name not in NoisePart.kinds:
        for method in METHODS:  # Each defines its own parts.
            method.load()
    return NoisePart.kinds[name]
