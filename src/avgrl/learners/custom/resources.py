"""Digests of the external resources that a result depends on.

A resource's key is `KIND:NAME`, such as `file:data/table.npy`. A relative path stays relative, so
that it is checked against the working directory of the process that reuses the result.
"""

import hashlib
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
lazy from importlib import metadata

from avgrl.caching import PACKAGE_DIRECTORY

Digests = dict[str, str]
"""The digest of each resource, by its key."""

DEPENDENCIES_FILE = ".avgrl-dependencies.json"
"""Stores the `Digests` of an output directory, from which the workflow decides what to rerun."""
MISSING = "missing"
MODIFIED = "modified"
"""The placeholder digest of a resource that changed while in use. It equals no real digest."""

_SIMULATION_LIBRARIES = ("llvmlite", "numba", "numpy", "scipy")
_TIMESTAMP_RESOLUTION_SECONDS = 2

_file_digests: dict[str, tuple[tuple[int, ...], str]] = {}


def compute_digest(key: str) -> str:
    """Return the current digest of the resource `key`, or MISSING if it cannot be read."""
    kind, _, name = key.partition(":")
    try:
        return _HASH_FUNCTIONS[kind](name)
    except OSError, ValueError, KeyError:
        return MISSING


def are_current(digests: Mapping[str, str]) -> bool:
    """Return whether each resource in `digests` still has its recorded digest."""
    return all(compute_digest(key) == digest for key, digest in digests.items())


def merge_digests(*groups: Mapping[str, str]) -> Digests:
    """Return the union of `groups`. A resource with conflicting digests is MODIFIED."""
    merged: Digests = {}
    for group in groups:
        for key, digest in group.items():
            merged[key] = digest if merged.get(key, digest) == digest else MODIFIED
    return merged


def hash_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


@cache
def compute_software_digest() -> str:
    """Hash avgrl's files and the versions of Python and of the simulation libraries."""
    paths = sorted([*PACKAGE_DIRECTORY.rglob("*.py"), *PACKAGE_DIRECTORY.rglob("*.json")])
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()
    return hash_values(digest, sys.version, *map(metadata.version, _SIMULATION_LIBRARIES))


def _hash_file(name: str) -> str:
    status = Path(name).stat()
    if not stat.S_ISREG(status.st_mode):
        return "special"  # reading a pipe or a device would consume its data
    signature = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    cached_signature, digest = _file_digests.get(name, ((), ""))
    if cached_signature != signature:
        # A second write within the resolution of the timestamps would leave the signature equal.
        age = abs(time.time() - max(status.st_mtime, status.st_ctime))
        with Path(name).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if age > _TIMESTAMP_RESOLUTION_SECONDS:
            _file_digests[name] = signature, digest
    return digest


def _hash_directory(name: str) -> str:
    """Hash the entry names of the directory `name`, except hidden ones and `__pycache__`."""
    entries = sorted(path.name for path in Path(name).iterdir())
    return hash_values([entry for entry in entries if not entry.startswith((".", "__pycache__"))])


@cache
def _hash_library(package_name: str) -> str:
    """Hash the versions of the distributions of `package_name` and of all that they require."""
    if package_name in ("avgrl", *_SIMULATION_LIBRARIES):
        return "software"  # see compute_software_digest
    versions: dict[str, str] = {}
    pending = list(_get_distribution_names().get(package_name, []))
    while pending:
        if (name := pending.pop()) not in versions:
            with suppress(metadata.PackageNotFoundError):
                distribution = metadata.distribution(name)
                versions[name] = distribution.version
                required = (spec for spec in distribution.requires or [] if "extra ==" not in spec)
                pending += (re.split(r"[^\w.-]", spec)[0] for spec in required)
    return hash_values(sorted(versions.items()))


@cache
def _get_distribution_names() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


_HASH_FUNCTIONS: dict[str, Callable[[str], str]] = {
    "file": _hash_file,
    "directory": _hash_directory,
    "library": _hash_library,
    "environment": lambda name: hash_values(os.environ[name]),
}
