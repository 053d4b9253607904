"""Errors that users can act on. Each message is one line: the cause, then the remedy."""


class EdaError(Exception):
    """The call, or a file that it names, is wrong."""


class UnsuitableError(EdaError):
    """The input is sound, but not for this task: an error when it was named, a skip when a folder held it."""
