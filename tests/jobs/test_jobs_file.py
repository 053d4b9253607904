from pathlib import Path

from tests import builders
from tests.phantoms import biased_head, save


def test_paths_are_relative_to_the_table(eda):
    scan, _, body = biased_head()
    save(Path("site/a.nii"), scan)
    save(Path("site/m.nii"), body)
    Path("site/jobs.csv").write_text("input,output,mask\na.nii,out/a.nii,m.nii\nabsent.nii,out/b.nii,\n")
    result = eda("bfc", "--jobs-file", "site/jobs.csv", "--steps", 1)
    assert (result.status, Path("site/out/a.nii").exists()) == (1, True)
    assert "line 3" in result.err


def test_a_series_can_go_into_the_tables_own_folder(eda):
    builders.write_dicom_series(Path("series"), biased_head()[0][..., 24:30].astype("uint16"), "MR")
    Path("site").mkdir()
    Path("site/jobs.csv").write_text("input,output\n../series,.\n")
    assert eda("bfc", "--jobs-file", "site/jobs.csv", "--field", "fields", "--steps", 1).status == 0
    assert Path("fields/site_field.nii.gz").exists()
