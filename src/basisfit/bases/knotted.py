"""The spline that a formula's `knots=` asks for."""

from dataclasses import dataclass, fields, replace

import numpy as np

from basisfit.bases.base import Basis, Names, Survey
from basisfit.bases.domain import domain_of, finite_numbers
from basisfit.bases.spline import Spline
from basisfit.errors import BasisfitError


@dataclass(frozen=True, repr=False, kw_only=True)
class Knotted(Spline):
    """It has a break at each of `breaks`, as R's bs() has. Where the data go further, so does it."""

    breaks: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        breaks = np.atleast_1d(finite_numbers("knots", self.breaks))
        if breaks.ndim != 1 or not len(breaks) or (np.diff(breaks) <= 0).any():
            raise BasisfitError("knots takes a list of rising numbers, as in knots=[0, 6, 10].")
        self._settle(breaks=tuple(breaks.tolist()), n=self.degree)
        super().__post_init__()
        self._settle(n=len(breaks) + self.degree)

    def measured_from(self, origin: float) -> "Knotted":
        return replace(self, breaks=tuple(at - origin for at in self.breaks))

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        if len(inputs) > 1:
            return self._on_each(inputs, survey)
        low, high = domain_of(inputs[0], None, survey)
        knots = np.union1d(self.breaks, [min(low, self.breaks[0]), max(high, self.breaks[-1])])
        settings = {each.name: getattr(self, each.name) for each in fields(Spline)}
        settings.update(n=None, knots=knots)
        return Spline(**settings)
