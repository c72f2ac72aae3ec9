"""One self-contained HTML page about a fit."""

import base64
import io
import os
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image

from basisfit.errors import BasisfitError, counted
from basisfit.inference.statistics import Statistics
from basisfit.io.outputs import check_output, whole_file
from basisfit.io.reader import PathLike
from basisfit.present.export import equation
from basisfit.present.laboratory import Laboratory, laboratory, recovery
from basisfit.present.noise import noise_facts
from basisfit.present.options import PlotKind
from basisfit.present.plot.kinds import draw
from basisfit.present.plot.recovery import draw_recovery
from basisfit.present.table import Section, sections

_MOST_TARGETS = 4
_MOST_TERMS = 40
_MOST_COLUMNS = 1500  # For the tests and the equation.
_MOST_CANDIDATES = 25
_MOST_FILES = 3
_LONGEST_TEXT = 400
_LONGEST_EQUATION = 30_000
_MOST_EQUATION_LINES = 12  # A longer one is folded away.
_EQUATION_WIDTH = 100  # In characters, past which the page wraps a line.
_INCHES = 8.5
_PICTURE_BYTES = 1_100_000  # In all. With the text, a page then stays under 2 MB.
_METHODS = {"x_std": "Orthogonal distance regression", "y_cov": "Generalised least squares"}


class _Picture(NamedTuple):
    text: str
    width: int
    height: int
    data: str


def write_report(fit: Statistics, path: PathLike, remarks: Sequence[str] = ()) -> None:
    """`remarks` say how the formula was chosen."""
    check_output(path, fit.internals.reader.paths)
    shown = list(sections(fit))[:_MOST_TARGETS]
    several = len(fit.targets) > 1
    hidden = len(fit.targets) - len(shown)
    targets = [_target(fit, k, section, len(shown)) for k, section in enumerate(shown)]
    concerns = [
        f"{target['name']}: {note}" if several else note
        for target in targets
        for note in target["concerns"]
    ]
    environment = Environment(
        loader=PackageLoader("basisfit.present", "."), autoescape=True, finalize=_cut_short
    )
    page = environment.get_template("report.html").render(
        title=fit.formula or shown[0].title,
        concerns=concerns,
        checked=_checked(fit, bool(concerns)),
        data=_data(fit),
        reasons=[*remarks, *_reasons(fit, given=not remarks)],
        candidates=[] if fit.selection is None else fit.selection.tables(most=_MOST_CANDIDATES),
        targets=targets,
        more=f"{counted(hidden, 'more target')} not shown." if hidden else "",
        version=version("basisfit"),
    )
    with whole_file(path, fit.internals.reader.paths) as file:
        file.write(page.encode(errors="replace"))


class _Whole(str):
    """Text that is long by design."""


def _cut_short(value: object) -> object:
    """No name, however long, may swell the page."""
    if type(value) is str and len(value) > _LONGEST_TEXT:
        return f"{value[:_LONGEST_TEXT]}…"
    return value


def _checked(fit: Statistics, found: bool) -> str:
    sample = fit.internals.summary.sample
    if sample is None:
        return "This model was loaded without its rows, so its residuals were not checked."
    if stated := fit.internals.stated_by:
        return f"{'' if found else 'Nothing. '}With {stated}, chi-squared is the check on the residuals."
    rows = "all the rows" if len(sample.x) >= fit.n else f"a sample of {len(sample.x):,} rows"
    checks = "dependent columns, outliers, missing terms, serial correlation and uneven noise"
    if fit.internals.solution.effects is not None:
        checks = "dependent columns and missing terms"
    return f"{'' if found else 'Nothing. '}The checks, on {rows}, look for {checks}."


def _data(fit: Statistics) -> list[str]:
    files = [os.path.basename(path) for path in fit.internals.reader.paths]
    lines = []
    if files:
        rest = f" and {len(files) - _MOST_FILES:,} more files" if len(files) > _MOST_FILES else ""
        lines.append(f"Read from {', '.join(files[:_MOST_FILES])}{rest}")
    if fit.notes:
        lines.append(f"Read as: {'; '.join(fit.notes)}")
    dropped = f"{fit.n_dropped:,} dropped for missing values" if fit.n_dropped else "none dropped"
    lines.append(f"{counted(fit.n, 'row')} fitted; {dropped}")
    if column := fit.internals.reader.weights:
        stated = fit.internals.reader.labels.weights_are_std
        lines.append(f"{'Standard deviations' if stated else 'Weights'} from {column}")
    return lines


def _reasons(fit: Statistics, *, given: bool) -> list[str]:
    solution = fit.internals.solution
    model = fit.internals.model
    method = "Penalised least squares" if solution.penalties else "Least squares"
    if solution.sparsity:
        method = "The lasso" if solution.sparsity.l1_ratio == 1 else "The elastic net"
    if fit.prior:
        method = "Bayesian fit"
    if fit.internals.quantile is not None:
        method = "Penalised quantile regression" if solution.penalties else "Quantile regression"
    if (loss := fit.internals.m_loss) is not None:
        method = f"{loss.title}, penalised," if solution.penalties else loss.title
    if stated := fit.internals.stated_by:
        method = _METHODS[stated] + ", penalised," * bool(solution.penalties)
    lines = [f"{method} on {counted(model.width, 'column')}", *noise_facts(fit.internals)]
    if given and fit.selection is None:
        lines.append("The terms are as they were given")
    if model.smooths:
        lines.append("Each smooth is as flexible as the evidence in the data supports")
    if fit.selection is not None:
        criterion = fit.selection.criterion
        best = "highest log evidence" if criterion == "evidence" else f"lowest {criterion} score"
        lines.append(f"Of the candidates, the one with the {best} was chosen")
    return lines


def _target(fit: Statistics, k: int, section: Section, count: int) -> dict[str, Any]:
    """One of `count` targets, which share the room for pictures."""
    model = fit.internals.model
    said = noise_facts(fit.internals)  # With the model.
    section = section._replace(facts=[fact for fact in section.facts if fact not in said])
    lab = laboratory(fit, k)
    parts: dict[str, Any] = {"name": fit.targets[k], "section": section, "lab": lab}
    parts["concerns"] = section.concerns + (lab.concerns if lab else [])
    room = _PICTURE_BYTES // ((3 if lab else 2) * count)
    parts["fit"] = _picture(fit, "fit", k, room, "The data and the fit")
    parts["diagnostics"] = _picture(
        fit, "diagnostics", k, room, "Residuals, normal quantiles, scale and leverage"
    )
    if lab and lab.levels:
        parts["recovery"] = _recovery_picture(lab, room)
    has_tests = fit.internals.solution.sparsity is None
    if has_tests and 0 < len(model.terms) <= _MOST_TERMS and model.width <= _MOST_COLUMNS:
        parts["tests"] = fit.internals.anova().rows(k)
    try:
        text = equation(fit, "text", target=k) if model.width <= _MOST_COLUMNS else ""
    except BasisfitError as error:
        return parts | {"no_equation": str(error)}
    if not 0 < len(text) <= _LONGEST_EQUATION:
        return parts | {
            "no_equation": "It is too long to show. Save the model, and use basisfit export."
        }
    lines = sum(1 + len(line) // _EQUATION_WIDTH for line in text.splitlines())
    return parts | {"equation": _Whole(text), "is_short": lines <= _MOST_EQUATION_LINES}


def _picture(fit: Statistics, kind: PlotKind, target: int, room: int, text: str) -> _Picture | None:
    """None where it needs rows that a loaded model lacks."""
    figure = Figure(layout="constrained")
    try:
        draw(fit, kind, target=target, fig=figure)
    except BasisfitError:
        return None
    grid = figure.axes[0].get_subplotspec().get_topmost_subplotspec().get_gridspec()  # type: ignore[union-attr]
    figure.set_size_inches(_INCHES, 4.8 if grid.ncols == 1 else 3.1 * grid.nrows)
    return _packed(figure, room, text)


def _recovery_picture(lab: Laboratory, room: int) -> _Picture:
    assert lab.found is not None
    figure = Figure((_INCHES, 2.6), layout="constrained")
    shares = recovery(lab.standards, lab.found)
    draw_recovery(figure.add_subplot(), lab.standards.name, lab.standards.x, shares)
    return _packed(figure, room, "The recovery of each standard")


def _packed(figure: Figure, room: int, text: str) -> _Picture:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(drawn := io.BytesIO(), format="png", dpi=170)
    image = Image.open(drawn).convert("RGB")
    width, height = (round(size * 100) for size in figure.get_size_inches())
    while True:
        image.quantize(128).save(packed := io.BytesIO(), "png", optimize=True)
        if packed.tell() <= room:
            data = _Whole(base64.b64encode(packed.getvalue()).decode())
            return _Picture(text, width, height, data)
        smaller = (image.width * 3 // 4, image.height * 3 // 4)
        image = image.resize(smaller, Image.Resampling.LANCZOS)
