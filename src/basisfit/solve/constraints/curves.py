"""Each shape as a piecewise polynomial that must be nowhere negative, and is linear in the weights."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from basisfit.bases.base import Basis
from basisfit.bases.shapes import SHAPES, shapes_of
from basisfit.bases.spline import Spline
from basisfit.errors import BasisfitError
from basisfit.model.derivatives import column_derivatives
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import EPSILON, Array

_MOST_CURVES = 1000
_MOST_ALONG = 41
_LEAST_PARTS = 24  # Of the range, on each of which `sufficient` takes Bernstein's coefficients.
_MOST_BERNSTEIN_DEGREE = 20  # Beyond it they have too few digits.


class Condition(NamedTuple):
    """`series` is (pieces, Chebyshev coefficients, working columns), with each piece on [-1, 1]."""

    text: str
    series: Array

    @property
    def degree(self) -> int:
        return self.series.shape[1] - 1

    def rows(self, piece: int, places: Array) -> Array:
        return chebyshev.chebvander(places, self.degree) @ self.series[piece]

    def first_places(self) -> Array:
        """They are all that is needed up to degree 1."""
        return -np.cos(np.linspace(0, np.pi, 2 * self.degree + (self.degree != 1)))

    def first_rows(self) -> Array:
        table = chebyshev.chebvander(self.first_places(), self.degree)
        return (table @ self.series).reshape(-1, self.series.shape[2])

    def dips(self, working: Array, tolerances: Array) -> Iterator[tuple[int, float]]:
        """The piece and the place of each stationary point below minus its piece's tolerance."""
        if self.degree < 2:
            return
        pieces = self.series @ working
        floors = pieces[:, 0] - np.abs(pieces[:, 1:]).sum(axis=1)
        for piece in np.flatnonzero(floors < -tolerances).tolist():
            slope = chebyshev.chebder(pieces[piece])
            roots = chebyshev.chebroots(chebyshev.chebtrim(slope, EPSILON * np.abs(slope).max()))
            places = np.unique(roots.real[np.abs(roots.real) < 1])
            for place in places[chebyshev.chebval(places, pieces[piece]) < -tolerances[piece]]:
                yield piece, place

    def sufficient(self) -> Array:
        """Rows that, being nowhere negative, prove the shape and ask little more."""
        parts = 1 if self.degree < 2 else -(-_LEAST_PARTS * (self.degree // 2) // len(self.series))
        return (_to_bernstein(self.degree, parts) @ self.series).reshape(-1, self.series.shape[2])


@cache
def _to_bernstein(degree: int, parts: int) -> Array:
    """From a Chebyshev series to its Bernstein coefficients on each of some equal parts."""
    shares = np.linspace(0, 1, degree + 1)
    powers = np.arange(degree + 1)
    bernstein = shares[:, None] ** powers * (1 - shares[:, None]) ** powers[::-1]
    bernstein *= [float(comb(degree, power)) for power in powers.tolist()]
    places = 2 * (np.arange(parts)[:, None] + shares) / parts - 1
    table = chebyshev.chebvander(places, degree)
    if degree <= _MOST_BERNSTEIN_DEGREE:
        table = np.linalg.solve(bernstein, table)
    return np.vstack([*table[:, :-1], table[-1, -1]])  # Neighbours share an end.


class ShapedCurve(NamedTuple):
    """A shaped term together with any plain powers of its input, which cannot be told from it."""

    basis: Basis
    input: int
    columns: Array  # A mask.
    degree: int
    levels: dict[int, range]  # Of each category that multiplies it.

    def edges(self, extent: Array) -> Array:
        """Of its polynomial pieces."""
        low, high = extent[:, self.input]
        knots = np.array(self.basis.breakpoints() if isinstance(self.basis, Spline) else ())
        inner = knots[(low < knots) & (knots < high)]
        return np.array([low, *inner, high if high > low else low + max(abs(low), 1.0)])

    def rows(self, model: Model, extent: Array) -> Iterator[Array]:
        """One for each of its levels, with other numbers in the middle of their range."""
        for codes in product(*self.levels.values()):
            row = extent.mean(axis=0)
            row[list(model.categories)] = 0.0
            row[list(self.levels)] = codes
            yield row


def shaped_curves(model: Model) -> Iterator[ShapedCurve]:
    leaves = dict.fromkeys(model.basis.leaves(model.scope))
    for leaf, names in leaves:
        for name in names if shapes_of(leaf) else ():
            yield _curve(model, leaf, model.inputs.index(name))


def _curve(model: Model, leaf: Basis, index: int) -> ShapedCurve:
    degrees = {index: 1}
    categories: dict[int, tuple[int, range]] = {}
    for (feature, used), variables in zip(model.features, model.feature_variables, strict=True):
        if isinstance(feature, Spline) and feature == leaf and used == [index]:
            degrees |= dict.fromkeys(variables, feature.degree)
        elif feature.is_categorical:
            count = feature.size + (not feature.spans_constant())
            categories |= dict.fromkeys(variables, (used[0], range(count)))
    own = np.array([sum(degrees.get(v, 0) for v in monomial) for monomial in model.monomials])
    levels: dict[int, range] = {}
    for column in np.flatnonzero(own):
        others = [v for v in model.monomials[column] if v not in degrees]
        if not categories.keys() >= set(others):
            raise BasisfitError(
                f"shape= is for a curve in {model.inputs[index]} alone, or one for each level of a "
                f"category, and the column {model.names[column]} has another factor. "
                "Leave out the shape, or that product."
            )
        levels.update(categories[v] for v in others)
    return ShapedCurve(leaf, index, own > 0, int(own.max()), levels)


def conditions_of(design: Design, extent: Array) -> list[Condition]:
    """`extent` has each input's least and greatest value."""
    conditions = []
    for curve in shaped_curves(design.model):
        if np.prod([len(each) for each in curve.levels.values()]) > _MOST_CURVES:
            raise BasisfitError("There are too many shaped curves to fit together. Use bf.lm_by.")
        edges = curve.edges(extent)
        for name, row in product(shapes_of(curve.basis), curve.rows(design.model, extent)):
            order, sign = SHAPES[name]
            found = [_series(design, curve, row, edges, order)] if order <= curve.degree else []
            if order == 2 and len(edges) > 2 and getattr(curve.basis, "degree", None) == 1:
                found.append(_kinks(_series(design, curve, row, edges, 1)))
            text = shape_text(name, design.model.inputs[curve.input])
            conditions += [Condition(text, sign * series) for series in found]
    return conditions


def points_along(model: Model, extent: Array, most: int) -> Array:
    """Inputs that are spread along each shaped curve as its knots are: about `most` in all."""
    lines = [(curve, row) for curve in shaped_curves(model) for row in curve.rows(model, extent)]
    points = [extent[:0]]
    for curve, row in lines:
        edges = curve.edges(extent)
        count = int(np.clip(most // len(lines), 2, _MOST_ALONG))
        places = np.linspace(0, len(edges) - 1, count)
        points.append(np.tile(row, (count, 1)))
        points[-1][:, curve.input] = np.interp(places, np.arange(len(edges)), edges)
    return np.vstack(points)


def shape_text(shape: str, name: str) -> str:
    return f"{shape} in {name}"


def _series(design: Design, curve: ShapedCurve, row: Array, edges: Array, order: int) -> Array:
    """By interpolation within each piece, which is exact. The other inputs are those of `row`."""
    degree = curve.degree - order
    starts = edges[:-1, None]
    halves = np.diff(edges)[:, None] / 2
    nodes = starts + halves * (1 + chebyshev.chebpts1(degree + 1))
    x = np.tile(row, (nodes.size, 1))
    x[:, curve.input] = nodes.ravel()
    values = column_derivatives(design, x, curve.input, order) * curve.columns
    # The nodes as they were rounded, which matters far from 0.
    table = chebyshev.chebvander((nodes - starts) / halves - 1, degree)
    return np.linalg.pinv(table) @ values.reshape(*nodes.shape, -1)


def _kinks(slopes: Array) -> Array:
    """The rise of the slope at each inner knot."""
    left_ends = (-1.0) ** np.arange(slopes.shape[1]) @ slopes
    return (left_ends[1:] - slopes[:-1].sum(axis=1))[:, None]
