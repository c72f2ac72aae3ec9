"""Imports point one way, with no circles, and no folder reaches into another's private members."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import basisfit

PACKAGE = Path(basisfit.__file__).parent
LAYERS = [
    {"__main__"},
    {"cli", "sklearn"},
    {"__init__"},
    {"api", "plot"},
    {"present", "storage"},
    {"inference"},
    {"solve"},
    {"summary", "formula"},
    {"model"},
    {"io"},
    {"bases"},
    {"numerics", "checks", "tabulate"},
    {"errors", "startup"},
]
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
}


def imports(tree):
    """(module, name) for everything imported, wherever in the file."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from ((node.module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)


def own_modules(tree):
    for module, name in imports(tree):
        package, _, rest = module.partition(".")
        if package == "basisfit":
            candidates = [f"{rest}.{name}".lstrip("."), rest, f"{rest}.__init__".lstrip(".")]
            yield next(each for each in candidates if each in TREES)


def folder(module):
    return module.split(".")[0]


def test_imports_point_down():
    depth = {name: i for i, layer in enumerate(LAYERS) for name in layer}
    upward = {
        (module, other)
        for module, tree in TREES.items()
        for other in own_modules(tree)
        if folder(other) != folder(module) and depth[folder(other)] <= depth[folder(module)]
    }
    assert not upward


def test_there_are_no_circles():
    graph = {module: set(own_modules(tree)) - {module} for module, tree in TREES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def test_only_the_estimators_need_scikit_learn():
    users = {
        m for m, tree in TREES.items() for name, _ in imports(tree) if folder(name) == "sklearn"
    }
    assert users == {"sklearn"}


def test_private_members_stay_in_their_folder():
    homes = {}
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            stored = isinstance(getattr(node, "ctx", None), ast.Store)
            if stored or isinstance(node, ast.FunctionDef | ast.ClassDef):
                name = getattr(node, "attr", getattr(node, "id", getattr(node, "name", "")))
                homes.setdefault(name, set()).add(folder(module))
    leaks = {
        (module, name)
        for module, tree in TREES.items()
        for name in [
            *(node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)),
            *(name for _, name in imports(tree)),
        ]
        if name[:1] == "_" != name[1:2] and folder(module) not in homes.get(name, {folder(module)})
    }
    assert not leaks
