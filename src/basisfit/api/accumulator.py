"""`Accumulator`, for rows that arrive in chunks and are seen only once."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from basisfit.api.arrays import reader_for
from basisfit.api.fit import Fit
from basisfit.api.pipeline import fit_data
from basisfit.bases.base import Basis, Names, Survey
from basisfit.bases.domain import Domain, checked_domain
from basisfit.checks import flag
from basisfit.errors import BasisfitError, listing
from basisfit.inference.fitted import FittedModel
from basisfit.io.array_reader import ArrayReader
from basisfit.io.memory.arrays import columns_of
from basisfit.io.reader import ArrayData, PathLike
from basisfit.io.rows import Block, Rows, Tally
from basisfit.model.model import Model, learned
from basisfit.model.specification import (
    Missing,
    RowOptions,
    SolveOptions,
    checked_basis,
    checked_missing,
    specify,
    takes,
)
from basisfit.numerics import Array
from basisfit.numerics.threads import serial_blas
from basisfit.solve.choice.sizes import largest_model, refuse_open_counts
from basisfit.solve.data import OneSummary, usable
from basisfit.solve.noise import VarianceFunction
from basisfit.solve.unpenalised.least_squares import least_squares
from basisfit.solve.unpenalised.refine import MAX_ENTRIES
from basisfit.storage import document, parts
from basisfit.storage.noise import noise_from, noise_json
from basisfit.summary.summarise import check_defined, summarise
from basisfit.summary.summary import Partial, merge
from basisfit.summary.survey import SourceSurvey

_MOST_WAITING_BLOCKS = 256
_MOST_WAITING_NUMBERS = 4_000_000
_LEAST_ROWS_PER_COLUMN = 8


class _Earlier(NamedTuple):
    """What the weights followed in rows of which no sample is left, as after loading."""

    n: int = 0
    of_weights: VarianceFunction | None = None


class Accumulator:
    """A fit to rows that arrive in chunks and are seen only once.

    It gives the in-memory answer for any split and order of the rows, in bounded memory.

    Parameters
    ----------
    basis : Basis, optional
        The functions to fit; `Linear()` by default.
    intercept : bool, default True
        Whether to fit a constant.
    domain : (low, high), optional
        The inputs' range. A basis that spreads functions over one needs it, here or on the basis.
    missing : {"drop", "raise"}, default "drop"
        What to do with a row that has a missing value.

    Examples
    --------
    >>> stream = bf.Accumulator()
    >>> for x, y in [([0, 1], [1, 3]), ([2, 3], [5, 7])]:
    ...     stream = stream.update(x, y)
    >>> stream.solve().coef
    array([1., 2.])
    """

    def __init__(
        self,
        basis: Basis | None = None,
        *,
        intercept: bool = True,
        domain: ArrayLike | None = None,
        missing: Missing = "drop",
    ) -> None:
        self._basis = checked_basis(basis)
        self._intercept = flag("intercept", intercept)
        self._domain = checked_domain(domain)
        self._missing = checked_missing("missing", missing)
        if domain is not None and not _lacks_domain(self._basis):
            raise BasisfitError(
                f"domain is given, but {self._basis!r} has no functions to spread over it. "
                "Leave it out."
            )
        self._reader: ArrayReader | None = None
        self._model: Model | None = None
        self._learned = self._basis  # With any "auto" degree still open.
        # Summaries of 1, 2, 4, … parts, merged as in binary counting so that rounding stays small.
        self._tiers: tuple[Partial | None, ...] = ()
        # Small chunks wait here. That is quicker, and lets a short stream be refined on its rows.
        self._waiting: list[Block] = []
        self._waiting_rows = 0
        self._earlier = _Earlier()

    @property
    def n(self) -> int:
        """The rows taken so far, without those that were dropped."""
        tallies = (t if isinstance(t, Tally) else t.tally for t in self._tiers if t is not None)
        return self._waiting_rows + sum(tally.n for tally in tallies)

    def update(
        self,
        x: ArrayData,
        y: ArrayData,
        weights: ArrayLike | None = None,
        *,
        y_std: ArrayLike | None = None,
    ) -> Self:
        """Take a chunk of rows. One that is refused leaves the accumulator as it was.

        Parameters
        ----------
        x, y : array_like, series or frame
            The inputs and the targets, as for `bf.fit`.
        weights : array_like, optional
            Each row's relative precision.
        y_std : array_like, optional
            Each row's known standard deviation. Give it for every chunk or for none.

        Returns
        -------
        Accumulator
            This one, changed in place.

        Examples
        --------
        >>> bf.Accumulator().update([0, 1], [1, 3]).update([2], [5]).n
        3
        """
        inputs = columns_of(x, "x")
        targets = columns_of(y, "y")
        if not len(targets.pick()[0]) and not len(inputs.pick([0])[0]):
            return self
        reader = self._reader or reader_for(
            inputs, targets, self._basis, RowOptions(weights, y_std, self._missing)
        )
        if reader.labels.weights_are_std != (y_std is not None):
            raise BasisfitError(
                "Some chunks have y_std and others do not. Give it for all or for none."
            )
        rows = reader.rows(inputs, targets, weights, y_std)
        with np.errstate(all="ignore"):
            survey = _NoSecondLook(rows, inputs.flat or inputs.width > 1)
            basis = self._learned
            if self._model is None:
                basis = _learned(self._basis, reader.scope, self._intercept, self._domain, survey)
            model = self._model or largest_model(basis, reader.scope, self._intercept)
            if rows.count <= _waiting_room(model, reader):
                block = rows.clean()
                if model.features and len(block.x):
                    check_defined(block.x, model)
                kept = block.take(slice(None))  # A copy: the caller may reuse its arrays.
                self._wait([kept._replace(dropped=block.dropped)], model, reader)
            else:
                with serial_blas():
                    self._tiers = _carried(self._tiers, summarise(rows, model))
        self._reader = reader
        self._model = model
        self._learned = basis
        return self

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Join the rows of two accumulators, such as those of two processes.

        Parameters
        ----------
        other : Accumulator
            One that was set up alike.

        Returns
        -------
        Accumulator
            A new one that has seen the rows of both. Neither is changed.

        Examples
        --------
        >>> first = bf.Accumulator().update([0, 1], [1, 3])
        >>> first.merge(bf.Accumulator().update([2, 3], [5, 7])).n
        4
        """
        if not isinstance(other, Accumulator):
            raise BasisfitError(f"merge was given {other!r}; give another Accumulator.")
        self._check_alike(other)
        base, added = (self, other) if self._model is not None else (other, self)
        merged = copy.copy(base)
        merged._earlier = max(base._earlier, added._earlier, key=lambda each: each.n)
        if added._model is not None and added._reader is not None:
            with np.errstate(all="ignore"), serial_blas():
                for level, tier in enumerate(added._tiers):
                    if tier is not None:
                        merged._tiers = _carried(merged._tiers, tier, level)
                merged._wait(added._waiting, added._model, added._reader)
        return merged

    @takes(SolveOptions)
    def solve(self, **options: Unpack[SolveOptions]) -> Fit:
        """Fit all the rows so far. The accumulator can then take more.

        Returns
        -------
        Fit

        Examples
        --------
        >>> bf.Accumulator().update([-1, 0, 1], [1, 2, 3]).solve(penalty=2).coef
        array([2. , 0.5])
        """
        spec = specify(self._learned, options, SolveOptions)[0]._replace(intercept=self._intercept)
        if self._reader is None or self._model is None:
            raise BasisfitError("The accumulator has no rows yet. Call update(x, y) first.")
        spec.check_used(self._reader.scope)
        read_rows = None if self._tiers else lambda: Block.join(self._waiting)
        with np.errstate(all="ignore"), serial_blas():
            data = OneSummary(usable(self._summary()), read_rows)
            return Fit(self._remembering(fit_data(spec, data, self._reader)))

    def _remembering(self, fitted: FittedModel) -> FittedModel:
        """The earlier rows speak for the weights until the later ones outnumber them."""
        n, of_weights = self._earlier
        outnumbered = fitted.summary.sample is not None and self.n > 2 * n
        return fitted if of_weights is None or outnumbered else fitted.remembering(of_weights)

    def save(self, path: PathLike) -> None:
        """Write the summary, without rows. `bf.load` gives an accumulator that goes on from here.

        Parameters
        ----------
        path : str or path-like
            The JSON file to write.

        Examples
        --------
        >>> bf.Accumulator().update([0, 1], [1, 3]).save("stream.json")
        >>> bf.load("stream.json").update([2], [5]).n
        3
        """
        content: document.Json = {
            "basis": parts.basis_json(self._basis),
            "intercept": self._intercept,
            "domain": self._domain,
            "missing": self._missing,
            "of_weights": None,
        }
        if self._reader is not None:
            with np.errstate(all="ignore"), serial_blas():
                total = self._summary()
            content["learned"] = parts.basis_json(self._learned)
            content["reader"] = parts.reader_json(self._reader)
            if isinstance(total, Tally):
                content["tally"] = total._asdict()
            else:
                content["summary"] = parts.summary_json(usable(total))
                if total.tally.weight != total.tally.n or total.tally.log_weight:
                    with np.errstate(all="ignore"):
                        fitted = FittedModel(least_squares(total), self._reader)
                    content["of_weights"] = noise_json(self._remembering(fitted).of_weights)
        document.write(path, "accumulator", content)

    def _summary(self) -> Partial:
        total: Partial = Tally()
        if self._waiting and self._model is not None and self._reader is not None:
            total = _of_blocks(self._waiting, self._model, self._reader)
        for tier in self._tiers:
            if tier is not None:
                total = merge(tier, total)
        return total

    def _wait(self, blocks: list[Block], model: Model, reader: ArrayReader) -> None:
        count = self._waiting_rows + sum(len(block.x) for block in blocks)
        if count > _waiting_room(model, reader):
            with serial_blas():
                part = _of_blocks(self._waiting + blocks, model, reader)
                self._tiers = _carried(self._tiers, part)
            self._waiting = []
            self._waiting_rows = 0
            return
        self._waiting = self._waiting + blocks  # A new list, as copies share the old one.
        self._waiting_rows = count
        if len(self._waiting) > _MOST_WAITING_BLOCKS:
            self._waiting = [Block.join(self._waiting)]

    def _check_alike(self, other: "Accumulator") -> None:
        pairs: dict[str, tuple[object, object]] = {
            "intercepts": (self._intercept, other._intercept)
        }
        if self._model and other._model and self._reader and other._reader:
            mine = self._reader.labels
            theirs = other._reader.labels
            pairs["bases"] = self._learned, other._learned
            pairs["inputs"] = self._reader.scope, other._reader.scope
            pairs["targets"] = mine.targets, theirs.targets
            pairs["uses of y_std"] = mine.weights_are_std, theirs.weights_are_std
        else:
            pairs["bases"] = self._basis, other._basis
            pairs["domains"] = self._domain, other._domain
        for what, (first, second) in pairs.items():
            if first != second:
                raise BasisfitError(
                    f"These accumulators have different {what}: {first!r} and {second!r}. "
                    "Only those that were set up alike can merge."
                )

    def __repr__(self) -> str:
        return f"Accumulator({self._basis!r}) with {self.n:,} rows"


def continuing(fitted: FittedModel) -> Accumulator:
    """One that has seen the rows of a fit to arrays."""
    assert isinstance(fitted.reader, ArrayReader)
    stream = Accumulator(fitted.model.basis, intercept=fitted.model.intercept)
    stream._reader = fitted.reader
    stream._model = fitted.model
    stream._tiers = (fitted.summary,)
    stream._earlier = _Earlier(stream.n, fitted.noise.of_weights)
    return stream


def accumulator_from(content: document.Json) -> Accumulator:
    basis = parts.basis_from(content["basis"])
    stream = Accumulator(basis, intercept=content["intercept"], missing=content["missing"])
    stream._domain = checked_domain(content["domain"])
    if "reader" in content:
        reader = stream._reader = parts.reader_from(content["reader"])
        stream._learned = parts.basis_from(content["learned"])
        model = stream._model = largest_model(stream._learned, reader.scope, stream._intercept)
        if "summary" in content:
            stream._tiers = (parts.summary_from(content["summary"], model, reader.labels),)
        else:
            stream._tiers = (parts.tally_from(content["tally"]),)
        stream._earlier = _Earlier(stream.n, noise_from(content["of_weights"]))
    return stream


def _waiting_room(model: Model, reader: ArrayReader) -> int:
    """How many rows may wait before they are summarised."""
    refinable = MAX_ENTRIES // max(model.width - 1, 1)
    affordable = _MOST_WAITING_NUMBERS // (len(model.inputs) + len(reader.labels.targets))
    return min(max(refinable, _LEAST_ROWS_PER_COLUMN * model.width), affordable)


def _of_blocks(blocks: list[Block], model: Model, reader: ArrayReader) -> Partial:
    block = Block.join(blocks)
    return merge(summarise(Rows.of(block, reader.labels), model), Tally(dropped=block.dropped))


def _carried(
    tiers: tuple[Partial | None, ...], part: Partial, level: int = 0
) -> tuple[Partial | None, ...]:
    """Add a part at a level, and carry upwards while a level is taken, as in binary addition."""
    result = [*tiers, *[None] * (level + 1 - len(tiers)), None]
    while (earlier := result[level]) is not None:
        part = merge(earlier, part)
        result[level] = None
        level += 1
    result[level] = part
    return tuple(result if result[-1] is not None else result[:-1])


def _learned(
    basis: Basis, scope: Names, intercept: bool, domain: Domain | None, survey: Survey
) -> Basis:
    refuse_open_counts(basis, scope)

    def with_domain(leaf: Any, _: Names) -> Basis:
        return replace(leaf, domain=domain) if getattr(leaf, "domain", True) is None else leaf

    return learned(basis.mapped(scope, with_domain), scope, intercept, survey)


def _lacks_domain(basis: Basis) -> bool:
    return any(map(_lacks_domain, basis.children())) or getattr(basis, "domain", True) is None


class _NoSecondLook:
    """A stream's survey: it knows only the first chunk."""

    def __init__(self, first: Rows, flat: bool) -> None:
        self.first = first
        self.flat = flat

    def range(self, name: str) -> Domain:
        raise BasisfitError(
            f"This basis is spread over the range of {name!r}, which a stream does not tell in "
            "advance. Give the basis domain=(low, high)."
        )

    def sample(self, names: Names) -> Array:
        raise BasisfitError(
            f"This basis learns from all the rows of {listing(names)}, which a stream does not give in "
            "advance. Fit a sample first and pass its fit.basis, or give centers= or domain=."
        )

    def example(self, names: Names) -> Array:
        return SourceSurvey(self.first).example(names)
