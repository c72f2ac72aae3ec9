"""F tests of the whole model and of each term."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from basisfit.errors import NoSuchKey, listing
from basisfit.model.conversion import dense, to_user
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.solve.rank import Rank, find_rank
from basisfit.solve.solution import Solution
from basisfit.tabulate import aligned

OVERALL = "(all terms)"


class FTest(NamedTuple):
    """With several targets, `df` may have and the others do have a value for each."""

    df: Any
    dof: Any
    f: Any
    p: Any


class Anova(Mapping[str, FTest]):
    """A test for each term by its name, and the `overall` one.

    Each term is tested given all the others, apart from the interactions that contain it (type II).
    """

    def __init__(self, overall: FTest, terms: dict[str, FTest], notes: Sequence[str] = ()) -> None:
        self.overall = overall
        self.notes = list(notes)  # Why a test is NaN.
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
        lines = [["term", "df", "F", "p"]]
        for name, test in [(OVERALL, self.overall), *self.items()]:
            df, _, f, p = (np.ravel(value)[min(target, np.size(value) - 1)] for value in test)
            cells = (
                f"{df:.4g}",
                f"{f:.2f}" if f < 1e6 else f"{f:.3g}",
                "<0.001" if p < 0.001 else f"{p:.3f}",
            )
            lines.append([name, *("-" if cell == "nan" else cell for cell in cells)])
        return lines

    def __repr__(self) -> str:
        targets = range(min(np.size(self.overall.f), 6))
        return "\n\n".join([*("\n".join(aligned(self.rows(k))) for k in targets), *self.notes])


def anova(solution: Solution, variance: Array, dof: Any, single_target: bool) -> Anova:
    """Wald's form, so that it also serves robust and posterior covariances."""
    from scipy.special import chdtrc, fdtrc

    model, count = solution.summary.design.model, len(variance)
    conversion, penalised = dense(to_user(solution.summary.design)), bool(solution.penalties)
    shared = solution.covariance.gains is None or solution.covariance.gains.shape[1] == 1
    roots = [
        (solution.covariance.full_root(k), solution.coef_covariance.full_root(k))
        for k in range(1 if shared else count)
    ]
    columns = [np.arange(each.start, each.stop) for each in model.term_columns]
    undetermined = (
        np.zeros(model.width, bool)
        if solution.undetermined is None
        else solution.undetermined.coefficients
    )
    shares = solution.column_edf() if penalised else None

    working, coef, basic = solution.working, solution.coef, None
    if solution.undetermined is not None and not penalised:
        basic = find_rank(solution.summary)  # The roots are of the basic columns alone.
        working = basic.root @ basic.reduced.targets
        coef = conversion @ working

    def squares(tested: Array) -> tuple[Array, int]:
        # Working columns are the accurate ones, and say the same unless other terms feed into these.
        alone = not np.delete(conversion[tested], tested, axis=1).any()
        if basic is not None and undetermined[tested].any():
            rows = _testable(basic, (np.eye(model.width) if alone else conversion)[tested])
            values, own = rows @ working, [rows @ pair[0] for pair in roots]
        else:
            values = (working if alone else coef)[tested]
            own = [pair[not alone][tested] for pair in roots]
        parts = [
            _whitened(root, values if shared else values[:, [k]], 1e-6 if penalised else 1e-13)
            for k, root in enumerate(own)
        ]
        return np.concatenate([part for part, _ in parts]), min(rank for _, rank in parts)

    untestable: defaultdict[str, list[str]] = defaultdict(list)

    def obstacle(own: Array, higher: Array, rank: int) -> str | None:
        """Why a sandwich covariance of this rank cannot test these columns."""
        if solution.sandwich is None:
            return None
        unassessed = solution.sandwich.unassessed
        if unassessed is not None and unassessed[own].any():
            return "a coefficient rests on a single cluster, whose own noise no residual shows"
        tested = np.append(own, higher)
        if max(rank, int(np.count_nonzero(~undetermined[tested]))) > solution.sandwich.dof:
            return "there are more coefficients than the robust errors have degrees of freedom"
        return None

    def test(name: str, own: Array, higher: Array, *, whole: bool = False) -> FTest:
        (total, rank), (theirs, their_rank) = squares(np.append(own, higher)), squares(higher)
        df = (
            np.full(count, rank - their_rank)
            if shares is None
            else shares[own].sum(axis=0) + np.zeros(count)
        )
        f = np.maximum(total - theirs, 0.0) / variance / np.where(df > 0, df, np.nan)
        if penalised and undetermined[own].any() and not whole:
            f = f * np.nan
        if cause := obstacle(own, higher, rank):
            untestable[cause].append(name)
            f = f * np.nan
        p = np.where(
            np.isinf(dof), chdtrc(df, f * df), fdtrc(df, np.where(np.isinf(dof), 1, dof), f)
        )
        return (
            FTest(df[0].item(), dof, f[0].item(), p[0].item())
            if single_target
            else FTest(df, dof, f, p)
        )

    nothing = np.empty(0, int)
    tests = {
        term.name: test(term.name, own, np.concatenate([nothing, *(columns[i] for i in higher)]))
        for term, own, higher in zip(model.terms, columns, _containing(model), strict=True)
    }
    overall = test(OVERALL, np.arange(model.intercept, model.width), nothing, whole=True)
    notes = [f"No test of {listing(names)}: {cause}." for cause, names in untestable.items()]
    return Anova(overall, tests, notes)


def _containing(model: Model) -> Iterator[list[int]]:
    """For each term, those with a column that is one of its own times something of other inputs."""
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
    factor, lengths = rank.reduced.factor, nonzero(rank.lengths)
    allowed = np.linalg.qr((rows / lengths).T, mode="complete")[0][:, len(rows) :]
    left, singular, _ = np.linalg.svd(factor / lengths @ allowed)
    return left[:, np.count_nonzero(singular > 1e-11) :].T @ factor


def _whitened(root: Array, values: Array, tolerance: float) -> tuple[Array, int]:
    """values' (root root')⁺ values for each column of values, and the rank."""
    if not root.size or not np.isfinite(root).all():
        return np.zeros(values.shape[1]), 0
    lengths = nonzero(norms(root, 1))[:, None]
    left, singular, _ = np.linalg.svd(root / lengths, full_matrices=False)
    kept = singular > tolerance
    scores = left[:, kept].T @ (values / lengths) / singular[kept, None]
    return np.square(scores).sum(axis=0), int(kept.sum())
