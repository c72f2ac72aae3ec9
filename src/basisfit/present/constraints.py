"""What a fit is held to, and which of it binds, in words."""

import numpy as np

from basisfit.bases.shapes import shapes_of
from basisfit.solve.constraints.curves import shape_text, shaped_curves
from basisfit.solve.constraints.region import bound_text
from basisfit.solve.solution import Solution

_MOST_LISTED = 8


def constraint_facts(solution: Solution, k: int) -> list[str]:
    held = solution.constraints
    if held is None:
        return []
    model = solution.model
    fixed = [f"through {text}" for text in held.point_texts]
    asked = [
        shape_text(name, model.inputs[curve.input])
        for curve in shaped_curves(model)
        for name in shapes_of(curve.basis)
    ]
    for name, low, high in zip(model.names, *held.bounds.tolist(), strict=True):
        if low == high:
            fixed.append(bound_text(name, "=", low))
        else:
            ends = {">=": low, "<=": high}.items()
            asked += [bound_text(name, sign, end) for sign, end in ends if np.isfinite(end)]
    idle = [text for text in dict.fromkeys(asked) if text not in held.binding[k]]
    groups = {
        "Fixed": fixed,
        "Constraints that bind": held.binding[k],
        "Constraints that do not bind": idle,
    }
    return [f"{title}: {_joined(list(texts))}" for title, texts in groups.items() if texts]


def _joined(texts: list[str]) -> str:
    rest = len(texts) - _MOST_LISTED
    return "; ".join(texts[:_MOST_LISTED] + [f"and {rest:,} more"] * (rest > 0))
