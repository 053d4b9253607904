"""DICOM: finding stacks of slices, reading them, and writing a derived series."""

import sys
import warnings

# gdcm, which pydicom imports, crashes if any folder named `dl` is importable: it takes it for a Python 2 module.
_was_imported = "dl" in sys.modules
sys.modules.setdefault("dl", None)  # type: ignore[arg-type]
try:
    from eda_cli.io.dicom.reader import embedded_record, read, shape
    from eda_cli.io.dicom.series import sources_of_file, sources_of_files
    from eda_cli.io.dicom.storage import STORED_TYPES
    from eda_cli.io.dicom.writer import write
finally:
    if not _was_imported:
        del sys.modules["dl"]

# Scanners break the standard's rules for values all the time, and pydicom warns about each.
warnings.filterwarnings("ignore", module="pydicom")

__all__ = ["STORED_TYPES", "embedded_record", "read", "shape", "sources_of_file", "sources_of_files", "write"]
