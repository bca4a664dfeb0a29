"""C structs that Python and compiled code share, and functions that either side may supply.

A struct is passed as one address, and its arrays are bare pointers. Compared with tuples of arrays, that
compiles several times faster, and lets compiled code keep its own state. A field that holds a function is
filled either with a compiled one or with a Python one, so one compiled loop serves both.
"""

from __future__ import annotations

import ctypes
import gc
import inspect
import operator
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, get_args, get_type_hints

import numpy as np
from llvmlite import ir
from llvmlite.binding import add_symbol
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload_method,
    register_model,
    type_callable,
)

from penreg.compiled import OPTIONS, Function, c_function
from penreg.compiled.cache import code_digest, digest

CACHE_LINE = 64  # bytes


class Pointer(types.CPointer):
    """An address that can be indexed, and moved along by adding a count of entries."""


register_model(Pointer)(models.PointerModel)


@type_callable(operator.add)
def _type_pointer_sum(_: Any) -> Any:
    return lambda first, count: (
        first if isinstance(first, Pointer) and count in types.integer_domain else None
    )


@lower_builtin(operator.add, Pointer, types.Integer)
def _pointer_sum(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.intp)])


if TYPE_CHECKING:
    Floats: TypeAlias = Any
    Singles: TypeAlias = Any
    Ints: TypeAlias = Any
    Indices: TypeAlias = Any
    Address: TypeAlias = Any
else:
    Floats, Singles, Ints, Indices, Address = (
        type(name, (), {"numba": kind})
        for name, kind in [
            ("Floats", Pointer(types.float64)),
            ("Singles", Pointer(types.float32)),
            ("Ints", Pointer(types.int64)),
            ("Indices", Pointer(types.uint32)),
            ("Address", types.voidptr),
        ]
    )

_SCALARS: dict[Any, tuple[Any, Any]] = {
    float: (ctypes.c_double, types.float64),
    int: (ctypes.c_int64, types.int64),
    type(None): (None, types.void),
}
_STRUCTS: dict[str, Any] = {}


class _StructType(types.Type):
    """It holds only a name, since Numba's cache pickles it."""


class _ObjectType(_StructType):
    """A struct with methods. A class of its own keeps their names from hiding other structs' fields."""


register_model(_StructType)(models.OpaqueModel)
register_model(_ObjectType)(models.OpaqueModel)


def _c_type(hint: Any) -> Any:
    return _SCALARS.get(hint, (ctypes.c_void_p,))[0]


def _numba_type(hint: Any, owner: Any = None) -> Any:
    if hint in _SCALARS:
        return _SCALARS[hint][1]
    if get_args(hint):
        parameters, result = get_args(hint)
        signature = _numba_type(result or type(None))(*(_numba_type(each, owner) for each in parameters))
        return types.ExternalFunctionPointer(signature, get_pointer=id)
    return (owner if hint is Self else hint).numba


def address(array: np.ndarray) -> int:
    """As NumPy's C macro PyArray_DATA finds it, which is ten times faster than `array.ctypes.data`."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def aligned(count: int, make: Callable[[int], np.ndarray] = np.zeros) -> np.ndarray:
    """Floats that start on a cache line. A vector load that straddles two costs double."""
    buffer = make(count + CACHE_LINE // 8)
    start = -address(buffer) % CACHE_LINE // 8
    return buffer[start : start + count]


class Struct(ctypes.Structure):
    """Declare a subclass's fields by annotations, and decorate it with `struct`."""

    numba: ClassVar[Any]
    hints: ClassVar[dict[str, Any]]

    def point(self, **targets: Any) -> None:
        """Point fields at contiguous arrays or other structs, which are then kept alive."""
        self.__dict__.update(targets)
        for name, target in targets.items():
            setattr(self, name, address(target) if type(target) is np.ndarray else ctypes.addressof(target))

    def allocate(self, *groups: tuple[int, str]) -> None:
        """Give each field named in a group that many zeros."""
        for count, names in groups:
            length, each = (count + 7) & -8, names.split()
            memory = aligned(length * len(each))
            start = address(memory)
            for name in each:
                setattr(self, name, start)
                self.__dict__[name], start = (memory, length), start + 8 * length

    def array(self, name: str) -> Any:
        """What a field points at."""
        target = self.__dict__[name]
        if type(target) is tuple:
            memory, length = target
            start = (getattr(self, name) - address(memory)) // 8
            target = memory[start : start + length]
            target = self.__dict__[name] = target.view(np.int64) if self.hints[name] is Ints else target
        return target

    def use(self, **functions: Callable[..., Any]) -> None:
        """Fill fields with these functions, compiled."""
        for name, function in functions.items():
            setattr(self, name, (_routines.get((function, None)) or routine(function)).address)

    def use_if_needed(self, failures: Failures, **functions: Callable[..., Any]) -> None:
        """`use`, for functions that take only this struct. None is compiled until it is first called."""

        def first_call(name: str) -> Any:
            self.use(**{name: functions[name]})
            return routine(functions[name])(self)

        for name, function in functions.items():
            if (function, None) in _routines:
                self.use(**{name: function})
            else:
                self.delegate(failures, **{name: partial(first_call, name)})

    def call(self, name: str, *arguments: Any) -> Any:
        """Call the function in a field from Python."""
        return _prototype(type(self), name)(getattr(self, name))(*arguments)

    def release(self) -> None:
        """Let go of all that the fields point at. Python functions among them would form cycles."""
        self.__dict__.clear()

    def delegate(self, failures: Failures, **functions: Callable[[], Any]) -> None:
        """Fill fields that take only a struct with Python functions that take nothing."""
        for name, function in functions.items():
            self.__dict__[name] = callback = _prototype(type(self), name)(failures.guard(function))
            setattr(self, name, ctypes.c_void_p.from_buffer(callback).value)


def struct(kind: Any) -> Any:
    hints = {name: hint for name, hint in get_type_hints(kind).items() if name not in ("numba", "hints")}
    # Cached code is filed by its arguments' types, so a type's name says how it is laid out.
    layout = [(name, str(_numba_type(hint, Address))) for name, hint in hints.items()]
    return _declare(kind, _StructType(f"{kind.__name__}.{digest(kind.__module__, layout)}"), hints)


def _declare(kind: Any, numba_type: _StructType, hints: dict[str, Any]) -> Any:
    kind.hints = hints
    kind._fields_ = [(name, _c_type(hint)) for name, hint in kind.hints.items()]
    kind.numba, _STRUCTS[numba_type.name] = numba_type, kind
    return kind


@cache
def _prototype(kind: Any, field: str) -> Any:
    parameters, result = get_args(kind.hints[field])
    return ctypes.CFUNCTYPE(_c_type(result or type(None)), *map(_c_type, parameters))


@cache
def _field_type(name: str, field: str) -> Any:
    kind = _STRUCTS[name]
    return _numba_type(kind.hints[field], kind) if field in kind.hints else None


@infer_getattr
class _Fields(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: Any, field: str) -> Any:
        return _field_type(kind.name, field)


def _field_address(context: Any, builder: Any, kind: Any, value: Any, field: str) -> Any:
    offset = ir.Constant(ir.IntType(64), getattr(_STRUCTS[kind.name], field).offset)
    stored = context.get_value_type(_field_type(kind.name, field))
    return builder.bitcast(builder.gep(value, [offset]), stored.as_pointer())


@lower_getattr_generic(_StructType)
def _read_field(context: Any, builder: Any, kind: Any, value: Any, field: str) -> Any:
    return builder.load(_field_address(context, builder, kind, value, field))


@lower_setattr_generic(_StructType)
def _write_field(context: Any, builder: Any, signature: Any, values: Any, field: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, values[1], given, _field_type(kind.name, field))
    builder.store(value, _field_address(context, builder, kind, values[0], field))


def _signature(function: Callable[..., Any]) -> tuple[Any, list[Any]]:
    hints = get_type_hints(function)
    return hints.pop("return"), list(hints.values())


class Routine:
    """A compiled function with C's calling convention. Calling it from Python releases the GIL."""

    def __init__(self, function: Callable[..., Any], first: Any = None, **options: Any) -> None:
        result, parameters = _signature(function)
        parameters[0] = first or parameters[0]
        signature = _numba_type(result)(*map(_numba_type, parameters))
        self.compiled = c_function(function, signature, **options)
        self.address = self.compiled.address
        self.call = ctypes.CFUNCTYPE(_c_type(result), *map(_c_type, parameters))(self.address)

    def __call__(self, first: Struct, *rest: Any) -> Any:
        return self.call(ctypes.addressof(first), *rest)


_routines: dict[tuple[Any, Any], Routine] = {}
_compiling = threading.RLock()
_unlinked: list[tuple[str, Any]] = []


def shared(function: Function) -> Function:
    """Compile a loop over vectors once, for every routine to call by name. Its sums may be reordered."""
    name, (result, parameters) = f"penreg_{function.__name__}", _signature(function)
    _unlinked.append((name, function))
    return types.ExternalFunction(name, _numba_type(result)(*map(_numba_type, parameters)))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes so many objects that looking for cycles among them slows it noticeably."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def routine(function: Callable[..., Any], first: type[Struct] | None = None) -> Routine:
    """Compile `function` for its annotations, at first use. `first` replaces that of its first argument."""
    if (function, first) not in _routines:
        with _compiling, _collector_paused():
            while _unlinked:
                name, shared_function = _unlinked[-1]
                _routines[shared_function, None] = made = Routine(
                    shared_function, fastmath={"contract", "reassoc"}
                )
                add_symbol(name, made.address)
                _unlinked.pop()
            if (function, first) not in _routines:
                _routines[function, first] = Routine(function, first)
    return _routines[function, first]


class Failures:
    """Carries an exception from a Python function, past the compiled code that called it, to `check`."""

    def __init__(self, on_failure: Callable[[], object] | None = None) -> None:
        self.error: BaseException | None = None
        self.on_failure = on_failure

    def guard(self, function: Callable[[], Any]) -> Callable[[Any], Any]:
        # Ctrl-C is raised at the first instruction that Python runs. Only a generator can be inside
        # its `try` by then, so compiled code calls one's `send`, with no Python function around it.
        def serve() -> Generator[Any, Any, None]:
            result = 0
            while True:
                try:
                    while True:
                        yield result
                        result = 0 if self.error else function() or 0
                except GeneratorExit:
                    return
                except BaseException as error:
                    self.error, result = self.error or error, 0
                    if self.on_failure:
                        self.on_failure()

        server = serve()
        next(server)
        return server.send

    def check(self) -> None:
        if self.error:
            error, self.error = self.error, None
            raise error


def as_struct(source: Any) -> Struct:
    """The numbers of a dataclass or NamedTuple as a struct, whose methods compiled code can call."""
    own: Any = type(source)
    kind = _object_kind(own)
    return kind(*(getattr(source, name) for name in kind.hints))


@cache
def _object_kind(source: Any) -> Any:
    names = [each.name for each in fields(source) if each.init] if is_dataclass(source) else source._fields
    methods = {name: each for name, each in inspect.getmembers(source, inspect.isfunction) if name[0] != "_"}
    version = digest(source.__module__, list(names), [code_digest(each) for each in methods.values()])
    kind = type(source.__name__, (Struct,), {"methods": methods})
    with _compiling:
        for name, method in methods.items():
            if name not in _method_names:
                _method_names.add(name)
                overload_method(_ObjectType, name, jit_options=OPTIONS | {"forceinline": True}, strict=False)(
                    _finder(method)
                )
    return _declare(kind, _ObjectType(f"{source.__qualname__}.{version}"), dict.fromkeys(names, float))


_method_names: set[str] = set()


def _finder(method: Any) -> Any:
    @wraps(method, assigned=())  # Numba reads the method's signature from here
    def find(kind: Any, *arguments: Any) -> Any:
        return _STRUCTS[kind.name].methods.get(method.__name__)

    return find
