"""The forms that a log variance can take. Each is level, or nearly so, outside the data."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from basisfit.bases.base import Basis, Names
from basisfit.bases.traits import traits_of
from basisfit.errors import BasisfitError
from basisfit.io.rows import Block, Labels, Rows, spread_out
from basisfit.model.design import Design
from basisfit.model.model import Model, inputs_used, learned, model_of
from basisfit.numerics import Array, bsplines
from basisfit.numerics.statistics import extent_of
from basisfit.solve.noise import NoisePart, OfOneVariable
from basisfit.solve.penalised.roughness import rough_terms
from basisfit.summary.survey import SourceSurvey

_POWER_DEVIATION = 2.0  # Of the prior on a variance's power: 1 and 2 are usual.
_LOG_DEVIATION = 4.0  # Of the prior on a log variance, about its mean.
_TERM_DEVIATION = 10.0  # Of the prior on a written term, which only keeps it finite.
_POWER_REACH = 2.0  # A power goes on to this multiple of the largest value seen.
_MOST_INTERVALS = 16
_LEAST_INTERVALS = 3
_ROWS_PER_INTERVAL = 8
_EVEN_SHARE = 0.3  # Of a curve's axis; the rest follows the ranks.
_CUBIC = 3
_ANCHOR_ROWS = 64


class Form(NoisePart):
    """Columns of which the log variance is a weighted sum."""

    @property
    @abstractmethod
    def columns(self) -> Names:
        """The inputs and side columns that it reads."""

    @property
    def reads_mean(self) -> bool:
        return not self.columns

    @abstractmethod
    def design(self, columns: Mapping[str, Array], mean: Array) -> Array:
        """(rows, functions), without a constant."""

    @abstractmethod
    def priors(self, design: Array) -> list[Array]:
        """Precisions of the weights: a fixed one, then any whose strength is to be chosen."""

    def describe(self, coef: Array) -> str:
        return f"with {self}"


@dataclass(frozen=True, eq=False)
class PowerForm(OfOneVariable, Form):
    """Of values that have one sign."""

    low: float
    high: float

    @staticmethod
    def placed_on(name: str | None, values: Array) -> "PowerForm | None":
        low = float(values.min())
        high = float(values.max())
        if low <= 0 <= high:
            return None
        return PowerForm(name, min(low, low * _POWER_REACH), max(high, high * _POWER_REACH))

    def design(self, columns: Mapping[str, Array], mean: Array) -> Array:
        values = np.clip(self.values(columns, mean), self.low, self.high)
        return np.log(values / self.high)[:, None]

    def priors(self, design: Array) -> list[Array]:
        # Values far from 0 need a high power to matter, and no such power is taken for granted.
        return [np.eye(1) / _POWER_DEVIATION**2]

    def describe(self, coef: Array) -> str:
        return f"as {self} to the power {coef[0] / 2:.2f}"


@dataclass(frozen=True, eq=False)
class SplineForm(OfOneVariable, Form):
    """A P-spline (Eilers and Marx, 1996), on an axis along which the `knots` are evenly spaced."""

    knots: Array

    @staticmethod
    def placed_on(name: str | None, values: Array) -> "SplineForm | None":
        distinct, counts = np.unique(values, return_counts=True)
        if len(distinct) < 2:
            return None
        ranks = counts.cumsum() - counts / 2
        axis = (1 - _EVEN_SHARE) * _from_0_to_1(ranks) + _EVEN_SHARE * _from_0_to_1(distinct)
        intervals = np.clip(len(values) // _ROWS_PER_INTERVAL, _LEAST_INTERVALS, _MOST_INTERVALS)
        return SplineForm(name, np.interp(np.linspace(0, 1, intervals + 1), axis, distinct))

    def design(self, columns: Mapping[str, Array], mean: Array) -> Array:
        intervals = len(self.knots) - 1
        axis = np.interp(self.values(columns, mean), self.knots, np.arange(intervals + 1.0))
        first = np.clip(np.nan_to_num(axis), 0, intervals - 1).astype(np.intp)
        ahead = axis - first
        behind = 1 - ahead
        # The four uniform cubic B-splines that are not 0 in an interval.
        outer = np.array([behind * behind * behind, ahead * ahead * ahead]) / 6
        second = 2 / 3 - ahead * ahead + 3 * outer[1]
        third = 2 / 3 - behind * behind + 3 * outer[0]
        local = np.array([outer[0], second, third, outer[1]])
        return bsplines.dense_values(first, local, intervals + _CUBIC)

    def priors(self, design: Array) -> list[Array]:
        return list(_curve_priors(design.shape[1]))


@lru_cache(maxsize=_MOST_INTERVALS)
def _curve_priors(size: int) -> tuple[Array, Array]:
    differences = np.diff(np.eye(size), 2, axis=0)
    return np.eye(size) / (size * _LOG_DEVIATION**2 / _CUBIC), differences.T @ differences


def _from_0_to_1(rising: Array) -> Array:
    return (rising - rising[0]) / (rising[-1] - rising[0])


@dataclass(frozen=True, eq=False)
class CategoryForm(OfOneVariable, Form):
    """A value for each of a category's levels, drawn towards their mean."""

    count: int

    def design(self, columns: Mapping[str, Array], mean: Array) -> Array:
        return (self.values(columns, mean)[:, None] == np.arange(self.count)).astype(np.float64)

    def priors(self, design: Array) -> list[Array]:
        return [np.eye(self.count) / _LOG_DEVIATION**2, np.eye(self.count)]


@dataclass(frozen=True, eq=False)
class FormulaForm(Form):
    """The terms that the user wrote."""

    basis: Basis
    scope: Names
    bounds: Array  # The least and the greatest value at which each column is read.
    anchors: Array  # A few rows, which place the working columns.

    @staticmethod
    def placed_on(basis: Basis, scope: Names, columns: Mapping[str, Array]) -> "FormulaForm":
        traits = traits_of(basis, scope)
        if traits.has_open_sizes:
            raise BasisfitError("The noise's terms take no automatic size. Give a size, or s(x).")
        if traits.has_shapes:
            raise BasisfitError("The noise's terms take no shape=. Leave it out.")
        inputs = inputs_used(basis, scope)
        if not inputs:
            raise BasisfitError('The noise\'s terms name no column. Give one, or noise="constant".')
        x = np.column_stack([columns[name] for name in inputs])
        survey = SourceSurvey(Rows.of(Block(x, x[:, :1]), Labels(inputs, ("noise",))))
        model = model_of(learned(basis, scope, True, survey), scope, True)
        bounds = extent_of(x)
        for feature, used in model.features:
            if feature.is_categorical or feature.highest_frequency():
                bounds[:, used] = [[-np.inf], [np.inf]]
        return FormulaForm(model.basis, scope, bounds, x[spread_out(len(x), _ANCHOR_ROWS)])

    @property
    def _model(self) -> Model:
        return model_of(self.basis, self.scope, True)

    @cached_property
    def _design(self) -> Design:
        return Design.placed_on(self._model, self.anchors, None)

    @property
    def columns(self) -> Names:
        return self._model.inputs

    def design(self, columns: Mapping[str, Array], mean: Array) -> Array:
        typical = np.sort(self.anchors, axis=0)[len(self.anchors) // 2]
        x = np.tile(typical, (len(mean), 1))
        for index, name in enumerate(self.columns):
            if name in columns:
                x[:, index] = columns[name]
        return self._design.columns(np.clip(x, *self.bounds))[:, 1:]

    def priors(self, design: Array) -> list[Array]:
        sizes = np.append(1.0, design.std(axis=0))
        sizes[sizes == 0] = 1.0
        priors = [np.diag(np.square(sizes / _TERM_DEVIATION))]
        for term in rough_terms(self._model, sizes):
            if term.is_smooth:
                root = term.measure[term.free :]
                priors.append(np.zeros_like(priors[0]))
                priors[-1][term.columns, term.columns] = root.T @ root
        return [prior[1:, 1:] for prior in priors]

    def __str__(self) -> str:
        return " + ".join(term.name for term in self._model.terms)
