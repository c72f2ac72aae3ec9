"""Correct digits of the worst coefficient on NIST's linear sets, beside the peers'."""

import sys
import warnings
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import basisfit as bf

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from reference import NIST, SHARED, digits, read_nist


def peers(x, y, degree, intercept):
    powers = np.hstack([x**power for power in range(1, degree + 1)])
    design = np.column_stack([np.ones(len(x)), powers]) if intercept else powers
    model = LinearRegression(fit_intercept=intercept).fit(powers, y)
    fits_one_input = intercept and x.shape[1] == 1
    return {
        "scikit-learn": np.append([model.intercept_] * intercept, model.coef_),
        "statsmodels": sm.OLS(y, design).fit().params,
        "lstsq": np.linalg.lstsq(design, y)[0],
        "Polynomial.fit": np.polynomial.Polynomial.fit(x[:, 0], y, degree).convert().coef
        if fits_one_input
        else None,
    }


def main() -> None:
    if not SHARED.exists():
        sys.exit("NIST's files are expected in ../shared/data/nist.")
    warnings.simplefilter("ignore")
    for row, (name, (degree, intercept, ceiling)) in enumerate(NIST.items()):
        data = read_nist(name)
        fit = bf.fit(data.x, data.y, bf.Polynomial(degree), intercept=intercept)
        scores = {"ceiling": ceiling, "basisfit": digits(fit.coef, data.coef)}
        for peer, coef in peers(data.x, data.y, degree, intercept).items():
            scores[peer] = np.nan if coef is None else digits(coef, data.coef)
        scores |= {
            f"our {key}": digits(getattr(fit, key), getattr(data, key))
            for key in ("stderr", "sigma", "r2")
        }
        if not row:
            print(" " * 8, *(f" {key}" for key in scores))
        print(
            f"{name:<8}",
            *(f"{value:>{len(key) + 1}.1f}".replace("nan", "  -") for key, value in scores.items()),
        )


if __name__ == "__main__":
    main()
