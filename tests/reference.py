"""Independent answers: shared reference data, exact arithmetic and slow dense formulas."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import mpmath
import numpy as np
import pytest
import scipy.linalg

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"


def shared(name):
    path = SHARED / name
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not in ../shared/data")
    return path


def wobble(n):
    """+1, -1, -1, +1 repeated: orthogonal to a constant and to 0, 1, 2, … when 4 divides n."""
    return np.resize([1.0, -1.0, -1.0, 1.0], n)


def exact_fit(x, y, degree=1, intercept=True, weights=None, penalty=0, penalize_intercept=False):
    """Coefficients, rss and unit-noise errors at 200 digits, for powers of x or its columns."""
    with mpmath.workdps(200):
        rows = [
            [mpmath.mpf(1)] * intercept
            + [mpmath.mpf(v) ** e for e in range(1, degree + 1) for v in row]
            for row in np.reshape(x, (len(x), -1)).tolist()
        ]
        w = [1] * len(x) if weights is None else weights.tolist()
        columns = list(zip(*rows, strict=True))
        weighted = [[a * b for a, b in zip(w, column, strict=True)] for column in columns]
        gram = mpmath.matrix([[mpmath.fdot(a, b) for b in columns] for a in weighted])
        for j in range(int(intercept and not penalize_intercept), len(columns)):
            gram[j, j] += penalty
        inverse = gram**-1
        coef = inverse * mpmath.matrix([mpmath.fdot(a, y.tolist()) for a in weighted])
        misses = [
            (v - mpmath.fdot(row, coef)) ** 2 for row, v in zip(rows, y.tolist(), strict=True)
        ]
        errors = [float(mpmath.sqrt(inverse[j, j])) for j in range(len(columns))]
        return np.array([float(c) for c in coef]), float(mpmath.fdot(w, misses)), np.array(errors)


class Dense(NamedTuple):
    coef: np.ndarray
    rss: np.ndarray
    unit_cov: np.ndarray
    lengths: np.ndarray


def dense_fit(design, y, weights=None):
    """Householder QR on the whole design, scaled."""
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    a, b = design * roots[:, None], (y.T * roots).T
    lengths = np.linalg.norm(a, axis=0)
    q, r = np.linalg.qr(a / lengths)
    root = scipy.linalg.solve_triangular(r, np.eye(len(r))) / lengths[:, None]
    coef = (scipy.linalg.solve_triangular(r, q.T @ b).T / lengths).T
    return Dense(coef, ((b - a @ coef) ** 2).sum(axis=0), root @ root.T, lengths)


def scaled_error(coef, truth, lengths):
    return np.linalg.norm((coef - truth).T * lengths) / np.linalg.norm(truth.T * lengths)


class Certified(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    coef: list
    stderr: list
    sigma: str
    r2: str


# name: degree, intercept, and the digits of the worst coefficient that float64 inputs allow
NIST = {
    "Norris": (1, True, 14.1),
    "Pontius": (2, True, 13.5),
    "NoInt1": (1, False, 14.7),
    "NoInt2": (1, False, 15.0),
    "Filip": (10, True, 14.0),
    "Longley": (1, True, 14.6),
    "Wampler1": (5, True, 15.0),
    "Wampler2": (5, True, 13.2),
    "Wampler3": (5, True, 15.0),
    "Wampler4": (5, True, 15.0),
    "Wampler5": (5, True, 15.0),
}


def read_nist(name):
    path = shared(f"nist/{name}.dat")
    text, data = path.read_text(), np.loadtxt(path, skiprows=60)
    coef, stderr = zip(*re.findall(r"^ +B\d+ +(\S+) +(\S+)", text, re.MULTILINE), strict=True)
    sigma = re.search(r"Residual\s+Standard Deviation +(\S+)", text)[1]
    return Certified(
        data[:, 1:], data[:, 0], coef, stderr, sigma, re.search(r"R-Squared +(\S+)", text)[1]
    )


def digits(values, certified):
    """The correct digits of the worst value, up to 15; of its absolute error where it should be 0."""
    with mpmath.workdps(40):
        pairs = zip(
            np.ravel(values).tolist(), map(mpmath.mpf, np.ravel(certified).tolist()), strict=True
        )
        worst = max(abs(value - truth) / (abs(truth) or 1) for value, truth in pairs)
        return float(min(15, max(0, -mpmath.log10(worst)))) if np.isfinite(values).all() else 0.0


def require(what, found):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
