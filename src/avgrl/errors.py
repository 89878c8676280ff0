"""Errors caused by invalid input or by the user's environment."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """An argument, option or input file is invalid, or exceeds a documented limit.

    The message is one line that gives the location (a parameter, or a file and line) and the cause.
    The command line prints it without a traceback, and exits with status 1.

    Examples
    --------
    >>> import avgrl
    >>> try:
    ...     avgrl.analyze("gap:delta=2")
    ... except avgrl.InputError as error:
    ...     print(error)
    gap:delta=2: delta: should be less than or equal to 1, not '2'
    """


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Convert an InputError, an OSError or a compile cache error into a one-line SystemExit.

    Any other exception is a bug, and propagates with its traceback.
    """
    try:
        yield
    except Exception as error:
        paths = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
        if any(path.parts[-3:] == ("numba", "core", "caching.py") for path in paths):
            raise SystemExit(
                f"avgrl: the compile cache cannot be used ({error!s:.100}): delete the .nbi and "
                f".nbc files under {Path(__file__).parent}, or set NUMBA_CACHE_DIR to a new "
                "directory"
            ) from None
        if isinstance(error, InputError | OSError):
            raise SystemExit(f"avgrl: {error}") from None
        raise
