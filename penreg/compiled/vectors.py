"""The arithmetic on vectors and matrices that all compiled code is built from."""

from __future__ import annotations

import ctypes
import itertools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import ir
from llvmlite.binding import add_symbol
from numba import types
from numba.core import cgutils
from numba.extending import (
    get_cython_function_address,
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

from penreg.compiled import INTERPRETED, OPTIONS, inner
from penreg.compiled.interpreted import Cursor, Lanes
from penreg.compiled.structs import Floats, Ints, Pointer, array_annotation, shared

# Eight floats that compiled code treats as one number, in vector registers. Each lane is one fit.
#
# Arithmetic, `exp`, `log` and `maximum` also take NumPy arrays, so a formula is written once for both.


LANES = 8  # one cache line
_FLOATS, _INTEGERS = (ir.VectorType(kind, LANES) for kind in (ir.DoubleType(), ir.IntType(64)))


class _LanesType(types.Type):
    pass


_LANES = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


if TYPE_CHECKING:
    LaneArray: TypeAlias = Any
else:
    LaneArray = array_annotation("LaneArray", _LANES, np.float64, LANES)  # it must start on a cache line


def padded(count: int) -> int:
    return -(-count // LANES) * LANES


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    number, zero = context.cast(builder, value, kind, types.float64), ir.Constant(ir.IntType(32), 0)
    first = builder.insert_element(ir.Constant(_FLOATS, ir.Undefined), number, zero)
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


def _define(functions: tuple[Any, ...], emit: Callable[..., Any]) -> None:
    def typer(first: Any, second: Any) -> Any:
        return _LANES if _LANES in (first, second) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *map(_widen, [context] * 2, [builder] * 2, values, signature.args))

    for function in functions:
        type_callable(function)(lambda _: typer)
        for kinds in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
            lower_builtin(function, *kinds)(lower)


def maximum(first: Any, second: Any) -> Any:
    return np.maximum(first, second)


def minimum(first: Any, second: Any) -> Any:
    return np.minimum(first, second)


_define((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b))
# A NaN in the first argument is passed on.
_define((maximum,), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
_define((minimum,), lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))


@intrinsic
def _every_lane(_: Any, number: Any) -> Any:
    return _LANES(number), lambda context, builder, _, values: _widen(context, builder, values[0], number)


@intrinsic
def _load(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(values[0], _FLOATS.as_pointer()), align=8)

    return _LANES(pointer), emit


@intrinsic
def _store(_: Any, pointer: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], builder.bitcast(values[0], _FLOATS.as_pointer()), align=8)

    return types.void(pointer, value), emit


@intrinsic
def _as_floats(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.DoubleType().as_pointer())

    return Pointer(types.float64)(pointer), emit


@intrinsic
def _prefetch(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        bytes_, integer = cgutils.voidptr_t, ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [bytes_, integer, integer, integer])
        read, second_level, data = integer(0), integer(2), integer(1)
        function = builder.module.declare_intrinsic("llvm.prefetch", [bytes_], kind)
        builder.call(function, [builder.bitcast(values[0], bytes_), read, second_level, data])

    return types.void(pointer), emit


def _either(compiled: Any, interpreted: Callable[..., Any]) -> Any:
    return interpreted if INTERPRETED else compiled


every_lane = _either(_every_lane, lambda number: np.full(LANES, float(number)).view(Lanes))
load = _either(_load, lambda pointer: pointer.run(LANES).copy().view(Lanes))  # from any address
store = _either(_store, lambda pointer, value: np.copyto(pointer.run(LANES), value))
as_floats = _either(_as_floats, lambda pointer: Cursor(pointer.array, pointer.start))
prefetch = _either(_prefetch, lambda pointer: None)


MOST_INTEGER_ROWS = 1 << 13  # in one call to `integer_products`


@intrinsic
def _integer_products(
    _: Any, columns: Any, first: Any, second: Any, vectors: Any, lane: Any, top: Any, stop: Any, sums: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kinds, i32 = signature.args, ir.IntType(32)
        wide, half = ir.VectorType(i32, 16), ir.VectorType(i32, 8)

        def row(place: int, number: Any) -> Any:
            array = context.make_array(kinds[place])(context, builder, values[place])
            return builder.gep(array.data, [builder.mul(number, builder.extract_value(array.shape, 1))])

        def sixteen(start: Any, index: Any) -> Any:
            kind = ir.VectorType(start.type.pointee, 16)
            address = builder.bitcast(builder.gep(start, [index]), kind.as_pointer())
            return builder.sext(builder.load(address, align=1), wide)

        left = [row(0, values[1]), row(0, values[2])]
        right = [row(3, builder.add(values[4], values[4].type(k))) for k in range(4)]
        totals = [cgutils.alloca_once_value(builder, ir.Constant(half, None)) for _ in range(8)]
        with cgutils.for_range_slice(builder, values[5], values[6], values[5].type(16)) as (index, _):
            loaded = [[sixteen(each, index) for each in side] for side in (left, right)]
            for total, (a, b) in zip(totals, itertools.product(*loaded), strict=True):
                # Multiplying and then adding neighbours is one instruction on most processors.
                product = builder.mul(a, b)
                masks = (ir.Constant(half, list(range(start, 16, 2))) for start in (0, 1))
                pairs = builder.add(*(builder.shuffle_vector(product, product, mask) for mask in masks))
                builder.store(builder.add(builder.load(total), pairs), total)
        add_up = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(i32, [half]), "llvm.vector.reduce.add.v8i32"
        )
        out = context.make_array(kinds[7])(context, builder, values[7]).data
        for place, total in enumerate(totals):
            entry = builder.gep(out, [i32(place)])
            added = builder.sext(builder.call(add_up, [builder.load(total)]), ir.IntType(64))
            builder.store(builder.add(builder.load(entry), added), entry)

    whole = types.int64
    return types.void(columns, whole, whole, vectors, whole, whole, whole, sums), emit


def _integer_products_in_numpy(
    columns: Any, first: int, second: int, vectors: Any, lane: int, top: int, stop: int, sums: Any
) -> None:
    """Add the products of two rows of int8 with four of int16, over a multiple of 16 entries."""
    sums += (
        columns[[first, second], top:stop].astype(np.int64) @ vectors[lane : lane + 4, top:stop].T
    ).ravel()


integer_products = _either(_integer_products, _integer_products_in_numpy)


def _constant(value: Any) -> Any:
    return ir.Constant(_FLOATS if isinstance(value, float) else _INTEGERS, [value] * LANES)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Horner's rule on the even and the odd powers, which halves the chain of dependent steps."""
    square, halves = builder.fmul(x, x), []
    for some in coefficients[::2], coefficients[1::2]:
        total = _constant(some[-1])
        for coefficient in some[-2::-1]:
            product = builder.fmul(total, square, flags=["contract"])
            total = builder.fadd(product, _constant(coefficient), flags=["contract"])
        halves.append(total)
    return builder.fadd(halves[0], builder.fmul(x, halves[1], flags=["contract"]), flags=["contract"])


_LOG_2_HIGH = 0.693145751953125  # its product with any exponent is exact
_LOG_2_LOW = 1.4286068203094173e-06
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in a float's last bits


@intrinsic
def _exp(_: Any, value: Any) -> Any:
    """2^k exp(r), with abs(r) at most log(2) / 2. It is 3e-308 below -708, and overflows past 709."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x = values[0]
        for comparison, limit in ("<", _constant(-708.0)), (">", _constant(710.0)):
            x = builder.select(builder.fcmp_ordered(comparison, x, limit), limit, x)
        shifted = builder.fadd(builder.fmul(x, _constant(1 / math.log(2))), _constant(_ROUNDER))
        k = builder.fsub(shifted, _constant(_ROUNDER))
        for part in _LOG_2_HIGH, _LOG_2_LOW:
            x = builder.fsub(x, builder.fmul(k, _constant(part), flags=["contract"]), flags=["contract"])
        exponent = builder.add(builder.bitcast(shifted, _INTEGERS), _constant(1023))
        power = builder.bitcast(builder.shl(exponent, _constant(52)), _FLOATS)
        return builder.fmul(power, _polynomial(builder, x, [1 / math.factorial(n) for n in range(13)]))

    return _LANES(value), emit


@intrinsic
def _log(_: Any, value: Any) -> Any:
    """k log(2) + 2 artanh((m - 1) / (m + 1)) for a positive 2^k m, with m within a factor sqrt(2) of 1."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        root, one, two_52 = (int(np.float64(each).view(np.int64)) for each in (0.5**0.5, 1.0, 2.0**52))
        bits = builder.add(builder.bitcast(values[0], _INTEGERS), _constant(one - root))
        biased = builder.bitcast(builder.or_(builder.lshr(bits, _constant(52)), _constant(two_52)), _FLOATS)
        k = builder.fsub(biased, _constant(2.0**52 + 1023))
        m = builder.bitcast(builder.add(builder.and_(bits, _constant(2**52 - 1)), _constant(root)), _FLOATS)
        ratio = builder.fdiv(builder.fsub(m, _constant(1.0)), builder.fadd(m, _constant(1.0)))
        series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / (2 * n + 1) for n in range(10)])
        result = builder.fadd(builder.fmul(k, _constant(math.log(2))), builder.fmul(ratio, series))
        return builder.fadd(result, builder.fsub(values[0], values[0]))  # NaN from NaN or inf

    return _LANES(value), emit


def exp(x: Any) -> Any:
    return np.exp(x)


def log(x: Any) -> Any:
    return np.log(x)


def _compile_as(function: Any, implementation: Any) -> None:
    options = OPTIONS | {"forceinline": True}
    overload(function, jit_options=options, strict=False)(lambda x: lambda x: implementation(x))


_compile_as(exp, _exp)
_compile_as(log, _log)


# The few operations on vectors and matrices that all compiled code is built from.


@shared
def dot(first: Floats, second: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += first[i] * second[i]
    return total


@shared
def add_multiple(target: Floats, source: Floats, factor: float, count: int) -> None:
    for i in range(count):
        target[i] += factor * source[i]


@shared
def copy(target: Floats, source: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@shared
def clear(target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = 0.0


ThinProduct = Callable[[Floats, int, Floats, int, int, Floats, int, int, int, Floats], None]


def add_product(
    out: Floats,
    out_stride: int,
    left: Floats,
    left_stride: int,
    left_step: int,
    right: Floats,
    right_stride: int,
    rows: int,
    depth: int,
    upcoming: Floats,
) -> None:
    """out[i, :LANES] += sum over k of left[i, k] right[k, :LANES]. Memory from `upcoming` on is prefetched.

    BLAS first copies its operands, which doubles the time of a product this thin. Six rows at a time
    fill the sixteen vector registers that most processors have.
    """
    for top in range(0, rows, 6):
        last = min(rows - 1 - top, 5)  # rows past the end repeat the last one, and are not stored
        x0 = left + top * left_stride
        x1 = x0 + min(1, last) * left_stride
        x2 = x0 + min(2, last) * left_stride
        x3 = x0 + min(3, last) * left_stride
        x4, x5 = x0 + min(4, last) * left_stride, x0 + last * left_stride
        a = b = c = d = e = f = every_lane(0.0)
        for k in range(depth):
            prefetch(upcoming + (top * depth + 6 * k))
            lanes, at = load(right + k * right_stride), k * left_step
            a, b, c = a + x0[at] * lanes, b + x1[at] * lanes, c + x2[at] * lanes
            d, e, f = d + x3[at] * lanes, e + x4[at] * lanes, f + x5[at] * lanes
        target = out + top * out_stride
        for _ in range(last + 1):
            store(target, load(target) + a)
            target, a, b, c, d, e = target + out_stride, b, c, d, e, f


# The BLAS routines that compiled code calls. BLAS takes numbers by address, so callers lend `integers`.


def _routine(name: str, arguments: int) -> Any:
    # Reached by name, since code that holds a function's address cannot be cached.
    address = get_cython_function_address("scipy.linalg.cython_blas", name)
    add_symbol(f"penreg_{name}", address)
    return _either(
        types.ExternalFunction(f"penreg_{name}", types.void(*[types.intp] * arguments)),
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address),
    )


@intrinsic
def _address(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], context.get_value_type(types.intp))

    return types.intp(pointer), emit


_at = _either(_address, lambda pointer: pointer.run(0).ctypes.data)
_dtrsm = _routine("dtrsm", 11)
_LEFT, _UPPER, _TRANSPOSED, _NOT_UNIT = b"LUTN"
_ONE = int(np.float64(1).view(np.int64))


@inner
def forward_rows(factor: Floats, stride: int, size: int, count: int, integers: Ints) -> None:
    """Solve factor @ x = row in place, for each of the `count` rows that follow a lower triangular factor."""
    integers[0], integers[1], integers[2], integers[3] = _LEFT, _UPPER, _TRANSPOSED, _NOT_UNIT
    integers[4], integers[5], integers[6], integers[7] = size, count, _ONE, stride
    k, rows = _at(integers), _at(factor + size * stride)
    _dtrsm(k, k + 8, k + 16, k + 24, k + 32, k + 40, k + 48, _at(factor), k + 56, rows, k + 56)
