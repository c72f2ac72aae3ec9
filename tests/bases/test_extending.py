"""A user's own basis: its penalties, its names and its saved form."""

import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.bases.base import Feature, Roughness

X = np.linspace(0, 6, 200)
Y = np.sin(X) + np.random.default_rng(1).normal(0, 0.2, 200)


@dataclass(frozen=True, repr=False)
class Spline(bf.Feature):
    """Named like a built-in basis, with a field named like a model file's own key."""

    kind: object = "plain"
    label = "hinges"
    size = 12

    def values(self, x):
        return np.maximum(x - np.arange(12) / 2, 0)


@dataclass(frozen=True, repr=False)
class Penalised(Spline):
    parts: tuple[tuple[int, int], ...] = ((1, 12),)
    smooths = True

    def penalties(self):
        return [Roughness(np.eye(12)[start:stop]) for start, stop in self.parts]


def test_a_subclass_needs_only_its_values():
    @dataclass(frozen=True, repr=False)
    class Hinges(Feature):
        n: int | str
        knots: tuple[float, ...] | None = None
        label = "hinges"

        @property
        def size(self):
            return self.n

        def learn(self, inputs, survey):
            knots = np.linspace(*survey.range(inputs[0]), self.n, endpoint=False)
            return replace(self, knots=tuple(knots.tolist()))

        def values(self, x):
            return np.maximum(x - np.array(self.knots), 0)

    fit = bf.fit(X, abs(X - 1.5), Hinges("auto"))
    assert fit.basis.knots == (0, 1.5, 3, 4.5)
    with pytest.raises(bf.BasisfitError, match="no equation"):
        fit.equation()


def test_penalties_have_a_strength_each_and_leave_their_null_space_free():
    whole = bf.fit(X, Y, Penalised())
    split = bf.fit(X, Y, Penalised(parts=((1, 5), (5, 12))))
    assert 3 < whole.edf < 12
    assert split.penalty.shape == (2,)
    assert_allclose(split.predict(X), whole.predict(X), atol=0.1)
    assert_allclose(whole.design(X)[:, :2].T @ (Y - whole.predict(X)), 0, atol=1e-8)


@pytest.mark.parametrize("parts", [(), ((0, 0),)])
def test_an_empty_penalty_is_refused(parts):
    with pytest.raises(bf.BasisfitError, match=r"Penalised\.penalties must return"):
        bf.fit(X, Y, Penalised(parts=parts))


def test_a_class_does_not_shadow_a_built_in_one(tmp_path):
    for basis in (Spline(), bf.Spline(5)):
        fit = bf.fit(X, Y, basis)
        fit.save(tmp_path / "fit.json")
        assert bf.load(tmp_path / "fit.json").basis == fit.basis
    with pytest.raises(bf.BasisfitError, match="another formula_name"):
        type("Mine", (Spline,), {"formula_name": "s"})


@pytest.mark.parametrize("argument", [np.sin, float("inf")])
def test_only_plain_data_is_saved(tmp_path, argument):
    with pytest.raises(bf.BasisfitError, match="finite numbers, text and tuples"):
        bf.fit(X, Y, Spline(argument)).save(tmp_path / "fit.json")


def test_loading_needs_the_class_defined_and_imports_nothing(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import dataclasses, basisfit as bf\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Cube(bf.Feature):\n"
        "    label = formula_name = 'cube'\n"
        "    size = 1\n"
        "    def values(self, x): return x**3\n"
        "bf.lm('y ~ cube(x)', {'x': [1, 2, 3, 4], 'y': [1, 9, 26, 65]}).save('fit.json')\n"
    )
    subprocess.run([sys.executable, "-c", "import mine"], cwd=tmp_path, check=True)
    with pytest.raises(bf.BasisfitError, match=r"^The model uses the basis 'mine\.Cube'"):
        bf.load(tmp_path / "fit.json")
    assert "mine" not in sys.modules
