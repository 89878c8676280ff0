"""The command line. No numerical library is imported until the arguments are parsed."""

import gc
import io
import logging
import signal
import sys
from collections.abc import Sequence

from avgrl.cli.parser import build_parser
from avgrl.errors import exit_on_user_error
lazy from avgrl.cli.commands import COMMAND_HANDLERS


def execute_command(argv: Sequence[str]) -> int:
    """Execute the command in `argv`, and return its exit status. Raises InputError if invalid."""
    options = build_parser().parse_args(argv)
    return COMMAND_HANDLERS[options.command](options) or 0


def main() -> None:
    """Execute the command in `sys.argv`, and exit with its status or a one-line error."""
    # Python's own handlers would wait for the compiler, and then print a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if hasattr(signal, "SIGPIPE"):  # Windows has none
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a legacy code page cannot encode ρ or −
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    logging.basicConfig(format="avgrl: %(message)s")
    gc.set_threshold(200_000)  # collecting during the imports takes a fifth of a short command
    with exit_on_user_error():
        status = execute_command(sys.argv[1:])
    gc.freeze()  # skips a slow garbage collection at exit
    sys.exit(status)
