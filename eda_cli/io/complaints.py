"""libjpeg and libtiff report corrupt data by printing to stderr, and can go on to return wrong pixels."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eda_cli.io.guards import damaged

_STDERR = 2
_LIBJPEG = rb"Corrupt JPEG|Premature end of JPEG|Not a JPEG|Bogus |Invalid JPEG|Huffman "
_LIBTIFF = rb"(?:tempfile\.tif|JPEGLib|\w+Decode\w*|TIFF(?:Fill|ReadEncoded)\w+): "
_COMPLAINT = re.compile(rb"^(?:%b|%b).*\n" % (_LIBJPEG, _LIBTIFF), re.M)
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
