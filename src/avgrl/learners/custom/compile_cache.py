"""A disk cache of a custom learner's machine code, keyed by the fingerprint of its dependencies.

Numba's cache misses an edit to an imported file or to a global, so this replaces it, through
private Numba APIs. The files are in avgrl's cache directory, never in the user's directory.
"""

import hashlib
import io
import pickle
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from numba import config
from numba.core import caching, compiler, serialize, sigutils
from numba.core.typing.templates import builtin_registry

from avgrl import storage
from avgrl.caching import PACKAGE_DIRECTORY
from avgrl.learners.common.compilation import IMPORT_TIME
from avgrl.learners.custom.fingerprint import Fingerprint, is_versioned_module

MAX_CACHE_BYTES = 2**28
"""Above this total size, the least recently used files are evicted."""


class FingerprintCache(caching.NullCache):  # type: ignore[misc]
    """The cache of the dispatcher `function`, with the interface of Numba's caches.

    The key is the fingerprint of `function`, or of `callees` for a copy of the step loop.
    """

    def __init__(self, function: Any, *callees: Any) -> None:
        self._name, self._roots = function.py_func.__qualname__, callees or (function,)
        self.flush()

    @property
    def cache_path(self) -> str:
        return str(_get_cache_directory())

    def flush(self) -> None:
        """Record the current fingerprint. Numba calls this when it discards all overloads."""
        self._digest: str | None = Fingerprint(*self._roots).digest

    def is_current(self) -> bool:
        """Return whether the fingerprint was unchanged at every call since the last `flush`."""
        if self._digest != Fingerprint(*self._roots).digest:
            self._digest = None
        return self._digest is not None

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached compile result for `signature`, or None on a cache miss."""
        context.refresh()
        path, fingerprint = self._locate_entry(signature, context.codegen())
        if path:
            with suppress(Exception):  # a missing or corrupt file is a cache miss
                fields = _EntryUnpickler(path, fingerprint).load()
                result = compiler.CompileResult._rebuild(context, *fields)
                with suppress(OSError):
                    path.touch()
                return result
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write the compile `result` for `signature`, unless it is stale or not serializable."""
        path, fingerprint = self._locate_entry(signature, result.codegen)
        if any(map(is_stale, fingerprint.dispatchers)):
            self._digest = None
        elif path and not result.lifted and not result.library.has_dynamic_globals:
            with suppress(Exception):  # a full disk must not stop the run
                buffer = io.BytesIO()
                _EntryPickler(buffer, fingerprint).dump(result._reduce())
                storage.write_atomically(path, buffer.getvalue())
                _evict_oldest_entries(path.parent)

    def _locate_entry(self, signature: Any, codegen: Any) -> tuple[Path | None, Fingerprint]:
        """Return the path for `signature`, or None if it is not cacheable, and its fingerprint."""
        # Numba resolves an `@overload` by its types, so the function may not refer to it by name.
        overloads = tuple(template._overload_func for template in get_overload_templates())
        fingerprint = Fingerprint(self._roots, sigutils.normalize_signature(signature), overloads)
        is_cacheable = self.is_current() and fingerprint.is_complete and _get_version_key()
        if not is_cacheable or config.BOUNDSCHECK:
            return None, fingerprint
        settings = config.BOUNDSCHECK, config.OPT, codegen.magic_tuple()
        key = repr([self._name, fingerprint.digest, _get_version_key(), settings])
        file_name = f"{hashlib.sha256(key.encode()).hexdigest()}.nbc"
        return _get_cache_directory() / file_name, fingerprint


def is_stale(function: Any) -> bool:
    """Return whether the overloads of the dispatcher `function` may embed outdated globals."""
    if isinstance(function._cache, FingerprintCache):
        return not function._cache.is_current()
    return bool(function.signatures) and not is_versioned_module(function.py_func.__module__)


def get_overload_templates() -> list[Any]:
    """Return the typing template of each `@overload` that is defined outside Numba."""
    return [
        template
        for template in [*builtin_registry.functions, *builtin_registry.attributes]
        if hasattr(template, "_overload_func")
        and not str(template._overload_func.__module__).startswith("numba.")
    ]


class _EntryPickler(serialize.NumbaPickler):  # type: ignore[misc]
    """Pickles each object of `fingerprint`, such as a user's class, as its index there."""

    def __init__(self, buffer: io.BytesIO, fingerprint: Fingerprint) -> None:
        super().__init__(buffer)
        self._indices = {id(value): index for index, value in enumerate(fingerprint.objects)}

    def persistent_id(self, value: Any) -> int | None:
        return self._indices.get(id(value))


class _EntryUnpickler(pickle.Unpickler):
    """Resolves the indices of `_EntryPickler` to this process's objects in `fingerprint`."""

    def __init__(self, path: Path, fingerprint: Fingerprint) -> None:
        super().__init__(io.BytesIO(path.read_bytes()))
        self._objects = fingerprint.objects

    def persistent_load(self, index: int) -> Any:
        return self._objects[index]


@cache
def _get_version_key() -> str | None:
    """Return a key of avgrl's source and the library versions, or None if avgrl was edited.

    After an edit, this process may be running older code than the files contain.
    """
    paths = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()
    versions = [import_module(name).__version__ for name in ("llvmlite", "numba", "numpy", "scipy")]
    is_unmodified = all(path.stat().st_mtime < IMPORT_TIME for path in paths)
    return repr([digest, versions, sys.version]) if is_unmodified else None


@cache
def _get_cache_directory() -> Path:
    """Return a subdirectory of the writable cache directory that Numba selects for avgrl."""
    directory = Path(caching.FunctionCache(is_stale).cache_path, "custom")
    directory.mkdir(exist_ok=True)
    return directory


def _evict_oldest_entries(directory: Path) -> None:
    """Delete the least recently used files until `directory` is within MAX_CACHE_BYTES."""
    statuses = {path: path.stat() for path in directory.iterdir()}
    total_bytes = 0
    for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime):
        total_bytes += statuses[path].st_size
        if total_bytes > MAX_CACHE_BYTES:
            path.unlink()
