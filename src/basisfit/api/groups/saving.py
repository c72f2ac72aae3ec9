"""A file of groups holds the stack, and the fits that needed the rows again."""

from dataclasses import asdict
from typing import Any

import numpy as np

from basisfit.api.groups.solver import GroupSolver
from basisfit.inference.groups.weights import GroupWeights
from basisfit.io.reader import PathLike
from basisfit.model.choices import Lasso, Prior
from basisfit.model.specification import ModelOptions, specify
from basisfit.solve.choice.sizes import largest_model
from basisfit.storage import document, fits, parts
from basisfit.storage.noise import noise_from, noise_json
from basisfit.summary.stack import ARRAYS, Stack

_SAVED_OPTIONS = ("intercept", "penalty", "penalize_intercept", "criterion", "through", "bounds")


def save_solver(solver: GroupSolver, path: PathLike) -> None:
    options = {name: getattr(solver.spec, name) for name in _SAVED_OPTIONS}
    if isinstance(solver.spec.penalty, Lasso):
        options["penalty"] = asdict(solver.spec.penalty)
    prior = solver.spec.prior
    options["prior"] = prior and {k: document.packed(v) for k, v in asdict(prior).items()}
    content = {
        "basis": parts.basis_json(solver.spec.basis),
        "reader": parts.reader_json(solver.reader),
        "options": options,
        "by": solver.index.by,
        "noise_was_checked": solver.noise_was_checked,
        "keys": solver.stack.keys,
        "ungrouped": solver.stack.ungrouped,
        **{name: document.packed(getattr(solver.stack, name)) for name in ARRAYS},
        "weights": {
            "mean_variances": document.packed(solver.weights.mean_variances),
            "functions": {str(g): noise_json(f) for g, f in solver.weights.functions.items()},
        },
        "fits": {
            str(group): each
            if isinstance(each, str)
            else fits.fit_json(solver.weights.given_to(group, each))
            for group, each in solver.from_rows.items()
        },
    }
    document.write(path, "groups", content, solver.reader.paths)


def solver_from(content: document.Json) -> GroupSolver:
    reader = parts.reader_from(content["reader"])
    basis = parts.basis_from(content["basis"])
    given = content["options"]
    if isinstance(given["penalty"], dict):
        given["penalty"] = Lasso(**given["penalty"])
    prior = given["prior"] and Prior(
        **{name: document.optional(value, ()) for name, value in given["prior"].items()}
    )
    spec = specify(basis, given | {"prior": prior}, ModelOptions)[0]
    by = document.texts(content["by"])
    model = largest_model(basis, reader.labels.inputs, spec.intercept)
    keys: list[Any] = [
        document.texts(key) if len(by) > 1 else document.texts([key])[0] for key in content["keys"]
    ]
    targets = len(reader.labels.targets)
    size = model.width + targets
    shapes = ((None, size), (sum(model.piece_widths) + targets,), (4,), (2, len(model.inputs)))
    arrays = {
        name: document.unpacked(content[name], (len(keys), *shape))
        for name, shape in zip(ARRAYS, shapes, strict=True)
    }
    # Format 1 has a whole triangle of the targets' residuals.
    leading, rest = np.split(arrays["factors"], [model.width], axis=1)
    if rest.shape[1] not in (1, targets):
        raise ValueError("its factors have the wrong shape")
    arrays["factors"] = np.hstack([leading, np.hypot.reduce(rest, axis=1, keepdims=True)])
    if not by or not keys or model.inputs != reader.labels.inputs:
        raise ValueError("its parts disagree")
    stack = Stack(model, keys, ungrouped=int(content["ungrouped"]), **arrays)
    solver = GroupSolver(stack, by, spec, reader)
    solver.noise_was_checked = bool(content.get("noise_was_checked"))
    if weights := content["weights"]:
        solver.weights = GroupWeights(
            document.unpacked(weights["mean_variances"], (len(keys),)),
            {int(group): noise_from(each) for group, each in weights["functions"].items()},
        )
    for group, fit in content["fits"].items():
        outcome = fit if isinstance(fit, str) else fits.fit_from(fit, reader)
        solver.from_rows[range(len(keys))[int(group)]] = outcome
    return solver
