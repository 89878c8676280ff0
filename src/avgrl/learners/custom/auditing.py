"""An audit hook that records what a user's code imports and reads.

An event belongs to the innermost tracked source file on the call stack, so a read is recorded
whichever library makes it, and whenever it happens.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Thread, current_thread
from types import CodeType, FrameType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from avgrl.learners.custom.dependencies import (
    FILE_NAME_PATTERN,
    SourceFile,
    track_file,
    tracked_files,
    walk_code,
)
from avgrl.learners.custom.inspection import MODULE_PREFIX, is_library_file

_MONITORING_TOOL_ID = 3
"""An ID that `sys.monitoring` does not reserve for debuggers or profilers. `plain_python` has 4."""
_INFRASTRUCTURE_MODULES = (
    "importlib._bootstrap.",
    "numba.",
    "avgrl.learners.",
    "avgrl.simulation.",
)
"""Reads by these modules, such as of a cache, are not dependencies of the calling user code."""
_ENTRY_POINT_NAMES = ("run", "tune", "compare", "envelope", "Tuning", "Comparison", "Envelope")
"""The public names of avgrl that run a learner. Unlike their modules' names, these are stable."""

_default_sources: WeakKeyDictionary[Thread, SourceFile] = WeakKeyDictionary()
_volatile_paths = {Path("/proc"), Path("/sys")}
"""The kernel's directories, and the temporary files and directories that a learner created."""


@contextmanager
def attribute_events_to(source: SourceFile) -> Iterator[None]:
    """Attribute this thread's events to `source` if no tracked file is on the call stack."""
    _install_hook()
    thread = current_thread()
    outer_source = _default_sources.get(thread)
    _default_sources[thread] = source
    try:
        yield
    finally:
        if outer_source:
            _default_sources[thread] = outer_source
        else:
            del _default_sources[thread]


@cache
def _install_hook() -> None:
    def dispatch_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in handlers:
            frame = sys._getframe().f_back
            if event == "exec" or _may_have_source(frame):  # `exec` may load a tracked file
                handlers[event](frame, *arguments)

    handlers = _HANDLERS  # a closure, since the globals are cleared before the last events
    sys.addaudithook(dispatch_event)
    sys.monitoring.use_tool_id(_MONITORING_TOOL_ID, "avgrl")
    sys.monitoring.register_callback(_MONITORING_TOOL_ID, sys.monitoring.events.CALL, _handle_call)


def _may_have_source(frame: FrameType | None) -> bool:
    """Return False only if `_find_source(frame)` is None, at a fraction of its cost.

    An audit hook cannot be removed, so this runs for each file that the process opens later.
    """
    if current_thread() in _default_sources:
        return True
    while frame:
        name = frame.f_code.co_filename
        if (_normalize_code_path(name) or _get_absolute_path(name)) in tracked_files:
            return True
        frame = frame.f_back
    return False


@cache
def _normalize_code_path(name: str) -> str | None:
    """Return the normal form of a code object's file `name`, or None if it is a relative path."""
    if name.startswith("<") and name.endswith(">"):
        return name
    return _get_absolute_path(name) if Path(name).is_absolute() else None


def _find_source(frame: FrameType | None, ignored: tuple[str, ...] = ()) -> SourceFile | None:
    """Return the source that caused an event in `frame`, unless an `ignored` module did."""
    while frame and not _is_entry_module(frame.f_globals):
        module_name = frame.f_globals.get("__name__")
        if source := tracked_files.get(_get_absolute_path(frame.f_code.co_filename)):
            return source
        if str(module_name).startswith(MODULE_PREFIX):
            break  # the learner's file has a relative path, and the working directory changed
        if f"{module_name}.".startswith(ignored):
            return None
        frame = frame.f_back
    return _default_sources.get(current_thread())


def _is_entry_module(namespace: dict[str, Any]) -> bool:
    """Return whether `namespace` belongs to `__main__` or to a module that defines an entry point.

    The frames beyond such a module are the user's program, which may share a file with the learner.
    """
    module_name = namespace.get("__name__")
    if not str(module_name).startswith("avgrl.api."):
        return module_name == "__main__"
    values = map(namespace.get, _ENTRY_POINT_NAMES)
    return any(
        isinstance(value, FunctionType | type) and value.__module__ == module_name
        for value in values
    )


def _get_absolute_path(name: str) -> str:
    try:
        return os.path.abspath(name)  # noqa: PTH100
    except OSError:  # the working directory was deleted
        return name


def _record_path(
    frame: FrameType | None,
    kind: str,
    path: Any,
    record: Callable[[SourceFile, str], None] = SourceFile.record_read,
) -> None:
    if isinstance(path, str | bytes | os.PathLike) and (
        source := _find_source(frame, _INFRASTRUCTURE_MODULES)
    ):
        name = os.fsdecode(path)
        absolute_path = Path(_get_absolute_path(name))
        is_volatile = not _volatile_paths.isdisjoint([absolute_path, *absolute_path.parents])
        if not is_volatile and "__pycache__" not in absolute_path.parts:
            has_changed_directory = Path(_get_absolute_path(".")) != source.working_directory
            record(source, f"{kind}:{absolute_path if has_changed_directory else name}")


def _record_write(frame: FrameType | None, *keys: str) -> None:
    if writer := _find_source(frame, _INFRASTRUCTURE_MODULES):
        for source in {writer, *_default_sources.get(current_thread(), writer).list_closure()}:
            source.record_write(*keys)


def _handle_open(frame: FrameType | None, path: Any, mode: str | None, flags: int) -> None:
    if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND):
        _record_path(frame, "file", path)
    else:
        _handle_path_write(frame, path)


def _handle_path_write(frame: FrameType | None, path: Any, *_: object) -> None:
    if not isinstance(path, int):
        name = os.fsdecode(path)
        path_forms = name, _get_absolute_path(name), Path(name).name
        _record_write(frame, *(f"file:{form}" for form in path_forms))


def _handle_exec(frame: FrameType | None, code: object) -> None:
    if isinstance(code, CodeType) and Path(code.co_filename).suffix.lower() == ".py":
        path = _get_absolute_path(code.co_filename)
        importer = _find_source(frame)
        if (path in tracked_files or (importer and not is_library_file(path))) and Path(
            path
        ).is_file():
            source = track_file(path)
            if importer:
                importer.imported.add(source)
            for block in walk_code(code):
                sys.monitoring.set_local_events(
                    _MONITORING_TOOL_ID, block, sys.monitoring.events.CALL
                )
            source.scan_code(code)


def _handle_call(code: CodeType, offset: int, function: object, argument: object) -> object:
    """Record a path that is a call's first argument, as in `path.exists()` or `h5py.File(name)`."""
    if isinstance(argument, Path) or (
        isinstance(argument, str) and FILE_NAME_PATTERN.fullmatch(argument)
    ):
        _record_path(sys._getframe().f_back, "file", argument, SourceFile.record_candidate)
        return None
    return sys.monitoring.DISABLE  # other call sites are seen once, and then cost nothing


def _handle_directory_listing(frame: FrameType | None, path: Any) -> None:
    _record_path(frame, "directory", "." if path is None else path)


def _handle_temporary_path(frame: FrameType | None, path: Any) -> None:
    if _find_source(frame, _INFRASTRUCTURE_MODULES):
        _volatile_paths.add(Path(_get_absolute_path(os.fsdecode(path))))


def _handle_thread_start(frame: FrameType | None, function: object, *_: object) -> None:
    thread = getattr(function, "__self__", None)
    if isinstance(thread, Thread) and (source := _find_source(frame, _INFRASTRUCTURE_MODULES)):
        _default_sources[thread] = source


def _handle_variable_write(frame: FrameType | None, name: Any, *_: object) -> None:
    _record_write(frame, f"environment:{os.fsdecode(name)}")


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _handle_open,
    "exec": _handle_exec,
    "os.mkdir": _handle_path_write,
    "os.remove": _handle_path_write,
    "os.rename": lambda frame, _, destination, *__: _handle_path_write(frame, destination),
    "os.listdir": _handle_directory_listing,
    "os.scandir": _handle_directory_listing,
    "sqlite3.connect": lambda frame, path: _record_path(frame, "file", path),
    "ctypes.dlopen": lambda frame, path: _record_path(frame, "file", path),
    "tempfile.mkstemp": _handle_temporary_path,
    "tempfile.mkdtemp": _handle_temporary_path,
    "_thread.start_joinable_thread": _handle_thread_start,
    "os.putenv": _handle_variable_write,
}
