import errno
import os
import shutil
import sqlite3

import pydicom
import pytest
from pydicom import uid

import hospital_cl
from hospital_cl.workspace.folder import Workspace
from tests.dicom.writer import encode
from tests.ingest.conftest import cut_short, files, statuses, volume


@pytest.mark.parametrize("row", [0, 3, 5])
def test_a_damaged_file_is_named_and_the_rest_is_stored(hospital, row):
    hospital.scan("a")
    damaged = files(hospital.scan("b"))[row]
    whole = damaged.read_bytes()
    cut_short(damaged)
    result = hospital.run("ingest", hospital.export, "--site", "north")
    assert result.exit_code == 3
    assert any(line.startswith("failed") and str(damaged) in line for line in result.stdout.splitlines())
    assert "Incomplete: about 1 slice missing." in result.stdout
    assert hospital.holds(volume("a"), volume("b")[[other for other in range(6) if other != row]])
    assert hospital.by_id("missing_slices") == {"a": 0, "b": 1}

    damaged.write_bytes(whole)
    assert hospital.run("ingest", hospital.export, "--site", "north").exit_code == 0
    assert hospital.holds(volume("a"), volume("b"))
    assert hospital.by_id("missing_slices") == {"a": 0, "b": 0}


def test_an_incomplete_series_is_marked_wherever_it_appears(hospital):
    gappy = hospital.part(hospital.scan("a", slices=8), [0, 1, 2, 3, 4, 7])
    for site, flags in [("north", ["--dry-run"]), ("north", []), ("north", []), ("south", [])]:
        assert "about 2 slices missing" in hospital.run("ingest", gappy, "--site", site, *flags).stdout
    assert hospital_cl.status(workspace=hospital.workspace).sites[0].incomplete_series == 1
    assert hospital.label("other,ill").unlabelled[0].missing_slices == 2
    hospital.label("a,ill")
    assert "about 2 slices missing" in hospital.run("label", hospital.csv("a,well"), "--site", "north").stdout


def test_a_series_with_no_readable_file_leaves_no_patient(hospital):
    for file in files(hospital.scan("a", slices=2)):
        cut_short(file)
    document = hospital.ingest()
    assert statuses(document) == [("failed", 0), ("failed", 0)]
    assert "No series could be used." in document.attention
    assert hospital.query("SELECT * FROM patients") == []


@pytest.mark.parametrize(("folder", "message"), [(".", "no DICOM images"), ("absent", "does not exist")])
def test_a_wrong_path_is_refused(hospital, folder, message):
    hospital.export.mkdir()
    result = hospital.run("ingest", hospital.export / folder, "--site", "north")
    assert result.exit_code == 1
    assert message in result.stderr


def fail_from_call(monkeypatch, owner, name, error, first, counts=lambda *arguments: True):
    real, calls = getattr(owner, name), []

    def failing(*arguments, **keywords):
        if counts(*arguments):
            calls.append(arguments)
            if len(calls) >= first:
                raise error
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize(
    ("failing", "call", "stored"),
    [("file", 1, ""), ("file", 2, "a"), ("slices", 3, ""), ("slices", 15, "ab"), ("labels", 2, "abc")],
)
def test_a_full_disk_leaves_each_series_whole_or_absent(hospital, monkeypatch, failing, call, stored):
    for name in "abc":
        hospital.scan(name)
    command = "ingest", hospital.export, "--site", "north", "--labels", hospital.csv("a,ill", "b,ill", "c,well")
    with monkeypatch.context() as patch:
        if failing == "file":
            error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fail_from_call(patch, os, "fsync", error, call, lambda file: not os.path.isdir(file))  # noqa: PTH112
        else:
            error = sqlite3.OperationalError("database or disk is full")
            fail_from_call(patch, Workspace, "insert", error, call, lambda _, table: table == failing)
        result = hospital.run(*command)
    assert result.exit_code == (3 if stored else 1)
    assert ("no label was applied" if stored else "disk is full") in result.stderr
    assert hospital.holds(*map(volume, stored))
    assert hospital.stored_bytes() == len(stored) * volume("a").nbytes
    assert hospital.by_id("coalesce(label, split)") == dict.fromkeys(stored)
    assert len(hospital.query("SELECT * FROM patient_ids")) == len(stored)

    assert hospital.run(*command).exit_code == 0
    assert hospital.holds(*map(volume, "abc"))
    assert hospital.by_id("label") == {"a": "ill", "b": "ill", "c": "well"}


def test_too_little_room_is_refused_at_the_start(hospital, monkeypatch):
    usage = shutil.disk_usage(hospital.workspace)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    before = hospital.content()
    result = hospital.run("ingest", hospital.scan("a"), "--site", "north")
    assert (result.exit_code, hospital.content()) == (1, before)
    assert "too full" in result.stderr


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.JPEGLSLossless])
def test_a_file_cut_short_is_named_in_a_reconstruction_that_is_not_used(hospital, syntax):
    hospital.scan("a", SliceThickness=2.5)
    other = hospital.scan("b", "a", SeriesInstanceUID="1.2.3")
    for file in files(other):
        file.write_bytes(encode(pydicom.dcmread(file), syntax))
    assert statuses(hospital.ingest(dry_run=True)) == [("skipped", 6), ("stored", 6)]
    cut_short(files(other)[2])
    document = hospital.ingest()
    assert [outcome.source for outcome in document.series if outcome.status == "failed"] == [str(files(other)[2])]
    assert hospital.holds(volume("a"))
