import pytest

from tests.ingest.conftest import cut_short, files, volume


def test_a_dry_run_decides_as_the_real_one_and_changes_no_byte(hospital):
    hospital.ingest(hospital.part(hospital.scan("late"), [0, 1, 2]))
    hospital.scan("a")
    hospital.scan("copy", hu=volume("a"))
    hospital.scan("worse", "a", SeriesInstanceUID="1.2.9", SliceThickness=10)
    hospital.scan("mr", Modality="MR")
    cut_short(files(hospital.scan("damaged"))[2])
    labels = hospital.csv("a,ill", "nobody,well")
    before = hospital.content()
    dry = hospital.ingest(labels=labels, dry_run=True)
    assert (hospital.content(), dry.run) == (before, None)
    real = hospital.ingest(labels=labels)
    varying = {"run": True, "dry_run": True, "series": {"__all__": {"source"}}}
    assert dry.model_dump(exclude=varying) == real.model_dump(exclude=varying)
    assert {outcome.status for outcome in dry.series} == {"stored", "duplicate", "skipped", "failed"}


def test_a_dry_run_shows_every_series(hospital):
    for number in range(25):
        hospital.scan(f"ct{number}", slices=1)
        hospital.scan(f"mr{number}", slices=1, Modality="MR")
    result = hospital.run("ingest", hospital.export, "--site", "north", "--dry-run")
    assert (result.exit_code, result.stdout.count("0000.dcm")) == (0, 50)
    assert "Would store 25 series" in result.stdout
    assert "nothing has changed" in result.stdout


def test_a_mistyped_keyword_does_not_store(hospital):
    with pytest.raises(TypeError, match="dryrun"):
        hospital.ingest(hospital.scan("a"), dryrun=True)
    assert hospital.studies() == []
