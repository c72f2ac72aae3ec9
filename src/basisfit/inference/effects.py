"""`Fit.effects`: each level's effect."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from basisfit.errors import NoSuchKey, listing
from basisfit.numerics import Array
from basisfit.solve.solution import Solution
from basisfit.tabulate import Parts, Tabular


@dataclass(frozen=True, eq=False, repr=False)
class LevelEffects(Tabular):
    """One factor of `Fit.effects`. Index it by a level, or by a tuple for `a:b`, for that effect.

    A prediction is `design(x) @ coef` plus the row's effects. Among fixed effects, the factor with
    the most levels holds the intercept, and each other averages 0 over the rows.

    Attributes
    ----------
    levels : ndarray
        The levels that the fitted rows had, in order.
    values : ndarray
        Each one's effect, with a last axis for several targets. A random one is shrunk towards 0.
    counts : ndarray
        Each one's rows.
    std : float or None
        The standard deviation of random intercepts, by REML; None for fixed effects.

    Examples
    --------
    >>> data = {"g": ["a", "a", "b", "b"], "x": [0, 1, 0, 1], "y": [1, 3, 6, 8]}
    >>> round(bf.lm("y ~ x | g", data).effects["g"]["b"], 6)
    6.0
    """

    levels: Array
    values: Array
    counts: Array
    std: float | None

    def __len__(self) -> int:
        return len(self.levels)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.levels.tolist())

    def __getitem__(self, level: object) -> float | Array:
        from basisfit.io.levels.keys import key_of

        if "_places" not in vars(self):
            vars(self)["_places"] = {key_of(each): place for place, each in enumerate(self)}
        key = key_of(level)
        place = vars(self)["_places"].get(":".join(key) if isinstance(key, tuple) else key)
        if place is None:
            raise NoSuchKey(f"There is no level {level!r}. The levels are {listing(self)}.")
        return self.values[place] if self.values.ndim > 1 else float(self.values[place])

    def _parts(self) -> Parts:
        return {"level": self.levels, "rows": self.counts}, {"effect": self.values}

    def _remarks(self) -> list[str]:
        return [] if self.std is None else [f"Standard deviation {self.std:.5g}"]


def level_effects(
    solution: Solution, reader: Any, variance: Array, by_target: Callable[[Array], Array]
) -> dict[str, LevelEffects]:
    """`variance` is the noise's."""
    effects = solution.effects
    if effects is None:
        return {}
    values = effects.values(solution.working)
    if effects.are_fixed:
        values[effects.terms.spans[0]] += solution.coef[0]
    found = {}
    for k, (name, span) in enumerate(zip(effects.names, effects.terms.spans, strict=True)):
        levels, order = _in_order(reader.effects, reader.effects.factors[k])
        order = order[effects.counts[span][order] > 0]
        std = None if effects.ratios is None else float(np.sqrt(effects.ratios[k] * variance[0]))
        counts = effects.counts[span][order].astype(int)
        found[name] = LevelEffects(levels[order], by_target(values[span][order]), counts, std)
    return found


def _in_order(known: Any, factor: tuple[str, ...]) -> tuple[Array, Array]:
    """A factor's levels, as numbers where they are numbers; and the order that sorts them."""
    from basisfit.io.levels.keys import typed_columns

    labels = known.labels_of(factor)
    typed = [
        typed_columns(own.tolist(), [known.matchings[name]])[0]
        for name, own in zip(factor, labels, strict=True)
    ]
    levels = (
        typed[0] if len(factor) == 1 else np.array(list(map(":".join, zip(*labels, strict=True))))
    )
    return levels, np.lexsort(typed[::-1])
