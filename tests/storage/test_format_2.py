"""Files that 0.2.0 saved give the numbers that their fits gave."""

import json
import re
from dataclasses import is_dataclass

import pytest
from format_2_samples import EXPECTED, FOLDER, MODELS, answers
from numpy.testing import assert_allclose

import basisfit as bf
from basisfit.bases.registry import _BY_SAVED_NAME
from basisfit.solve.methods import METHODS
from basisfit.solve.noise import NoisePart

pytestmark = pytest.mark.filterwarnings("ignore::basisfit.BasisfitWarning")


@pytest.mark.parametrize("name", MODELS)
def test_format_2_still_opens(name):
    expected = json.loads(EXPECTED.read_text())[name]
    loaded = bf.load(FOLDER / f"{name}.json")
    # Groups are solved again on loading, and REML stops within its tolerance.
    tolerance = 1e-5 if name == "groups_with_smooths" else 1e-9
    for key, found in answers(name, loaded).items():
        assert_allclose(found, expected[key], rtol=tolerance, atol=1e-13, err_msg=key)
    assert str(loaded)


def is_built_in(kind):
    return kind.__module__.startswith("basisfit.")


def test_every_class_that_a_file_can_name_has_a_sample():
    for method in METHODS:
        method.load()
    text = "".join(path.read_text() for path in FOLDER.glob("*.json"))
    sampled = set(re.findall(r'"(?:kind|part)":"(\w+)"', text))
    classes = (_BY_SAVED_NAME | NoisePart.kinds).items()
    built_in = {
        name
        for name, kind in classes
        if is_built_in(kind)
        and is_dataclass(kind)
        and not any(map(is_built_in, kind.__subclasses__()))
    }
    assert built_in - sampled - {"Knotted"} == {"Custom"}  # Knotted becomes a Spline.
