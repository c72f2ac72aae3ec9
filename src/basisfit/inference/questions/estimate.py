"""The answers to questions."""

import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

import numpy as np

from basisfit.inference.fitted import FittedModel, Moments
from basisfit.inference.prediction.predictive import critical_value
from basisfit.numerics import Array
from basisfit.tabulate import Parts, Tabular

_FIGURES = ("value", "stderr", "lower", "upper")


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Tabular):
    """A quantity that a fit estimates, with its uncertainty.

    Each attribute is a number, or an array with a value for each row that was asked about. With
    several targets it gains a last axis.

    Attributes
    ----------
    value, stderr : float or ndarray
        The estimate and its standard error, which is NaN where the data leave the value open.
    lower, upper : float or ndarray
        Its confidence limits.

    Examples
    --------
    >>> area = bf.fit([0, 1, 2, 3], [0.1, 0.9, 2.1, 2.9]).integral(0, 2)
    >>> round(area.value, 2), area.lower < 2 < area.upper
    (2.04, True)
    """

    value: Array
    stderr: Array
    lower: Array
    upper: Array

    def _parts(self) -> Parts:
        return {}, {name: getattr(self, name) for name in _FIGURES}


def estimate_of(
    fitted: FittedModel, moments: Moments, level: float, shape: tuple[int, ...] | None = None
) -> Estimate:
    """`shape` is that of the question, where it is not a list of rows."""
    critical = critical_value(level, fitted.test_dof)
    return with_limits(fitted, moments.estimate, np.sqrt(moments.variance), critical, shape)


def within_constraints(
    fitted: FittedModel,
    critical: Array,
    ask: Callable[[FittedModel], Estimate],
    *,
    of_change: bool = False,
) -> Estimate:
    """With limits that respect any shapes and bounds. `ask` sets its own at this critical value.

    A flat stretch makes a change exactly 0, which drawn curves come near but seldom reach. So
    where the usual limits hold 0, those `of_change` do too.
    """
    usual = ask(fitted)
    if not (sides := fitted.sides(critical)):
        return usual
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They were given once.
        lower = ask(sides[0]).lower
        upper = ask(sides[1]).upper
    if of_change:
        holds_zero = (usual.lower <= 0) & (usual.upper >= 0)
        lower = np.where(holds_zero, np.minimum(lower, 0.0), lower)[()]
        upper = np.where(holds_zero, np.maximum(upper, 0.0), upper)[()]
    return fitted.styled(Estimate(usual.value, usual.stderr, lower, upper))


def with_limits(
    fitted: FittedModel,
    value: Array,
    stderr: Array,
    critical: Array,
    shape: tuple[int, ...] | None = None,
) -> Estimate:
    half = critical * stderr
    figures = [value, stderr, value - half, np.add(value, half, out=half)]
    if shape is not None:
        figures = [each.reshape(*shape, -1) for each in figures]
    return fitted.styled(Estimate(*map(fitted.by_target, figures)))


@dataclass(frozen=True, eq=False, repr=False)
class Peak(Tabular):
    """The highest or lowest point of a curve, as `Fit.peak` gives it.

    Attributes
    ----------
    x : Estimate
        Its place. For a date, `stderr` is in days.
    y : Estimate
        The mean there.

    Examples
    --------
    >>> fit = bf.fit([0, 1, 2, 3, 4], [0, 3.1, 4, 3.1, 0], bf.Polynomial(2))
    >>> round(fit.peak().x.value, 6)
    2.0
    """

    x: Estimate
    y: Estimate

    def _parts(self) -> Parts:
        if np.asarray(self.x.value).dtype.kind != "M":
            pairs = {name: [getattr(self.x, name), getattr(self.y, name)] for name in _FIGURES}
            return {"of": ["x", "y"]}, pairs
        # Dates and numbers cannot share a column.
        sides = {"x": self.x, "y": self.y}.items()
        values = {
            f"{side}_{name}": getattr(each, name) for side, each in sides for name in _FIGURES
        }
        return {}, values


@dataclass(frozen=True, eq=False, repr=False)
class JointTest(Tabular):
    """The test that some statements about the coefficients all hold, as `Fit.test` gives it.

    Attributes
    ----------
    f, df, dof, p : float or ndarray
        Wald's F, the number of independent statements, the noise's degrees of freedom, and the p-value.
    statements : tuple of str
        A chain such as "a = b = 0" counts as two.
    value, stderr, lower, upper : ndarray
        For each statement, of its left side less its right. `test[0]` gives them as an `Estimate`.

    Examples
    --------
    >>> test = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8]).test("x = 1", "Intercept = 0")
    >>> test.df, test.p > 0.05, round(test[0].value, 2)
    (2, True, -0.06)
    """

    f: float | Array
    df: int
    dof: float | Array
    p: float | Array
    statements: tuple[str, ...]
    value: Array
    stderr: Array
    lower: Array
    upper: Array
    estimates: tuple[Estimate, ...] = field(kw_only=True)

    def __len__(self) -> int:
        return len(self.estimates)

    def __getitem__(self, index: int) -> Estimate:
        return self.estimates[index]

    def _parts(self) -> Parts:
        values = {name: getattr(self, name) for name in _FIGURES}
        return {"statement": self.statements}, values

    def _remarks(self) -> list[str]:
        tests = np.broadcast(self.f, self.dof, self.p)
        return [f"F = {f:.4g} on {self.df} and {dof:.6g} dof; p = {p:.3g}" for f, dof, p in tests]


@dataclass(frozen=True, eq=False, repr=False)
class DetectionLimit(Tabular):
    """The least x that a calibration tells from a blank, as `Fit.detection_limit` gives it.

    Attributes
    ----------
    decision : float
        A blank is read as more than this with the chance alpha.
    detection : float
        A sample of this x is read as less than `decision` with the chance beta.
    reading : float
        The reading at `decision`.

    Examples
    --------
    >>> limit = bf.fit([0, 1, 2, 3, 4], [0.1, 1.9, 4.1, 5.9, 8.0]).detection_limit()
    >>> round(limit.decision, 2), round(limit.detection, 2)
    (0.16, 0.32)
    """

    decision: float
    detection: float
    reading: float

    def _parts(self) -> Parts:
        return {}, asdict(self)
