"""DICOM: finding stacks of slices, reading them, and writing a derived series."""

from eda_cli.io.guards import shielding_gdcm

with shielding_gdcm():
    from eda_cli.io.dicom.reader import embedded_record, read, shape, skim
    from eda_cli.io.dicom.series import sources_of_file, sources_of_files
    from eda_cli.io.dicom.writer import STORED_TYPES, write

__all__ = ["STORED_TYPES", "embedded_record", "read", "shape", "skim", "sources_of_file", "sources_of_files", "write"]
