"""A formula from R, mgcv or patsy is refused with its translation, which must fit as it stands."""

import numpy as np
import pytest
from formula.additions import TABLE

import basisfit as bf

HINTS = {
    "factor(w)": "C(w)",
    "as.factor(month(t)):x": "C(month(t)):x",
    "factor(x > 3)": "I(x > 3)",
    'factor(g, levels=c("c", "a", "b"))': 'C(g, ref="c")',
    'relevel(factor(g), ref="b")': 'C(g, ref="b")',
    'C(g, Treatment(reference="b"))': 'C(g, ref="b")',
    "C(g, Sum)": "C(g)",
    "interaction(g, w)": "C(g) * C(w)",
    "bs(x, df=5)": "spline(x, 5)",
    "bs(x, knots=c(2, 6), degree=1)": "spline(x, knots=[2, 6], degree=1)",
    "spline(x, knots=c(2, 6))": "spline(x, knots=[2, 6])",
    "ns(x, 2)": "spline(x, 2, degree=2)",
    "cr(x, df=4)": "spline(x, 4)",
    "te(x, z, k=c(5, 5))": "s(x, z)",
    "ti(x) + ti(z) + ti(x, z)": "s(x) + s(z) + s(x, z)",
    "s(x, k=10)": "s(x, 10)",
    's(x, bs="cr", k=6, by=factor(g))': "s(x, 6, by=C(g))",
    "s(x, k=6, fx=TRUE)": "spline(x, 5)",
    's(x, bs="cc")': "s(x, period=10)",
    's(w, bs="cc")': "s(w, period=4)",
    's(hour(t), bs="cc")': "s(hour(t), period=24)",
    's(g, bs="re")': "(1 | g)",
    "poly(x, 2, raw=TRUE)": "poly(x, 2)",
    "np.log(z) + np.sin(np.pi * x)": "log(z) + sin(pi * x)",
    "log(z, base=2) + log(w, 3)": "log2(z) + I(log(w) / log(3))",
    "np.power(x - 1, 2)": "I((x - 1)^2)",
    'Q("x")': "x",
    "scale(w)": "I((w - 2.5) / 1.127469042)",
    "center(w)": "I(w - 2.5)",
    "ifelse(x > 3, z, 0)": "I((x > 3) * z)",
    'np.where(g == "a", x, z + 1)': 'I((g == "a") * x + (1 - (g == "a")) * (z + 1))',
    "pmin(x, 3) + pmax(x - 6, 0)": "min(x, 3) + max(x - 6, 0)",
}


def hint_for(formula):
    with pytest.raises(bf.BasisfitError, match="Did you mean") as caught:
        bf.lm(formula, TABLE)
    return str(caught.value).splitlines()[0].partition("Write: ")[2]


@pytest.mark.parametrize("foreign", HINTS)
def test_a_hint_works_as_typed(foreign):
    hint = hint_for(f"y ~ {foreign}")
    assert hint == f"y ~ {HINTS[foreign]}"
    assert np.isfinite(bf.lm(hint, TABLE, noise="constant").predict(TABLE)).all()


def test_several_targets():
    assert bf.lm(hint_for("cbind(y, z - w) ~ x"), TABLE).targets == ["y", "I(z - w)"]


@pytest.mark.parametrize(
    "call", ["factor()", "ifelse(x)", "te()", "Q()", "bs(knots=3)", "np.tan(x)"]
)
def test_a_call_that_has_no_translation_is_still_refused(call):
    with pytest.raises(bf.BasisfitError):
        bf.lm(f"y ~ {call}", TABLE)
