"""Creates a copy of the step loop for each learner, compiled if the learner is compiled.

The loop of two interleaved runs is also specialized to their *layout*, the widths of their arrays,
so that a loop over few actions is unrolled. That changes no arithmetic.

Numba optimizes and emits a callee again with each caller. So a built-in learner's `cold` planner is
compiled once, and all of the learner's loops call it as an external symbol.
"""

import inspect
from functools import cache, partial
from pathlib import Path
from threading import Lock
from types import FunctionType
from typing import Any

import numpy as np
from numba import njit
from numba.extending import is_jitted

from avgrl import storage
from avgrl.arrays import Ints
from avgrl.caching import compile_cached, find_source_files
from avgrl.digests import compute_digest
from avgrl.learners.common.compilation import IMPORT_TIME, NUMBA_OPTIONS
from avgrl.learners.common.protocol import Agent
from avgrl.learners.custom.compile_cache import FingerprintCache
from avgrl.learners.custom.fingerprint import Fingerprint
from avgrl.simulation import loop
from avgrl.simulation.intrinsics import ExternalPlan, create_layout_intrinsic, get_layout
from avgrl.simulation.sampling import read_outcome

_INLINE_OPTIONS = NUMBA_OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
_lock = Lock()


def compile_loop(
    agent: Agent, runs: tuple[loop.RunState, ...], observation_map: Ints | None
) -> Any:
    """Return a copy of `loop.advance_runs` that calls the functions of `agent`.

    The copy accepts arguments with the types and the layout of `runs` and `observation_map`.
    """
    tables = runs[0].environment_state
    optional_tables = observation_map, tables.outcomes, tables.alias_table.full_thresholds
    type_key = *(table is None for table in optional_tables), tables.alias_table.slots.dtype
    uses_refcounts = _needs_refcounts(agent.agent_state)
    layouts = set(map(get_layout, runs)) if len(runs) > 1 and not uses_refcounts else set()
    layout = layouts.pop() if len(layouts) == 1 else None
    with _lock:
        functions = agent._replace(agent_state=None)
        step = _create_step(functions, type_key, uses_refcounts)
        external_plan = _create_external_plan(functions)
        advance = _create_loop(step, external_plan, len(runs), layout, uses_refcounts)
    if is_jitted(advance) and not advance.signatures and advance.stats.cache_path:
        # Of the processes that start together, one compiles and the others read its cache entry.
        with storage.acquire_file_lock(Path(advance.stats.cache_path, f"{step.__qualname__}.lock")):
            advance(runs, observation_map, 0, 0)
    return advance


def bind_act(function: Any, agent: Agent) -> Any:
    """Return a copy of `function` whose global `act` is `agent.act`, compiled if that is."""
    with _lock:
        return _create_bound_copy(function, agent.act, _needs_refcounts(agent.agent_state))


@njit(inline="always")  # type: ignore[untyped-decorator]
def _skip_planning(agent_state: Any, t: int) -> None:
    pass


def _needs_refcounts(agent_state: Any) -> bool:
    """Return whether `agent_state` contains a Numba list, dict or jitclass instance.

    Only those need reference counting, which costs as much as many steps.
    """
    if isinstance(agent_state, tuple):
        return any(map(_needs_refcounts, agent_state))
    return hasattr(agent_state, "_numba_type_")


def _copy_function(function: Any, new_globals: dict[str, Any], cache_key: object) -> FunctionType:
    """Copy `function` with `new_globals`, and append a digest of `cache_key` to its name.

    Numba's cache misses an edit to another file, so `cache_key` must cover every dependency. It
    must also determine the signature, or concurrent processes could overwrite each other's entry.
    """
    copy = FunctionType(function.__code__, function.__globals__ | new_globals)
    copy.__qualname__ += f"_{compute_digest(repr(cache_key))[:16]}"
    return copy


def _are_built_in(*functions: Any) -> bool:
    return all(str(function.__module__).startswith("avgrl.") for function in functions)


@cache
def _create_external_plan(agent: Agent) -> ExternalPlan | None:
    """Return a separately compiled `agent.plan`, or None unless it is built in and `cold`."""
    plan: Any = agent.plan
    functions = agent.act, agent.observe, plan
    if not all(map(is_jitted, functions)) or not _are_built_in(*functions):
        return None
    if plan.targetoptions.get("forceinline"):
        return None
    # Its callees inherit forceinline, so they leave no symbols that another cache entry may define.
    return ExternalPlan(_compile_copy(plan.py_func, {}, None, _nrt=True, **_INLINE_OPTIONS))


@cache
def _create_step(agent: Agent, type_key: object, uses_refcounts: bool) -> Any:
    """Return a copy of `loop.take_step` for `agent`, which the loops of all layouts share."""
    callees: dict[str, Any] = {
        "act": agent.act,
        "observe": agent.observe,
        "plan": agent.plan or _skip_planning,
    }
    if not all(map(is_jitted, callees.values())):
        callees |= _get_cached_samplers(type_key) | {"read_outcome": inspect.unwrap(read_outcome)}
        return _copy_function(loop.take_step, callees, cache_key=None)
    if external_plan := _create_external_plan(agent):
        callees["plan"] = external_plan.call
    return _compile_copy(loop.take_step, callees, type_key, _nrt=uses_refcounts, **_INLINE_OPTIONS)


@cache
def _get_cached_samplers(type_key: object) -> dict[str, Any]:
    """Return disk-cached copies of the compiled functions that a plain Python step calls."""
    return {
        name: _compile_copy(getattr(loop, name).py_func, {}, type_key, _nrt=False, **NUMBA_OPTIONS)
        for name in ("generate_bits", "generate_uniform", "sample_next_state")
    }


@cache
def _create_bound_copy(function: Any, act: Any, uses_refcounts: bool) -> Any:
    if not is_jitted(act):
        return _copy_function(function, {"act": act}, cache_key=None)
    options = {"_nrt": uses_refcounts, "nogil": True, **NUMBA_OPTIONS}
    return _compile_copy(function, {"act": act}, None, **options)


def _compile_copy(function: Any, callees: dict[str, Any], type_key: object, **options: Any) -> Any:
    """Return a disk-cached dispatcher of `function`, with the globals `callees` and `options`."""
    modules = [str(callee.__module__) for callee in (function, *callees.values())]
    paths = find_source_files(__name__, *modules)
    callee_names = [callee.__qualname__ for callee in callees.values()]
    cache_key = [callee_names, type_key, *map(Path.read_bytes, paths)]
    if _are_built_in(function, *callees.values()):
        # After an edit, this process may be running older code than `cache_key` describes.
        is_unmodified = all(path.stat().st_mtime < IMPORT_TIME for path in paths)
        # Two modules with identical bytes must not share entries, which name the module's types.
        copy = _copy_function(function, callees, [*cache_key, modules])
        return compile_cached(is_unmodified, **options)(copy)
    cache_key.append(Fingerprint(*callees.values()).digest)
    new_globals = callees | {"cast_index": np.int64}  # unsigned, `s_next - s` would wrap around
    dispatcher = njit(**options)(_copy_function(function, new_globals, cache_key))
    dispatcher._cache = FingerprintCache(dispatcher, *callees.values())
    return dispatcher


@cache
def _create_loop(
    step: Any, external_plan: ExternalPlan | None, run_count: int, layout: Any, uses_refcounts: bool
) -> Any:
    """Return a copy of `loop.advance_runs` that calls `step`, specialized to `layout` if set."""
    if not is_jitted(step):
        return _copy_function(loop.advance_runs, {"take_step": step}, cache_key=None)
    new_globals = {"take_step": _specialize_step(step, layout) if layout else step}
    copy = _copy_function(loop.advance_runs, new_globals, [step.__qualname__, run_count, layout])
    options = {"_nrt": uses_refcounts, "nogil": True, **NUMBA_OPTIONS}
    if isinstance(step._cache, FingerprintCache):
        dispatcher: Any = njit(**options)(copy)
        dispatcher._cache = FingerprintCache(dispatcher, step)
        return dispatcher
    dispatcher = compile_cached(bool(step.stats.cache_path), **options)(copy)
    if external_plan:
        dispatcher.compile = partial(_link_and_compile, external_plan, dispatcher.compile)
    return dispatcher


def _link_and_compile(external_plan: ExternalPlan, compile_signature: Any, signature: Any) -> Any:
    """Define the planner's symbol for a loop's `signature`, then compile or load that loop."""
    for run_type in signature[0]:
        external_plan.define_symbol(run_type[run_type.fields.index("agent_state")])
    return compile_signature(signature)


def _specialize_step(step: Any, layout: Any) -> Any:
    apply_layout = create_layout_intrinsic(layout)
    return njit(**_INLINE_OPTIONS)(
        lambda run, observation_map, s, t: step(apply_layout(run), observation_map, s, t)
    )
