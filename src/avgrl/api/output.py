"""Validates output paths before a run, and replaces existing files only by complete results."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from avgrl import learners, storage
from avgrl.digests import compute_digest, compute_file_digest
from avgrl.errors import InputError
from avgrl.plotting.panels import Panel
lazy from avgrl.plotting import figures

_LOCK_FILE = ".avgrl.lock"


def check_output_paths(
    paths: Iterable[Path], input_paths: Sequence[Path], is_replaceable: Callable[[Path], bool]
) -> None:
    """Raise InputError unless a file can be written at each of `paths` without loss of data.

    An existing file must be empty or satisfy `is_replaceable`, and not be one of `input_paths`.
    """
    writable_directories: set[Path] = set()
    for path in dict.fromkeys(paths):
        _check_replaceable(path, input_paths, is_replaceable)
        directory = (storage.resolve_symlinks(path) if path.is_symlink() else path).parent
        if directory not in writable_directories:
            _check_writable(path)
            writable_directories.add(directory)


def _check_replaceable(
    path: Path, input_paths: Sequence[Path], is_replaceable: Callable[[Path], bool]
) -> None:
    if not path.exists():
        return
    if any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
        raise InputError(f"{path}: is an input of this run; expected a different output path")
    if not path.is_file():
        raise InputError(f"{path}: is not a file; expected the path of an output file")
    if path.stat().st_size and not is_replaceable(path):
        raise InputError(
            f"{path}: is not an unmodified output of avgrl, so it is not overwritten; "
            "move it, or choose another output path"
        )


def _check_writable(path: Path) -> None:
    """Raise InputError unless a file can be created in the nearest existing ancestor of `path`."""
    ancestor = next(parent for parent in storage.resolve_symlinks(path).parents if parent.exists())
    if not ancestor.is_dir():
        raise InputError(f"{ancestor}: is a file; expected a directory to contain {path}")
    with storage.translate_write_errors(path):
        TemporaryFile(dir=ancestor).close()


def create_numbered_directory(stem: Path) -> Path:
    """Create the first of `stem-1`, `stem-2`, … that does not exist, atomically."""
    for number in count(1):
        path = stem.with_name(f"{stem.name}-{number}")
        with storage.translate_write_errors(path), suppress(FileExistsError):
            path.mkdir()
            break
    return path


@contextmanager
def reserve_directory(output: str | Path | None, stem: str) -> Iterator[Path]:
    """Yield `output`, or else a new directory `stem-N`, which is removed on exit if empty."""
    if output is not None:
        yield Path(output)
        return
    path = create_numbered_directory(Path(stem))
    try:
        yield path
    finally:
        with suppress(OSError):
            (path / _LOCK_FILE).unlink(missing_ok=True)
            path.rmdir()


def list_figure_names(stem: str) -> list[str]:
    """Return the names of the files that `OutputDirectory.write_figure` writes for `stem`."""
    return [f"{stem}.png", f"{stem}.pdf"]


class OutputDirectory:
    """Writes the output files of one comparison, envelope or trace to the directory `path`.

    If `path` contains earlier files of this `kind`, new files are written to a staging
    subdirectory until `commit`. A file that avgrl did not write is never modified.
    """

    def __init__(
        self, path: Path, kind: str, names: Iterable[str], input_paths: Iterable[Path] = ()
    ) -> None:
        """Raise InputError unless `names` can be written in `path` without loss of data."""
        self._path, self._kind = path, kind
        self._superseded_directories = list_staging_directories(path, kind)
        manifest = _Manifest(path, kind)
        paths = map(path.joinpath, [*manifest.digests, *names])
        check_output_paths(paths, list(input_paths), manifest.contains_file)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory exclusively. Raises InputError if another process holds the lock."""
        with storage.translate_write_errors(self._path):
            storage.resolve_symlinks(self._path).mkdir(parents=True, exist_ok=True)
        try:
            lock = storage.acquire_file_lock(self._path / _LOCK_FILE, blocking=False)
        except TimeoutError:
            raise InputError(_describe_conflict(self._path)) from None
        with lock:
            yield

    def write_file(self, name: str, content: str | bytes) -> None:
        """Write `content` atomically to the relative path `name`, and record its digest."""
        self._output_manifest.write_file(
            name, content.encode() if isinstance(content, str) else content
        )

    def write_figure(self, stem: str, panels: Sequence[Panel]) -> None:
        """Render `panels`, and write the figure as `stem`.png and `stem`.pdf."""
        for suffix, content in figures.render_figure(panels, learners.get_colors()).items():
            self.write_file(f"{stem}.{suffix}", content)

    def commit(self) -> None:
        """Replace the earlier files by the new ones, and remove the staging directories."""
        if self._output_manifest.directory != self._path:
            _Manifest(self._path, self._kind).replace_files(self._output_manifest)
            self._superseded_directories.append(self._output_manifest.directory)
        for directory in self._superseded_directories:
            _Manifest(directory, self._kind).remove_directory()

    @cached_property
    def _output_manifest(self) -> _Manifest:
        manifest = _Manifest(self._path, self._kind)
        if not manifest.digests:
            return manifest
        staging_directory = create_numbered_directory(self._path / f"unfinished-{self._kind}")
        return _Manifest(staging_directory, self._kind)


class _Manifest:
    """A hidden file with the digest of each file that avgrl wrote in `directory`.

    A file is recorded before it is written, together with the version that it replaces, so that
    either version is recognized after SIGKILL.
    """

    def __init__(self, directory: Path, kind: str) -> None:
        self.directory, self._path = directory, get_manifest_path(directory, kind)
        self.digests = self._read_digests()

    def contains_file(self, path: Path) -> bool:
        """Return whether the content of `path` matches a recorded digest."""
        name = path.relative_to(self.directory).as_posix()
        return compute_file_digest(path) in self.digests.get(name, [])

    def write_file(self, name: str, content: bytes) -> None:
        _check_replaceable(self.directory / name, (), self.contains_file)
        versions = [*self.digests.get(name, [])[-1:], compute_digest(content)]
        self._save_digests(self.digests | {name: versions})
        storage.write_atomically(self.directory / name, content)

    def replace_files(self, staged: _Manifest) -> None:
        """Move the files of `staged` into `directory`, after deleting the outdated files."""
        new_digests = {name: versions[-1:] for name, versions in staged.digests.items()}
        check_output_paths(map(self.directory.joinpath, new_digests), (), self.contains_file)
        old_names = [name for name in self.digests if self.contains_file(self.directory / name)]
        self._save_digests(
            new_digests
            | {name: self.digests[name] + new_digests.get(name, []) for name in old_names}
        )
        for name in reversed(old_names):
            if compute_file_digest(path := self.directory / name) not in new_digests.get(name, []):
                with storage.translate_write_errors(path):
                    storage.resolve_symlinks(path).unlink()
        for name in new_digests:
            storage.move_file(staged.directory / name, self.directory / name)
        self._save_digests(new_digests)

    def remove_directory(self) -> None:
        """Delete the recorded files, and then the directory if it is empty."""
        recorded_paths = filter(self.contains_file, map(self.directory.joinpath, self.digests))
        with storage.translate_write_errors(self.directory):
            for path in [*recorded_paths, *self.directory.rglob(".*.draft"), self._path]:
                path.unlink(missing_ok=True)
        for directory, _, _ in self.directory.walk(top_down=False):
            with suppress(OSError):
                directory.rmdir()

    def _read_digests(self) -> dict[str, list[str]]:
        return dict(storage.read_json(self._path)) if self._path.is_file() else {}

    def _save_digests(self, digests: dict[str, list[str]]) -> None:
        if self._read_digests() != self.digests:  # on a file system that has no locks
            raise InputError(_describe_conflict(self.directory))
        storage.write_atomically(self._path, json.dumps(digests))
        self.digests = digests


def get_manifest_path(directory: Path, kind: str) -> Path:
    return directory / f".avgrl-{kind}.json"


def list_staging_directories(directory: Path, kind: str) -> list[Path]:
    """Return the staging directories that interrupted runs left in `directory`."""
    return sorted(filter(Path.is_dir, directory.glob(f"unfinished-{kind}-[0-9]*")))


def _describe_conflict(directory: Path) -> str:
    return f"{directory}: another run is saving to this output directory; retry, or change output"
