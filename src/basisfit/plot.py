"""Pictures of fits, in Matplotlib.

`fit.plot(kind, **options)` returns a figure. The kinds, each with its own options:

    "fit"        Data, curve and bands; "terms" on several inputs.
                 level, bands, equation, truth, samples, seed, domain
    "terms"      Each term's centred effect, with partial residuals.  level, terms
    "observed"   Observed against fitted values.
    "residuals"  Residuals drawn from the curve; against the fitted values on several inputs.
    "noise"      The Gaussian noise density around the curve.  at
    "basis"      The basis functions.  domain
    "weighted"   The weighted basis functions and the intercept, which sum to the fit.  domain
    "cost"       Cost contours in weight space, beside the matching curves.  coef, pair
    "selection"  Training and held-out error of each candidate.  parameter
    "path"       A lasso's coefficients against alpha.
    "diagnostics"  Four panels, each also a kind: "fitted", "qq", "scale" and "leverage".

Every kind takes `ax` (one Axes for each panel) or `fig`; `target`, a name or a position, which is
the first by default; and `x` and `y`, or a table as `data`, in place of the fit's sample of rows.
An option with no part in the picture is refused, as are rows for "selection" and "path".

`panels`, `posterior` and `projection` take fits as arguments.
"""

from basisfit.present.plot.comparison import panels
from basisfit.present.plot.geometry import projection
from basisfit.present.plot.kinds import KINDS, draw
from basisfit.present.plot.updating import posterior

__all__ = ["KINDS", "draw", "panels", "posterior", "projection"]
