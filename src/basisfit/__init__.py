"""Linear basis-function regression: exact, fast and at any size."""

from importlib import import_module
from typing import TYPE_CHECKING

from basisfit.startup import collection_paused

with collection_paused():
    from basisfit.api.accumulator import Accumulator
    from basisfit.api.arrays import fit
    from basisfit.api.fit import Fit
    from basisfit.api.grouped import lm_by
    from basisfit.api.loading import load
    from basisfit.api.questions import compare
    from basisfit.api.tables import lm
    from basisfit.api.windowed import lm_rolling
    from basisfit.bases.base import Basis, Feature
    from basisfit.bases.centred import Gaussian, Sigmoid
    from basisfit.bases.custom import Custom
    from basisfit.bases.fourier import Fourier
    from basisfit.bases.polynomial import Linear, Polynomial
    from basisfit.bases.spline import Smooth, Spline
    from basisfit.bases.surface import Surface
    from basisfit.errors import BasisfitError, BasisfitWarning, ExtrapolationWarning
    from basisfit.inference.prediction.predictive import Predictive
    from basisfit.inference.questions.estimate import Estimate
    from basisfit.io.options import File
    from basisfit.model.choices import Holdout, KFold, Lasso, Prior
    from basisfit.model.noise import AR1, Quantile, Varying

__version__ = "0.2.0"

__all__ = [
    "AR1",
    "Accumulator",
    "Basis",
    "BasisfitError",
    "BasisfitWarning",
    "Custom",
    "Estimate",
    "ExtrapolationWarning",
    "Feature",
    "File",
    "Fit",
    "Fits",
    "Fourier",
    "Gaussian",
    "Holdout",
    "KFold",
    "Lasso",
    "Linear",
    "Polynomial",
    "Predictive",
    "Prior",
    "Quantile",
    "Rolling",
    "Sigmoid",
    "Smooth",
    "Spline",
    "Surface",
    "Varying",
    "compare",
    "fit",
    "lm",
    "lm_by",
    "lm_rolling",
    "load",
]

if TYPE_CHECKING:
    from basisfit import plot as plot
    from basisfit.api.groups.fits import Fits
    from basisfit.api.windows.rolling import Rolling
else:

    def __getattr__(name: str) -> object:
        """`bf.plot` needs Matplotlib and `bf.Fits` Polars, so each loads when it is first used."""
        if name == "plot":
            return import_module("basisfit.plot")
        if name == "Fits":
            return import_module("basisfit.api.groups.fits").Fits
        if name == "Rolling":
            return import_module("basisfit.api.windows.rolling").Rolling
        raise AttributeError(f"module 'basisfit' has no attribute {name!r}")
