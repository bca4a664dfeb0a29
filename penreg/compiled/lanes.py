"""Eight floats that compiled code treats as one number, in vector registers. Each lane is one fit.

Arithmetic, `exp`, `log` and `maximum` also take NumPy arrays, so a formula is written once for both.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, overload, register_model, type_callable

from penreg.compiled.functions import OPTIONS
from penreg.compiled.structs import Pointer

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
    LaneArray = type("LaneArray", (), {"numba": Pointer(_LANES)})  # it must start on a cache line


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


every_lane: Any = _every_lane
load: Any = _load  # from any address
store: Any = _store
as_floats: Any = _as_floats
prefetch: Any = _prefetch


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
