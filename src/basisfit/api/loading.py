"""`load`, for all that has a `save`."""

from typing import TYPE_CHECKING

import numpy as np

from basisfit.api.accumulator import Accumulator, accumulator_from
from basisfit.api.fit import Fit
from basisfit.bases.registry import UndefinedBasis
from basisfit.io.reader import PathLike
from basisfit.storage import document, fits, parts

if TYPE_CHECKING:
    from basisfit.api.groups.fits import Fits

# What content that has the right checksum, but does not follow the format, can raise.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def load(path: PathLike) -> "Fit | Fits | Accumulator":
    """Read what `save` wrote. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Fit, Fits or Accumulator
        Whichever was saved. A fit gives identical predictions and intervals.

    Examples
    --------
    >>> bf.fit([0, 1, 2], [1, 3, 5]).save("line.json")
    >>> bf.load("line.json").predict([10])
    array([21.])
    """
    kind, content = document.read(path)
    try:
        with np.errstate(all="ignore"):
            if kind == "accumulator":
                return accumulator_from(content)
            return {"fit": _fit_from, "groups": _fits_from}[kind](content)  # type: ignore[return-value]
    except UndefinedBasis:
        raise
    except _MALFORMED as error:
        cause = f"its content does not follow the format ({str(error)[:200]})"
        raise document.damaged(path, cause) from None


def _fit_from(content: document.Json) -> Fit:
    fitted = fits.fit_from(content, parts.reader_from(content["reader"]))
    fit = Fit(fitted)
    # Trying the model out finds what no check of shapes can.
    fitted.summary.design.columns(fitted.summary.ranges())
    if not set(fitted.model.inputs) <= set(fitted.reader.scope) or not str(fit):
        raise ValueError("its inputs disagree")
    return fit


def _fits_from(content: document.Json) -> "Fits":
    from basisfit.api.groups.fits import Fits
    from basisfit.api.groups.saving import solver_from

    return Fits(solver_from(content))
