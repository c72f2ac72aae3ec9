"""The one column that a question runs along, which a formula may transform or read as dates."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from basisfit.bases.domain import checked_domain
from basisfit.errors import BasisfitError, listing
from basisfit.formula import has_formula
from basisfit.io.memory.arrays import floats, numbers
from basisfit.io.reader import Reader
from basisfit.io.rows import OFFSET, Labels, Rows
from basisfit.model.derivatives import Motion, along_input
from basisfit.model.model import Model
from basisfit.numerics import Array

if TYPE_CHECKING:
    from basisfit.formula.path import VariablePath
    from basisfit.formula.reader import FormulaReader

Given: TypeAlias = Mapping[str, object] | Mapping[int, float]

# Grid points over the data: at least, for each function, for each wave, and at most for waves.
_LEAST_POINTS = 4097
_POINTS_PER_FUNCTION = 32
_POINTS_PER_WAVE = 16
_MOST_WAVE_POINTS = 100_000
_HUGE = 1e300
_SAME = 1e-6
_MOST_CROSSINGS = 4

_MAGNITUDES = np.geomspace(1e-30, 1e30, 20_001)
_DAY = np.timedelta64(1, "D").astype("timedelta64[us]")
_MOST_DAYS = 1e8  # About as many as a count of microseconds can hold.


def days_since(origin: str, dates: ArrayLike, what: str) -> Array:
    """The user's dates as a model reads them. `what` names the argument in a refusal."""
    try:
        return (np.array(dates, "datetime64[us]", ndmin=1) - np.datetime64(origin)) / _DAY
    except (TypeError, ValueError):
        raise BasisfitError(f'{what} is {dates!r}; give dates such as "2024-03-01".') from None


def dates_after(origin: str, days: Array) -> Array:
    """The inverse of `days_since`. NaT stands for NaN, and for an unbounded limit too."""
    usable = np.abs(days) < _MOST_DAYS
    steps = np.round(np.where(usable, days, 0.0) * _DAY.astype(float)).astype(_DAY.dtype)
    return np.where(usable, np.datetime64(origin) + steps, np.datetime64("NaT", "us"))


class Axis(NamedTuple):
    name: str
    inputs: Callable[[Array], Array]  # The model's inputs at each x; NaN where undefined.
    motion: Callable[[Array, int], Motion]  # Their derivatives there, up to an order.
    extent: tuple[float, float] | None  # Of the data, if it can be told.
    plain: int | None  # The input that is the column itself, if one is.
    side: dict[str, Array]  # Given values that only the noise reads.
    origin: str | None = None
    path: "VariablePath | None" = None  # A formula's arithmetic along it.

    def offset(self, x: Array, order: int = 0) -> Array:
        """The formula's at each x, or its derivative; 0 where there is none."""
        return np.broadcast_to(self.path.offset(x, order) if self.path else 0.0, len(x))

    def numbers(self, values: ArrayLike, what: str) -> Array:
        """The user's values as the model reads them."""
        if self.origin:
            return days_since(self.origin, values, what).reshape(np.shape(values))
        return floats(values, what)

    def read(self, within: ArrayLike | None) -> tuple[float, float] | None:
        if self.origin and within is not None:
            within = days_since(self.origin, within, "within")
        return checked_domain(within, "within")

    def span(self, fallback: tuple[float, float] | None = None) -> tuple[float, float]:
        extent = self.extent or fallback
        if extent is None or not extent[0] < extent[1]:
            raise BasisfitError(
                f"The range of {self.name!r} cannot be told from this fit. Give within=(low, high)."
            )
        return extent

    def rows(self, x: Array, labels: Labels) -> Rows:
        inputs = self.inputs(x)
        inputs = np.where(np.isinf(inputs), np.nan, inputs)
        side = {name: np.broadcast_to(value, len(x)) for name, value in self.side.items()}
        if self.path and self.path.has_offset:
            offset = self.offset(x)
            side[OFFSET] = np.where(np.isinf(offset), np.nan, offset)
        return replace(Rows.of_inputs(inputs, labels.inputs), side=side)

    def shown(self, x: Array) -> Array:
        return dates_after(self.origin, x) if self.origin else x


def grid_size(model: Model, extent: tuple[float, float]) -> int:
    """Points enough to bracket every turn of the curve."""
    frequencies = [feature.highest_frequency() for feature, _ in model.features]
    waves = (extent[1] - extent[0]) * max(frequencies, default=0)
    for_waves = int(min(_POINTS_PER_WAVE * waves, _MOST_WAVE_POINTS))
    functions = sum(feature.size for feature, _ in model.features if not feature.is_categorical)
    return max(_LEAST_POINTS, _POINTS_PER_FUNCTION * functions, for_waves)


def numeric_columns(reader: Reader, *, every: bool = False) -> list[str]:
    """The user's columns that the inputs use as numbers or dates, and parts such as hour(t).

    `every` adds those that only the offset uses, and the dates behind such parts.
    """
    if not has_formula(reader):
        return list(reader.labels.inputs)
    from basisfit.formula.readings import category_of, columns_read, is_calendar, readings_in

    nodes = [n for n in (reader.mean_nodes if every else reader.input_nodes) if not category_of(n)]
    found = [key for key, n in readings_in(*nodes).items() if n.kind == "name" or is_calendar(n)]
    return list(dict.fromkeys([*found, *columns_read(nodes if every else [], as_levels=False)]))


def used_columns(reader: Reader) -> list[str]:
    """The user's columns that a prediction uses in any way."""
    if not has_formula(reader):
        return list(reader.labels.inputs)
    from basisfit.formula.arithmetic import columns_in

    return list(dict.fromkeys(each.text for node in reader.mean_nodes for each in columns_in(node)))


def varied_column(
    reader: Reader, wrt: str | int | None, fixed: Collection[str] = (), advice: str = ""
) -> str:
    """`wrt` by its name; by default the only numeric column that is not `fixed`."""
    names = numeric_columns(reader, every=True)
    if wrt is None:
        free = _free(reader, numeric_columns(reader), fixed) or _free(reader, names, fixed)
        if len(free) != 1:
            raise BasisfitError(
                f"This needs one numeric input to vary, and the fit has {listing(free) or 'none'}. "
                + (advice or "Name it with wrt=.") * bool(free)
            )
        return free[0]
    if not has_formula(reader) and isinstance(wrt, Integral) and 0 <= int(wrt) < len(reader.scope):
        wrt = reader.scope[int(wrt)]
    if wrt not in names:
        raise BasisfitError(f"wrt is {wrt!r}; give one of the numeric inputs, {listing(names)}.")
    if wrt in fixed:
        raise BasisfitError(f"{wrt!r} is both varied and given. Leave it out of given.")
    return str(wrt)


def _free(reader: Reader, names: list[str], fixed: Collection[str]) -> list[str]:
    """A part of a date is not, if the date is fixed or is itself among them."""
    parts = {}
    if has_formula(reader):
        from basisfit.formula.readings import is_calendar, readings_in

        readings = readings_in(*reader.mean_nodes)
        parts = {key: n.children[0].text for key, n in readings.items() if is_calendar(n)}
    taken = {*fixed, *names}
    return [name for name in names if name not in fixed and parts.get(name) not in taken]


def axis_of(
    reader: Reader, ranges: Array, wrt: str | int | None = None, given: Given | None = None
) -> Axis:
    """Along one column, with each of the others at its `given` value."""
    given = checked_given(reader, given)
    advice = "Fix the others with given={name: value} (--given name=value)."
    name = varied_column(reader, wrt, given, advice)
    if has_formula(reader):
        return _of_formula(reader, ranges, name, given)
    names = reader.labels.inputs
    _check_complete(name, names, given, names)
    fixed = numbers([given.get(each, 0.0) for each in names], "given").astype(np.float64)
    _check_present(fixed)
    index = names.index(name)

    def inputs(x: Array) -> Array:
        points = np.empty((len(x), len(fixed)))
        points[:] = fixed
        points[:, index] = x
        return points

    def motion(x: Array, order: int) -> Motion:
        return {index: along_input(x[:, None], 0, order)[0]}

    return Axis(name, inputs, motion, (ranges[0, index], ranges[1, index]), index, side={})


def checked_given(reader: Reader, given: Mapping[Any, Any] | None) -> dict[str, object]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or any(np.ndim(value) for value in given.values()):
        raise BasisfitError(
            f'given is {given!r}; give one value for each column, as in {{"run": 3}}.'
        )
    places = {} if has_formula(reader) else dict(enumerate(reader.scope))
    return {places.get(key, key): value for key, value in given.items()}


def _check_complete(
    name: str, needed: Collection[str], given: Collection[str], allowed: Collection[str]
) -> None:
    for key in given:
        if key not in allowed:
            raise BasisfitError(
                f"given has {key!r}, which the fit does not use. It has {listing(allowed)}."
            )
    if missing := [each for each in needed if each != name and each not in given]:
        raise BasisfitError(
            f"The curve along {name!r} depends on {listing(missing)} too. Fix a value with "
            f"given={{{missing[0]!r}: …}} (--given {missing[0]}=…)."
        )


def _check_present(values: Array) -> None:
    if not np.isfinite(values).all():
        raise BasisfitError("given has a missing or infinite value. Give each column a finite one.")


def _of_formula(
    reader: "FormulaReader", ranges: Array, name: str, given: dict[str, object]
) -> Axis:
    from basisfit.formula.arithmetic import columns_in
    from basisfit.formula.calculus import reads
    from basisfit.formula.path import VariablePath
    from basisfit.formula.readings import is_reading, key_of

    def used(nodes: Any) -> list[str]:
        return list(dict.fromkeys(column.text for node in nodes for column in columns_in(node)))

    nodes = reader.input_nodes
    moving = {index: node for index, node in enumerate(nodes) if reads(node, name)}
    path = VariablePath(reader, name)
    allowed = used([*reader.mean_nodes, *reader.side_nodes.values()])
    _check_complete(name, path.needed, given, allowed)
    sides = {
        key: node for key, node in reader.side_nodes.items() if set(used([node])) <= set(given)
    }
    still = {index: node for index, node in enumerate(nodes) if index not in moving}
    values = reader.evaluated([*map(str, still.values()), *map(str, sides.values())], given)
    _check_present(np.append(values, path.hold(given)))
    fixed, side = np.split(values, [len(still)])

    def inputs(x: Array) -> Array:
        points = np.empty((len(x), len(nodes)))
        points[:, list(still)] = fixed
        for index, node in moving.items():
            points[:, index] = path.values(node, x)
        return points

    def motion(x: Array, order: int) -> Motion:
        return {index: path.jet(node, x, order) for index, node in moving.items()}

    plain = next((i for i, n in moving.items() if is_reading(n) and key_of(n) == name), None)
    if plain is None:
        extents = (_untransformed(partial(path.values, n), ranges[:, i]) for i, n in moving.items())
        extent = next(filter(None, extents), None)
    else:
        extent = ranges[0, plain], ranges[1, plain]
    is_date = name in reader.kinds and reader.kinds[name].name == "date"
    given_side = dict(zip(sides, side, strict=True))
    origin = reader.origin if is_date else None
    return Axis(name, inputs, motion, extent, plain, given_side, origin, path)


def _untransformed(transform: Callable[[Array], Array], ends: Array) -> tuple[float, float] | None:
    """The x at which an input has its least and greatest values, if there is just one of each."""
    from scipy.optimize import brentq

    x = np.concatenate([-_MAGNITUDES[::-1], [0.0], _MAGNITUDES])
    found = []
    values = transform(x)
    for end in ends:

        def gap(at: float, end: float = end) -> float:
            return float(np.clip(transform(np.array([at]))[0] - end, -_HUGE, _HUGE))

        signs = np.sign(values - end)
        cells = np.flatnonzero((signs[:-1] * signs[1:] < 0) & (x[:-1] * x[1:] > 0))
        for cell in cells[:_MOST_CROSSINGS]:
            root = brentq(gap, x[cell], x[cell + 1], xtol=1e-300, disp=False)
            if abs(gap(root)) < _SAME * np.ptp(ends):  # The sign changes at a pole too.
                found.append(root)
        found += x[signs == 0][:2].tolist()
    return (min(found), max(found)) if len(found) == 2 else None
