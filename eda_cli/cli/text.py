"""Printing text that holds other people's file names and tags."""

import sys


def printable(line: str) -> str:
    """One line that cannot steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
