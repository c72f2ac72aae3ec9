"""The result of a fit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from basisfit.api.questions import Questions
from basisfit.checks import one_of, positive_number, whole_number
from basisfit.inference.anova import Anova
from basisfit.inference.calibration import Inversion
from basisfit.inference.calibration.inversion import invert
from basisfit.inference.fitted import IntervalKind, check_new_row_options
from basisfit.inference.influence import Diagnostics, diagnostics
from basisfit.inference.objective import Objective
from basisfit.inference.prediction import rowwise
from basisfit.inference.prediction.predictive import Predictive, generator
from basisfit.inference.prediction.rowwise import BlockJob, run
from basisfit.inference.questions.axis import Given
from basisfit.inference.sandwich import Lags, with_sandwich
from basisfit.io.alignment import row_index
from basisfit.io.clusters import cluster_ways
from basisfit.io.reader import AnyData, ArrayData, PathLike
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.present import table
from basisfit.present.options import EquationOptions, PlotKind, PlotOptions, Style
from basisfit.storage import document, fits, parts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SandwichKind = Literal["HC0", "HC1", "HC2", "HC3"]


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Questions):
    """A fitted model, as `fit`, `lm`, `Accumulator.solve` and `load` return it.

    It is immutable, and its size does not grow with the rows. Shapes are given for one target and
    p coefficients; with k targets, each result gains a last axis of length k. Results for the rows
    of Dask data are lazy.

    Attributes
    ----------
    internals : FittedModel
        The typed model that basisfit's own code reads. It is not a stable interface.

    Examples
    --------
    >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
    >>> fit.names
    ['Intercept', 'x']
    >>> fit.coef
    array([0.16, 0.94])
    """

    def predict(self, x: AnyData, *, original: bool = False) -> Array:
        """The fitted mean at each row.

        Parameters
        ----------
        x : array_like, table or path
            The inputs, in the form that was fitted. Named columns are matched by name.
        original : bool, default False
            For a target such as log(y): give the median of y itself.

        Returns
        -------
        ndarray
            (n,) means, NaN where an input is missing.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.predict([2.5, 4])
        array([2.51, 3.92])
        """
        fitted = self.internals
        source = fitted.reader.read(x)
        return run(fitted.means_job(source, original=original), source, fitted.reader)[0]

    def residuals(self, x: AnyData, y: ArrayData | None = None) -> Array:
        """The targets less the predictions, unweighted.

        Parameters
        ----------
        x : array_like, table or path
            The inputs. For a formula, one table that holds the targets too.
        y : array_like, optional
            The targets. Leave it out for a formula.

        Returns
        -------
        ndarray
            (n,) residuals, NaN where a value is missing.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.residuals([2, 3], [1.9, 3.2])
        array([-0.14,  0.22])
        """
        fitted = self.internals
        source = fitted.reader.read(x, y, targets=True)
        return run(BlockJob(fitted.solution, rowwise.residuals, 1), source, fitted.reader)[0]

    def interval(
        self,
        x: AnyData,
        level: float = 0.95,
        kind: IntervalKind = "prediction",
        *,
        weights: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
        original: bool = False,
    ) -> tuple[Array, Array]:
        """Limits at each row, for a new observation or for the mean.

        Parameters
        ----------
        x : array_like, table or path
            The inputs, in the form that was fitted. Named columns are matched by name.
        level : float, default 0.95
            The confidence level, between 0 and 1.
        kind : {"prediction", "mean"}, default "prediction"
            "prediction" bounds a new observation, and "mean" the curve.
        weights, y_std : array_like or str, optional
            The weights, or the noise's standard deviations, of the new rows; for a formula, a
            column's name. By default they follow the fit's own, as in `noise_std`.
        original : bool, default False
            For a target such as log(y): give the limits of y itself, or of its median.

        Returns
        -------
        lower, upper : ndarray
            (n,) each, NaN where an input is missing.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> np.round(fit.interval([3], kind="mean"), 2)
        array([[2.76],
               [3.2 ]])
        """
        check_new_row_options(kind, weights, y_std)
        fitted = self.internals
        source = fitted.reader.read(x) if kind == "mean" else fitted.new_rows(x, weights, y_std)
        lower, upper = run(
            fitted.limits_job(source, level, kind, original=original), source, fitted.reader
        )
        return lower, upper

    def predictive(
        self,
        x: AnyData,
        plug_in: bool = False,
        *,
        weights: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
    ) -> Predictive:
        """The distribution of a new observation at each row.

        Parameters
        ----------
        x : array_like, table or path
            The inputs, in the form that was fitted. Named columns are matched by name.
        plug_in : bool, default False
            Take the coefficients as exact, and the noise variance as 1 / `beta_ml`.
        weights, y_std : array_like or str, optional
            The weights, or the noise's standard deviations, of the new rows; for a formula, a
            column's name. By default they follow the fit's own, as in `noise_std`.

        Returns
        -------
        Predictive
            With `mean`, `scale`, `std`, `logpdf` and `sample`.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.predictive([3]).scale.round(2)
        array([0.17])
        """
        fitted = self.internals
        fitted.refuse_quantile("A Student's t for new rows", "interval")
        source = fitted.new_rows(x, weights, y_std)
        noise = fitted.row_noise(plug_in=plug_in)
        job = BlockJob(fitted.solution, partial(rowwise.means_and_scales, noise), 2, not plug_in)
        means, scales = run(job, source, fitted.reader, lazy=False)
        return Predictive(means, scales, np.inf if plug_in else fitted.test_dof, row_index(x, "x"))

    def noise_std(self, x: AnyData) -> Array:
        """The standard deviation of the noise in a new observation at each row.

        Parameters
        ----------
        x : array_like, frame or path
            The rows, as for `predict`. A table may hold the fit's column of weights.

        Returns
        -------
        ndarray
            It leaves out the uncertainty of the curve, which `predictive` adds.

        Examples
        --------
        >>> data = {"x": [1, 2, 4, 8], "y": [1.1, 1.8, 4.4, 7.2]}
        >>> near, far = bf.lm("y ~ x", data, weights="1/x^2").noise_std({"x": [1, 10]})
        >>> print(round(far / near, 6))
        10.0
        """
        fitted = self.internals
        job = BlockJob(
            fitted.solution, partial(rowwise.scales, fitted.row_noise(as_estimated=True)), 1
        )
        return run(job, fitted.new_rows(x, None, None), fitted.reader)[0]

    def design(self, x: AnyData) -> Array:
        """The design matrix: the basis functions at each row.

        Parameters
        ----------
        x : array_like, table or path
            The inputs, in the form that was fitted. Named columns are matched by name.

        Returns
        -------
        ndarray
            (n, p), with a column for each of `names`.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.design([2, 3])
        array([[1., 2.],
               [1., 3.]])
        """
        fitted = self.internals.at_average_level()
        plain = rowwise.design_matrix(Design.raw(fitted.model), fitted.reader.read(x))
        return fitted.solution.centred(plain)[:, self.internals.reported]

    def sample_coef(self, n: int = 1, seed: int | np.random.Generator | None = None) -> Array:
        """Draws from the posterior of the coefficients.

        Parameters
        ----------
        n : int, default 1
            How many draws.
        seed : int or numpy.random.Generator, optional
            Makes the draws repeatable.

        Returns
        -------
        ndarray
            (n, p), a draw in each row.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.sample_coef(100, seed=0).shape
        (100, 2)
        """
        fitted = self.internals
        fitted.refuse_lasso("sample_coef")
        random = generator(seed)
        draws = fitted.coefficient_draws(whole_number("n", n, 0), random)
        return fitted.by_target(draws[:, fitted.reported])

    def cost(self, coef: ArrayLike) -> float | Array:
        """Half the sum of the rss and the penalty, at any coefficients.

        Parameters
        ----------
        coef : array_like
            In the shape of `coef`. Leading axes, if any, index several sets of coefficients.

        Returns
        -------
        float or ndarray
            A cost for each set of coefficients. It is least at `coef`.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.cost([[0, 1], fit.coef])
        array([0.055, 0.036])
        """
        with np.errstate(all="ignore"):
            objective = self._objective(coef)
            return self.internals.by_target((objective.rss() + objective.penalty()) / 2)

    def gradient(self, coef: ArrayLike) -> Array:
        """The gradient of `cost`, at any coefficients.

        Parameters
        ----------
        coef : array_like
            In the shape of `coef`. Leading axes, if any, index several sets of coefficients.

        Returns
        -------
        ndarray
            In the shape of the argument.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.gradient([0, 1])
        array([0.1, 0.9])
        """
        with np.errstate(all="ignore"):
            return self.internals.by_target(self._objective(coef).gradient())

    def log_density(
        self,
        coef: ArrayLike,
        beta: float | None = None,
        of: Literal["likelihood", "prior", "posterior"] = "posterior",
    ) -> float | Array:
        """The log likelihood, prior or normalised posterior, at any coefficients.

        A penalty stands for the prior precision penalty * beta. A free coefficient's prior is flat.

        Parameters
        ----------
        coef : array_like
            In the shape of `coef`. Leading axes, if any, index several sets of coefficients.
        beta : float, optional
            The noise precision. By default the prior's, 1 under `y_std`, and otherwise `beta_ml`.
        of : {"posterior", "likelihood", "prior"}, default "posterior"
            Which density.

        Returns
        -------
        float or ndarray
            A value for each set of coefficients.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> round(fit.log_density([0, 1], beta=1, of="likelihood"), 2)
        -4.65
        """
        one_of("of", of, ("likelihood", "prior", "posterior"))
        solution = self.internals.solution
        with np.errstate(all="ignore"):
            if beta is not None:
                precision = np.full(len(solution.rss), positive_number("beta", beta))
            elif solution.precisions is not None:
                precision = solution.precisions[1]
            elif solution.known_variance is not None:
                precision = 1 / solution.known_variance
            else:
                precision = self.n / solution.rss
            density = getattr(self._objective(coef), f"log_{of}")
            return self.internals.by_target(density(precision))

    def _objective(self, coef: ArrayLike) -> Objective:
        self.internals.refuse_other_objectives()
        return Objective(self.internals.solution, coef, self.internals.reader.single_target)

    def anova(self) -> Anova:
        """The overall F test, and one for each term; approximate where the fit is penalised.

        Returns
        -------
        Anova
            A mapping from each term's name to its test, with the test of them all as `overall`.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.anova().overall.p < 0.001
        True
        """
        return self.internals.anova()

    def robust(
        self,
        x: AnyData,
        y: ArrayData | None = None,
        kind: SandwichKind | None = None,
        *,
        cluster: ArrayData | str | None = None,
        lags: Lags | None = None,
        weights: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
    ) -> "Fit":
        """This fit with a sandwich covariance, from a second pass over its own rows.

        Parameters
        ----------
        x : array_like, table or path
            The inputs that were fitted. For a formula, the whole table.
        y : array_like, optional
            The targets that were fitted. Leave it out for a formula.
        kind : {"HC0", "HC1", "HC2", "HC3"}, optional
            The estimator for independent rows of unequal variance; "HC3" by default.
        cluster : array_like or str, optional
            A label for each row, or a column's name. It gives the cluster-robust CR1.
        lags : int or "auto", optional
            Gives the Newey-West estimator, in the order of the model's date or else of the rows.
            "auto" chooses their number from the residuals.
        weights, y_std : array_like or str, optional
            As they were given to the fit. A formula's own column is read again by default.

        Returns
        -------
        Fit
            The same coefficients, with robust standard errors, tests and intervals.

        Examples
        --------
        >>> x = [1, 2, 3, 4, 5]
        >>> y = [1.1, 1.9, 3.2, 3.9, 4.8]
        >>> bf.fit(x, y).robust(x, y, "HC1").stderr.round(3)
        array([0.111, 0.024])
        """
        name: str | None = kind
        if self.formula is not None and isinstance(y, str) and kind is None:  # robust(data, "HC1")
            name = y
            y = None
        source = self.internals.own_rows(x, y, weights, y_std, cluster)
        ways = cluster_ways(cluster)
        return Fit(with_sandwich(self.internals, source, kind=name, lags=lags, ways=ways))

    def diagnostics(
        self,
        x: AnyData,
        y: ArrayData | None = None,
        *,
        weights: ArrayLike | str | None = None,
        y_std: ArrayLike | str | None = None,
    ) -> Diagnostics:
        """How much each of the fit's own rows weighs on it.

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
        Diagnostics
            Each row's `leverage`, `studentized` residual, `cooks_distance` and `loo_residual`, and
            the `weight` that the loss gave it, which is 1 under least squares.

        Examples
        --------
        >>> x = [1, 2, 3, 4, 5]
        >>> y = [1.1, 1.9, 3.2, 3.9, 4.8]
        >>> bf.fit(x, y).diagnostics(x, y).leverage
        array([0.6, 0.3, 0.2, 0.3, 0.6])
        """
        return diagnostics(self.internals, self.internals.own_rows(x, y, weights, y_std))

    def invert(
        self,
        y: ArrayLike,
        level: float = 0.95,
        *,
        within: ArrayLike | None = None,
        replicates: ArrayLike = 1,
        target: str | int | None = None,
        weights: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
        given: Given | None = None,
        original: bool = False,
    ) -> Inversion:
        """Calibration: the input that explains each reading.

        Parameters
        ----------
        y : array_like
            The readings. Each is the mean of `replicates` observations, or a row of them.
        level : float, default 0.95
            The confidence level, between 0 and 1.
        within : (low, high), optional
            Where to look, if the curve takes a reading's value more than once.
        replicates : int or array_like, default 1
            The observations behind each reading: one number, or one for each.
        target : str or int, optional
            Which of several targets, by name or by position from 0.
        weights, y_std : array_like, optional
            The weights, or the noise's standard deviations: one number, or one for each reading.
            By default they follow the fit's own along x.
        given : dict, optional
            A value for each of the other columns, such as ``{"run": 3}``, or one for each reading.
        original : bool, default False
            For a target such as log(y): the readings are of y itself.

        Returns
        -------
        Inversion
            `x`, `lower` and `upper`. A limit that the band does not bound is infinite.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.invert([2.0, 3.0]).x.round(2)
        array([1.96, 3.02])
        """
        found, misses = invert(
            self.internals,
            y,
            level=level,
            within=within,
            replicates=replicates,
            target=target,
            weights=weights,
            y_std=y_std,
            given=given,
            original=original,
        )
        misses.report()
        return found

    def plot(self, kind: PlotKind = "fit", **options: Unpack[PlotOptions]) -> "Figure":
        """Draw the fit with Matplotlib.

        Parameters
        ----------
        kind : str, default "fit"
            "fit", "terms", "observed", "residuals", "noise", "basis", "weighted", "cost",
            "selection", "path" or "diagnostics"; or one panel of the last: "fitted", "qq",
            "scale" or "leverage".
        **options
            Every kind takes `ax`, `fig` and `target`. `help(bf.plot)` lists the rest.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.plot("fit", level=0.9).savefig("fit.png")
        """
        from basisfit.present.plot.kinds import draw

        return draw(self, kind, **options)

    def equation(self, style: Style = "text", **options: Unpack[EquationOptions]) -> str:
        """The fitted mean as an equation: to read, or to run where basisfit is not installed.

        Parameters
        ----------
        style : {"text", "latex", "python", "excel", "sql", "c"}, default "text"
            The language.
        **options
            Any of the following.
        target : str or int, optional
            Which of several targets, by name or by position from 0.
        cells : mapping, sequence or str, optional
            For "excel": the cell of each column, in place of A2, B2, ….
        dialect : {"sqlite", "duckdb"}, optional
            For "sql": how dates are read; "sqlite" by default.
        exact : bool, default False
            For "text" and "latex": centred and with every digit, as the other styles always are.
        inverse : bool, default False
            For "c" and "python": add `invert(reading)`, which gives NaN outside the range of the
            data. The curve must be monotone.
        within, given, original : optional
            For the inverse, as in `invert`: its range, the other inputs, and a reading's scale.

        Returns
        -------
        str
            In the data's own columns. Code is centred, and reproduces `predict`. A polynomial for
            reading is in plain powers where that is safe, rounded well within its standard error.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> "B7" in fit.equation("excel", cells={"x": "B7"})
        True
        """
        from basisfit.present.export import equation

        return equation(self, style, **options)

    def report(self, path: PathLike) -> None:
        """Write the tables and pictures as one HTML page that needs no network.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.report("fit.html")
        """
        from basisfit.present.report import write_report

        write_report(self, path)

    def save(self, path: PathLike) -> None:
        """Write one JSON file, without rows, that `bf.load` reads back to identical predictions.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
        >>> fit.save("model.json")
        >>> bf.load("model.json").coef
        array([0.16, 0.94])
        """
        reader = self.internals.reader
        content = fits.fit_json(self.internals) | {"reader": parts.reader_json(reader)}
        document.write(path, "fit", content, reader.paths)

    def __str__(self) -> str:
        return table.as_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return table.as_html(self)

    def __reduce__(self) -> tuple[object, ...]:
        return Fit, (self.internals.without_rows(),)


def framed_like(data: object, fit: Fit) -> Fit:
    """Its tables are in pandas if the data were."""
    is_pandas = type(data) is not np.ndarray and type(data).__module__.startswith("pandas")
    return Fit(replace(fit.internals, as_pandas=True)) if is_pandas else fit
