"""scikit-learn estimators. Nothing else in the package imports scikit-learn."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, Literal, Self, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from basisfit.api.accumulator import Accumulator, continuing
from basisfit.api.arrays import fit
from basisfit.api.fit import Fit
from basisfit.bases.base import Basis, On, Sum
from basisfit.bases.polynomial import Linear
from basisfit.bases.traits import traits_of
from basisfit.errors import BasisfitError, TooFewRows, listing, missing_extra
from basisfit.inference.prediction.rowwise import design_matrix
from basisfit.io.alignment import by_position
from basisfit.io.array_reader import ArrayReader
from basisfit.io.memory.arrays import columns_of
from basisfit.io.reader import ArrayData
from basisfit.io.rows import Labels, surely_finite
from basisfit.io.sparse import is_sparse
from basisfit.model.choices import Lasso
from basisfit.model.design import Design
from basisfit.model.model import inputs_used, model_of
from basisfit.model.specification import (
    OPTIONS,
    ModelOptions,
    SolveOptions,
    check_known,
    checked_basis,
    takes,
)
from basisfit.numerics import Array
from basisfit.solve.choice.sizes import open_slots
from basisfit.solve.data import SourceData

try:
    from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import (
        assert_all_finite,
        check_array,
        check_is_fitted,
        validate_data,
    )
except ImportError as error:
    raise ImportError(missing_extra("basisfit.sklearn", "sklearn")) from error

__all__ = ["BasisFeatures", "BasisRegressor"]

_NESTING = ("basis", "penalty")  # Their own parameters can be set, as in penalty__alpha.


def _parts(basis: Any) -> dict[str, Any]:
    """What `basis__name` can name. A sum's parts are numbered, and `.on` passes names through."""
    if isinstance(basis, Sum):
        return {str(index): part for index, part in enumerate(basis.parts)}
    if isinstance(basis, On):
        return _parts(basis.basis)
    return {field.name: getattr(basis, field.name) for field in fields(basis) if field.repr}


def _nested(basis: object, prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in _parts(basis).items() if isinstance(basis, Basis | Lasso) else ():
        yield f"{prefix}__{name}", value
        yield from _nested(value, f"{prefix}__{name}")


def _changed(basis: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    if isinstance(basis, On):
        return replace(basis, basis=_changed(basis.basis, path, value))
    parts = _parts(basis) if isinstance(basis, Basis | Lasso) else {}
    if path[0] not in parts:
        raise BasisfitError(
            f"{basis!r} has no parameter {path[0]!r}. It has {listing(parts) or 'none'}."
        )
    parts[path[0]] = _changed(parts[path[0]], path[1:], value)
    return Sum(tuple(parts.values())) if isinstance(basis, Sum) else replace(basis, **parts)


class _WithBasis(BaseEstimator):
    """Bases are immutable, so setting `basis__degree` puts a new one in place."""

    basis: Basis | None

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """The estimator's parameters.

        Parameters
        ----------
        deep : bool, default True
            Also give the basis's own, as `basis__degree`. A sum's parts are numbered from 0.

        Returns
        -------
        dict
            Each parameter's value, by name.

        Examples
        --------
        >>> from basisfit.sklearn import BasisRegressor
        >>> BasisRegressor(bf.Polynomial(2)).get_params()["basis__degree"]
        2
        """
        own = super().get_params(deep)
        return own | {k: v for name in _NESTING if deep for k, v in _nested(own.get(name), name)}

    def set_params(self, **params: object) -> Self:
        """Change parameters, those of the basis included.

        Parameters
        ----------
        **params
            Values for any names that `get_params` gives.

        Returns
        -------
        self

        Examples
        --------
        >>> from basisfit.sklearn import BasisRegressor
        >>> BasisRegressor(bf.Polynomial(2)).set_params(basis__degree=3).basis
        Polynomial(degree=3)
        """
        prefixes = tuple(f"{name}__" for name in _NESTING if hasattr(self, name))
        nested = {name: params.pop(name) for name in sorted(params) if name.startswith(prefixes)}
        super().set_params(**params)
        for name, value in nested.items():
            owner, *path = name.split("__")
            setattr(self, owner, _changed(getattr(self, owner), path, value))
        return self

    def _inputs(self, X: Any, *, reset: bool) -> ArrayData:
        """Checked, but neither copied nor scanned: the pass itself finds values that are not finite."""
        is_named = hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns)
        is_frame = is_named and all(X.shape)
        sparse = self.__sklearn_tags__().input_tags.sparse
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=is_frame,
            ensure_all_finite=False,
            accept_sparse=sparse,
        )


def _check_finite(values: Any, name: str) -> None:
    assert_all_finite(values.tocsr() if is_sparse(values) else np.asarray(values), input_name=name)


@contextmanager
def _naming_faults(**given: object) -> Iterator[None]:
    """Refusals of NaN and infinity in scikit-learn's own words."""
    try:
        yield
    except BasisfitError:
        for name, values in given.items():
            if values is not None:
                _check_finite(values, name)
        raise


class BasisRegressor(RegressorMixin, _WithBasis):
    """`bf.fit` as an estimator, with its options. With `penalty=a` it equals `Ridge(alpha=a)`.

    As everywhere in scikit-learn, rows are paired by position, whatever their index.

    Parameters
    ----------
    basis : Basis, optional
        The functions to fit; `Linear()` by default.
    **options
        Those of `bf.fit` that describe the model, such as `intercept`, `penalty`, `prior` and
        `criterion`. `help(BasisRegressor.__init__)` describes each.

    Attributes
    ----------
    fit_ : Fit
        The whole result, with its errors, intervals and plots.
    coef_ : ndarray
        (p,), or (targets, p), without the intercept.
    intercept_ : float or ndarray
        One for each target; 0 if none was fitted.

    Examples
    --------
    >>> from basisfit.sklearn import BasisRegressor
    >>> model = BasisRegressor(bf.Polynomial(2)).fit([[0], [1], [2], [3]], [0, 1, 4, 9])
    >>> model.predict([[2.5]])
    array([6.25])
    """

    @takes(ModelOptions)
    def __init__(self, basis: Basis | None = None, **options: Unpack[ModelOptions]) -> None:
        check_known(options, ModelOptions)
        self.basis = basis
        for name in ModelOptions.__annotations__:
            setattr(self, name, options.get(name, OPTIONS[name].default))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.sparse = self.basis is None or isinstance(self.basis, Linear | On)
        return tags

    def _options(self, kind: type) -> dict[str, Any]:
        return {name: getattr(self, name) for name in kind.__annotations__}

    def _targets(self, y: ArrayData) -> Array:
        if y is None:
            raise BasisfitError("BasisRegressor requires y to be passed, but the target y is None.")
        return check_array(
            y, ensure_2d=False, ensure_all_finite=False, input_name="y", estimator=self
        )

    def _keep(self, result: Fit, stream: Accumulator | None) -> Self:
        self.fit_ = result
        self._stream = stream
        first = int(result.has_intercept)
        self.coef_ = result.coef[first:].T
        self.intercept_ = result.coef[0] if first else 0.0
        return self

    def fit(self, X: ArrayData, y: ArrayData, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and forget any earlier rows.

        Parameters
        ----------
        X : array_like, frame or sparse matrix
            (n, d) inputs.
        y : array_like
            (n,) or (n, k) targets.
        sample_weight : array_like, optional
            (n,) relative precisions.

        Returns
        -------
        self

        Examples
        --------
        >>> from basisfit.sklearn import BasisRegressor
        >>> BasisRegressor().fit([[0], [1], [2]], [1, 3, 5]).coef_
        array([2.])
        """
        X = self._inputs(X, reset=True)
        y = self._targets(y)
        with _naming_faults(X=X, y=y):
            weights = by_position(sample_weight)
            options = self._options(ModelOptions)
            result = fit(X, y, self.basis, weights=weights, missing="raise", **options)
        return self._keep(result, None)

    def partial_fit(
        self, X: ArrayData, y: ArrayData, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows, giving exactly the fit to all rows so far.

        After `fit`, it goes on with the basis learned there. Rows that are too few to solve are
        kept for later. A call that is refused changes nothing.

        Parameters
        ----------
        X, y, sample_weight : array_like
            The new rows, as for `fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> from basisfit.sklearn import BasisRegressor
        >>> model = BasisRegressor().partial_fit([[0], [1]], [1, 3])
        >>> model.partial_fit([[2]], [5]).fit_.n
        3
        """
        trial = copy.copy(self)
        trial._take(X, y, sample_weight)
        self.__dict__ = trial.__dict__
        return self

    def _take(self, X: ArrayData, y: ArrayData, sample_weight: ArrayLike | None) -> None:
        X = self._inputs(X, reset=not hasattr(self, "_stream"))
        y = self._targets(y)
        stream = self._stream_so_far()
        with _naming_faults(X=X, y=y):
            stream.update(X, y, by_position(sample_weight))
        try:
            self._keep(stream.solve(**self._options(SolveOptions)), stream)
        except TooFewRows as error:
            self._stream = stream
            self._unsolved = str(error)
            for name in ("fit_", "coef_", "intercept_"):
                self.__dict__.pop(name, None)

    def _stream_so_far(self) -> Accumulator:
        if not hasattr(self, "_stream"):
            intercept = self._options(ModelOptions)["intercept"]
            return Accumulator(self.basis, intercept=intercept, missing="raise")
        if self._stream is not None:
            return copy.copy(self._stream)
        if open_slots(checked_basis(self.basis), self.fit_.internals.reader.scope):
            raise BasisfitError(
                'fit kept only the "auto" size that it chose, so partial_fit cannot choose again. '
                "Use partial_fit from the first chunk, or set basis to the chosen fit_.basis."
            )
        return continuing(self.fit_.internals)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    @overload
    def predict(self, X: ArrayData, return_std: Literal[False] = False) -> Array: ...

    @overload
    def predict(self, X: ArrayData, return_std: Literal[True]) -> tuple[Array, Array]: ...

    def predict(self, X: ArrayData, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The fitted mean at each row.

        Parameters
        ----------
        X : array_like or frame
            (n, d) inputs.
        return_std : bool, default False
            Also return the standard deviation of a new observation.

        Returns
        -------
        mean : ndarray
            (n,) or (n, k).
        std : ndarray
            In the same shape; only with `return_std`.

        Examples
        --------
        >>> from basisfit.sklearn import BasisRegressor
        >>> BasisRegressor().fit([[0], [1], [2]], [1, 3, 5]).predict([[1.5]])
        array([4.])
        """
        if hasattr(self, "_stream") and not hasattr(self, "fit_"):
            raise NotFittedError(f"The rows so far give no fit. {self._unsolved}")
        check_is_fitted(self)
        X = self._inputs(X, reset=False)
        with _naming_faults(X=X):
            predictive = self.fit_.predictive(X) if return_std else None
            mean = self.fit_.predict(X) if predictive is None else predictive.mean
        if not surely_finite(mean):
            _check_finite(X, "X")
        return mean if predictive is None else (mean, predictive.std)


class BasisFeatures(TransformerMixin, _WithBasis):
    """A transformer that gives the columns of a basis, without an intercept.

    Parameters
    ----------
    basis : Basis, optional
        The functions to compute; `Linear()` by default.

    Attributes
    ----------
    basis_ : Basis
        The basis with all that it learned.

    Examples
    --------
    >>> from basisfit.sklearn import BasisFeatures
    >>> BasisFeatures(bf.Polynomial(2)).fit_transform([[2], [3]])
    array([[2., 4.],
           [3., 9.]])
    """

    def __init__(self, basis: Basis | None = None) -> None:
        self.basis = basis

    def fit(self, X: ArrayData, y: ArrayData | None = None) -> Self:
        """Learn what the basis takes from the data, such as its knots.

        Parameters
        ----------
        X : array_like or frame
            (n, d) inputs.
        y : array_like, optional
            The targets, against which an "auto" size is chosen.

        Returns
        -------
        self

        Examples
        --------
        >>> from basisfit.sklearn import BasisFeatures
        >>> BasisFeatures(bf.Gaussian(3)).fit([[0], [4]]).basis_.centers
        (0.0, 2.0, 4.0)
        """
        X = self._inputs(X, reset=True)
        basis = checked_basis(self.basis)
        assert_all_finite(np.asarray(X), input_name="X")
        scope = self._names(None)
        self._reader = ArrayReader(scope, False, Labels(inputs_used(basis, scope)), True)
        if traits_of(basis, scope).has_shapes:
            raise BasisfitError("Columns alone cannot hold a shape=. Use BasisRegressor.")
        if open_slots(basis, scope):
            if y is None:
                raise BasisfitError(
                    'An "auto" size is chosen against the target. Pass y, or give the size.'
                )
            basis = fit(dict(zip(scope, np.asarray(X).T, strict=True)), y, basis).basis
        with np.errstate(all="ignore"):
            rows = self._reader.rows(columns_of(X, "X"), None, None, None)
            self.basis_ = SourceData(rows, scope, True, flat=len(scope) > 1).model(basis).basis
        return self

    def transform(self, X: ArrayData) -> Array:
        """Evaluate the learned basis.

        Parameters
        ----------
        X : array_like or frame
            (n, d) inputs.

        Returns
        -------
        ndarray
            A row for each input row, and a column for each function.

        Examples
        --------
        >>> from basisfit.sklearn import BasisFeatures
        >>> BasisFeatures(bf.Polynomial(2)).fit([[0], [4]]).transform([[3]])
        array([[3., 9.]])
        """
        check_is_fitted(self)
        X = self._inputs(X, reset=False)
        assert_all_finite(np.asarray(X), input_name="X")
        design = Design.raw(model_of(self.basis_, self._reader.scope, True))
        return design_matrix(design, self._reader.read(X))[:, 1:]

    def _names(self, given: Sequence[str] | Array | None) -> tuple[str, ...]:
        own = getattr(self, "feature_names_in_", None)
        if given is not None and own is not None and list(given) != list(own):
            raise BasisfitError("input_features is not equal to feature_names_in_.")
        if given is not None and len(given) != self.n_features_in_:
            raise BasisfitError(
                f"input_features should have length equal to number of features ({self.n_features_in_})."
            )
        numbered = [f"x{i}" for i in range(self.n_features_in_)]
        return tuple(map(str, next(names for names in (given, own, numbered) if names is not None)))

    def get_feature_names_out(self, input_features: Sequence[str] | Array | None = None) -> Array:
        """The names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : sequence of str, optional
            The inputs' names; by default those that were fitted, or x0, x1, ….

        Returns
        -------
        ndarray of str

        Examples
        --------
        >>> from basisfit.sklearn import BasisFeatures
        >>> BasisFeatures(bf.Polynomial(2)).fit([[0], [4]]).get_feature_names_out(["t"]).tolist()
        ['t', 't^2']
        """
        check_is_fitted(self)
        model = model_of(self.basis_, self._names(input_features), True)
        return np.array(model.names[1:], dtype=object)
