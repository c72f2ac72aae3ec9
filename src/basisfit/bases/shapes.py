"""The shapes that a curve can be held to."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from basisfit.errors import BasisfitError, listing

ShapeName: TypeAlias = Literal["increasing", "decreasing", "convex", "concave"]
Shapes: TypeAlias = ShapeName | Sequence[ShapeName] | None


class Shape(NamedTuple):
    """The derivative of this order, times the sign, is nowhere negative."""

    order: int
    sign: int


SHAPES = {
    "increasing": Shape(order=1, sign=1),
    "decreasing": Shape(order=1, sign=-1),
    "convex": Shape(order=2, sign=1),
    "concave": Shape(order=2, sign=-1),
}


def checked_shape(shape: object) -> tuple[str, ...] | None:
    """In the order of `SHAPES`, so that equal bases compare equal."""
    if shape is None:
        return None
    names = shape if isinstance(shape, list | tuple) else [shape]
    if not all(isinstance(name, str) and name in SHAPES for name in names):
        raise BasisfitError(f"shape is {shape!r}; give one of {listing(SHAPES)}, or a list of two.")
    found = tuple(name for name in SHAPES if name in names)
    if len({SHAPES[name].order for name in found}) < len(found):
        raise BasisfitError(
            f"shape is {shape!r}, which names opposites. Give one direction, one way to bend, "
            "or one of each."
        )
    return found or None


def shapes_of(basis: object) -> tuple[str, ...]:
    """A user's own basis may have a `shape` that means something else."""
    return getattr(basis, "shape", None) or () if getattr(basis, "takes_shape", False) else ()
