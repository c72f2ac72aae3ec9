"""Where a picture goes: the user's axes, the user's figure, or a new one."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from types import ModuleType
from typing import TypeAlias, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from numpy.typing import NDArray

from basisfit.errors import BasisfitError, counted

Panels: TypeAlias = Axes | Sequence[Axes] | NDArray[np.object_]  # The last is from plt.subplots.


class _ShownOnce(Figure):
    """A notebook shows a cell's value, and then every figure that pyplot still holds."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        if "inline" in _pyplot().get_backend():
            _pyplot().close(self)
        return {}

    def __repr__(self) -> str:
        return super().__repr__().replace(type(self).__name__, "Figure")


@dataclass
class Canvas:
    ax: Panels | None = None  # One Axes, or one for each panel.
    fig: FigureBase | None = None

    def __post_init__(self) -> None:
        if self.ax is not None and self.fig is not None:
            raise BasisfitError("Both ax and fig were given. Give one.")
        if self.fig is not None and not isinstance(self.fig, FigureBase):
            raise BasisfitError(f"fig is {self.fig!r}; give a Matplotlib figure.")
        self._is_own = self.ax is None and self.fig is None
        self.given: list[Axes] = [] if self.ax is None else list(np.ravel(np.asarray(self.ax)))
        if self.ax is not None and {isinstance(each, Axes) for each in self.given} != {True}:
            raise BasisfitError(f"ax is {self.ax!r}; give Matplotlib axes.")

    def __enter__(self) -> "Canvas":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """A refusal leaves no half-drawn figure to be shown later."""
        if error is not None and self._is_own and self.fig is not None:
            _pyplot().close(self.fig)

    @property
    def figure(self) -> Figure:
        """The whole figure, even where a subfigure was given."""
        part = self.given[0].figure if self.given else self.fig
        assert part is not None
        return cast(Figure, part.figure)

    def single(self) -> Axes:
        return self.axes(1)[0]

    def axes(self, count: int, columns: int | None = None) -> list[Axes]:
        """Row by row."""
        if self.given:
            if len(self.given) != count:
                raise BasisfitError(
                    f"This picture has {counted(count, 'panel')}, but ax holds {len(self.given)}. "
                    "Give one Axes for each panel, or give fig=."
                )
            return self.given
        columns = columns or (2 if count == 4 else min(count, 3 if count <= 9 else 4))
        rows = ceil(count / columns)
        if self.fig is None:
            width, height = (4.2, 3.3) if columns < 3 else (3.3, 2.8)
            size = (6.4, 4.2) if count == 1 else (width * columns, height * rows)
            self.fig = _pyplot().figure(figsize=size, layout="constrained", FigureClass=_ShownOnce)
        grid = self.fig.add_gridspec(rows, columns)
        return [self.fig.add_subplot(grid[panel]) for panel in range(count)]


def _pyplot() -> ModuleType:
    """It lets notebooks and plt.show() find a new figure. Those who bring their own never load it."""
    from matplotlib import pyplot

    return pyplot
