"""Detects common errors in a custom learner, and reports each with its location and its fix."""

import dis
import inspect
import random
import re
import traceback
from pathlib import Path
from typing import Any

import numpy as np
from numba import typeof
from numba.extending import is_jitted

from avgrl.errors import InputError
from avgrl.learners.common.protocol import Agent
from avgrl.learners.custom import inspection
from avgrl.learners.custom.inspection import GlobalReference

SEEDED_RNG_HINT = "sample only from act's argument draw, or from start's argument random"
AGENT_STATE_HINT = "store mutable data in the agent state, which start creates for each run"
NONDETERMINISTIC_GLOBAL_MESSAGE = f"differs between two imports of the file: {SEEDED_RNG_HINT}"
MUTATED_GLOBAL_MESSAGE = f"is modified, but all runs share it: {AGENT_STATE_HINT}"
MISSING_ACTION_MESSAGE = "act can return None: return an integer action on every code path"

_IMMUTABLE_TUPLE_MESSAGE = (
    "a tuple is immutable: store a mutable number in an array, such as count=np.zeros(1) in "
    "start, and write memory.count[0] += 1"
)
_SYSTEM_EXIT_MESSAGE = "a learner must not call sys.exit: return, or raise an exception"
_MESSAGES_BY_PATTERN = {
    r"can't set attribute|Cannot resolve setattr|cannot set a field": _IMMUTABLE_TUPLE_MESSAGE,
    r"'(tuple|[A-Z]\w*)' object does not support item assignment": _IMMUTABLE_TUPLE_MESSAGE,
    r">>> setitem\([A-Z]\w*\(": _IMMUTABLE_TUPLE_MESSAGE,
    r"setitem\(readonly|modify readonly": (
        f"a global array is read-only in compiled code: {AGENT_STATE_HINT}"
    ),
    r"global name '(\w+)': Cannot determine Numba type of <class 'function'>": (
        r"compiled code calls \1: decorate it with @hot, or with @cold if it allocates"
    ),
    r"global name '(\w+)': Cannot determine Numba type of <class 'lazy_import'>": (
        r"the lazy import of \1 fails: remove the keyword lazy to see the ImportError"
    ),
    r"Unknown attribute 'exit' of type Module": _SYSTEM_EXIT_MESSAGE,
    r"Unknown attribute '(\w+)' of type Module": (
        r"compiled code cannot use \1: if it is your function, decorate it with @hot"
    ),
    r"a @hot function cannot allocate.*": r"\g<0>",
}
_MISSING_ACTION_PATTERN = r"'<=' not supported|>>> le\(|>>> .*\(OptionalType"
_RNG_TYPES = np.random.Generator, np.random.RandomState, random.Random
_SIGNATURES = {
    "act": "memory, s, draw",
    "observe": "memory, t, s, a, r, s_next",
    "plan": "memory, t",
}


def check_definition(definition: Any, references: list[GlobalReference]) -> None:
    """Statically check the module or class `definition` and its global `references`.

    Raises InputError for an assignment to a global, a global RNG, a wrong signature or a call of
    `_replace`. At run time these would fail late, or not at all.
    """
    for location, name, value, is_assignment in references:
        if is_assignment:
            raise InputError(f"{location}: the global {name} {MUTATED_GLOBAL_MESSAGE}")
        if isinstance(getattr(value, "__self__", value), _RNG_TYPES):
            raise InputError(f"{location}: {name} ignores the run's seed: {SEEDED_RNG_HINT}")
    for name, parameter_list in _SIGNATURES.items():
        function = inspect.unwrap(getattr(definition, name, None))  # type: ignore[arg-type]
        if not inspect.isfunction(function):
            continue
        signature = inspect.signature(function)
        try:
            signature.bind(*parameter_list.split())
        except TypeError:
            raise InputError(
                f"{inspection.format_start_location(function)}: expected def "
                f"{name}({parameter_list}), got {name}({', '.join(signature.parameters)})"
            ) from None
        for instruction in dis.get_instructions(function):
            if instruction.argval == "_replace":
                location = inspection.format_location(function.__code__, instruction.line_number)
                raise InputError(f"{location}: {_IMMUTABLE_TUPLE_MESSAGE}")


def check_globals_unchanged(
    references: list[GlobalReference], before: list[object], after: list[object], message: str
) -> None:
    """Raise InputError with `message` if the snapshots `before` and `after` differ.

    Both have one entry for each of `references`.
    """
    for reference, old_snapshot, new_snapshot in zip(references, before, after, strict=False):
        if old_snapshot != new_snapshot:
            raise InputError(f"{reference.location}: the global {reference.name} {message}")


def check_state_type(agent: Agent, start: Any) -> None:
    """Raise InputError, located in `start`, if `agent` is compiled but its state cannot be."""
    jitted_flags = [is_jitted(function) for function in agent[1:] if function]
    if not any(jitted_flags):
        return
    pending = [agent.agent_state]
    for value in pending:
        if isinstance(value, tuple):
            pending += value
        elif not _has_numba_type(value) or (isinstance(value, list | set) and all(jitted_flags)):
            raise InputError(
                f"{inspection.format_end_location(start)}: compiled code does not support type "
                f"{type(value).__name__!r} in the agent state: return an array, or a NamedTuple of "
                "arrays and numbers, from start"
            )


def is_missing_action_error(error: BaseException, file_name: str) -> bool:
    """Return whether the step loop raised `error` because `act` in `file_name` returns None."""
    if _list_user_frames(error, file_name):
        return False
    return bool(re.search(_MISSING_ACTION_PATTERN, _get_plain_message(error)))


def describe_error(error: BaseException, name: str, file_name: str) -> str:
    """Return a one-line message for `error` of the learner `name`, defined in `file_name`."""
    frames = _list_user_frames(error, file_name)
    if not frames:
        return f"{name}: {_describe_cause(error)}"
    path, line_number = frames[-1]
    origin = path if Path(path).is_file() else name  # a notebook cell has no file
    return f"{origin}, line {line_number}: {_describe_cause(error)}"


def _has_numba_type(value: Any) -> bool:
    try:
        return typeof(value) is not None
    except ValueError:
        return False


def _list_user_frames(error: BaseException, file_name: str) -> list[tuple[str, str]]:
    """Return (path, line number) for the frames of `error` in the user's files, innermost last."""
    summaries = traceback.extract_tb(error.__traceback__)
    frames = [(summary.filename, str(summary.lineno)) for summary in summaries]
    # Numba's messages list the innermost frame first.
    frames += reversed(re.findall(r'File "(.*)", line (\d+)', _get_plain_message(error)))
    learner_path = str(Path(file_name).resolve())
    user_frames = []
    for name, line_number in frames:
        if name != file_name and name.startswith("<"):
            continue
        path = str(Path(name).resolve())
        if path == learner_path:
            user_frames.append((file_name, line_number))
        elif not inspection.is_library_file(path):
            user_frames.append((path, line_number))
    return user_frames


def _describe_cause(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return _SYSTEM_EXIT_MESSAGE
    message, type_name = _get_plain_message(error), type(error).__name__
    for pattern, template in _MESSAGES_BY_PATTERN.items():
        if match := re.search(pattern, message):
            return match.expand(template)
    if calls := re.findall(r">>> (.*)", message):
        return f"{type_name}: Numba cannot compile {calls[0]}"
    lines = (line.strip() for line in message.splitlines())
    cause = next((line for line in lines if line and not line.startswith("Failed in")), "")
    return f"{type_name}: {cause}"


def _get_plain_message(error: BaseException) -> str:
    """Return the message of `error` without Numba's ANSI color codes."""
    return re.sub(r"\x1b\[[\d;]*m", "", str(error))
