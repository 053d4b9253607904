"""Printing text that holds other people's file names and tags."""

import sys
from contextlib import suppress

from eda_cli.errors import EdaError

PIPE_CLOSED = 141  # what a shell reports for SIGPIPE


def printable(line: str) -> str:
    """One line that cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def say(line: str) -> None:
    """A message, on stderr. The work goes on if nobody listens any more."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)


def emit(line: str) -> None:
    """A result, on stdout. A reader that has gone stops the run, as it stops any Unix program."""
    try:
        print(printable(line), flush=True)
    except BrokenPipeError as error:
        raise SystemExit(PIPE_CLOSED) from error
    except OSError as error:
        raise EdaError(f"cannot write to stdout: {error.strerror}; send it somewhere else") from error
