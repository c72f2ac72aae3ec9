"""Imports point one way, from the first of these layers to the last."""

import ast
from pathlib import Path

import basisfit

LAYERS = [
    {"__main__"},
    {"cli", "sklearn"},
    {"__init__"},
    {"api"},
    {"groups"},
    {"report"},
    {"plot", "export"},
    {"result"},
    {"storage", "inference"},
    {"formula", "choice"},
    {"sources", "solve"},
    {"summary"},
    {"design"},
    {"bases", "rows", "options", "outputs"},
    {"numerics", "checks", "text"},
    {"errors"},
]
# `Fit` is the users' way to these, which it loads only when asked.
FACADE = {("result/fit.py", shown) for shown in ("plot", "export", "report")}


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("basisfit"):
            yield [*node.module.split("."), "__init__"][1]
        elif isinstance(node, ast.ImportFrom | ast.Import):
            yield "other: " + (getattr(node, "module", None) or node.names[0].name).split(".")[0]


def test_imports_point_down():
    package, depth = (
        Path(basisfit.__file__).parent,
        {name: i for i, layer in enumerate(LAYERS) for name in layer},
    )
    upward = []
    for path in package.rglob("*.py"):
        name = path.relative_to(package)
        own = name.parts[0].removesuffix(".py")
        for other in set(imported(ast.parse(path.read_text("utf-8")))):
            assert other != "other: sklearn" or own == "sklearn"
            if not other.startswith("other") and other != own and depth[other] <= depth[own]:
                upward.append((name.as_posix(), other))
    assert set(upward) == FACADE
