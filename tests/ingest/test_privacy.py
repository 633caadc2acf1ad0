import json

import pytest

from tests.ingest.conftest import cut_short, files, volume

HEADERS = {
    "PatientName": "Zebedee^Quill",
    "PatientBirthDate": "19370412",
    "IssuerOfPatientID": "ISSUER-QX",
    "AccessionNumber": "ACC-55117",
    "StudyDate": "20190817",
    "StudyInstanceUID": "1.2.826.0.1.99887.1",
    "SeriesInstanceUID": "1.2.826.0.1.99887.2",
    "SeriesDescription": "Quill follow-up",
    "StationName": "STATION-QX",
}
PATIENT, FOLDER, STRANGER = "MRN-424299", "zebedee-folder", "MRN-777001"
PLANTED = [*HEADERS.values(), "Quill", "2019-08-17", PATIENT, FOLDER, STRANGER, "zebedee-labels", "0002.dcm"]


def planted_in(content):
    return [value for value in PLANTED if value.lower().encode() in content.lower()]


@pytest.fixture
def planted(hospital):
    cut_short(files(hospital.scan(FOLDER, PATIENT, **HEADERS))[2])
    return hospital


def test_identities_reach_only_their_own_file(planted):
    planted.scan("copy", STRANGER, hu=volume(FOLDER), **HEADERS)
    rows = f"{PATIENT},2019-08-17,ill,Quill", f"{STRANGER},2019-08-17,well,Quill"
    labels = planted.csv(*rows, header="patient_id,date,label,name").rename(planted.root / "zebedee-labels.csv")
    results = [
        planted.run("ingest", planted.export / FOLDER, "--site", "north", "--labels", labels),
        planted.run("ingest", planted.export, "--site", "south"),
        planted.run("ingest", planted.export, "--site", "north", "--dry-run"),
        planted.run("label", planted.csv(f"{PATIENT},well", "x,ill"), "--site", "north", "--identified"),
    ]
    assert [result.exit_code for result in results] == [3, 3, 3, 3]
    assert STRANGER in results[0].stdout
    assert planted_in("".join(result.stderr for result in results).encode()) == []
    leaks = {path.name: found for path, content in planted.content().items() if (found := planted_in(content))}
    assert list(leaks) == ["identities.sqlite"]
    assert PATIENT in leaks["identities.sqlite"]
    assert {"Quill", "19370412", FOLDER, STRANGER}.isdisjoint(leaks["identities.sqlite"])
    assert (planted.workspace / "identities.sqlite").stat().st_mode & 0o777 == 0o600

    planted.undo(1)
    assert planted_in(b"".join(planted.content().values())) == []


def test_stored_ids_are_shown_only_on_request_and_that_is_recorded(planted):
    planted.ingest()
    labels = planted.csv("x,ill")
    assert planted_in(planted.run("label", labels, "--site", "north", "--json").stdout_bytes) == []
    shown = planted.run("label", labels, "--site", "north", "--identified").stdout_bytes
    assert set(planted_in(shown)) == {PATIENT, "ACC-55117", "20190817"}
    ((details,),) = planted.query("SELECT details FROM runs WHERE command = 'label'")
    assert json.loads(details)["identified"] is True


@pytest.mark.parametrize("value", ["ACC-55117", "20190817", "1.2.826.0.1.99887.1"])
def test_a_stored_identifier_cannot_become_a_label(planted, value):
    document = planted.ingest(labels=planted.csv(f"{PATIENT},{value}"))
    assert "must not identify anyone" in document.labels.problems[0].reason
    assert planted_in((planted.workspace / "catalogue.sqlite").read_bytes()) == []
