import json

import pytest

from eda_cli import EdaError, io


def write(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_scan_has_the_metadata_beside_it(tmp_path, encoding):
    assert io.metadata_of(tmp_path / "t1.nii.gz") == io.metadata_of(tmp_path) == {}
    (tmp_path / "t1.json").write_text('{"InstitutionName": "Universität"}', encoding)
    assert io.metadata_of(tmp_path / "t1.nii.gz") == {"InstitutionName": "Universität"}


def test_a_bids_scan_inherits_and_the_nearest_value_wins(tmp_path):
    write(tmp_path / "dataset_description.json")
    write(tmp_path / "bold.json", A="root", B="root", C="root")
    write(tmp_path / "task-rest_bold.json", B="task", C="task")
    write(tmp_path / "task-other_bold.json", D="other")
    write(tmp_path / "sub-1/ses-1/func/sub-1_ses-1_task-rest_bold.json", C="own")
    scan = tmp_path / "sub-1/ses-1/func/sub-1_ses-1_task-rest_bold.nii.gz"
    assert io.metadata_of(scan) == {"A": "root", "B": "task", "C": "own"}
    (tmp_path / "dataset_description.json").unlink()
    assert io.metadata_of(scan) == {"C": "own"}


@pytest.mark.parametrize("content", [b"", b'{"Modality": "PT",}', b'{"InstitutionName": "Universit\xe4t"}'])
def test_metadata_that_does_not_parse_is_an_error(tmp_path, content):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(EdaError, match=r"a\.json is not valid"):
        io.metadata_of(tmp_path / "a.nii")
