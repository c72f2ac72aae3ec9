"""What users can say about the noise, and about the loss that is minimised."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from basisfit.bases.base import Basis
from basisfit.errors import BasisfitError


@dataclass(frozen=True)
class Varying:
    """Noise whose logarithm is a fitted function.

    Parameters
    ----------
    terms : str or Basis, optional
        Such as ``"s(t) + site"``. By default the function is a power of the mean, or a smooth of
        the mean or of an input, whichever the evidence favours.

    Examples
    --------
    >>> bf.Varying("s(t) + site").terms
    's(t) + site'
    """

    terms: str | Basis | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.terms, str | Basis | None):
            raise BasisfitError(f'terms is {self.terms!r}; give text such as "s(t) + site".')


@dataclass(frozen=True, eq=False)
class AR1:
    """Noise that is correlated over time: rho to the power of the steps between two rows.

    Parameters
    ----------
    time : str or array_like, optional
        A column's name; for a fit to arrays, also a number for each row. By default the model's
        date, or else the rows' order. Uneven steps count as such.
    by : str or array_like, optional
        A column, or a label for each row, that tells separate series apart.
    rho : float, optional
        The correlation one step apart, if it is known.

    Examples
    --------
    >>> bf.AR1("day", by="sensor").rho is None
    True
    """

    time: str | ArrayLike | None = None
    by: str | ArrayLike | None = None
    rho: float | None = None

    def __post_init__(self) -> None:
        if self.rho is not None and not (isinstance(self.rho, Real) and -1 < self.rho < 1):
            raise BasisfitError(f"rho is {self.rho!r}; give a number between -1 and 1.")


@dataclass(frozen=True)
class Quantile:
    """The loss of quantile regression.

    Parameters
    ----------
    q : float
        The share of the rows that lie below the curve.

    Examples
    --------
    >>> bf.Quantile(0.9).q
    0.9
    """

    q: float = 0.5

    def __post_init__(self) -> None:
        if not (isinstance(self.q, Real) and 0 < self.q < 1):
            raise BasisfitError(f"q is {self.q!r}; give a number between 0 and 1, such as 0.9.")


_Part: TypeAlias = Literal["varying", "ar1"] | Varying | AR1
NoiseOption: TypeAlias = Literal["constant", "auto"] | _Part | Sequence[_Part]
LossOption: TypeAlias = Literal["squared", "huber", "mm"] | Quantile


class NoiseRequest(NamedTuple):
    """The parts to fit; or with `on_evidence`, to keep only where the evidence is clear."""

    varying: Varying | None = None
    ar1: AR1 | None = None
    on_evidence: bool = False

    @property
    def is_constant(self) -> bool:
        return self.varying is None and self.ar1 is None


CONSTANT_NOISE = NoiseRequest()
AUTO_NOISE = NoiseRequest(Varying(), AR1(), on_evidence=True)
_PARTS: dict[str, Varying | AR1] = {"varying": Varying(), "ar1": AR1()}


def checked_noise(name: str, noise: object) -> NoiseRequest:
    if isinstance(noise, str) and noise in ("constant", "auto"):
        return CONSTANT_NOISE if noise == "constant" else AUTO_NOISE
    given = noise if isinstance(noise, list | tuple) else [noise]
    parts = [_PARTS.get(part) if isinstance(part, str) else part for part in given]
    varying = [part for part in parts if isinstance(part, Varying)]
    ar1 = [part for part in parts if isinstance(part, AR1)]
    if not 0 < len(parts) == bool(varying) + bool(ar1):
        raise BasisfitError(
            f'{name} is {noise!r}; give "constant", "auto", "varying", "ar1", bf.Varying(...), '
            'bf.AR1(...), or a list such as ["varying", "ar1"].'
        )
    return NoiseRequest(next(iter(varying), None), next(iter(ar1), None))


def parsed_noise(text: str) -> object:
    """From the command line: names with commas between them."""
    names = [name.strip().lower() for name in text.split(",")]
    return names if len(names) > 1 else names[0]


def checked_loss(name: str, loss: object) -> object:
    if isinstance(loss, Quantile) or (isinstance(loss, str) and loss in ("squared", "huber", "mm")):
        return loss
    raise BasisfitError(f'{name} is {loss!r}; give "squared", "huber", "mm" or bf.Quantile(0.9).')


def parsed_loss(text: str) -> object:
    return text.lower() if text.isalpha() else Quantile(float(text))
