"""Every basis that the program has defined, by its names in model files and in formulas.

A class is entered when it is defined. Nothing here imports a module, so a file cannot run code.
"""

from basisfit.errors import BasisfitError

_BY_SAVED_NAME: dict[str, type] = {}
_BY_FORMULA_NAME: dict[str, type] = {}


class UndefinedBasis(BasisfitError):
    """A sound model file names a user's class that this program has not defined."""


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("basisfit.")


def saved_name(kind: type) -> str:
    """A user's class has its module in its name, so it cannot be taken for a built-in one."""
    return kind.__name__ if _is_built_in(kind) else f"{kind.__module__}.{kind.__qualname__}"


def register(kind: type, formula_name: str | None) -> None:
    """A class that is defined again, as in a notebook, replaces its earlier self."""
    if formula_name is not None:
        owner = _BY_FORMULA_NAME.get(formula_name, kind)
        if saved_name(owner) != saved_name(kind):
            raise BasisfitError(
                f"{formula_name}() already stands for {saved_name(owner)} in formulas. "
                f"Give {kind.__name__} another formula_name."
            )
        _BY_FORMULA_NAME[formula_name] = kind
    _BY_SAVED_NAME[saved_name(kind)] = kind


def formula_bases() -> dict[str, type]:
    return dict(_BY_FORMULA_NAME)


def saved_class(name: str) -> type:
    if name not in _BY_SAVED_NAME and "." in name:
        raise UndefinedBasis(
            f"The model uses the basis {name!r}, which this program has not defined. A model file "
            "holds no code: import or define that class in Python, then load the file there."
        )
    return _BY_SAVED_NAME[name]
