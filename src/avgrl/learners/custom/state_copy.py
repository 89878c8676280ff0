"""Copies a custom learner's agent state into plain Python objects."""

from collections.abc import Callable
from copy import deepcopy
from types import FunctionType
from typing import Any

import numpy as np
from numba import typed
from numba.experimental.jitclass import _box
from numba.extending import is_jitted
from numpy.lib.array_utils import byte_bounds

from avgrl.learners.custom import inspection
from avgrl.learners.custom.plain_python import (
    NotComparableError,
    PlainConverter,
    PlainDict,
    PlainList,
    cast_scalar,
    has_custom_code,
)

Perturbation = Callable[[Any], Any]
"""Adds small errors to a float or an array of floats. It may modify the array."""


def copy_state(state: Any, converter: PlainConverter, perturb: Perturbation | None = None) -> Any:
    """Return a deep copy of `state` with no compiled parts, in which overlapping arrays overlap.

    `perturb` is applied to each floating-point number and array of the copy. Raises
    NotComparableError if a part of `state` cannot be copied.
    """
    try:
        return _StateCopier(state, converter, perturb).copy_value(state)
    except (TypeError, RecursionError) as error:
        raise NotComparableError(f"the agent state cannot be copied: {error}") from error


class _StateCopier:
    def __init__(self, state: Any, converter: PlainConverter, perturb: Perturbation | None) -> None:
        self._convert, self._perturb = converter.convert_value, perturb
        self._memo: dict[int, Any] = {}
        self._originals: list[Any] = []  # keeps the ids in the memo from being reused
        arrays = [
            leaf for _, leaf in inspection.iterate_leaves(state) if isinstance(leaf, np.ndarray)
        ]
        self._buffers = _allocate_shared_buffers(arrays)

    def copy_value(self, value: Any) -> Any:
        if isinstance(value, float | np.floating) and self._perturb:
            return self._perturb(value)
        if isinstance(value, int | float | str | np.generic | None):
            return value
        # Each read of a jitclass instance makes a new box around the same data.
        key = _box.box_get_dataptr(value) if isinstance(value, _box.Box) else id(value)
        if key not in self._memo:
            self._originals.append(value)
            self._memo[key] = self._copy_object(value, key)
        return self._memo[key]

    def _copy_object(self, value: Any, key: int) -> Any:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return self._copy_array(value)
        if isinstance(value, tuple):
            return tuple.__new__(self._convert(type(value)), map(self.copy_value, value))
        if isinstance(value, typed.List):
            return PlainList(self.copy_value(cast_scalar(item, value._dtype)) for item in value)
        if isinstance(value, typed.Dict):
            value_type = value._dict_type.value_type if value else None
            return PlainDict(
                {
                    name: self.copy_value(cast_scalar(item, value_type))
                    for name, item in value.items()
                }
            )
        if type(value) in (list, PlainList):
            return type(value)(map(self.copy_value, value))
        if type(value) in (dict, PlainDict):
            return type(value)({name: self.copy_value(item) for name, item in value.items()})
        if isinstance(value, _box.Box):
            jitclass = value._numba_type_.class_type
            self._memo[key] = instance = object.__new__(self._convert(jitclass))
            for name, field_type in jitclass.struct.items():
                setattr(
                    instance, name, self.copy_value(cast_scalar(getattr(value, name), field_type))
                )
            return instance
        if is_jitted(value) or isinstance(value, type):
            return self._convert(value)
        if isinstance(value, FunctionType) and not value.__closure__:
            return self._convert(value)
        if isinstance(value, FunctionType) or hasattr(value, "_numba_type_"):
            # The data of a closure or a StructRef is not accessible.
            kind = "closure" if isinstance(value, FunctionType) else type(value).__name__
            raise TypeError(f"it contains a {kind}")
        return self._copy_instance(value)

    def _copy_instance(self, value: Any) -> Any:
        if isinstance(value, np.random.Generator):
            bit_generator = type(value.bit_generator)(0)  # deepcopy takes five times as long
            bit_generator.state = value.bit_generator.state
            return np.random.Generator(bit_generator)
        cls: Any = type(value)
        if cls.__new__ is not object.__new__ or not has_custom_code(cls):
            return deepcopy(value, self._memo)
        self._memo[id(value)] = instance = object.__new__(self._convert(cls))
        attributes: Any = object.__getstate__(value)  # None, a dict, or with slots two dicts
        groups = attributes if isinstance(attributes, tuple) else [attributes]
        for group in groups:
            for name, attribute in (group or {}).items():
                object.__setattr__(instance, name, self.copy_value(attribute))
        return instance

    def _copy_array(self, array: Any) -> Any:
        low, high = byte_bounds(array) if self._buffers else (0, 0)
        for start, buffer in self._buffers:
            if start <= low < high <= start + len(buffer):
                offset = array.ctypes.data - start
                result = np.ndarray(array.shape, array.dtype, buffer, offset, array.strides)
                result[...] = array
                break
        else:
            result = array.copy(order="K")
            if self._perturb and result.dtype.kind == "f":
                return self._perturb(result)  # may change the dtype, since nothing overlaps it
        # Compiled code can read the fields of a structured array as attributes.
        result = result.view(np.recarray) if array.dtype.names else result
        fields = [result[name] for name in array.dtype.names] if array.dtype.names else [result]
        for field in fields:
            if self._perturb and field.dtype.kind == "f":
                field[...] = self._perturb(field)
        return result


def _allocate_shared_buffers(arrays: list[Any]) -> list[tuple[int, Any]]:
    """Return the start address and a new buffer for each address range that arrays share."""
    if all(array.flags.owndata for array in arrays):
        return []
    ranges: list[list[int]] = []  # start, end, array count
    for low, high in sorted(map(byte_bounds, arrays)):
        if ranges and low < ranges[-1][1]:
            ranges[-1][1:] = max(high, ranges[-1][1]), ranges[-1][2] + 1
        else:
            ranges.append([low, high, 1])
    return [(start, np.empty(end - start, np.uint8)) for start, end, count in ranges if count > 1]
