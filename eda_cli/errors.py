"""Errors that users can act on. Each message is one line: the cause, then the remedy."""


class EdaError(Exception):
    """The call, or a file that it names, is wrong."""


class UnsuitableError(EdaError):
    """The input is sound, but not for this task: an error when it was named, a skip when a folder held it."""


FORCE = "--force restores it all the same"
"""The end of each refusal that rests on a guess."""


class GuessError(UnsuitableError):
    """By its values, the input is not what the task takes. `modality` is what it seems to be, if that shows."""

    def __init__(self, message: str, modality: str | None = None) -> None:
        super().__init__(message)
        self.modality = modality
