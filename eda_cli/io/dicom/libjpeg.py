"""gdcm's JPEG decoder reports corrupt data only by printing to stderr, and then returns wrong pixels."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eda_cli.io.guards import damaged

_STDERR = 2
_COMPLAINT = re.compile(rb"^(?:Corrupt JPEG|Premature end of JPEG|Not a JPEG|Bogus |Invalid JPEG|Huffman ).*\n", re.M)
_redirecting = threading.Lock()


@contextmanager
def complaints_as_errors(path: Path) -> Iterator[None]:
    """Listens to stderr meanwhile, and passes on whatever the rest of the process printed there."""
    with _redirecting, tempfile.TemporaryFile() as heard:
        original = os.dup(_STDERR)
        os.dup2(heard.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
            heard.seek(0)
            printed = heard.read()
            os.write(_STDERR, _COMPLAINT.sub(b"", printed))
    if complaint := _COMPLAINT.search(printed):
        raise damaged(path, complaint.group().decode(errors="replace").strip())
