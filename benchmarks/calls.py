"""Every public call and command by each route, beside a peer: `calls.py [ROWS,...] [WORD...]`.

The table is synthetic, with skewed x and text levels. Only calls whose names have one of the words
are run. Each cell has our time, and in brackets the peer's time over ours. A peer reads a file with
Polars first. The tests check the answers, so these are not compared.
"""

import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import polars_ds as pds
import statsmodels.api as sm
import statsmodels.formula.api as smf
from arrays import polars_ds_fit
from files import scratch
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import isotonic_regression, nnls
from sklearn.linear_model import BayesianRidge, LassoCV, Ridge, RidgeCV

import basisfit as bf
from basisfit.sklearn import BasisRegressor

SIZES = (100, 10_000, 10_000_000)
INPUTS = ["x", "z", "v"]
LINE = "y ~ x + z + v"
CURVE = "y ~ poly(x, 3)"
MIXED = "y ~ poly(x, 3) + z + g"
MIXED_PATSY = "y ~ x + I(x**2) + I(x**3) + z + g"
ENOUGH_SECONDS = 0.15
LONG_SECONDS = 8.0  # One call of this length is its own warm-up.
SLOW_PEER_ROWS = 10_000

PEER_SCRIPT = """
import sys, polars as pl, statsmodels.formula.api as smf
data = pl.read_csv(sys.argv[1]).to_pandas()
fit = smf.ols({formula!r}, data).fit()
{then}
"""


class Table:
    """One table in each form, and the fits that other calls start from."""

    def __init__(self, rows: int) -> None:
        rng = np.random.default_rng(rows)
        x = np.round(rng.gamma(3, 1.7, rows), 2 if rows > 100 else 0) + 0.5
        z, v, noise = rng.normal(size=(3, rows))
        firm = rng.integers(0, rows // 37 + 3, rows)
        y = 4 * np.sqrt(x) + z + 0.3 * v + 0.2 * np.sin(firm) + 0.4 * noise
        g = pl.Series(list("abcdefg")).gather(rng.integers(0, 7, rows))
        self.rows = rows
        self.polars = pl.DataFrame({"x": x, "z": z, "v": v, "g": g, "firm": firm, "y": y})
        self.pandas = self.polars.to_pandas()
        self.x = x
        self.y = y
        self.matrix = np.column_stack([x, z, v])
        self.design = sm.add_constant(self.matrix)
        self.readings = np.clip(y, *np.quantile(y, [0.3, 0.7]))
        self.folder = scratch()
        self.csv = self.folder / "table.csv"
        self.parquet = self.folder / "table.parquet"
        self.polars.write_csv(self.csv, float_precision=5)
        self.polars.write_parquet(self.parquet)

    @cached_property
    def curve(self) -> bf.Fit:
        return bf.fit(self.x, self.y, bf.Polynomial(1))

    @cached_property
    def line(self) -> bf.Fit:
        return bf.fit(self.matrix, self.y)

    @cached_property
    def mixed(self) -> bf.Fit:
        return bf.lm(MIXED, self.pandas)

    @cached_property
    def their_line(self) -> Any:
        return sm.OLS(self.y, self.design).fit()

    @cached_property
    def their_mixed(self) -> Any:
        return smf.ols(MIXED_PATSY, self.pandas).fit()

    def saved(self, formula: str) -> Path:
        path = self.folder / f"{len(formula)}.json"
        if not path.exists():
            bf.lm(formula, self.polars).save(path)
        return path


Use = Callable[[Table], Any]


class Call(NamedTuple):
    name: str
    routes: dict[str, Use]
    peer_name: str = ""
    peer: Use | None = None
    peer_most_rows: int = SIZES[-1]
    peer_on_arrays: Use | None = None


def fitting(
    formula: str, arrays: Use | None = None, call: Any = bf.lm, **options: Any
) -> dict[str, Use]:
    if formula == LINE and arrays is None and call is bf.lm:
        arrays = lambda t: bf.fit(t.matrix, t.y, **options).stderr  # noqa: E731
    routes = {
        form: lambda t, form=form: call(formula, getattr(t, form), **options).stderr
        for form in ("pandas", "csv", "parquet")
    }
    return {"arrays": arrays, **routes} if arrays else routes


def on_x(basis: bf.Basis, **options: Any) -> Use:
    return lambda t: bf.fit(t.x, t.y, basis, **options).stderr


def on_rows(method: str, **options: Any) -> dict[str, Use]:
    """A method of a fit that takes rows."""
    takes_y = method in ("residuals", "robust", "diagnostics")

    def arrays(t: Table) -> Any:
        return getattr(t.line, method)(t.matrix, *[t.y] * takes_y, **options)

    routes = {
        form: lambda t, form=form: getattr(t.mixed, method)(getattr(t, form), **options)
        for form in ("pandas", "csv")
    }
    return routes if "wrt" in options else {"arrays": arrays, **routes}


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def command(arguments: Callable[[Table], list[object]]) -> dict[str, Use]:
    return {"command": lambda t: python("-m", "basisfit", *arguments(t))}


def script(then: str) -> Use:
    code = PEER_SCRIPT.format(formula=MIXED_PATSY, then=then)
    return lambda t: python("-c", code, t.csv, t.folder / "out.csv")


def drawn(figure: Any) -> None:
    figure.canvas.draw()
    plt.close(figure)


def streamed(t: Table) -> Any:
    accumulator = bf.Accumulator()
    for start in range(0, t.rows, 50_000):
        accumulator.update(t.matrix[start : start + 50_000], t.y[start : start + 50_000])
    return accumulator.solve().stderr


def smoothing_spline(t: Table) -> Any:
    means = t.polars.group_by("x").agg(pl.mean("y"), pl.len()).sort("x")
    return make_smoothing_spline(*means.to_numpy().T)


def demeaned(t: Table) -> Any:
    within = t.polars.select(pl.col(*INPUTS, "y") - pl.col(*INPUTS, "y").mean().over("firm"))
    return polars_ds_fit(within, INPUTS)


def one(use: Use) -> dict[str, Use]:
    return {"": use}


BY_GROUP = pds.lin_reg(*INPUTS, target="y", add_bias=True)
ROLLING = pds.rolling_lin_reg(*INPUTS, target="y", window_size=45, add_bias=True)
GIVEN = {"z": 0.0, "g": "a"}

FITS = [
    Call("A linear fit", fitting(LINE), "polars-ds", lambda t: polars_ds_fit(t.polars, INPUTS)),
    Call(
        "A cubic",
        fitting(CURVE, on_x(bf.Polynomial(3))),
        "np.polyfit",
        lambda t: np.polyfit(t.x, t.y, 3, cov=True),
    ),
    Call(
        "A cubic and a category",
        fitting(MIXED),
        "statsmodels",
        lambda t: smf.ols(MIXED_PATSY, t.pandas).fit().bse,
    ),
    Call("An automatic degree", fitting("y ~ poly(x, auto)", on_x(bf.Polynomial("auto")))),
    Call("A smooth", fitting("y ~ s(x)", on_x(bf.Smooth())), "SciPy", smoothing_spline),
    Call("A surface", fitting("y ~ s(x, z)")),
    Call("Smooths by level", fitting("y ~ s(x, by=g)")),
    Call(
        "A rising smooth",
        fitting('y ~ s(x, shape="increasing")', on_x(bf.Smooth(shape="increasing"))),
        "SciPy isotonic",
        lambda t: isotonic_regression(t.y[t.x.argsort()]),
    ),
    Call("Bounds", fitting(LINE, bounds=(0, None)), "SciPy nnls", lambda t: nnls(t.design, t.y)),
    Call(
        "An automatic penalty",
        fitting(LINE, penalty="auto"),
        "BayesianRidge",
        lambda t: BayesianRidge().fit(t.matrix, t.y),
    ),
    Call(
        "Leave-one-out",
        fitting(LINE, penalty=[0.1, 1, 10], criterion="loo"),
        "RidgeCV",
        lambda t: RidgeCV().fit(t.matrix, t.y),
    ),
    Call(
        "A lasso",
        fitting(LINE, penalty=bf.Lasso()),
        "LassoCV",
        lambda t: LassoCV().fit(t.matrix, t.y),
    ),
    Call(
        "Huber's loss",
        fitting(LINE, loss="huber"),
        "statsmodels",
        lambda t: sm.RLM(t.y, t.design).fit(),
        SLOW_PEER_ROWS,
    ),
    Call("The MM loss", fitting(LINE, loss="mm")),
    Call(
        "A quantile",
        fitting(LINE, loss=bf.Quantile(0.8)),
        "statsmodels",
        lambda t: sm.QuantReg(t.y, t.design).fit(0.8),
        SLOW_PEER_ROWS,
    ),
    Call(
        "AR(1) noise",
        fitting(LINE, noise="ar1"),
        "statsmodels",
        lambda t: sm.GLSAR(t.y, t.design, 1).iterative_fit(),
    ),
    Call("Varying noise", fitting(LINE, noise="varying")),
    Call(
        "Errors in x",
        fitting(CURVE, on_x(bf.Polynomial(3), x_std=0.1, y_std=1), x_std=0.1, y_std=1),
    ),
    Call("Fixed effects", fitting(f"{LINE} | firm"), "Polars + polars-ds", demeaned),
    Call(
        "Random intercepts",
        fitting(f"{LINE} + (1 | firm)"),
        "statsmodels",
        lambda t: sm.MixedLM(t.y, t.design, t.pandas.firm).fit(),
        SLOW_PEER_ROWS,
    ),
    Call(
        "lm_by",
        fitting(LINE, call=bf.lm_by, by="firm"),
        "polars-ds",
        lambda t: t.polars.group_by("firm").agg(BY_GROUP),
    ),
    Call(
        "lm_rolling",
        fitting(LINE, call=bf.lm_rolling, window=45),
        "polars-ds",
        lambda t: t.polars.select(ROLLING),
    ),
    Call(
        "Accumulator", {"arrays": streamed}, "polars-ds", lambda t: polars_ds_fit(t.polars, INPUTS)
    ),
    Call(
        "BasisRegressor",
        {"arrays": lambda t: BasisRegressor(penalty=1.0).fit(t.matrix, t.y).predict(t.matrix)},
        "Ridge",
        lambda t: Ridge().fit(t.matrix, t.y).predict(t.matrix),
    ),
]


def beside_statsmodels(method: str, peer: Callable[[Any, Any], Any], **options: Any) -> Call:
    """`peer` takes its fit and the rows."""
    return Call(
        method,
        on_rows(method, **options),
        "statsmodels",
        lambda t: peer(t.their_mixed, t.pandas),
        peer_on_arrays=lambda t: peer(t.their_line, t.design),
    )


METHODS = [
    beside_statsmodels("predict", lambda fit, rows: fit.predict(rows)),
    beside_statsmodels("residuals", lambda fit, rows: fit.model.endog - fit.predict(rows)),
    beside_statsmodels("interval", lambda fit, rows: fit.get_prediction(rows).conf_int(obs=True)),
    beside_statsmodels("mean", lambda fit, rows: fit.get_prediction(rows).conf_int()),
    beside_statsmodels("predictive", lambda fit, rows: fit.get_prediction(rows).se_obs),
    beside_statsmodels("robust", lambda fit, _: fit.model.fit(cov_type="HC3").bse),
    beside_statsmodels("diagnostics", lambda fit, _: fit.get_influence().cooks_distance),
    Call("design", on_rows("design")),
    Call("noise_std", on_rows("noise_std")),
    Call("derivative", on_rows("derivative", wrt="x")),
    Call("difference", {"pandas": lambda t: t.mixed.difference(t.pandas, {"x": 1.0, **GIVEN})}),
    Call("invert", {"arrays": lambda t: t.curve.invert(t.readings)}),
    Call("lack_of_fit", {"arrays": lambda t: t.curve.lack_of_fit(t.x, t.y)}),
    Call("integral", one(lambda t: t.mixed.integral(1, 5, given=GIVEN))),
    Call("peak", one(lambda t: t.mixed.peak(given=GIVEN))),
    Call("detection_limit", one(lambda t: t.curve.detection_limit())),
    Call(
        "test",
        one(lambda t: t.mixed.test("z = 1")),
        "statsmodels",
        lambda t: t.their_mixed.f_test("z = 1"),
    ),
    Call(
        "anova",
        one(lambda t: t.mixed.anova()),
        "statsmodels",
        lambda t: sm.stats.anova_lm(t.their_mixed, typ=2),
    ),
    Call("compare", one(lambda t: bf.compare(t.curve, t.line))),
    Call(
        "print", one(lambda t: str(t.mixed)), "statsmodels", lambda t: str(t.their_mixed.summary())
    ),
    Call("table", one(lambda t: t.mixed.table())),
    Call(
        "conf_int",
        one(lambda t: t.mixed.conf_int()),
        "statsmodels",
        lambda t: t.their_mixed.conf_int(),
    ),
    Call("sample_coef", one(lambda t: t.mixed.sample_coef(100))),
    Call("equation", one(lambda t: t.mixed.equation("c"))),
    Call("plot", one(lambda t: drawn(t.curve.plot()))),
    Call("report", one(lambda t: t.mixed.report(t.folder / "report.html"))),
    Call("save", one(lambda t: t.mixed.save(t.folder / "model.json"))),
    Call("load", one(lambda t: bf.load(t.saved(MIXED)))),
]

WRITE = "pl.from_pandas(data).with_columns({}).write_csv(sys.argv[2])"
LIMITS = "pl.from_numpy(fit.get_prediction(data).conf_int(obs=True)).get_columns()"
COOK = "pl.Series(fit.get_influence().cooks_distance[0])"

COMMANDS = [
    Call(
        "basisfit fit",
        command(lambda t: ["fit", t.csv, MIXED]),
        "statsmodels",
        script("print(fit.summary())"),
    ),
    Call("basisfit fit, no formula", command(lambda t: ["fit", t.csv])),
    Call("basisfit fit --by", command(lambda t: ["fit", t.csv, LINE, "--by", "firm"])),
    Call("basisfit fit --window", command(lambda t: ["fit", t.csv, LINE, "--window", 45])),
    Call(
        "basisfit predict",
        command(lambda t: ["predict", t.saved(MIXED), t.csv, "-o", t.folder / "out.csv"]),
        "statsmodels",
        script(WRITE.format(LIMITS)),
    ),
    Call(
        "basisfit diagnose",
        command(lambda t: ["diagnose", t.saved(MIXED), t.csv, "-o", t.folder / "out.csv"]),
        "statsmodels",
        script(WRITE.format(COOK)),
    ),
    Call(
        "basisfit invert",
        command(lambda t: ["invert", t.saved("y ~ x"), t.csv, "-o", t.folder / "out.csv"]),
    ),
    Call("basisfit compare", command(lambda t: ["compare", t.csv, CURVE, MIXED])),
    Call("basisfit export", command(lambda t: ["export", t.saved(MIXED), "--style", "c"])),
]


def seconds(use: Use, table: Table) -> float:
    """The least, after a warm-up unless the call is long."""
    times: list[float] = []
    while sum(times[:1]) < LONG_SECONDS and sum(times[1:]) < ENOUGH_SECONDS:
        start = time.perf_counter()
        use(table)
        times.append(time.perf_counter() - start)
    return min(times)


def main(arguments: list[str]) -> None:
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    sizes = SIZES
    if arguments and arguments[0][0].isdigit():
        sizes = tuple(map(int, arguments.pop(0).split(",")))
    for rows in sizes:
        table = Table(rows)
        reading = {
            "csv": seconds(lambda t: pl.read_csv(t.csv), table),
            "parquet": seconds(lambda t: pl.read_parquet(t.parquet), table),
        }
        print(f"{rows:,} rows; times in ms")
        for call in FITS + METHODS + COMMANDS:
            if arguments and not any(word in call.name for word in arguments):
                continue
            has_peer = call.peer and rows <= call.peer_most_rows
            theirs = seconds(call.peer, table) if has_peer else None
            cells = []
            for route, use in call.routes.items():
                ours = seconds(use, table)
                cell = f"{route} {ours * 1e3:,.{2 if ours < 0.1 else 0}f}"
                if route == "arrays" and call.peer_on_arrays:
                    cell += f" ({seconds(call.peer_on_arrays, table) / ours:.2g})"
                elif theirs:
                    cell += f" ({(theirs + reading.get(route, 0)) / ours:.2g})"
                cells.append(cell.strip())
            print(f"  {call.name:<26}{call.peer_name:<20}{' | '.join(cells)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
