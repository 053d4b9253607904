"""gdcm crashes on import if any folder named `dl` is importable: it takes it for a Python 2 module."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def shielding_gdcm() -> Iterator[None]:
    """For importing pydicom, which imports gdcm, and nibabel, which imports pydicom."""
    sys.modules.setdefault("dl", None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules.get("dl") is None:
            sys.modules.pop("dl", None)
