"""C structs that Python and compiled code share, and functions that either side may supply.

A struct is passed as one address, and its arrays are bare pointers. Compared with tuples of arrays, that
compiles several times faster, and lets compiled code keep its own state. A field that holds a function is
filled either with a compiled one or with a Python one, so one compiled loop serves both.

In Python a field reads as the array, struct or function that it was given. Each is checked against the
field's annotation and kept alive. Compiled code does not check its indices, but NUMBA_DISABLE_JIT=1 does.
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
from itertools import takewhile
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar, cast, get_args, get_type_hints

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

from penreg.compiled import INTERPRETED, OPTIONS, Function, c_function, interpreted
from penreg.compiled.cache import DiskCache, code_digest, digest

CACHE_LINE = 64  # bytes
Kind = TypeVar("Kind")


# The annotations that a field or a routine's argument may have, beside int, float, a struct and a Callable.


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


def array_annotation(name: str, entry: Any, dtype: Any, numbers: int = 1, contiguous: bool = True) -> type:
    """For arrays of `dtype`, of which compiled code takes so many `numbers` at a time as one `entry`."""
    traits = {"dtype": np.dtype(dtype), "numbers": numbers, "contiguous": contiguous}
    traits["entry_bytes"] = numbers * np.dtype(dtype).itemsize
    return type(name, (), {"numba": Pointer(entry), **traits})


if TYPE_CHECKING:
    Floats: TypeAlias = Any
    StridedFloats: TypeAlias = Any
    Singles: TypeAlias = Any
    Ints: TypeAlias = Any
    Indices: TypeAlias = Any
    AnyStruct: TypeAlias = Any
else:
    Floats = array_annotation("Floats", types.float64, np.float64)
    StridedFloats = array_annotation("StridedFloats", types.float64, np.float64, contiguous=False)
    Singles = array_annotation("Singles", types.float32, np.float32)
    Ints = array_annotation("Ints", types.int64, np.int64)
    Indices = array_annotation("Indices", types.uint32, np.uint32)
    AnyStruct = type("AnyStruct", (), {"numba": types.voidptr})

_SCALARS: dict[Any, tuple[Any, Any]] = {
    float: (ctypes.c_double, types.float64),
    int: (ctypes.c_int64, types.int64),
    type(None): (None, types.void),
}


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


def _address(array: np.ndarray) -> int:
    if array.flags.carray and array.size:  # then its buffer tells, several times faster
        return ctypes.addressof(ctypes.c_char.from_buffer(cast(Any, array)))
    return array.ctypes.data


def aligned(count: int, make: Callable[[int], np.ndarray] = np.zeros) -> np.ndarray:
    """Floats that start on a cache line. A vector load that straddles two costs double."""
    buffer = make(count + CACHE_LINE // 8)
    start = -_address(buffer) % CACHE_LINE // 8
    return buffer[start : start + count]


# Structs, as Python sees them.


class Struct(ctypes.Structure):
    """Declare a subclass's fields by annotations, and decorate it with `struct`."""

    __slots__ = ("__weakref__", "_targets")  # so that setting a misspelt field is an error

    numba: ClassVar[Any]
    hints: ClassVar[dict[str, Any]]
    _leading_numbers: ClassVar[int]

    def __init__(self, *numbers: Any, **named: Any) -> None:
        if len(numbers) > self._leading_numbers:
            raise TypeError(f"{type(self).__name__} takes only its leading numbers by position.")
        self._targets: dict[str, Any] = {}
        super().__init__(*numbers, **named)

    def set(self, **values: Any) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def allocate(self, *groups: tuple[int, str]) -> None:
        """Give each field named in a group at least that many zeros."""
        for count, names in groups:
            length, each = (count + 7) & -8, names.split()
            memory = aligned(length * len(each)).reshape(len(each), length)
            start = _address(memory)
            for name, zeros in zip(each, memory, strict=True):
                dtype = self.hints[name].dtype
                self._targets[name] = zeros if dtype == memory.dtype else zeros.view(dtype)
                setattr(self, f"_{name}_address", start)
                start += 8 * length

    def use(self, **functions: Callable[..., Any]) -> None:
        """Fill fields with these functions, compiled."""
        for name, function in functions.items():
            compiled = _routines.get((function, None)) or routine(function)
            if self._targets.get(name) is not compiled:
                setattr(self, name, compiled)

    def use_if_needed(self, failures: Failures, **functions: Callable[..., Any]) -> None:
        """`use`, for functions that take only this struct. None is compiled until it is first called."""

        def first_call(name: str) -> Any:
            self._targets[f"first {name}"] = self._targets[name]  # it is running, so it must stay alive
            self.use(**{name: functions[name]})
            return routine(functions[name])(self)

        for name, function in functions.items():
            if (function, None) in _routines:
                self.use(**{name: function})
            else:
                self.delegate(failures, **{name: partial(first_call, name)})

    def delegate(self, failures: Failures, **functions: Callable[[], Any]) -> None:
        """Fill fields that take only a struct with Python functions that take nothing."""
        for name, function in functions.items():
            setattr(self, name, _Callback(failures.guard(function), get_args(self.hints[name])[1]))

    def release(self) -> None:
        """Let go of all that the fields point at. Python functions among them would form cycles."""
        self._targets.clear()


class _PointerField:
    """A field that holds an address."""

    def __init__(self, name: str, hint: Any) -> None:
        self.name, self.hint, self.slot = name, hint, f"_{name}_address"
        self.signatures: set[Any] = set()  # those found to fit
        self.address_of = (
            self._of_function
            if get_args(hint)
            else self._of_array
            if hasattr(hint, "dtype")
            else self._of_struct
        )

    def __get__(self, owner: Any, _: Any = None) -> Any:
        if owner is None:
            return self
        try:
            return owner._targets[self.name]
        except KeyError:
            raise AttributeError(f"{type(owner).__name__}.{self.name} has not been set.") from None

    def __set__(self, owner: Any, target: Any) -> None:
        if (address := self.address_of(target, type(owner))) is None:
            given = type(target).__name__
            if isinstance(target, np.ndarray):
                given = f"an array of {target.dtype} with the strides {target.strides}"
            raise TypeError(f"{type(owner).__name__}.{self.name} needs {self.hint}; got {given}.")
        owner._targets[self.name] = target
        setattr(owner, self.slot, address)

    def __delete__(self, owner: Any) -> None:
        del owner._targets[self.name]
        setattr(owner, self.slot, None)

    def _of_array(self, array: Any, _: type) -> int | None:
        hint = self.hint
        if not isinstance(array, np.ndarray) or array.dtype != hint.dtype:
            return None
        if not (array.flags.c_contiguous if hint.contiguous else array.flags.aligned):
            return None
        address = _address(array)
        return None if address % hint.entry_bytes and array.size else address

    def _of_struct(self, target: Any, _: type) -> int | None:
        return ctypes.addressof(target) if _is_a(type(target), self.hint) else None

    def _of_function(self, function: Any, owner: type) -> int | None:
        if not isinstance(function, Routine | _Callback):
            return None
        if function.signature not in self.signatures:
            parameters, result = get_args(self.hint)
            wanted = result or type(None), *(owner if each is Self else each for each in parameters)
            if len(wanted) != len(function.signature) or not all(
                _is_a(own, other) or _is_a(other, own)
                for own, other in zip(function.signature, wanted, strict=True)
            ):
                return None
            self.signatures.add(function.signature)
        return function.address


def _is_a(kind: Any, hint: Any) -> bool:
    return kind is hint or (hint is AnyStruct and issubclass(kind, Struct))


def struct(kind: Kind) -> Kind:
    declared: Any = kind
    hints = {
        name: hint for name, hint in get_type_hints(declared).items() if name not in Struct.__annotations__
    }
    # Cached code is filed by its arguments' types, so a type's name says how it is laid out.
    layout = [(name, str(_numba_type(hint, AnyStruct))) for name, hint in hints.items()]
    numba_type = _StructType(f"{declared.__name__}.{digest(declared.__module__, layout)}")
    members = {name: each for name, each in vars(declared).items() if name != "__dict__"}
    return _declare(declared.__name__, members, numba_type, hints)


def _declare(name: str, members: dict[str, Any], numba_type: Any, hints: dict[str, Any]) -> Any:
    pointers = {field: _PointerField(field, hint) for field, hint in hints.items() if hint not in _SCALARS}
    slots = [(pointers[field].slot if field in pointers else field, _c_type(hints[field])) for field in hints]
    made = {"__slots__": (), "_fields_": slots, "numba": numba_type, "hints": hints}
    made["_leading_numbers"] = len(list(takewhile(_SCALARS.__contains__, hints.values())))
    kind = _STRUCTS[numba_type.name] = type(name, (Struct,), members | pointers | made)
    return kind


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
    with _compiling:
        for name in methods.keys() - _method_names:
            _method_names.add(name)
            overload_method(_ObjectType, name, jit_options=OPTIONS | {"forceinline": True}, strict=False)(
                _finder(methods[name])
            )
    numba_type = _ObjectType(f"{source.__qualname__}.{version}")
    return _declare(source.__name__, {"methods": methods}, numba_type, dict.fromkeys(names, float))


# Structs, as Numba sees them.

_STRUCTS: dict[str, Any] = {}
_method_names: set[str] = set()


class _StructType(types.Type):
    """It holds only a name, since the cache pickles it."""


class _ObjectType(_StructType):
    """A struct with methods. A class of its own keeps their names from hiding other structs' fields."""


register_model(_StructType)(models.OpaqueModel)
register_model(_ObjectType)(models.OpaqueModel)


def _finder(method: Any) -> Any:
    @wraps(method, assigned=())  # Numba reads the method's signature from here
    def find(kind: Any, *arguments: Any) -> Any:
        return _STRUCTS[kind.name].methods.get(method.__name__)

    return find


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
    declared = _STRUCTS[kind.name]
    slot = getattr(declared, getattr(getattr(declared, field), "slot", field))
    stored = context.get_value_type(_field_type(kind.name, field))
    return builder.bitcast(
        builder.gep(value, [ir.Constant(ir.IntType(64), slot.offset)]), stored.as_pointer()
    )


@lower_getattr_generic(_StructType)
def _read_field(context: Any, builder: Any, kind: Any, value: Any, field: str) -> Any:
    return builder.load(_field_address(context, builder, kind, value, field))


@lower_setattr_generic(_StructType)
def _write_field(context: Any, builder: Any, signature: Any, values: Any, field: str) -> None:
    kind, given = signature.args
    value = context.cast(builder, values[1], given, _field_type(kind.name, field))
    builder.store(value, _field_address(context, builder, kind, values[0], field))


# Functions that a field can hold.


def _signature(function: Callable[..., Any], first: Any = None) -> tuple[Any, ...]:
    """The annotation of its result, and then those of its parameters."""
    hints = get_type_hints(function)
    result, (own, *others) = hints.pop("return"), hints.values()
    return result, first or own, *others


def _numba_signature(signature: tuple[Any, ...]) -> Any:
    return _numba_type(signature[0])(*map(_numba_type, signature[1:]))


class Routine:
    """A compiled function with C's calling convention. Calling it from Python releases the GIL."""

    def __init__(self, function: Callable[..., Any], first: Any = None, **options: Any) -> None:
        self.function, self.signature, self.address = function, _signature(function, first), 0
        self.structs = [(k, hint) for k, hint in enumerate(self.signature[1:]) if hint not in _SCALARS]
        if not INTERPRETED:
            self.compiled = c_function(function, _numba_signature(self.signature), **options)
            self.address = self.compiled.address
            self.call = ctypes.CFUNCTYPE(*map(_c_type, self.signature))(self.address)

    def __call__(self, *arguments: Any) -> Any:
        """With structs and numbers."""
        passed = list(arguments)
        for place, hint in self.structs:
            if not _is_a(type(each := arguments[place]), hint):
                raise TypeError(f"{self.function.__name__} needs {hint.__name__}; got {type(each).__name__}.")
            passed[place] = ctypes.addressof(each)
        if INTERPRETED:
            return self.function(*map(interpreted.seen_from_inside, arguments))
        return self.call(*passed)


class _Callback:
    """A Python function that compiled code calls with a struct."""

    def __init__(self, function: Callable[[Any], Any], result: Any) -> None:
        self.function, self.signature = function, (result or type(None), AnyStruct)
        self.call = ctypes.CFUNCTYPE(_c_type(self.signature[0]), ctypes.c_void_p)(function)
        self.address = ctypes.c_void_p.from_buffer(self.call).value


_routines: dict[tuple[Any, Any], Routine] = {}
_compiling = threading.RLock()
_unlinked: list[tuple[str, Any]] = []


def shared(function: Function) -> Function:
    """Compile a loop over vectors once, for every routine to call by name. Its sums may be reordered."""
    if INTERPRETED:
        return function
    name = f"penreg_{function.__name__}"
    _unlinked.append((name, function))
    return types.ExternalFunction(name, _numba_signature(_signature(function)))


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


def is_compiled(function: Callable[..., Any]) -> bool:
    """Whether `routine` would only have to load it."""
    return DiskCache(function).has(_numba_signature(_signature(function)))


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
