"""Which file of a set gives the field. Planning reads no voxels, so the scans are tiny."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eda_cli import io
from eda_cli.tasks.bfc.guides import Guides
from tests.phantoms import save


def guides_in(folder, scans, order=None):
    """By stem, the stem of the file that gives the field. `scans` holds each one's JSON, or None."""
    for stem, metadata in scans.items():
        save(folder / f"{stem}.nii", np.arange(8.0).reshape(2, 2, 2))
        if metadata is not None:
            (folder / f"{stem}.json").write_text(json.dumps(metadata))
    find = Guides()
    found = {stem: find(io.find_sources(folder / f"{stem}.nii")[0], {}) for stem in order or scans}
    return {stem: io.stem_of(guide.source.path) if guide else stem for stem, guide in found.items()}


def echo(number, series=5, **more):
    return {"SeriesNumber": series, "EchoNumber": number, "EchoTime": number / 200, **more}


def dixon(kind, series):
    return {"SeriesNumber": series, "AcquisitionTime": "10:00:01.5", "ImageType": ["DERIVED", "PRIMARY", "DIXON", kind]}


SETS = {  # the first member gives the field
    "echoes": dict.fromkeys(["sub-1_echo-2_part-mag_MEGRE", "sub-1_echo-10_part-mag_MEGRE"]),
    "echoes by time": {"sub-1_echo-2_MESE": {"EchoTime": 0.01}, "sub-1_echo-1_MESE": {"EchoTime": 0.09}},
    "MP2RAGE": dict.fromkeys(["sub-1_inv-2_flip-2_MP2RAGE", "sub-1_inv-1_flip-1_MP2RAGE"]),
    "inversions by time": {"sub-1_inv-1_IRT1": {"InversionTime": 2.5}, "sub-1_inv-2_IRT1": {"InversionTime": 0.05}},
    "MPM": dict.fromkeys(
        f"sub-1_acq-{acq}_echo-{number}_flip-{flip}_mt-{mt}_MPM"
        for acq, flip, mt in (("PDw", 1, "off"), ("MTw", 1, "on"), ("T1w", 2, "off"))
        for number in (1, 2)
    ),
    "MTS": dict.fromkeys(["sub-1_flip-1_mt-off_MTS", "sub-1_flip-1_mt-on_MTS", "sub-1_flip-2_mt-off_MTS"]),
    "MTS by acq": dict.fromkeys(["sub-1_acq-MToff_MTS", "sub-1_acq-MTon_MTS", "sub-1_acq-T1w_MTS"]),
    "ASL": dict.fromkeys(["sub-1_run-1_m0scan", "sub-1_run-1_asl"]),
    "ASL by intent": {
        "sub-1_dir-PA_m0scan": {"IntendedFor": ["perf/sub-1_run-1_asl.nii", "bids::sub-1/perf/sub-1_run-2_asl.nii"]},
        "sub-1_run-1_asl": None,
        "sub-1_run-2_asl": {"M0Type": "Included"},
    },
    "dcm2niix": {"gre_e1": echo(1), "gre_e2": echo(2), "gre_e10": echo(10)},
    "dcm2niix without JSON": dict.fromkeys(["gre_e1", "gre_e2"]),
    "an unnumbered first echo": {"gre": {"SeriesNumber": 5}, "gre_e2": echo(2), "gre_e3": echo(3)},
    "renamed echoes": {"short": echo(1), "long": echo(2)},
    "Dixon": {"in": dixon("IN_PHASE", 3), "fat": dixon("FAT", 5), "water": dixon("WATER", 6)},
    "dynamic": {"dce": {"SeriesNumber": 7}}  # dcm2niix neither names nor states a delay of zero
    | {f"dce_t{delay}": {"SeriesNumber": 7, "TriggerDelayTime": delay} for delay in (90000, 180000)},
    "dynamic echoes": {
        f"dce_e{number}" + f"_t{delay}" * bool(delay): echo(number, TriggerDelayTime=delay or None)
        for delay in (0, 90000)
        for number in (1, 2)
    },
    "evened slices": dict.fromkeys(["gre_e1_Eq_1", "gre_e2_Eq_1"]),
    "echoes that need --force": {"T2_map_e1": echo(1), "T2_map_e2": echo(2)},
    "MPM in lower case": dict.fromkeys(["sub-1_acq-pdw_mt-off_MPM", "sub-1_acq-mtw_mt-on_MPM"]),
    "one M0 for all runs": dict.fromkeys(["sub-1_m0scan", "sub-1_run-1_asl", "sub-1_run-2_asl"]),
    "ASL echoes, since unzipped": {
        "sub-1_acq-a_m0scan": {"IntendedFor": "perf/sub-1_echo-2_asl.nii.gz"},
        "sub-1_echo-1_asl": None,
        "sub-1_echo-2_asl": None,
    },
}
STRANGERS = {
    "runs": dict.fromkeys(["sub-1_run-1_echo-1_MEGRE", "sub-1_run-2_echo-2_MEGRE"]),
    "resolutions": dict.fromkeys(["sub-1_acq-high_mt-off_MTS", "sub-1_acq-low_mt-on_MTS"]),
    "weightings": dict.fromkeys(["sub-1_acq-T1w_FLASH", "sub-1_acq-PDw_FLASH", "scan_t1", "scan_t2"]),
    "series": {"mouse_e1": echo(1, 5), "mouse_e2": echo(2, 6)},
    "patients": {"a": echo(1, ShimSetting=[1]), "b": echo(2, ShimSetting=[2])},
    "ASL with its own M0": {"sub-1_m0scan": None, "sub-1_asl": {"M0Type": "Included"}},
    "another run's M0": dict.fromkeys(["sub-1_run-1_m0scan", "sub-1_run-2_asl"]),
    "phase in one series": {"gre_e1_ph": echo(1), "gre_e2": echo(2)},
    "phase": {"sub-1_echo-1_part-phase_MEGRE": None, "sub-1_echo-2_part-mag_MEGRE": None},
}


@pytest.mark.parametrize("scans", SETS.values(), ids=SETS)
def test_a_set_takes_the_field_of_its_best_member(tmp_path, scans):
    assert guides_in(tmp_path, scans, list(scans)[::-1]) == dict.fromkeys(scans, next(iter(scans)))


@pytest.mark.parametrize("scans", STRANGERS.values(), ids=STRANGERS)
def test_other_scans_keep_their_own_fields(tmp_path, scans):
    assert guides_in(tmp_path, scans) == {stem: stem for stem in scans}


def test_patients_whose_metadata_agree_are_told_apart_by_name(tmp_path):
    scans = {f"{patient}_e{number}": echo(number) for patient in "ab" for number in (1, 2)}
    assert guides_in(tmp_path, scans) == {stem: f"{stem[0]}_e1" for stem in scans}


def test_names_alone_join_no_scans_on_different_grids(tmp_path):
    first = save(tmp_path / "mouse_e1.nii", np.arange(8.0).reshape(2, 2, 2), np.eye(4))
    assert guides_in(tmp_path, {"mouse_e2": None}) == {"mouse_e2": "mouse_e2"}
    save(first, np.arange(8.0).reshape(2, 2, 2))
    assert guides_in(tmp_path, {"mouse_e2": None}) == {"mouse_e2": "mouse_e1"}


def test_of_two_m0_scans_asl_takes_its_namesake_and_a_reversed_one_follows(tmp_path):
    intent = {"IntendedFor": "perf/sub-1_dir-PA_asl.nii"}
    scans = {"sub-1_dir-AP_m0scan": intent, "sub-1_dir-PA_m0scan": intent, "sub-1_dir-PA_asl": None}
    assert guides_in(tmp_path / "perf", scans)["sub-1_dir-PA_asl"] == "sub-1_dir-PA_m0scan"
    assert guides_in(tmp_path / "fmap", {"sub-1_dir-IS_m0scan": intent}) == {
        "sub-1_dir-IS_m0scan": "sub-1_dir-PA_m0scan"
    }


MIXED = SETS["MPM"] | SETS["dcm2niix"] | SETS["Dixon"] | SETS["ASL by intent"] | STRANGERS["patients"]
MIXED |= SETS["dynamic"] | SETS["ASL echoes, since unzipped"] | {"gre": {"SeriesNumber": 5}, "renamed": echo(4)}


@given(order=st.permutations(list(MIXED)), count=st.integers(1, len(MIXED)))
def test_no_batch_changes_a_guide(tmp_path, order, count):
    assert guides_in(tmp_path, MIXED, order[:count]).items() <= guides_in(tmp_path, MIXED).items()


def test_a_folder_is_listed_as_often_for_many_echoes_as_for_few(eda, monkeypatch):
    def listings(count):
        for number in range(count):
            save(Path(f"in{count}/sub-{number // 2}_echo-{number % 2}_MEGRE.nii"), np.arange(8.0).reshape(2, 2, 2))
        seen = []
        with monkeypatch.context() as spy:
            for name, listing in (("listdir", os.listdir), ("scandir", os.scandir)):
                spy.setattr(os, name, lambda path=".", listing=listing: seen.append(str(path)) or listing(path))
            assert eda("bfc", f"in{count}", "-o", "out", "--dry-run").out.count("planned") == count
        return seen.count(f"in{count}")

    assert listings(20) == listings(4)
