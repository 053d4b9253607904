"""Switches that libraries keep for the whole process. eda holds them while it works, and then gives them back."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress


class HeldSwitches:
    """From a generator that sets switches, yields, and restores them. Any number of threads may be inside at once."""

    def __init__(self, change: Callable[[], Iterator[None]]) -> None:
        self._change = contextmanager(change)
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@HeldSwitches
def quiet_libraries() -> Iterator[None]:
    """File libraries warn about each quirk that a scanner or camera wrote, and log what they go on to raise."""
    warnings.filterwarnings("ignore", module=r"(PIL|pydicom|nibabel|tifffile|eda_cli\.io)\b")
    filters, ours = warnings.filters, warnings.filters[0]
    loggers = [logging.getLogger(name) for name in ("nibabel.global", "tifffile")]
    for logger in loggers:
        logger.addFilter(_drop)
    yield
    for logger in loggers:
        logger.removeFilter(_drop)
    # Not `catch_warnings`, which would also undo what other threads have added meanwhile.
    for listed in (filters, warnings.filters):
        with suppress(ValueError):
            listed.remove(ours)  # type: ignore[attr-defined]


def _drop(record: logging.LogRecord) -> bool:
    return False
