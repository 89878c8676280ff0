"""The decorators that compile a learner's functions. Neither reorders or fuses arithmetic."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from numba import njit
from numba.extending import register_jitable

from avgrl.caching import compile_cached, find_source_files
from avgrl.digests import compute_digest

IMPORT_TIME = time.time()
"""A lower bound on the time at which any compiled function's source file was imported."""

NUMBA_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
"""Skip the check for division by zero, and the compilation of a C entry point."""


def hot[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that runs at every step, such as a learner's `act` or `observe`.

    The function is inlined into its compiled callers. It must not allocate arrays. Scalar
    indexing is fastest: an operation on a slice can cost as much as ten steps.

    Parameters
    ----------
    function : callable
        A function that Numba can compile in nopython mode. Each helper that it calls needs
        `hot`, `cold` or `numba.njit` too.

    Returns
    -------
    callable
        A Numba dispatcher with the signature of `function`, compiled at its first call.
        Division by zero follows NumPy, and raises no exception.

    Raises
    ------
    TypeError
        If `function` is not a Python function, or is already compiled. Code that Numba cannot
        compile raises an error at the first call, which avgrl's commands report as `InputError`.

    See Also
    --------
    cold : For a function that runs rarely or allocates arrays.

    Examples
    --------
    >>> import avgrl
    >>> @avgrl.hot
    ... def act(action_count, s, uniform_sample):
    ...     return int(uniform_sample * action_count)
    >>> act(4, 0, 0.6)
    2
    """
    # Without _nrt=False, reference counting on the agent state's arrays can cost twenty steps.
    return cast(Function, njit(forceinline=True, _nrt=False, **NUMBA_OPTIONS)(function))


def cold[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that runs rarely, such as a learner's `plan`.

    The function may allocate arrays, even when a `hot` function calls it.

    Parameters
    ----------
    function : callable
        A function that Numba can compile in nopython mode. Each helper that it calls needs
        `hot`, `cold` or `numba.njit` too.

    Returns
    -------
    callable
        A Numba dispatcher with the signature of `function`, compiled at its first call.
        Division by zero follows NumPy, and raises no exception.

    Raises
    ------
    TypeError
        If `function` is not a Python function, or is already compiled. Code that Numba cannot
        compile raises an error at the first call, which avgrl's commands report as `InputError`.

    See Also
    --------
    hot : For a function that runs at every step.

    Examples
    --------
    >>> import avgrl
    >>> import numpy as np
    >>> @avgrl.cold
    ... def create_values(state_count):
    ...     return np.empty(state_count)
    >>> create_values(3).shape
    (3,)
    """
    return cast(Function, njit(_nrt=True, **NUMBA_OPTIONS)(function))


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as `hot` does, but only for compiled callers.

    An entry point for Python would unpack a whole agent state, and double the compilation time.
    """
    return cast(Function, register_jitable(forceinline=True, _nrt=False, **NUMBA_OPTIONS)(function))


def compile_entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, with a disk cache that an edit to an import invalidates."""
    sources = map(Path.read_bytes, find_source_files(function.__module__))
    function.__qualname__ += f"_{compute_digest(*sources)[:16]}"
    return compile_cached(True, nogil=True, **NUMBA_OPTIONS)(function)
