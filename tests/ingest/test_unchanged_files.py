"""A repeated ingest opens only what has changed, and says what reading everything would."""

import os
import shutil
import subprocess
import sys

import pytest

from hospital_cl.dicom import scanning
from tests.ingest.conftest import cut_short, files, volume


@pytest.fixture
def opened(monkeypatch):
    """The folders of the files whose headers are read."""
    folders, inspect = set(), scanning._inspect
    monkeypatch.setattr(
        scanning,
        "_inspect",
        lambda source, *rest: (folders.add(source.folder.split("/")[-1]), inspect(source, *rest))[1],
    )
    return folders


def said(document):
    return (
        sorted((o.status, o.slices, o.reason or "", o.missing_slices) for o in document.series),
        document.ignored_files,
        document.attention,
    )


def test_it_says_what_a_full_reading_says(hospital, opened, tmp_path):
    hospital.scan("plain")
    shutil.copy(files(hospital.scan("twice"))[0], hospital.export / "twice" / "copy.dcm")
    files(hospital.scan("gap", slices=9))[4].unlink()
    cut_short(files(hospital.scan("cut"))[2])
    hospital.scan("scout", "plain", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesInstanceUID="1.2.3")
    hospital.scan("thick", "plain", slices=2, SeriesInstanceUID="1.2.4")
    hospital.scan("stranger", hu=volume("gap", 9))
    (hospital.scan("zipped") / "notes.txt").write_text("no image")
    shutil.make_archive(hospital.export / "packed", "zip", shutil.move(hospital.export / "zipped", tmp_path))
    hospital.ingest()
    opened.clear()
    again = hospital.ingest()
    assert opened == {"cut", "stranger"}
    assert said(again) == said(hospital.ingest(readmit=True))


def test_a_study_with_a_new_or_changed_file_is_read_whole(hospital, opened):
    first, _ = hospital.scan("first"), hospital.scan("second")
    hospital.ingest()
    hospital.scan("shorter", "first", slices=2, SeriesInstanceUID="1.2.4")
    opened.clear()
    assert [o.status for o in hospital.ingest().series] == ["duplicate", "skipped", "duplicate"]
    assert opened == {"first", "shorter"}
    before = files(first)[0].stat()
    files(first)[0].write_bytes(files(first)[0].read_bytes()[:-2] + b"\1\1")
    os.utime(files(first)[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hospital.ingest().attention


def test_an_undo_another_site_or_other_settings_make_it_read_again(hospital):
    hospital.scan("first")
    hospital.undo(hospital.ingest().run)
    assert hospital.ingest().series[0].status == "stored"
    assert "at the site 'north'" in hospital.ingest(site="west").series[0].reason
    hospital.settings('body_part = "head"')
    assert hospital.ingest().series[0].status == "skipped"


def test_it_loads_no_reader(hospital):
    hospital.scan("first")
    hospital.ingest(labels=hospital.csv("first,ill"))
    code = "import sys, hospital_cl; hospital_cl.ingest(sys.argv[1], site='north', workspace=sys.argv[2])"
    code += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, hospital.export, hospital.workspace], text=True)
    assert not {"numpy", "pydicom", "onnxruntime"} & set(loaded.split())


def test_reading_ahead_in_processes_stores_the_same(hospital):
    names = [f"patient{number}" for number in range(7)]
    for name in names:
        hospital.scan(name, slices=40)
    shutil.make_archive(hospital.root / "all", "zip", hospital.export)
    command = [sys.executable, "-m", "hospital_cl", "ingest", hospital.root / "all.zip", "--site", "north"]
    subprocess.run([*command, "--workspace", hospital.workspace], check=True, capture_output=True)
    assert hospital.holds(*(volume(name, 40) for name in names))


def test_parts_that_lost_by_themselves_are_judged_together(hospital):
    hospital.ingest(hospital.scan("thick", "a", slices=12, SliceThickness=10))
    thin = hospital.scan("thin", "a", slices=12, SliceThickness=2.5, SeriesInstanceUID="1.2.3")
    halves = [hospital.part(thin, range(start, start + 6)) for start in (0, 6)]
    assert [hospital.ingest(half).series[0].status for half in halves] == ["skipped"] * 2
    hospital.ingest(*halves)
    assert hospital.holds(volume("thin", 12))
