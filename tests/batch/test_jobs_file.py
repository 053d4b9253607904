from pathlib import Path

import pytest

from eda_cli import EdaError
from eda_cli.batch.jobs_file import read_jobs_file
from tests import builders
from tests.phantoms import biased_head, save


@pytest.mark.parametrize(
    "text",
    [
        "input,output,mask\nin/é a.nii,o.nii,m.nii\nb.nii,p.nii,\n",
        "\ufeffInput;Output;Mask\r\nin\\é a.nii;o.nii;m.nii\r\n;;\r\nb.nii;p.nii\r\n",
        "sep=;\ninput;output;mask\nin/é a.nii;o.nii;m.nii\nb.nii;p.nii;NA",
        'Study 7\n\n mask , notes, input, output,,\nm.nii, "x, y", "in/é a.nii" , o.nii,,\n,,b.nii,p.nii\n',
        "input\toutput\tmask\rin/é a.nii\to.nii\tm.nii\rinput\toutput\tmask\rb.nii\tp.nii\r",
        "in/é a.nii,o.nii,m.nii\nb.nii,p.nii\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/é a.nii").touch()
    (tmp_path / "jobs.csv").write_bytes(text.encode())
    assert [(row.input, row.output, row.mask) for row in read_jobs_file(tmp_path / "jobs.csv")] == [
        (tmp_path / "in/é a.nii", tmp_path / "o.nii", tmp_path / "m.nii"),
        (tmp_path / "b.nii", tmp_path / "p.nii", None),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"input,output,maks\na,b,c\n", "'maks' is not known"),
        (b"input,output\na,b,c\n", "line 2: it has more than 2 cells"),
        (b"input,output\na,\n", "line 2: it has no output"),
        (b"input,output\n", "lists no job"),
        (b"from,to\na,b\n", "no header"),
        ("input,output\né,b\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_ambiguous_tables_name_their_fault(tmp_path, content, cause):
    (tmp_path / "jobs.csv").write_bytes(content)
    with pytest.raises(EdaError, match=cause):
        read_jobs_file(tmp_path / "jobs.csv")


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
