"""Smooths less their means: the columns that the user sees.

The working columns stay as they are, which keeps them sparse. Only the simpler terms' coefficients
change: the intercept becomes the mean level, and g beside s(x):g the mean gap.
"""

from itertools import combinations
from math import prod

import numpy as np

from basisfit.bases.base import Monomial, SparseFeature
from basisfit.model.conversion import Matrix, from_entries
from basisfit.model.model import Model
from basisfit.model.spans import span_of_model
from basisfit.numerics import Array


def centred_features(model: Model) -> list[int]:
    """The smooths that leave the constant to other terms, by their place among the features."""
    return [
        place
        for place, (feature, _) in enumerate(model.features)
        if isinstance(feature, SparseFeature)
        and feature.smooths
        and feature.omits_constant
        and not feature.spans_constant()
        and getattr(feature, "centred", True)
    ]


def centring(model: Model, means: Array) -> Matrix:
    """From the plain columns' coefficients to the centred ones'. With -means, it is the inverse."""
    span = span_of_model(model)
    centred = {v for place in centred_features(model) for v in model.feature_variables[place]}
    diagonal = np.arange(model.width)
    entries = [(diagonal, diagonal, np.ones(model.width))]
    for term, columns in zip(model.terms, model.term_columns, strict=True):
        # Each smooth's value is its centred value plus its mean. Multiply that out.
        parts = [
            (column, _without(monomial, gone), prod(means[monomial[i]] for i in gone))
            for column, monomial in enumerate(term.columns, columns.start)
            if (places := [i for i, v in enumerate(monomial) if v in centred])
            for count in range(1, len(places) + 1)
            for gone in combinations(places, count)
        ]
        simpler = {monomial: i for i, monomial in enumerate(dict.fromkeys(p[1] for p in parts))}
        # A product without its margins would become another model, so it stays as it is.
        if parts and (found := span.of(list(simpler))):
            rows, weights = found
            owners, monomials, sizes = zip(*parts, strict=True)
            values = weights[:, [simpler[monomial] for monomial in monomials]] * sizes
            row, part = values.nonzero()
            entries.append((rows[row], np.array(owners)[part], values[row, part]))
    return from_entries(model.width, *map(np.concatenate, zip(*entries, strict=True)))


def _without(monomial: Monomial, places: tuple[int, ...]) -> Monomial:
    return tuple(v for i, v in enumerate(monomial) if i not in places)
