"""SHA-256 digests of strings, bytes and files."""

from hashlib import sha256
from pathlib import Path


def compute_digest(*parts: str | bytes) -> str:
    """Return the hexadecimal SHA-256 digest of the concatenated `parts`, with strings as UTF-8."""
    digest = sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else part)
    return digest.hexdigest()


def compute_file_digest(path: Path) -> str | None:
    """Return the digest of the file at `path`, or None if `path` is not a file."""
    return compute_digest(path.read_bytes()) if path.is_file() else None
