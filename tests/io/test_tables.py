import pytest

from eda_cli import EdaError
from eda_cli.io.tables import read_table


def read_jobs_file(path):
    columns, rows = ("input", "output", "mask"), read_table(path, ("input", "output"), ("mask",))
    return [tuple(row.path(name) if name != "mask" or name in row.cells else None for name in columns) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        "input,output,mask\nin/é a.nii,o.nii,m.nii\nb.nii,p.nii,\n",
        "\ufeffInput;Output;Mask\r\nin\\é a.nii;o.nii;m.nii\r\n;;\r\nb.nii;p.nii\r\n",
        "sep=;\ninput;output;mask\nin/é a.nii;o.nii;m.nii\nb.nii;p.nii;NA",
        'Study 7\n\n mask , notes, input, output,,\nm.nii, "x, y", "in/é a.nii" , o.nii,,\n,,b.nii,p.nii\n',
        "input\toutput\tmask\rin/é a.nii\to.nii\tm.nii\rinput\toutput\tmask\rb.nii\tp.nii\r",
        "in/é a.nii,o.nii,m.nii\nb.nii,p.nii\n",
        'id,task,input,output,mask,note\n# 1,rest,in/é a.nii,o.nii,m.nii,"two\nlines"\n# later\n2,rest,b.nii,p.nii\n',
        "# the study\ninput,output,mask\nin/é a.nii,o.nii,m.nii\n# c.nii,q.nii\nb.nii,p.nii\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/é a.nii").touch()
    (tmp_path / "jobs.csv").write_bytes(text.encode())
    assert read_jobs_file(tmp_path / "jobs.csv") == [
        (tmp_path / "in/é a.nii", tmp_path / "o.nii", tmp_path / "m.nii"),
        (tmp_path / "b.nii", tmp_path / "p.nii", None),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"input,output,maks\na,b,c\n", "'maks' is not known"),
        (b"input,output\na,b,c\n", "line 2: it has more than 2 cells"),
        (b"input,output\na,\n", "line 2: it has no output"),
        (b"input,output\n", "has no rows"),
        (b"jobs.csv,b\ninput,output\na,b\n", "line 1: it lists a file above the header"),
        (b"from,to\na,b\n", "no header"),
        ("input,output\né,b\n".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_ambiguous_tables_name_their_fault(tmp_path, content, cause):
    (tmp_path / "jobs.csv").write_bytes(content)
    with pytest.raises(EdaError, match=cause):
        read_jobs_file(tmp_path / "jobs.csv")
