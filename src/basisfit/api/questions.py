"""The questions that a fit answers, and `compare`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from basisfit.errors import BasisfitError
from basisfit.inference.anova import FTest
from basisfit.inference.fitted import FittedModel
from basisfit.inference.prediction.predictive import critical_value
from basisfit.inference.questions import areas, detection, means, peaks, replicates, slopes
from basisfit.inference.questions.axis import Given
from basisfit.inference.questions.comparison import Comparison, comparison
from basisfit.inference.questions.estimate import (
    DetectionLimit,
    Estimate,
    JointTest,
    Peak,
    within_constraints,
)
from basisfit.inference.questions.peaks import PeakKind
from basisfit.inference.statistics import Statistics
from basisfit.io.reader import AnyData, ArrayData
from basisfit.numerics.threads import serial_blas
from basisfit.tabulate import DataFrame, by_target, data_frame


@dataclass(frozen=True, eq=False, repr=False)
class Questions(Statistics):
    """Answers are in the user's units: through any transform of the inputs, and per day for dates."""

    def mean(
        self,
        x: AnyData,
        terms: means.Terms | None = None,
        simultaneous: bool = False,
        *,
        centred: bool = False,
        level: float = 0.95,
    ) -> Estimate:
        """The curve at each row, or the part of it that some terms make.

        Parameters
        ----------
        x : array_like, table or path
            The rows, as for `predict`.
        terms : str or list of str, optional
            Their names, as in `anova`, or an input's name for all of its own terms. The other terms
            stand at their mean over the data, so a trend without its season keeps its level.
        simultaneous : bool, default False
            Widen the limits so that they cover all the rows at once.
        centred : bool, default False
            Take away the overall mean. Centred terms add up to the prediction, less that mean.
        level : float, default 0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        Estimate
            With a value for each row.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.mean([2, 3]).value
        array([2.04, 2.98])
        """
        self.internals.refuse_lasso("mean()")
        with np.errstate(all="ignore"), serial_blas():
            return means.mean(
                self.internals,
                x,
                terms=terms,
                centred=centred,
                simultaneous=simultaneous,
                level=level,
            )

    def derivative(
        self,
        x: AnyData,
        wrt: str | int | None = None,
        order: int = 1,
        average: bool = False,
        *,
        level: float = 0.95,
    ) -> Estimate:
        """The curve's slope at each row, or a higher derivative.

        Parameters
        ----------
        x : array_like, table or path
            The rows, as for `predict`. With a formula, they may leave out the columns that the
            slope does not depend on.
        wrt : str or int, optional
            The column to vary, where several are numeric; for arrays, also its position.
        order : int, default 1
            From 1 to 8.
        average : bool, default False
            Give the mean over the rows: the average marginal effect.
        level : float, default 0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        Estimate
            With a value for each row, or one for their mean.

        Examples
        --------
        >>> fit = bf.fit([0, 1, 2, 3], [0, 1, 4, 9], bf.Polynomial(2))
        >>> fit.derivative([1, 2]).value
        array([2., 4.])
        """
        self.internals.refuse_lasso("derivative()")
        ask = partial(slopes.derivative, x=x, wrt=wrt, order=order, average=average, level=level)
        return _answer(self.internals.at_average_level(), ask, level, of_change=True)

    def integral(
        self,
        low: ArrayLike,
        high: ArrayLike,
        wrt: str | int | None = None,
        given: Given | None = None,
        *,
        level: float = 0.95,
    ) -> Estimate:
        """The area under the curve.

        Parameters
        ----------
        low, high : float, date or array_like
            The limits. Arrays of them give an area for each pair.
        wrt : str or int, optional
            The column to vary, where several are numeric; for arrays, also its position.
        given : dict, optional
            A value for each of the other columns, such as ``{"run": 3}``.
        level : float, default 0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        Estimate
            In the shape of the limits.

        Examples
        --------
        >>> fit = bf.fit([0, 1, 2, 3], [0, 1, 4, 9], bf.Polynomial(2))
        >>> round(fit.integral(0, 3).value, 9)
        9.0
        """
        self.internals.refuse_lasso("integral()")
        self.internals.refuse_effects("integral", "predict")
        ask = partial(areas.integral, low=low, high=high, wrt=wrt, given=given, level=level)
        return _answer(self.internals, ask, level)

    def difference(self, a: AnyData, b: AnyData, *, level: float = 0.95) -> Estimate:
        """The mean at the rows a, less that at the rows b.

        Parameters
        ----------
        a, b : array_like, table or path
            As for `predict`: as many rows of each, paired by position, or a single row. With a
            formula, both may leave out the columns that share no term with those given.
        level : float, default 0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        Estimate
            With a value for each pair.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.difference([2, 3], [1]).value
        array([0.94, 1.88])
        """
        self.internals.refuse_lasso("difference()")
        ask = partial(means.difference, a=a, b=b, level=level)
        return _answer(means.within_a_level(self.internals, a, b), ask, level, of_change=True)

    def peak(
        self,
        kind: PeakKind = "max",
        within: ArrayLike | None = None,
        given: Given | None = None,
        *,
        wrt: str | int | None = None,
        level: float = 0.95,
    ) -> Peak:
        """Where the curve is highest or lowest, and its value there.

        Parameters
        ----------
        kind : {"max", "min"}, default "max"
            Which of the two.
        within : (low, high), optional
            Where to look; by default over the data. A peak at either end draws a warning.
        given : dict, optional
            A value for each of the other columns, such as ``{"run": 3}``.
        wrt : str or int, optional
            The column to vary, where several are numeric; for arrays, also its position.
        level : float, default 0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        Peak
            `x` and `y`, each an `Estimate`. A limit of x that the data do not bound is infinite.

        Examples
        --------
        >>> fit = bf.fit([0, 1, 2, 3, 4], [0, 3.1, 4, 3.1, 0], bf.Polynomial(2))
        >>> round(fit.peak().y.value, 2)
        4.07
        """
        self.internals.refuse_lasso("peak()")
        self.internals.refuse_effects("peak", "derivative")
        with np.errstate(all="ignore"), serial_blas():
            return peaks.peak(
                self.internals, kind, within=within, wrt=wrt, given=given, level=level
            )

    def test(self, *statements: str, level: float = 0.95) -> JointTest:
        """The joint F test of linear statements about the coefficients.

        Parameters
        ----------
        *statements : str
            Such as ``"a = 2*b"`` or ``"g[b] = g[c] = 0"``, with the coefficients as in `names`.
            Without an equals sign, the expression is tested against 0.
        level : float, default 0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        JointTest
            `f`, `df`, `dof` and `p`, and an estimate of each statement's left side less its right.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> round(fit.test("x = 1").p, 2)
        0.31
        """
        from basisfit.inference.questions.statements import joint_test  # It loads the parser.

        self.internals.refuse_lasso("test()")
        with np.errstate(all="ignore"), serial_blas():
            return joint_test(self.internals, statements, level)

    def lack_of_fit(
        self,
        x: AnyData,
        y: ArrayData | None = None,
        *,
        weights: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
    ) -> FTest:
        """The F test of the curve against the scatter of replicates: rows with the same inputs.

        Parameters
        ----------
        x : array_like, table or path
            The inputs that were fitted. For a formula, the whole table.
        y : array_like, optional
            The targets that were fitted. Leave it out for a formula.
        weights, y_std : array_like or str, optional
            As they were given to the fit. A formula's own column is read again by default.

        Returns
        -------
        FTest
            A small `p` says that the curve misses the replicates' means.

        Examples
        --------
        >>> x = [0, 0, 1, 1, 2, 2]
        >>> y = [0, 0.1, 1, 1.1, 4, 4.1]
        >>> bf.fit(x, y).lack_of_fit(x, y).p < 0.001
        True
        """
        self.internals.refuse_lasso("lack_of_fit()")
        self.internals.refuse_effects("lack_of_fit", "bf.compare")
        with np.errstate(all="ignore"), serial_blas():
            return replicates.lack_of_fit(
                self.internals, self.internals.own_rows(x, y, weights, y_std)
            )

    def detection_limit(
        self,
        alpha: float = 0.05,
        beta: float = 0.05,
        *,
        replicates: int = 1,
        given: Given | None = None,
        target: str | int | None = None,
    ) -> DetectionLimit:
        """The least x that a reading tells from a blank at x = 0, from the prediction band.

        Below the lowest standard, the noise is taken to be that standard's.

        Parameters
        ----------
        alpha, beta : float, default 0.05
            The chances of a false alarm on a blank, and of a miss at the detection limit.
        replicates : int, default 1
            The observations behind each reading.
        given : dict, optional
            A value for each of the other columns, such as ``{"run": 3}``.
        target : str or int, optional
            Which of several targets, by name or by position from 0.

        Returns
        -------
        DetectionLimit
            `decision` and `detection`. Either is infinite if it lies past the highest standard.

        Examples
        --------
        >>> fit = bf.fit([0, 1, 2, 3, 4], [0.1, 1.9, 4.1, 5.9, 8.0])
        >>> round(fit.detection_limit().detection, 2)
        0.32
        """
        with np.errstate(all="ignore"), serial_blas():
            return detection.detection_limit(
                self.internals, alpha, beta, replicates=replicates, given=given, target=target
            )

    def table(self, level: float = 0.95) -> DataFrame:
        """The coefficients, their tests and their limits, with a row for each.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        DataFrame
            In pandas if the data were, and otherwise in Polars.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.table().columns
        ['term', 'coef', 'stderr', 'tvalue', 'pvalue', 'lower', 'upper']
        """
        limits = self.conf_int(level)
        values = {
            "coef": self.coef,
            "stderr": self.stderr,
            "tvalue": self.tvalues,
            "pvalue": self.pvalues,
            "lower": limits[:, 0],
            "upper": limits[:, 1],
        }
        targets = () if self.internals.reader.single_target else tuple(self.targets)
        return data_frame(
            by_target({"term": self.names}, values, targets), self.internals.as_pandas
        )


def _answer(
    fitted: FittedModel,
    ask: Callable[[FittedModel], Estimate],
    level: float,
    *,
    of_change: bool = False,
) -> Estimate:
    with np.errstate(all="ignore"), serial_blas():
        critical = critical_value(level, fitted.test_dof)
        return within_constraints(fitted, critical, ask, of_change=of_change)


def compare(*fits: Questions) -> Comparison:
    """AIC, BIC and evidence of fits to the same rows, and F tests where they are nested.

    Parameters
    ----------
    *fits : Fit
        Two or more. Each is tested against the next. The test is approximate if one is penalised.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.2, 3.9, 4.8]}
    >>> bf.compare(bf.lm("y ~ x", data), bf.lm("y ~ poly(x, 2)", data)).p.round(2)
    array([0.6])
    """
    if len(fits) < 2 or not all(isinstance(fit, Questions) for fit in fits):
        raise BasisfitError("compare takes two or more fits, as in bf.compare(line, curve).")
    with np.errstate(all="ignore"), serial_blas():
        return comparison(fits)
