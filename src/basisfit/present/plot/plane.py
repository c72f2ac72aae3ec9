"""A plane in weight space: two of a model's coefficients."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from basisfit.bases.domain import finite_numbers
from basisfit.errors import BasisfitError
from basisfit.inference.fitted import position_of
from basisfit.numerics import Array
from basisfit.present.options import Key
from basisfit.present.plot.style import letter
from basisfit.present.plot.view import View


def checked_pair(view: View, pair: Sequence[Key]) -> list[int]:
    if view.model.width < 2:
        raise BasisfitError(
            "Weight space needs two coefficients, and this fit has one. Add a term."
        )
    keys = pair if isinstance(pair, list | tuple) else []
    columns = [position_of("A coefficient", key, view.fit.names) for key in keys]
    if len(columns) != 2 or columns[0] == columns[1]:
        raise BasisfitError(f"pair is {pair!r}; give two different coefficients, such as (0, 1).")
    return columns


def checked_points(what: str, values: ArrayLike) -> Array:
    points = np.atleast_2d(finite_numbers(what, values))
    if points.shape[1:] != (2,):
        raise BasisfitError(f"{what} has shape {points.shape}; give pairs of weights, as (w0, w1).")
    return points


def label_plane(ax: Axes, view: View, columns: list[int], title: str) -> None:
    across, up = (f"w{column} ({view.model.names[column]})" for column in columns)
    letter(ax, x=across, y=up, title=title)


def rings(centre: Array, root: Array, reach: float) -> tuple[Array, Array, Array]:
    """Both coordinates of centre + root @ u for |u| up to `reach`, and |u|² / 2.

    The mesh follows the ellipses, which a square one would miss where they are thin.
    """
    radii, angles = np.meshgrid(np.linspace(0, reach, 50), np.linspace(0, 2 * np.pi, 121))
    steps = radii[..., None] * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    points = centre + steps @ root.T
    return points[..., 0], points[..., 1], np.square(radii) / 2
