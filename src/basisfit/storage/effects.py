"""The levels of a formula's effects as JSON, and back."""

from typing import TYPE_CHECKING

import numpy as np

from basisfit.io.options import ReadOptions
from basisfit.solve.effects.found import Effects
from basisfit.solve.solution import Solution
from basisfit.storage.document import Json, texts

if TYPE_CHECKING:
    from basisfit.formula.slots import EffectLevels


def levels_json(levels: "EffectLevels") -> Json:
    return {
        "factors": levels.factors,
        "random": levels.random,
        # Lists, since the order of an object's keys need not last.
        "columns": [
            {"name": name, "labels": labels, **levels.matchings[name]._asdict()}
            for name, labels in levels.labels.items()
        ],
        "combinations": [[factor, keys.tolist()] for factor, keys in levels.combinations.items()],
    }


def levels_from(item: Json, options: ReadOptions) -> "EffectLevels":
    from basisfit.formula.slots import EffectLevels
    from basisfit.io.levels.labels import Matching

    columns = {str(each["name"]): each for each in item["columns"]}
    return EffectLevels(
        factors=tuple(map(texts, item["factors"])),
        random=bool(item["random"]),
        labels={name: texts(each["labels"]) for name, each in columns.items()},
        matchings={
            name: Matching(bool(each["numeric"]), bool(each["loose"]), texts(each["dropped"]))
            for name, each in columns.items()
        },
        options=options,
        combinations={texts(key): np.array(keys, np.int64) for key, keys in item["combinations"]},
    )


def check_effects(solution: Solution, levels: "EffectLevels | None") -> None:
    """Compiled code indexes the loadings by the reader's slots, so the two must agree."""
    effects = solution.effects
    if effects is None and levels is None:
        return
    if not isinstance(effects, Effects) or levels is None or effects.terms != levels.terms:
        raise ValueError("its effects disagree with its levels")
    size = sum(effects.sizes)
    arrays = [
        effects.counts,
        effects.diagonal,
        effects.root,
        *(s for s in effects.sets if s is not None),
    ]
    if effects.loadings.shape != (size, sum(solution.working.shape)) or {*map(len, arrays)} != {
        size
    }:
        raise ValueError("its effects have the wrong shape")
