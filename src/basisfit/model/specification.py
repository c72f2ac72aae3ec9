"""The description of a model, and the one list of the options that it is built from.

`fit`, `lm`, `lm_by`, `Accumulator`, the command line and scikit-learn all take their options from
`OPTIONS`. A new one is an entry there, a key in a typed dictionary and a field, all in this file.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from textwrap import fill
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike

from basisfit.bases.base import Basis, Names
from basisfit.bases.polynomial import Linear
from basisfit.bases.traits import traits_of
from basisfit.checks import AUTO, flag, one_of, positive_number
from basisfit.errors import BasisfitError, listing
from basisfit.model import constraints, noise
from basisfit.model.choices import Holdout, KFold, Lasso, Prior
from basisfit.model.constraints import Bounds, Point
from basisfit.model.effects import EffectTerms
from basisfit.model.noise import AUTO_NOISE, CONSTANT_NOISE, LossOption, NoiseOption, NoiseRequest

CriterionName: TypeAlias = Literal["evidence", "gcv", "loo", "aic", "bic"]
Missing: TypeAlias = Literal["drop", "raise"]
_Function = TypeVar("_Function", bound=Callable[..., object])


class SolveOptions(TypedDict, total=False):
    """What can be chosen once the rows have been summarised."""

    penalty: float | Sequence[float] | Literal["auto"] | Lasso | None
    penalize_intercept: bool
    prior: Prior | None
    criterion: CriterionName | KFold | Holdout
    noise: NoiseOption | None
    loss: LossOption
    through: Sequence[Point] | ArrayLike | None
    bounds: Bounds | None


class ModelOptions(SolveOptions, total=False):
    """What describes a model, beside its basis."""

    intercept: bool


class FitOptions(ModelOptions, total=False):
    """Those of the model, and what comes with the rows."""

    weights: ArrayLike | str | None
    y_std: ArrayLike | str | None
    x_std: ArrayLike | str | None
    y_cov: ArrayLike | None
    missing: Missing
    cluster: ArrayLike | str | Sequence[str] | None


class RowOptions(NamedTuple):
    """What comes with the rows. The readers check these against the data."""

    weights: Any = None
    y_std: Any = None
    missing: Missing = "drop"
    cluster: Any = None
    x_std: Any = None
    y_cov: Any = None


class Specification(NamedTuple):
    """A model before it has seen any rows. Every field has been checked."""

    basis: Basis = Linear()
    intercept: bool = True
    penalty: float | tuple[float, ...] | Literal["auto"] | Lasso = 0.0
    penalize_intercept: bool = False
    prior: Prior | None = None
    criterion: CriterionName | KFold | Holdout = "evidence"
    noise: NoiseRequest | None = None  # None leaves it to `noise_for`.
    loss: LossOption = "squared"
    through: tuple[Point, ...] | None = None
    bounds: Bounds | None = None
    effects: EffectTerms | None = None  # A formula's.

    @property
    def criterion_name(self) -> str:
        if isinstance(self.criterion, KFold):
            return f"{self.criterion.k}-fold"
        return "holdout" if isinstance(self.criterion, Holdout) else self.criterion

    def has_smooths(self, scope: Names) -> bool:
        return traits_of(self.basis, scope).smooths

    def is_penalised(self, scope: Names) -> bool:
        return bool(self.penalty or self.prior) or self.has_smooths(scope)

    def constraint(self, scope: Names) -> str | None:
        """The first option that constrains the fit, if any does."""
        if self.through or self.bounds:
            return "through" if self.through else "bounds"
        return "shape" if traits_of(self.basis, scope).has_shapes else None

    def chooses_curve(self, scope: Names) -> bool:
        """Whether it has a smooth or an automatic size."""
        traits = traits_of(self.basis, scope)
        return traits.smooths or traits.has_open_sizes

    def chooses(self, scope: Names) -> bool:
        """Whether the rows decide a size, or the strength of a ridge or a prior."""
        is_open = self.prior and None in (self.prior.alpha, self.prior.beta)
        return bool(is_open) or not isinstance(self.penalty, float) or self.chooses_curve(scope)

    def noise_for(self, scope: Names, *, known: bool) -> NoiseRequest:
        """A model that is written out in full, or whose noise is `known`, stays classical."""
        if self.noise is not None:
            return self.noise
        stated = known or self.prior or self.effects or self.loss != "squared"
        return AUTO_NOISE if not stated and self.chooses_curve(scope) else CONSTANT_NOISE

    def check_used(self, scope: Names) -> None:
        """An option that would change nothing is more likely a mistake than a wish."""
        if self.penalize_intercept and not self.intercept:
            raise BasisfitError(
                "penalize_intercept is set, but there is no intercept. Leave it out."
            )
        fixed_penalty = isinstance(self.penalty, float)
        if isinstance(self.penalty, Lasso):
            fixed_penalty = self.penalty.alpha != AUTO
            if constraint := self.constraint(scope):
                raise BasisfitError(
                    f"bf.Lasso cannot be combined with {constraint}=. Leave one out."
                )
            if self.chooses_curve(scope):
                raise BasisfitError(
                    'bf.Lasso cannot be combined with a smooth or an "auto" size. '
                    "Give a fixed size, and the lasso will choose among its columns."
                )
        if self.criterion != "evidence" and fixed_penalty and not self.chooses_curve(scope):
            raise BasisfitError(
                f"criterion is {self.criterion_name!r}, but there is nothing for it to choose. "
                'Leave it out, or give "auto" as a size or as the penalty.'
            )


class Flag(NamedTuple):
    """How the command line takes an option."""

    metavar: str
    help: str
    parse: Callable[[str], object] = str
    repeats: bool = False


class Option(NamedTuple):
    default: object
    kind: str  # As a docstring gives the type.
    meaning: str
    check: Callable[[str, Any], object] = lambda name, value: value
    flag: Flag | None = None


def _checked_penalty(name: str, penalty: Any) -> float | tuple[float, ...] | str | Lasso:
    if isinstance(penalty, Lasso):
        return penalty
    if isinstance(penalty, str):
        if penalty != AUTO:
            raise BasisfitError(
                f'penalty is {penalty!r}; give a number, a list of them, "auto" or bf.Lasso().'
            )
        return AUTO
    if isinstance(penalty, np.ndarray):
        penalty = penalty.tolist()
    if not isinstance(penalty, list | tuple | range):
        return positive_number(name, penalty, or_zero=True)
    if not penalty:
        raise BasisfitError("The list of penalties is empty. Give at least one.")
    return tuple(positive_number("A penalty", each, or_zero=True) for each in penalty)


def _parsed_penalty(text: str) -> object:
    if text == AUTO:
        return text
    name, *rest = text.split(",", 2)
    if name == "lasso":
        arguments: list[Any] = [each if each == AUTO else float(each) for each in rest]
        return Lasso(*arguments)
    numbers = list(map(float, text.split(",")))
    return numbers if len(numbers) > 1 else numbers[0]


def _checked_prior(name: str, prior: object) -> Prior:
    if not isinstance(prior, Prior):
        raise BasisfitError(f"prior is {prior!r}; give bf.Prior(alpha, beta).")
    return prior


def _checked_criterion(name: str, criterion: object) -> object:
    names = get_args(CriterionName)
    if isinstance(criterion, KFold | Holdout) or (
        isinstance(criterion, str) and criterion in names
    ):
        return criterion
    raise BasisfitError(
        f"criterion is {criterion!r}; give one of {listing(names)}, bf.KFold(k) or bf.Holdout(x, y)."
    )


def checked_missing(name: str, missing: Any) -> Missing:
    one_of(name, missing, get_args(Missing))
    return missing


OPTIONS = {
    "intercept": Option(True, "bool", "Whether the model has a constant term.", flag),
    "weights": Option(
        None,
        "array_like or str",
        "Relative precisions: the fit minimises ``sum(weights * residuals**2)``. A row of weight 0 "
        "is left out. With a formula, this may be a column's name, or arithmetic such as "
        '``"1/x^2"``. The fit remembers them for new rows.',
        flag=Flag("COL", "The column of relative weights, or arithmetic such as 1/x^2."),
    ),
    "y_std": Option(
        None,
        "array_like or str",
        "Known standard deviations of y, in place of weights. Errors are then absolute.",
        flag=Flag("COL", "The column of known standard deviations, or one for all."),
    ),
    "x_std": Option(
        None,
        "array_like or str",
        "Known standard deviations of the one input, for orthogonal distance regression.",
        flag=Flag("COL", "Likewise for the one input."),
    ),
    "y_cov": Option(
        None,
        "array_like",
        "The known covariance matrix of the rows, for generalised least squares.",
    ),
    "noise": Option(
        None,
        '{"constant", "auto", "varying", "ar1"}, Varying, AR1 or a list of two',
        'Whether the noise varies in size, or is correlated over time. The default is "auto" for a '
        'smooth or an automatic size, and "constant" for a model that is written out in full.',
        noise.checked_noise,
        Flag("NAME", "constant, varying, ar1, varying,ar1 or auto.", noise.parsed_noise),
    ),
    "loss": Option(
        "squared",
        '{"squared", "huber", "mm"} or Quantile',
        'What is minimised. "huber" resists outliers in y, and "mm" those in x as well.',
        noise.checked_loss,
        Flag("NAME", "squared, huber, mm, or a quantile such as 0.9.", noise.parsed_loss),
    ),
    "through": Option(
        None,
        "list of (x, y)",
        "Points that the curve of one input passes through, such as ``[(0, 0)]``.",
        constraints.checked_through,
        Flag("X,Y", "A point that the curve passes through.", constraints.parsed_point, True),
    ),
    "bounds": Option(
        None,
        "(low, high), or a dict of them by name",
        "Limits on all coefficients but the intercept, or on those named. None is an open end.",
        constraints.checked_bounds,
        Flag(
            "[NAME=]LOW,HIGH",
            "Limits on a coefficient, or on all but the intercept. An end may be empty: 0,",
            constraints.parsed_bounds,
            repeats=True,
        ),
    ),
    "penalty": Option(
        None,
        'float, list of float, "auto" or Lasso',
        "Adds ``penalty * sum(coef**2)``, as scikit-learn's alpha does. From a list, `criterion` "
        'picks one; "auto" searches all strengths of a penalty that is free of units. '
        "A `Lasso` sets some coefficients to 0.",
        _checked_penalty,
        Flag(
            "X",
            "A ridge penalty, several with commas to choose from, or auto; "
            "or lasso, which may go on with alpha and l1_ratio: lasso,0.1,0.5.",
            _parsed_penalty,
        ),
    ),
    "penalize_intercept": Option(False, "bool", "Whether that sum includes the intercept.", flag),
    "prior": Option(None, "Prior", "For a Bayesian fit, in place of a penalty.", _checked_prior),
    "criterion": Option(
        "evidence",
        '{"evidence", "gcv", "loo", "aic", "bic"}, KFold or Holdout',
        "What scores an automatic choice.",
        _checked_criterion,
        Flag(
            "NAME",
            "For auto: evidence, gcv, loo, aic, bic, or a number of folds.",
            lambda text: KFold(int(text)) if text.isdecimal() else text,
        ),
    ),
    "missing": Option(
        "drop",
        '{"drop", "raise"}',
        "Whether rows with a missing value are left out, with one warning, or refused.",
        checked_missing,
        Flag("[drop|raise]", "Rows with a missing value."),
    ),
    "cluster": Option(
        None,
        "array_like, str or a list of two",
        "A label for each row, or a column's name. The errors then allow for noise that is shared "
        "within each cluster.",
        flag=Flag(
            "COL",
            "Errors for noise that is shared within each value of this column. Give it twice for two ways.",
            repeats=True,
        ),
    ),
}

_LASSO = "penalty=bf.Lasso"
_EXCLUDES = {
    _LASSO: ("noise", "loss", "x_std", "y_std", "y_cov", "cluster", "penalize_intercept"),
    "noise": ("loss", "x_std", "y_cov", "prior"),
    "loss": ("x_std", "y_cov", "prior"),
    "x_std": ("y_cov", "weights", "cluster"),
    "y_cov": ("weights", "y_std", "cluster"),
}
_OF_ROWS = frozenset(RowOptions._fields)
_NO_OPTIONS = Specification(), RowOptions()


def checked_basis(basis: object) -> Basis:
    if basis is None:
        return _NO_OPTIONS[0].basis
    if not isinstance(basis, Basis):
        raise BasisfitError(f"basis is {basis!r}; give one such as bf.Polynomial(3).")
    return basis


def specify(
    basis: object, options: Mapping[str, object], allowed: type = FitOptions
) -> tuple[Specification, RowOptions]:
    """The checked options, which must be keys of the typed dictionary `allowed`."""
    if basis is None and not options:
        return _NO_OPTIONS
    check_known(options, allowed)
    given: dict[str, Any] = {
        name: OPTIONS[name].check(name, value)
        for name, value in options.items()
        if value is not OPTIONS[name].default
    }
    if basis is None and not given:
        return _NO_OPTIONS
    own = {name: given.pop(name) for name in options if name in given and name in _OF_ROWS}
    rows = RowOptions(**own)
    is_default = basis is None and not given
    spec = _NO_OPTIONS[0] if is_default else Specification(checked_basis(basis), **given)
    if len(own) < 2 and not given:  # One option for the rows has nothing to clash with.
        return spec, rows
    if spec.prior and spec.penalty:
        raise BasisfitError("Both prior and penalty were given. Give one: penalty = alpha / beta.")
    if spec.penalize_intercept and not (spec.prior or "penalty" in given):
        raise BasisfitError("penalize_intercept is set, but there is no penalty. Give one.")
    if spec.penalize_intercept and spec.penalty == AUTO:
        raise BasisfitError(
            'penalty="auto" leaves the intercept free. To shrink it too, give prior=bf.Prior(), '
            "or a list of penalties."
        )
    if isinstance(spec.penalty, Lasso) and spec.criterion == "loo":
        raise BasisfitError('bf.Lasso has no criterion="loo". Use bf.KFold(k), or "gcv".')
    if spec.noise and spec.noise.ar1 and rows.cluster is not None and not spec.noise.on_evidence:
        raise BasisfitError(
            'noise="ar1" cannot be combined with cluster=, whose errors allow for any correlation '
            "within a cluster. Leave one out; bf.AR1(by=...) names separate series."
        )
    _check_combination(spec, rows)
    return spec, rows


def _check_combination(spec: Specification, rows: RowOptions) -> None:
    """Each of these options has a method of its own, which takes none of those listed beside it."""
    in_use = {name for name, value in rows._asdict().items() if value is not None}
    in_use |= {"noise"} if spec.noise not in (None, CONSTANT_NOISE) else set()
    in_use |= {"loss"} if spec.loss != "squared" else set()
    in_use |= {"prior"} if spec.prior else set()
    in_use |= {"penalize_intercept"} if spec.penalize_intercept else set()
    in_use |= {_LASSO} if isinstance(spec.penalty, Lasso) else set()
    for name in filter(in_use.__contains__, _EXCLUDES):
        if clashes := [other for other in _EXCLUDES[name] if other in in_use]:
            shown = name if name == _LASSO else f"{name}="
            raise BasisfitError(f"{shown} cannot be combined with {clashes[0]}=. Leave one out.")


def check_known(options: Mapping[str, object], allowed: type) -> None:
    known = allowed.__annotations__
    if unknown := [name for name in options if name not in known]:
        raise BasisfitError(
            f"There is no option {listing(unknown)} here. The options are {listing(known, 30)}."
        )


def takes(allowed: type) -> Callable[[_Function], _Function]:
    """Spells out a function's `**options` in its signature, and under "Other Parameters"."""

    def spell_out(function: _Function) -> _Function:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        keyword = inspect.Parameter.KEYWORD_ONLY
        described = []
        for name in sorted(allowed.__annotations__, key=lambda name: name not in OPTIONS):
            option = OPTIONS.get(name)
            parameters.append(inspect.Parameter(name, keyword, default=option and option.default))
            if option:
                default = "optional" if option.default is None else f"default {option.default!r}"
                meaning = fill(option.meaning, 92, initial_indent="    ", subsequent_indent="    ")
                described.append(f"{name} : {option.kind}, {default}\n{meaning}")
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        before, heading, after = inspect.cleandoc(function.__doc__ or "").partition("\n\nExamples")
        section = "\n".join(["\n\nOther Parameters", "----------------", *described])
        function.__doc__ = before + section + heading + after
        return function

    return spell_out
