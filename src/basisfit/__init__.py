"""Linear basis-function regression: exact, fast and at any size."""

from basisfit.api.accumulator import Accumulator
from basisfit.api.arrays import fit
from basisfit.api.tables import lm
from basisfit.bases.base import Basis
from basisfit.bases.centred import Gaussian, Sigmoid
from basisfit.bases.custom import Custom
from basisfit.bases.polynomial import Linear, Polynomial
from basisfit.errors import BasisfitError, BasisfitWarning, ExtrapolationWarning
from basisfit.options import Holdout, KFold, Prior
from basisfit.result.fit import Fit
from basisfit.result.predictive import Predictive

__version__ = "0.1.0"

__all__ = [
    "Accumulator",
    "Basis",
    "BasisfitError",
    "BasisfitWarning",
    "Custom",
    "ExtrapolationWarning",
    "Fit",
    "Gaussian",
    "Holdout",
    "KFold",
    "Linear",
    "Polynomial",
    "Predictive",
    "Prior",
    "Sigmoid",
    "fit",
    "lm",
]
