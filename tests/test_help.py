"""The help: every example in a docstring runs, and every public name is described and typed."""

import dataclasses
import doctest
import inspect
import pkgutil
import re
from functools import cached_property
from importlib import import_module
from typing import get_args

import numpy as np
import pytest
from matplotlib import pyplot

import basisfit as bf
import basisfit.sklearn
from basisfit.inference.anova import Anova, FTest
from basisfit.inference.calibration import Inversion
from basisfit.inference.influence import Diagnostics
from basisfit.present.options import PlotKind, PlotOptions
from basisfit.solve.choice.selection import Candidate, Selection
from basisfit.solve.noise import Noise

RESULTS = [Anova, FTest, Inversion, Diagnostics, Selection, Candidate, Noise]


def all_examples():
    names = [module.name for module in pkgutil.walk_packages(bf.__path__, "basisfit.")]
    modules = [import_module(name) for name in names if name != "basisfit.__main__"]
    finder = doctest.DocTestFinder()
    return [test for module in modules for test in finder.find(module) if test.examples]


def is_ours(value):
    return getattr(value, "__module__", "").startswith("basisfit")


def public_objects():
    """Each exported function and class, and each member under the class that defines it."""
    exported = [
        getattr(module, name) for module in (bf, bf.plot, bf.sklearn) for name in module.__all__
    ]
    found = {value.__name__: value for value in filter(is_ours, exported + RESULTS)}
    for cls in filter(inspect.isclass, list(found.values())):
        for name in dir(cls):
            # An override is described by the method that it overrides.
            owners = [owner for owner in cls.__mro__ if name in vars(owner)]
            if name.startswith("_") or not owners or not is_ours(owners[-1]):
                continue
            member = inspect.getattr_static(owners[-1], name)
            member = getattr(member, "__func__", member)
            if isinstance(member, property | cached_property) or (
                inspect.isfunction(member) and is_ours(member)
            ):
                found[f"{owners[-1].__name__}.{name}"] = member
    return found


def section(doc, title):
    match = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", doc, re.M | re.S)
    return match[1] if match else ""


def described(text):
    """The names that head the entries of a section."""
    heads = re.findall(r"^(\S.*?)(?: : .*)?$", text, re.M)
    return {name.strip("* ") for head in heads for name in head.split(",")}


def parameters_in(doc):
    return described(section(doc, "Parameters") + section(doc, "Other Parameters"))


def signature_of(value):
    if isinstance(value, property):
        return inspect.signature(value.fget)
    if isinstance(value, cached_property):
        return inspect.signature(value.func)
    if inspect.isclass(value) and (value in (bf.Fit, bf.Fits, bf.Rolling, *RESULTS)):
        return inspect.Signature()  # Users do not construct results.
    if inspect.isclass(value) and issubclass(value, Exception):
        return inspect.Signature()
    return inspect.signature(value)


PUBLIC = public_objects()


@pytest.mark.parametrize("example", all_examples(), ids=lambda example: example.name)
def test_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.globs = {"np": np, "bf": bf, "__name__": "__main__"}
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    result = runner.run(example, out=report.append)
    pyplot.close("all")
    assert not result.failed, "".join(report)


@pytest.mark.parametrize("name", PUBLIC)
def test_public_name_is_described(name):
    value = PUBLIC[name]
    doc = inspect.cleandoc(value.__doc__ or "")
    assert doc, "no docstring"
    if not callable(value):
        return
    signature = signature_of(value)
    documented = parameters_in(doc)
    if "The options of `File`" in doc or name == "lm_by":
        documented |= parameters_in(inspect.getdoc(bf.File))
    if inspect.isclass(value):
        documented |= described(section(doc, "Attributes"))
        documented |= parameters_in(inspect.getdoc(value.__init__))
    elif signature.return_annotation not in (None, "None"):
        assert section(doc, "Returns"), "no Returns"
    if dataclasses.is_dataclass(value):  # Fields that its repr hides are not the user's to give.
        documented |= {field.name for field in dataclasses.fields(value) if not field.repr}
    public = {each for each in signature.parameters if not each.startswith("_")}
    assert not public - {"self", "cls"} - documented
    assert ">>>" in section(doc, "Examples"), "no example"


@pytest.mark.parametrize("name", PUBLIC)
def test_public_signature_is_precise(name):
    signature = signature_of(PUBLIC[name])
    annotations = [each.annotation for each in signature.parameters.values()]
    for annotation in [*annotations, signature.return_annotation]:
        for member in (annotation, *get_args(annotation)):
            assert not re.fullmatch(r"(typing\.)?Any", str(member))
        assert not (isinstance(annotation, str) and re.search(r"\bAny\b", annotation))


def test_the_types_of_plots_match_what_is_drawn():
    assert set(get_args(PlotKind)) == set(bf.plot.KINDS)
    own = {
        name for draw in bf.plot.KINDS.values() for name in inspect.signature(draw).parameters
    } - {"view", "canvas"}
    assert set(PlotOptions.__annotations__) == own | {"ax", "fig", "target", "x", "y", "data"}
