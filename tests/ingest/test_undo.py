import pytest

from hospital_cl import HospitalError
from hospital_cl.workspace.folder import open_workspace
from tests.ingest.conftest import statuses, volume


def test_a_mistyped_site_can_be_put_right(hospital):
    hospital.ingest(hospital.scan("a"))
    scan, labels = hospital.scan("PLANTED-77"), hospital.csv("PLANTED-77,ill")
    assert "ingest --undo 2" in hospital.run("ingest", scan, "--site", "sud", "--labels", labels).stdout
    status, undone = hospital.json("ingest", "--undo", 2)
    assert (status, undone["removed_slices"], undone["removed_patients"]) == (0, 6, 1)
    assert hospital.stored_bytes() == volume("a").nbytes
    assert not any(b"PLANTED-77" in content for content in hospital.content().values())
    again = hospital.ingest(scan, site="south", labels=labels)
    assert (statuses(again), again.attention) == ([("stored", 6)], [])
    assert hospital.holds(volume("a"), volume("PLANTED-77"))
    assert [(study.site, study.label) for study in hospital.studies()] == [("north", None), ("south", "ill")]


def test_a_scan_ingested_again_has_new_slice_ids_and_no_label(hospital):
    run = hospital.ingest(hospital.scan("a"), labels=hospital.csv("a,ill")).run
    hospital.undo(run)
    hospital.ingest()
    (study,) = hospital.studies()
    assert (study.label, study.split) == (None, None)
    assert hospital.slices(study)["id"].tolist() == [7, 8, 9, 10, 11, 12]


def test_undoing_late_slices_marks_the_gap_again(hospital):
    scan = hospital.scan("a", slices=8)
    rows = [0, 1, 2, 3, 4, 7]
    hospital.ingest(hospital.part(scan, rows), labels=hospital.csv("a,ill"))
    assert hospital.undo(hospital.ingest(scan).run).removed_patients == 0
    assert hospital.holds(volume("a", 8)[rows])
    assert [(study.label, study.slice_count, study.missing_slices) for study in hospital.studies()] == [("ill", 6, 2)]


def test_undoing_a_better_reconstruction_returns_to_the_one_before(hospital):
    hospital.ingest(hospital.scan("a"))
    run = hospital.ingest(hospital.scan("thin", "a", SeriesInstanceUID="1.2.9", SliceThickness=2.5)).run
    assert hospital.holds(volume("thin"))
    hospital.undo(run)
    assert hospital.holds(volume("a"))


def test_undo_takes_back_what_its_labels_file_did_to_other_studies(hospital):
    for name in "abc":
        hospital.scan(name)
    hospital.ingest(labels=hospital.csv("a,ill", "c,ill"))
    run = hospital.ingest(hospital.scan("d"), labels=hospital.csv("a,well", "b,well", "c,well", "d,well")).run
    hospital.label("c,other")
    assert hospital.undo(run).restored_labels == 2
    assert hospital.by_id("label") == {"a": "ill", "b": None, "c": "other"}


def test_what_a_version_has_learned_or_is_judged_on_stays(trained):
    labels = trained.by_id("label")
    status, undone = trained.json("ingest", "--undo", 1)
    assert (status, undone["removed_slices"], undone["kept_slices"], undone["restored_labels"]) == (3, 3, 30, 0)
    del labels["waiting"]
    assert trained.by_id("label") == labels
    assert trained.holds(*(volume(name, 3) for name in labels))
    with pytest.raises(HospitalError, match="a version has learned"):
        trained.undo(1)


def test_a_corrected_label_stays_once_a_version_has_learned_it(trained):
    from hospital_cl.workflows.train import train_sites

    trained.settings('backbone = "test_resnet"\nepochs = 1\nbatch_size = 8\ndevice = "cpu"\nmin_class_patients = 2')
    run = trained.ingest(trained.scan("unlabelled"), labels=trained.csv("ill-train1,well")).run
    with open_workspace(trained.workspace) as opened:
        train_sites(opened, ["north"], pretrained=False)
    assert (trained.undo(run).restored_labels, trained.by_id("label")["ill-train1"]) == (0, "well")


def test_late_slices_of_a_learned_series_can_be_undone(trained):
    before = trained.stored_bytes()
    undone = trained.undo(trained.ingest(trained.scan("ill-train1", slices=6)).run)
    assert (undone.removed_slices, undone.kept_slices, trained.stored_bytes()) == (3, 0, before)
    assert trained.by_id("slice_count")["ill-train1"] == 3


@pytest.mark.parametrize(
    ("run", "message"), [(1, "undone already"), (2, "not an ingest"), (99, "not an ingest"), (10**20, "not an ingest")]
)
def test_runs_that_cannot_be_undone_are_refused(hospital, run, message):
    hospital.undo(hospital.ingest(hospital.scan("a")).run)
    result = hospital.run("ingest", "--undo", run)
    assert result.exit_code == 1
    assert message in result.stderr


def test_undo_is_refused_during_training(hospital):
    hospital.ingest(hospital.scan("a"))
    with open_workspace(hospital.workspace) as opened, opened.training_lock("train"):
        assert "busy" in hospital.run("ingest", "--undo", 1).stderr
    assert hospital.holds(volume("a"))
