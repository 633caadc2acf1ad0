import json
import os
import subprocess
import sys

import pytest

from tests.ingest.conftest import cut_short, files


def test_json_has_the_keys_of_the_contract(hospital):
    hospital.scan("a")
    hospital.scan("mr", slices=2, Modality="MR")
    status, document = hospital.json("ingest", hospital.export, "--site", "north")
    assert status == 0
    assert [(series["status"], series["reason"], series["slices"]) for series in document["series"]] == [
        ("skipped", "It is from a modality other than CT.", 2),
        ("stored", None, 6),
    ]


def test_skips_are_counted_by_reason(hospital):
    hospital.scan("a")
    for number in range(40):
        hospital.scan(f"mr{number}", slices=1, Modality="MR")
    (hospital.export / "readme.txt").write_text("Viewer")
    lines = hospital.run("ingest", hospital.export, "--site", "north").stdout.splitlines()
    (row,) = [line for line in lines if "modality other than CT" in line]
    assert row.startswith("40 ")
    assert "Stored 1 series (6 slices); 0 duplicate, 40 skipped, 0 failed." in lines
    assert "Ignored 1 file other than DICOM images." in lines


def test_a_long_list_of_rows_is_cut_short_but_whole_in_json(hospital):
    hospital.ingest(hospital.scan("a"))
    labels = hospital.csv(*(f"x{number},ill" for number in range(300)))
    assert "and 200 more" in hospital.run("label", labels, "--site", "north").stdout
    assert len(hospital.json("label", labels, "--site", "north")[1]["problems"]) == 300


@pytest.mark.parametrize("as_json", [False, True])
def test_foreign_text_and_undecodable_names_print_in_the_c_locale(hospital, as_json):
    folder = hospital.scan("a").rename(hospital.export / os.fsdecode(b"M\xfcller\x1b[2J"))
    hospital.ingest(site="São Paulo", labels=hospital.csv("a,gesund"))
    cut_short(files(folder)[2])
    command = [sys.executable, "-c", "from hospital_cl.cli.commands import main; main()", "ingest", hospital.export]
    command += ["--site", "São Paulo", "--labels", hospital.csv("a,肺炎"), "--workspace", hospital.workspace]
    result = subprocess.run(command + ["--json"] * as_json, env=os.environ | {"LC_ALL": "C"}, capture_output=True)
    output = result.stdout.decode()
    assert result.returncode == 3
    assert all(text in output for text in ("São Paulo", "肺炎", "M?ller?[2J/0002.dcm"))
    if as_json:
        assert json.loads(output)["labels"]["changed"][0]["after"] == "肺炎"
