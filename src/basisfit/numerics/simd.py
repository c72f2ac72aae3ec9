"""Eight float64 at a time, for Numba kernels. LLVM lowers them to whatever the processor has.

Memory is named by its address in bytes. Left to itself, the compiler guards each short loop with
checks that cost as much as the loop.
"""

import operator
from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
VECTOR_BYTES = 8 * LANES

_FEATURES = config.CPU_FEATURES if config.CPU_NAME else binding.get_host_cpu_features().flatten()
HAS_WIDE_REGISTERS = "+avx512f" in (_FEATURES or "")

_DOUBLE = ir.DoubleType()
_WORD = ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, LANES)
_ADDRESS = types.int64
_Intrinsic = tuple[Signature, Callable[..., ir.Value]]  # Its types, and what emits its code.


class _Lanes(types.Type):
    pass


lanes = _Lanes("basisfit_lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _emits(signature: Signature, emit: Callable[..., ir.Value]) -> _Intrinsic:
    return signature, lambda _context, builder, _signature, arguments: emit(builder, *arguments)


def _read(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _write(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _stepped(builder: ir.IRBuilder, address: ir.Value, stride: ir.Value, count: int) -> ir.Value:
    return builder.add(address, builder.mul(stride, stride.type(count)))


def _packed(builder: ir.IRBuilder, values: list[ir.Value]) -> ir.Value:
    vector = _VECTOR(ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _WORD(lane))
    return vector


def _total(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    while (half := vector.type.count // 2) >= 1:
        masks = (ir.VectorType(_WORD, half)(list(range(at, at + half))) for at in (0, half))
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))
    return builder.extract_element(vector, _WORD(0))


@intrinsic
def row_address(_context: object, matrix: types.Type, row: types.Type) -> _Intrinsic:
    """Numba frees an array after its last use, so the caller must go on using the matrix."""

    def generate(context: Any, builder: ir.IRBuilder, _signature: object, arguments: Any) -> Any:
        array = context.make_array(matrix)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(array.strides, 0))
        return builder.add(builder.ptrtoint(array.data, offset.type), offset)

    return _ADDRESS(matrix, _ADDRESS), generate


@intrinsic
def read(_context: object, address: types.Type) -> _Intrinsic:
    """One float64."""
    return _emits(types.float64(_ADDRESS), lambda builder, at: _read(builder, at, _DOUBLE))


@intrinsic
def write(_context: object, address: types.Type, value: types.Type) -> _Intrinsic:
    return _emits(types.void(_ADDRESS, types.float64), _write)


@intrinsic
def load(_context: object, address: types.Type) -> _Intrinsic:
    return _emits(lanes(_ADDRESS), lambda builder, at: _read(builder, at, _VECTOR))


@intrinsic
def load_strided(_context: object, address: types.Type, stride: types.Type) -> _Intrinsic:
    def emit(builder: ir.IRBuilder, at: ir.Value, step: ir.Value) -> ir.Value:
        places = [_stepped(builder, at, step, lane) for lane in range(LANES)]
        return _packed(builder, [_read(builder, place, _DOUBLE) for place in places])

    return _emits(lanes(_ADDRESS, _ADDRESS), emit)


@intrinsic
def store(_context: object, address: types.Type, values: types.Type) -> _Intrinsic:
    return _emits(types.void(_ADDRESS, lanes), _write)


@intrinsic
def splat(_context: object, value: types.Type) -> _Intrinsic:
    """The value in every lane."""
    return _emits(lanes(types.float64), lambda builder, one: _packed(builder, [one] * LANES))


@intrinsic
def total(_context: object, values: types.Type) -> _Intrinsic:
    return _emits(types.float64(lanes), _total)


@intrinsic
def prefetch(_context: object, address: types.Type) -> _Intrinsic:
    """Ask for an address to be brought into cache. It never faults."""

    def emit(builder: ir.IRBuilder, at: ir.Value) -> None:
        byte = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, _WORD, _WORD, _WORD])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        builder.call(function, [builder.inttoptr(at, byte), _WORD(0), _WORD(3), _WORD(1)])

    return _emits(types.void(_ADDRESS), emit)


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_context: object, a: types.Type, b: types.Type) -> _Intrinsic:
        def emit(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
            return getattr(builder, instruction)(first, second, flags=["contract"])

        return _emits(lanes(lanes, lanes), emit)

    def on_lanes(a, b):  # type: ignore[no-untyped-def]  # Numba wants this signature twice over.
        return (lambda a, b: apply(a, b)) if a == b == lanes else None

    overload(operation)(on_lanes)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def sqrt(_context: object, values: types.Type) -> _Intrinsic:
    def emit(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f64")
        return builder.call(function, [vector])

    return _emits(lanes(lanes), emit)


def _dot_products(pairs: list[tuple[int, int]]) -> Any:
    """out[i, j] += first[i] · second[j] for these pairs of rows, with the sums held in registers."""
    width = 8 if HAS_WIDE_REGISTERS else 4
    at_once = 2 * width  # Half of the processor's vector registers.
    kind = ir.VectorType(_DOUBLE, width)

    def four_rows(builder: ir.IRBuilder, address: ir.Value, pitch: ir.Value) -> list[ir.Value]:
        return [_read(builder, _stepped(builder, address, pitch, i), kind) for i in range(4)]

    def emit(
        builder: ir.IRBuilder,
        out: ir.Value,
        out_pitch: ir.Value,
        first: ir.Value,
        second: ir.Value,
        pitch: ir.Value,
        count: ir.Value,
    ) -> None:
        for start in range(0, len(pairs), at_once):
            sums = {
                pair: cgutils.alloca_once_value(builder, kind(None))
                for pair in pairs[start : start + at_once]
            }
            end = builder.mul(count, count.type(8))
            loop = cgutils.for_range_slice(builder, count.type(0), end, count.type(8 * width))
            with loop as (at, _):
                left = four_rows(builder, builder.add(first, at), pitch)
                right = four_rows(builder, builder.add(second, at), pitch)
                for (i, j), slot in sums.items():
                    term = builder.fmul(left[i], right[j], flags=["contract"])
                    builder.store(builder.fadd(builder.load(slot), term, flags=["contract"]), slot)
            for (i, j), slot in sums.items():
                place = builder.add(_stepped(builder, out, out_pitch, i), out.type(8 * j))
                sum_ = _total(builder, builder.load(slot))
                _write(builder, place, builder.fadd(_read(builder, place, _DOUBLE), sum_))

    @intrinsic
    def add(
        _context: object,
        out: types.Type,
        out_pitch: types.Type,
        first: types.Type,
        second: types.Type,
        pitch: types.Type,
        count: types.Type,
    ) -> _Intrinsic:
        return _emits(types.void(*[_ADDRESS] * 6), emit)

    return add


add_square_of_dots = _dot_products(list(product(range(4), range(4))))
add_triangle_of_dots = _dot_products([(i, j) for i in range(4) for j in range(i, 4)])
