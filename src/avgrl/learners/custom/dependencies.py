"""The graph of a user's source files, with the resources that each one reads.

`auditing.py` adds to the graph as the code runs.
"""

import dis
import importlib
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import cache_from_source, module_from_spec, resolve_name
from pathlib import Path
from types import CodeType, ModuleType

lazy import psutil

from avgrl.learners.custom import resources
from avgrl.learners.custom.inspection import MODULE_PREFIX, is_library_file
from avgrl.learners.custom.resources import MISSING, MODIFIED, Digests

log = logging.getLogger(__name__)

_BUILT_IN_PACKAGES = {"avgrl", *sys.stdlib_module_names}
FILE_NAME_PATTERN = re.compile(r"[^\n]{0,250}\w\.[A-Za-z]\w{0,9}")
_VARIABLE_NAME_PATTERN = re.compile(r"\w{1,100}(?<!_THREADS)")
"""Snakemake sets the thread counts for each job, and they change no result."""

tracked_files: dict[str, SourceFile] = {}
"""The latest version of each tracked source file, by absolute path."""


class SourceFile:
    """One version of the user's source file at the absolute `path`, with its dependencies."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.working_directory = Path.cwd()
        self.imported: set[SourceFile] = set()
        self.is_discarded = False
        self.is_preimported = False
        """Whether the user's program imported it before a learner did, and so refers to it."""
        self._digests: Digests = {}
        self._candidate_keys: set[str] = set()
        self._output_keys: set[str] = set()
        self._package_names: set[str] = set()
        self._unlinked_names: set[str] = set()
        self._imports_dynamically = False
        self.record_read(f"file:{path}")
        tracked_files[path] = self

    def record_read(self, key: str) -> None:
        """Record the current digest of the resource `key`, or MODIFIED if it has changed."""
        digest = resources.compute_digest(key)
        self._digests[key] = digest if self._digests.get(key, digest) == digest else MODIFIED
        self._candidate_keys.discard(key)

    def record_candidate(self, key: str) -> None:
        """Record the resource `key`, which the code may read, unless it is a known output."""
        if key not in self._digests and key not in self._output_keys:
            self.record_read(key)
            self._candidate_keys.add(key)

    def record_write(self, *keys: str) -> None:
        """Mark the resources `keys` as outputs, and remove them from the candidates."""
        self._output_keys.update(keys)
        for key in self._candidate_keys.intersection(keys):
            self._digests.pop(key, None)

    def scan_code(self, code: CodeType) -> None:
        """Record the imports and the string literals of `code`, which is about to be executed.

        `Path.exists`, `os.environ` and compiled libraries raise no audit event, so each literal
        that may name a file or an environment variable is a candidate.
        """
        blocks = list(walk_code(code))
        names = {name for block in blocks for name in block.co_names}
        literals = {string for block in blocks for string in _iterate_strings(block.co_consts)}
        module_names = {name for block in blocks for name in self._iterate_imports(block)}
        file_names = set(filter(FILE_NAME_PATTERN.fullmatch, literals))
        keys = {f"file:{path}" for name in file_names for path in (name, self.path.parent / name)}
        # An optional import may resolve to a sibling module that does not exist yet.
        self._package_names = {
            name for name in module_names if "." not in name
        } - _BUILT_IN_PACKAGES
        keys |= {f"file:{self.path.parent / name}.py" for name in self._package_names}
        if names & {"environ", "getenv"}:
            keys |= {
                f"environment:{name}" for name in filter(_VARIABLE_NAME_PATTERN.fullmatch, literals)
            }
        for key in keys:
            self.record_candidate(key)
        self._imports_dynamically = bool(names & {"import_module", "__import__"})
        self._unlinked_names |= module_names | (literals if self._imports_dynamically else set())
        self._link_imports()

    def collect_digests(self) -> Digests:
        """Return the digest, at the time of use, of every direct or indirect dependency."""
        for source in self.list_closure():
            source._link_imports()
            for name in source._package_names & source._unlinked_names:
                source.record_read(f"library:{name}")  # it may be installed later
        closure = self.list_closure()
        discarded = {f"file:{source.path}": MODIFIED for source in closure if source.is_discarded}
        return resources.merge_digests(discarded, *(source._digests.copy() for source in closure))

    def list_closure(self) -> list[SourceFile]:
        """Return this source and all that it imports, directly or indirectly."""
        closure, visited = [self], {self}
        for source in closure:
            closure += (unvisited := source.imported - visited)
            visited |= unvisited
        return closure

    def discard_if_stale(self) -> bool:
        """Discard each source in the closure that depends on a changed resource.

        Returns whether this source is discarded.
        """
        closure = self.list_closure()
        changed = {
            source
            for source in closure
            if source.is_discarded or not resources.are_current(source._digests.copy())
        }
        if changed:
            for source in closure:
                if not source.is_discarded and changed.intersection(source.list_closure()):
                    source._discard()
        return self.is_discarded

    def _discard(self) -> None:
        self.is_discarded = True
        _delete_bytecode(self.path)
        if not (self.is_preimported and self.path.is_file()):
            for name, module in sys.modules.copy().items():
                if get_module_path(module) == str(self.path) and name != "__main__":
                    evict_module(name)

    def _iterate_imports(self, code: CodeType) -> Iterator[str]:
        """Yield the name of each module that `code` may import, and of its parent packages."""
        operands: list[object] = [0, None]
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                level, members = operands[-2:]
                name = instruction.argval
                if isinstance(level, int) and level > 0:
                    with suppress(ImportError):
                        name = resolve_name("." * level + name, self._find_package_name())
                parts = name.split(".")
                yield from (".".join(parts[: i + 1]) for i in range(len(parts)))
                yield from (f"{name}.{member}" for member in _iterate_strings(members))
            elif instruction.opname.startswith("LOAD_"):
                operands.append(instruction.argval)

    def _find_package_name(self) -> str | None:
        for module in sys.modules.copy().values():
            if get_module_path(module) == str(self.path):
                return module.__package__
        return None

    def _link_imports(self) -> None:
        """Link the imports that are in `sys.modules`: importing those raises no audit event."""
        for name in sorted(self._unlinked_names):
            if name in sys.modules and name != "__main__" and name in self._unlinked_names:
                self._unlinked_names.remove(name)
                path = get_module_path(module := sys.modules[name])
                if path and not is_library_file(path):
                    if imported_source := _track_module(name, module, path):
                        self.imported.add(imported_source)
                elif path and (package_name := name.partition(".")[0]) not in _BUILT_IN_PACKAGES:
                    self.record_read(f"library:{package_name}")
                    self.record_read(f"file:{path}")
        if self._imports_dynamically:
            for name, module in sys.modules.copy().items():
                source = tracked_files.get(get_module_path(module) or "")
                is_in_directory = source and source.path.is_relative_to(self.path.parent)
                is_importable = not name.startswith((MODULE_PREFIX, "__main__"))
                if source and is_in_directory and is_importable and not source.discard_if_stale():
                    self.imported.add(source)

    def is_modified_since(self, timestamp: float) -> bool:
        """Return whether a file or directory in the closure changed after `timestamp`."""
        for key, digest in self.collect_digests().items():
            kind, _, name = key.partition(":")
            exists = kind in ("file", "directory") and digest != MISSING and Path(name).exists()
            if exists and Path(name).stat().st_mtime >= timestamp:
                return True
        return False


def track_file(path: str) -> SourceFile:
    """Return the current version of the source file at the absolute `path`."""
    source = tracked_files.get(path)
    if source and not source.discard_if_stale():
        return source
    replacement = SourceFile(path)
    replacement.is_preimported = bool(source and source.is_preimported)
    return replacement


def get_module_path(module: object) -> str | None:
    """Return the absolute path of `module`'s file, without running its `__getattr__`."""
    if not issubclass(type(module), ModuleType):
        return None
    path = object.__getattribute__(module, "__dict__").get("__file__")
    return os.path.abspath(path) if isinstance(path, str) else None  # noqa: PTH100


def evict_module(name: str) -> None:
    """Make the next import of the module `name` or of a submodule read its file again."""
    module = sys.modules.pop(name, None)
    for submodule_name in [key for key in sys.modules.copy() if key.startswith(f"{name}.")]:
        del sys.modules[submodule_name]
    parent_name, _, attribute = name.rpartition(".")
    parent = sys.modules.get(parent_name)
    if module and parent and vars(parent).get(attribute) is module:
        delattr(parent, attribute)


def _track_module(name: str, module: ModuleType, path: str) -> SourceFile | None:
    """Reload `module` if it is stale, and return its source, or None if it was evicted."""
    previous = tracked_files.get(path)
    if previous and not previous.discard_if_stale():
        return previous
    if name not in sys.modules or not Path(path).is_file():
        evict_module(name)
        return None
    source = SourceFile(path)
    source.is_preimported = True
    if not (path.endswith(".py") and module.__spec__ and module.__spec__.loader):
        return source
    try:
        if not previous:
            # Its import was not audited. Executing a copy shows which files it reads.
            module.__spec__.loader.exec_module(module_from_spec(module.__spec__))
        if previous or source.is_modified_since(psutil.Process().create_time()):
            _reload_module(module, source.path)
    except BaseException:
        source.is_discarded = True
        raise
    return source


def _reload_module(module: ModuleType, path: Path) -> None:
    """Reload `module` in place, so that the references of the user's program stay valid."""
    scalars = {
        key: value for key, value in vars(module).items() if isinstance(value, int | float | str)
    }
    _delete_bytecode(path)
    importlib.reload(module)
    if names := [key for key, value in scalars.items() if repr(vars(module)[key]) != repr(value)]:
        log.warning("%s: reloaded, which changes %s", path, ", ".join(names))


def _delete_bytecode(path: Path) -> None:
    """Delete the .pyc file of `path`, which misses a same-size edit within the same second."""
    with suppress(OSError):
        Path(cache_from_source(path)).unlink()


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and all code objects that are nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _iterate_strings(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, tuple | frozenset):
        for element in constant:
            yield from _iterate_strings(element)
