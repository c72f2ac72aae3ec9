"""F tests of the whole model and of each term.

For coefficients b with covariance V at unit noise, Wald's statistic is W = b'V⁺b. A term's type II
test (Langsrud 2003, Stat. Comput. 13, 163-167) takes it with the interactions that contain it:

    F = (W(term and interactions) - W(interactions)) / (df * noise variance).

Under least squares this is the usual F. It also serves robust and posterior covariances.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from basisfit.errors import NoSuchKey, listing
from basisfit.inference.prediction.held_limits import HeldLimits
from basisfit.model.conversion import dense
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.solve.solution import DENSITY, Solution
from basisfit.solve.unpenalised.rank import Rank, find_rank
from basisfit.tabulate import Parts, Tabular, aligned, as_html, of_target, p_text

OVERALL = "(all terms)"

_MOST_TARGETS_SHOWN = 6
# Singular values below these count as zero, at unit length.
_RANK_TOLERANCE = 1e-13
_PENALISED_RANK_TOLERANCE = 1e-6
_HYPOTHESIS_TOLERANCE = 1e-11


class _FTest(NamedTuple):
    df: float | Array
    dof: float | Array
    f: float | Array
    p: float | Array


class FTest(Tabular, _FTest):
    """The test that some coefficients are all zero.

    With several targets, `df`, `f` and `p` are arrays with a value for each, and `dof` may be.

    Attributes
    ----------
    df : float or ndarray
        The numerator's degrees of freedom: the number of coefficients, or their effective number.
    dof : float or ndarray
        The denominator's degrees of freedom. Infinite where the noise is known.
    f : float or ndarray
        The F statistic. NaN where there is no test.
    p : float or ndarray
        Its p-value.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.2, 3.9, 4.8]}
    >>> test = bf.lm("y ~ x", data).anova()["x"]
    >>> test.df, test.dof, round(test.f)
    (1, 3, 368)
    """

    def _parts(self) -> Parts:
        return {}, dict(zip(self._fields, np.broadcast_arrays(*self), strict=True))


class Anova(Tabular, Mapping[str, FTest]):
    """A mapping from each term's name to its `FTest`, as `Fit.anova` gives it.

    Each term is tested given all the others, apart from the interactions that contain it (type II).

    Attributes
    ----------
    overall : FTest
        The test of all terms together.
    notes : list of str
        Why any test is NaN.

    Examples
    --------
    >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.2, 3.9, 4.8]}
    >>> tests = bf.lm("y ~ x", data).anova()
    >>> list(tests), tests.overall.p < 0.001
    (['x'], True)
    """

    def __init__(self, overall: FTest, terms: dict[str, FTest], notes: Sequence[str] = ()) -> None:
        self.overall = overall
        self.notes = list(notes)
        self._terms = terms

    def __getitem__(self, term: str) -> FTest:
        if term not in self._terms:
            raise NoSuchKey(f"There is no term {term!r}. The terms are {listing(self)}.")
        return self._terms[term]

    def __iter__(self) -> Iterator[str]:
        return iter(self._terms)

    def __len__(self) -> int:
        return len(self._terms)

    def rows(self, target: int = 0) -> list[list[str]]:
        """The table as text.

        Parameters
        ----------
        target : int
            The position of the target to show.

        Returns
        -------
        list of list of str
            The header, the overall test, and then each term's.

        Examples
        --------
        >>> data = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.9, 3.2, 3.9, 4.8]}
        >>> bf.lm("y ~ x", data).anova().rows()[-1]
        ['x', '1', '368.17', '<0.001']
        """
        lines = [["term", "df", "F", "p"]]
        for name, test in [(OVERALL, self.overall), *self.items()]:
            df, _, f, p = (of_target(value, target) for value in test)
            cells = (
                f"{df:.4g}",
                f"{f:.2f}" if f < 1e6 else f"{f:.3g}",
                p_text(p),
            )
            lines.append([name, *("-" if cell == "nan" else cell for cell in cells)])
        return lines

    def _parts(self) -> Parts:
        tests = {OVERALL: self.overall, **self}
        shape = np.shape(self.overall.f)
        rows = [[np.broadcast_to(each, shape) for each in test] for test in tests.values()]
        values = dict(zip(FTest._fields, np.swapaxes(rows, 0, 1), strict=True))
        return {"term": list(tests)}, values

    def _repr_html_(self) -> str:
        targets = range(min(np.size(self.overall.f), _MOST_TARGETS_SHOWN))
        notes = (f"<p>{escape(note)}</p>" for note in self.notes)
        return "".join([*(as_html(self.rows(k)) for k in targets), *notes])

    def __repr__(self) -> str:
        targets = range(min(np.size(self.overall.f), _MOST_TARGETS_SHOWN))
        return "\n\n".join([*("\n".join(aligned(self.rows(k))) for k in targets), *self.notes])


def f_p_value(f: Array, df: float | Array, dof: float | Array) -> Array:
    """Known noise has infinite `dof`, which makes it a chi-squared test."""
    from scipy.special import chdtrc, fdtrc

    known_noise = np.isinf(dof)
    return np.where(known_noise, chdtrc(df, f * df), fdtrc(df, np.where(known_noise, 1, dof), f))


def anova(
    solution: Solution,
    variance: Array,
    dof: float | Array,
    held: HeldLimits | None,
    single_target: bool,
) -> Anova:
    """Every test, given each target's noise `variance` and its degrees of freedom."""
    model = solution.model
    wald = _Wald(solution, held)
    edf = solution.column_edf() if wald.penalised else None
    untestable: defaultdict[str, list[str]] = defaultdict(list)

    def test(name: str, own: Array, higher: Array, *, whole: bool = False) -> FTest:
        joint, rank = wald.statistic(np.append(own, higher))
        of_higher, higher_rank = wald.statistic(higher)
        df = np.full(len(variance), rank - higher_rank if edf is None else edf[own].sum(axis=0))
        f = np.maximum(joint - of_higher, 0.0) / variance / np.where(df > 0, df, np.nan)
        if cause := wald.obstacle(own, higher, rank, edf):
            untestable[cause].append(name)
        if cause or (wald.penalised and wald.undetermined[own].any() and not whole):
            f = f * np.nan
        each = solution.effects and solution.effects.dofs
        own_dof = float(each[own].min()) if isinstance(each, np.ndarray) and len(own) else dof
        p = f_p_value(f, df, own_dof)
        if single_target:
            return FTest(df=df[0].item(), dof=own_dof, f=f[0].item(), p=p[0].item())
        return FTest(df=df, dof=own_dof, f=f, p=p)

    columns = [np.arange(each.start, each.stop) for each in model.term_columns]
    nothing = np.empty(0, int)
    containing = list(_containing(model))
    if solution.means is not None:  # Beside centred smooths, g itself is the mean gap.
        smooth = list(map(model.is_smooth, model.terms))
        containing = [
            [i for i in higher if own or not smooth[i]]
            for own, higher in zip(smooth, containing, strict=True)
        ]
    tests = {
        term.name: test(term.name, own, np.concatenate([nothing, *(columns[i] for i in higher)]))
        for term, own, higher in zip(model.terms, columns, containing, strict=True)
    }
    overall = test(OVERALL, np.arange(model.intercept, model.width), nothing, whole=True)
    notes = [f"No test of {listing(names)}: {cause}." for cause, names in untestable.items()]
    return Anova(overall, tests, notes)


class _Wald:
    """Wald statistics of any set of a solution's coefficients."""

    def __init__(self, solution: Solution, held: HeldLimits | None) -> None:
        self.held = held
        self.sandwich = solution.sandwich
        self.penalised = bool(solution.penalties)
        self.to_user = dense(solution.to_user())
        gains = solution.covariance.gains
        targets = range(1 if gains is None else gains.shape[1])  # One, if they share a covariance.
        self.working_roots = [solution.covariance.full_root(k) for k in targets]
        self.coef_roots = [solution.coef_covariance.full_root(k) for k in targets]
        self.working = solution.working
        self.coef = solution.coef
        self.undetermined = np.zeros(len(self.coef), bool)
        self.basic: Rank | None = None
        if solution.undetermined is not None:
            self.undetermined = solution.undetermined.coefficients
            if not self.penalised:  # The covariance is the basic solution's, so test that.
                self.basic = find_rank(solution.summary)
                self.working = self.basic.root @ self.basic.reduced.targets
                self.coef = self.to_user @ self.working

    def statistic(self, tested: Array) -> tuple[Array, int]:
        """Each target's W for the coefficients at these positions, and the rank of their V."""
        # Working coefficients are more accurate, and test the same unless other terms feed in.
        alone = not np.delete(self.to_user[tested], tested, axis=1).any()
        if self.basic is not None and self.undetermined[tested].any():
            hypothesis = (np.eye(len(self.coef)) if alone else self.to_user)[tested]
            rows = _testable(self.basic, hypothesis)
            values = rows @ self.working
            roots = [rows @ root for root in self.working_roots]
        else:
            values = (self.working if alone else self.coef)[tested]
            roots = [root[tested] for root in (self.working_roots if alone else self.coef_roots)]
        tolerance = _PENALISED_RANK_TOLERANCE if self.penalised else _RANK_TOLERANCE
        parts = [
            mahalanobis(root, values if len(roots) == 1 else values[:, [k]], tolerance)
            for k, root in enumerate(roots)
        ]
        statistic = np.concatenate([part for part, _ in parts])
        if self.held:
            statistic *= self.held.wald_factors(self.to_user[tested], self.coef[tested])
        return statistic, min(rank for _, rank in parts)

    def obstacle(self, own: Array, higher: Array, rank: int, edf: Array | None) -> str | None:
        """Why a sandwich covariance of this rank cannot test these columns."""
        if self.sandwich is None or self.sandwich.name == DENSITY:
            return None
        if self.sandwich.unassessed is not None and self.sandwich.unassessed[own].any():
            return "a coefficient rests on a single cluster, whose own noise no residual shows"
        tested = np.append(own, higher)
        estimable = int(np.count_nonzero(~self.undetermined[tested]))
        needed = max(rank, estimable) if edf is None else edf[tested].sum(axis=0).max()
        if needed > self.sandwich.dof:
            return "there are more coefficients than the robust errors have degrees of freedom"
        return None


def _containing(model: Model) -> Iterator[list[int]]:
    """For each term, the interactions that contain it: a column of it times other inputs."""
    # All the values of a feature count as one factor, so that a category's coding does not matter.
    factors: list[tuple[str, tuple[str, ...]]] = [("", (name,)) for name in model.inputs]
    for feature, used in model.features:
        factors += [(feature.label, tuple(model.inputs[i] for i in used))] * feature.size
    shapes = [
        {tuple(sorted(factors[v] for v in column)) for column in term.columns}
        for term in model.terms
    ]
    inputs = [set(term.inputs) for term in model.terms]
    products = [i for i, names in enumerate(inputs) if len(names) > 1]
    for own, names in zip(shapes, inputs, strict=True):
        yield [
            i
            for i in products
            if names < inputs[i]
            and any(tuple(f for f in shape if names >= set(f[1])) in own for shape in shapes[i])
        ]


def _testable(rank: Rank, rows: Array) -> Array:
    """The part of the hypothesis rows @ working = 0 that changes the fit, as rows of the same kind."""
    factor = rank.reduced.factor
    lengths = nonzero(rank.lengths)
    allowed = np.linalg.qr((rows / lengths).T, mode="complete")[0][:, len(rows) :]
    left, singular, _ = np.linalg.svd(factor / lengths @ allowed)
    return left[:, np.count_nonzero(singular > _HYPOTHESIS_TOLERANCE) :].T @ factor


def mahalanobis(root: Array, values: Array, tolerance: float) -> tuple[Array, int]:
    """values' (root root')⁺ values for each column of values, and the rank."""
    if not root.size or not np.isfinite(root).all():
        return np.zeros(values.shape[1]), 0
    lengths = nonzero(norms(root, 1))[:, None]
    left, singular, _ = np.linalg.svd(root / lengths, full_matrices=False)
    kept = singular > tolerance
    scores = left[:, kept].T @ (values / lengths) / singular[kept, None]
    return np.square(scores).sum(axis=0), int(kept.sum())
