"""Builds plain Python copies of a custom learner's functions and classes.

The originals are not modified, since other threads may be running them.
"""

import sys
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NoReturn, Self

import numpy as np
from numba import typed, types
from numba.core.extending import _Intrinsic
from numba.extending import is_jitted

from avgrl.learners.custom import inspection
from avgrl.learners.custom.compile_cache import get_overload_templates

UNINITIALIZED_BYTE = 0xA5
"""Fills the result of np.empty in plain Python, so that a comparison can skip unset elements."""

_MONITORING_TOOL_ID = 4  # 0 to 2 are reserved, and auditing.py has 3


class NotComparableError(BaseException):
    """A call cannot be completed in plain Python. The message is the reason.

    This is a BaseException so that a learner's `except Exception` does not catch it.
    """


class IterationLimitError(NotComparableError):
    """The converted functions have used up `PlainConverter.remaining_iterations`."""


class PlainList(list[Any]):
    """Replaces numba.typed.List."""

    @classmethod
    def empty_list(cls, item_type: Any, allocated: int = 0) -> Self:
        return cls()


class PlainDict(dict[Any, Any]):
    """Replaces numba.typed.Dict."""

    @classmethod
    def empty(cls, key_type: Any, value_type: Any, n_keys: int = 0) -> Self:
        return cls()


def cast_scalar(value: Any, numba_type: Any) -> Any:
    """Return `value` as a NumPy scalar if `numba_type` is numeric, but not int64 or float64."""
    is_numeric = isinstance(numba_type, types.Integer | types.Float)
    if not is_numeric or numba_type in (types.int64, types.float64):
        return value
    return np.asarray(value).astype(numba_type.name)[()]


class PlainConverter:
    """A context in which `convert_value` returns plain Python counterparts.

    Converted functions raise IterationLimitError once they have run `remaining_iterations` loop
    iterations. Only one context may be open at a time.
    """

    def __init__(self) -> None:
        self.remaining_iterations = 0
        templates = get_overload_templates()
        self._overloaded_attributes = {getattr(template, "_attr", None) for template in templates}
        self._overloaded_ids = {id(template.key) for template in templates}
        self._converted: dict[int, tuple[Any, Any]] = {}
        self._cache_conversion(typed.List, PlainList)
        self._cache_conversion(typed.Dict, PlainDict)
        for allocator in (np.empty, np.empty_like):
            self._cache_conversion(allocator, partial(_allocate_filled, allocator))

    def __enter__(self) -> Self:
        sys.monitoring.use_tool_id(_MONITORING_TOOL_ID, "avgrl")
        jump = sys.monitoring.events.JUMP
        sys.monitoring.register_callback(_MONITORING_TOOL_ID, jump, self._count_iteration)
        return self

    def __exit__(self, *exception_info: object) -> None:
        sys.monitoring.free_tool_id(_MONITORING_TOOL_ID)

    def convert_value(self, value: Any) -> Any:
        """Return the plain counterpart of the function, class or module `value`, else `value`."""
        if id(value) in self._converted:
            return self._converted[id(value)][1]
        if is_jitted(value):
            return self._convert_dispatcher(value)
        if isinstance(value, FunctionType) and inspection.is_custom_function(value):
            if id(value) in self._overloaded_ids:
                return _create_stub(f"the @overload of {value.__name__}")
            return self._convert_function(value)
        if isinstance(value, _Intrinsic):
            return _create_stub(f"the @intrinsic {value._name}")
        if isinstance(value, ModuleType):
            return self._cache_conversion(value, _ModuleProxy(value, self.convert_value))
        if isinstance(value, types.ClassType):
            return self._convert_jitclass(value)
        if isinstance(value, type) and hasattr(value, "class_type"):
            return self.convert_value(value.class_type)
        if isinstance(value, type) and not issubclass(value, Enum | BaseException):
            return (
                self._convert_class(value)
                if has_custom_code(value)
                else self._cache_conversion(value, value)
            )
        if isinstance(value, types.Number | types.Boolean):  # compiled code accepts it as a dtype
            return np.dtype(value.name).type
        if isinstance(value, staticmethod | classmethod):
            return type(value)(self.convert_value(value.__func__))
        if isinstance(value, property):
            return property(self.convert_value(value.fget), self.convert_value(value.fset))
        if type(value) is tuple:
            return tuple(map(self.convert_value, value))
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return tuple.__new__(type(value), map(self.convert_value, value))
        return value

    def _cache_conversion(self, original: Any, converted: Any) -> Any:
        # The entry holds `original`, so that its id is not reused.
        self._converted[id(original)] = self._converted[id(converted)] = original, converted
        return converted

    def _count_iteration(self, code: CodeType, source: int, destination: int) -> None:
        self.remaining_iterations -= 1
        if self.remaining_iterations < 0:
            raise IterationLimitError

    def _convert_dispatcher(self, dispatcher: Any) -> Any:
        function = self._convert_function(dispatcher.py_func)
        if dispatcher._can_compile or len(dispatcher.signatures) != 1:
            return function
        [signature] = dispatcher.nopython_signatures

        def call_with_declared_types(*arguments: Any, **keywords: Any) -> Any:
            declared = map(cast_scalar, arguments, signature.args, strict=False)
            result = function(*declared, **keywords)
            return cast_scalar(result, signature.return_type)

        return self._cache_conversion(dispatcher, call_with_declared_types)

    def _convert_function(self, function: FunctionType) -> Any:
        if id(function) in self._converted:
            return self._converted[id(function)][1]
        if attributes := self._overloaded_attributes.intersection(function.__code__.co_names):
            return _create_stub(f"the overloaded attribute {min(map(str, attributes))}")
        code = function.__code__.replace()  # monitoring must not affect the original
        sys.monitoring.set_local_events(_MONITORING_TOOL_ID, code, sys.monitoring.events.JUMP)
        global_names = {
            reference.name for reference in inspection.iterate_direct_references(function)
        }
        namespace = dict(function.__globals__)
        cells = tuple(CellType() for _ in code.co_freevars)
        # Registered before its globals are converted, since they may refer back to it.
        plain = self._cache_conversion(function, FunctionType(code, namespace, closure=cells))
        for name in global_names & namespace.keys():
            namespace[name] = self.convert_value(namespace[name])
        for name, cell, original in zip(
            code.co_freevars, cells, function.__closure__ or (), strict=True
        ):
            value = original.cell_contents
            cell.cell_contents = value if name == "__class__" else self.convert_value(value)
        plain.__defaults__ = self.convert_value(function.__defaults__)
        plain.__kwdefaults__ = function.__kwdefaults__
        return plain

    def _convert_jitclass(self, class_type: Any) -> Any:
        plain_class = self._cache_conversion(class_type, type(class_type.class_name, (), {}))
        members = class_type.jit_methods | {
            name: property(accessors.get("get"), accessors.get("set"))
            for name, accessors in class_type.jit_props.items()
        }
        members |= {
            name: staticmethod(method) for name, method in class_type.jit_static_methods.items()
        }
        for name, member in members.items():
            setattr(plain_class, name, self.convert_value(member))
        return plain_class

    def _convert_class(self, cls: type) -> Any:
        """Return a subclass of `cls` whose methods call plain helpers."""
        # Converted bases follow `cls` in the MRO, where `super()` finds them.
        bases = map(self.convert_value, filter(has_custom_code, cls.__bases__))
        subclass = self._cache_conversion(cls, type(cls)(cls.__name__, (cls, *bases), {}))
        for name, member in vars(cls).items():
            if _get_function(member):
                setattr(subclass, name, self.convert_value(member))
        return subclass


class _ModuleProxy:
    def __init__(self, module: ModuleType, convert_value: Callable[[Any], Any]) -> None:
        self.__module, self.__convert = module, convert_value

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := self.__convert(getattr(self.__module, name)))
        return value


def _get_function(member: Any) -> FunctionType | None:
    """Return the Python function that the class attribute `member` wraps, or None."""
    for attribute in ("fget", "__func__", "py_func"):
        member = getattr(member, attribute, member)
    return member if isinstance(member, FunctionType) else None


def has_custom_code(cls: type) -> bool:
    """Return whether `cls` defines or inherits a method from outside the installed libraries."""
    members = [member for base in cls.__mro__ for member in vars(base).values()]
    return any(map(inspection.is_custom_function, filter(None, map(_get_function, members))))


def _allocate_filled(allocator: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    array = allocator(*arguments, **keywords)
    if not array.dtype.hasobject:
        array.ravel(order="K").view(np.uint8).fill(UNINITIALIZED_BYTE)
    return array


def _create_stub(description: str) -> Callable[..., NoReturn]:
    """Return a callable that raises NotComparableError, for the code that `description` names."""
    return partial(_raise_not_comparable, f"{description} has no Python implementation")


def _raise_not_comparable(reason: str, /, *arguments: Any, **keywords: Any) -> NoReturn:
    raise NotComparableError(reason)
