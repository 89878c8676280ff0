"""A digest of compiled functions and of every value that Numba reads to compile them.

It is computed from the objects, not from files, so it also covers a constant that comes from
another file, an environment variable or a notebook cell.
"""

import hashlib
import sys
from enum import Enum
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.extending import is_jitted

from avgrl.learners.custom import inspection

_VERSIONED_PACKAGES = {"avgrl", "numba", "numpy", "scipy", *sys.stdlib_module_names}
"""Their objects are hashed by name, since the compile cache's key includes their versions."""
_PRIMITIVE_TYPES = bool, int, float, complex, str, bytes, type(None)
_RUNTIME_CHECK_OPTIONS = "boundscheck", "_nrt"
"""`runtime_checks` overwrites these options, so they are not hashed."""


class Fingerprint:
    """The `digest` of `values` and of all objects that are reachable from them."""

    def __init__(self, *values: Any) -> None:
        self.objects: list[Any] = []
        """The visited objects. If two digests are equal, the objects at each index correspond."""
        self.dispatchers: list[Any] = []
        """The compiled functions in `objects`, callees first."""
        self.is_complete = True
        """False if an opaque object was hashed by its `id`, which is specific to this process."""
        self._indices: dict[int, int] = {}
        self._hash = hashlib.sha256()
        self._hash_value(values)
        self.digest = self._hash.hexdigest()

    def _hash_tokens(self, *tokens: object) -> None:
        self._hash.update(repr(tokens).encode())

    def _hash_value(self, value: Any) -> None:
        if type(value) in _PRIMITIVE_TYPES:
            self._hash_tokens(value)
        elif isinstance(value, tuple):
            self._hash_tokens("tuple", len(value))
            if hasattr(value, "_fields"):
                self._hash_value(type(value))
            for element in value:
                self._hash_value(element)
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self._hash_tokens(type(value), value.dtype, value.shape, value.strides)
            self._hash.update(value.tobytes())
        elif id(value) in self._indices:
            self._hash_tokens("reference", self._indices[id(value)])
        else:
            self._indices[id(value)] = len(self.objects)
            self.objects.append(value)
            components = _decompose_value(value)
            if components is None:
                self.is_complete, components = False, id(value)
            self._hash_value((type(value).__name__, components))
            if is_jitted(value):
                self.dispatchers.append(value)


def is_versioned_module(module_name: object) -> bool:
    """Return whether `module_name` is in `_VERSIONED_PACKAGES`, and no user's file shadows it."""
    if str(module_name).partition(".")[0] not in _VERSIONED_PACKAGES:
        return False
    file_name = getattr(sys.modules.get(str(module_name)), "__file__", None)
    return not file_name or inspection.is_library_file(file_name)


def _decompose_value(value: Any) -> object:
    """Return the components of `value` that affect compilation, or None if it is opaque."""
    if is_jitted(value):
        options = sorted(
            item for item in value.targetoptions.items() if item[0] not in _RUNTIME_CHECK_OPTIONS
        )
        local_types = sorted(value._compiler.locals.items())
        declared_signatures = [] if value._can_compile else value.nopython_signatures
        return repr([options, local_types, declared_signatures]), _decompose_function(value.py_func)
    if isinstance(value, FunctionType):
        module_name = value.__globals__.get("__name__")
        if is_versioned_module(module_name):
            return module_name, value.__qualname__
        return _decompose_function(value)
    if isinstance(value, type):
        return _decompose_class(value)
    if isinstance(value, types.ClassInstanceType | types.ClassType):
        properties = [(name, *accessors.items()) for name, accessors in value.jit_props.items()]
        methods = value.jit_methods | value.jit_static_methods
        return *value.struct.items(), *sorted(methods.items()), *sorted(properties)
    if isinstance(value, types.Type):
        return (value.key,)
    if isinstance(value, Enum):
        return type(value), value.name
    if isinstance(value, np.dtype | np.ufunc):
        return repr(value)
    if isinstance(value, ModuleType):
        return value.__name__ if is_versioned_module(value.__name__) else None
    # Other functions of NumPy and Python. The result of `vectorize` or `intrinsic` is opaque.
    type_package = type(value).__module__.partition(".")[0]
    module_name = getattr(value, "__module__", None)
    if type_package in ("builtins", "numpy") and is_versioned_module(module_name):
        return (module_name, value.__qualname__) if hasattr(value, "__qualname__") else None
    return None


def _decompose_class(cls: Any) -> object:
    name = cls.__module__, cls.__qualname__
    if hasattr(cls, "class_type"):
        return (cls.class_type,)
    if hasattr(cls, "_fields"):
        return name, cls._fields, cls.__new__.__defaults__
    if issubclass(cls, Enum):
        return name, *((key, member.value) for key, member in cls.__members__.items())
    return name if issubclass(cls, BaseException) or is_versioned_module(cls.__module__) else None


def _decompose_function(function: FunctionType) -> object:
    """Return the module name, code digest, defaults and referenced globals of `function`.

    A dotted name such as `helpers.STEP` contributes only its value, not the whole module.
    """
    sentinel = inspection.GlobalReference("", "", None)
    references = [*inspection.iterate_direct_references(function), sentinel]
    global_values = []
    for reference, next_reference in pairwise(references):
        is_prefix = next_reference.name.startswith(f"{reference.name}.")
        if not (is_prefix and isinstance(reference.value, ModuleType)):
            global_values.append((reference.name, reference.value))
    code = function.__code__
    defaults = function.__defaults__, *(function.__kwdefaults__ or {}).items()
    return function.__module__, _hash_code(code, code.co_filename), defaults, *global_values


@cache
def _hash_code(code: CodeType, file_name: str) -> str:
    """Hash `code` with its line numbers, which compiled error messages contain.

    `file_name` is omitted for a notebook cell, where it differs in each process.
    """
    constants = [
        _hash_code(constant, file_name) if isinstance(constant, CodeType) else repr(constant)
        for constant in code.co_consts
    ]
    names = code.co_qualname, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    signature = code.co_argcount, code.co_kwonlyargcount, code.co_flags
    stable_file_name = file_name if Path(file_name).is_file() else None
    location = stable_file_name, code.co_firstlineno, code.co_linetable
    components = code.co_code, code.co_exceptiontable, constants, names, signature, location
    return hashlib.sha256(repr(components).encode()).hexdigest()
