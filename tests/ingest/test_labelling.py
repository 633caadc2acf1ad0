import openpyxl
import pytest

DATED = "patient_id,study_date,label"


@pytest.fixture
def stored(hospital):
    for name in "abc":
        hospital.scan(name, slices=1, StudyDate="20240305", AccessionNumber=f"ACC-{ord(name)}")
    hospital.ingest()
    return hospital


def changes(document):
    return [(change.before, change.after, change.learned_by) for change in document.changed]


def test_unlabelled_studies_wait_and_are_listed(stored):
    document = stored.label("a,COVID", "b,covid ", "c,")
    assert (document.added, document.attention) == (2, [])
    assert [study.patient for study in document.unlabelled] == [stored.by_id("pseudonym")["c"]]
    assert stored.by_id("label") == {"a": "covid", "b": "covid", "c": None}
    assert stored.label("c,well").unlabelled == []


def test_labels_are_corrected_and_withdrawn_by_appending(stored):
    stored.label("a,ill", "b,ill", "c,ill")
    document = stored.label("a,well", "b,withdrawn", "c,ill")
    assert (changes(document), document.added, document.unchanged) == ([("ill", "well", []), ("ill", None, [])], 0, 1)
    assert stored.by_id("label") == {"a": "well", "b": None, "c": "ill"}
    assert stored.query("SELECT value FROM labels ORDER BY id") == [("ill",)] * 3 + [("well",), (None,)]


def test_a_correction_names_the_versions_that_learned_the_old_label(trained):
    result = trained.run("label", trained.csv("ill-train1,well", "ill-test1,well"), "--site", "north")
    pseudonyms = trained.by_id("pseudonym")
    rows = {line.split()[0]: line.split()[2:] for line in result.stdout.splitlines() if line.startswith("P-")}
    assert rows[pseudonyms["ill-train1"]] == ["ill", "well", "1"]
    assert rows[pseudonyms["ill-test1"]] == ["ill", "well", "-"]


def test_a_version_is_named_for_as_long_as_what_it_learned_is_wrong(trained):
    steps = [changes(trained.label(f"ill-train1,{label}")) for label in ("wel", "withdrawn", "well", "ill")]
    assert steps == [[("ill", "wel", [1])], [("wel", None, [1])], [(None, "well", [1])], [("well", "ill", [])]]


def test_conflicts_and_rows_that_match_nothing_are_listed(stored):
    status, document = stored.json("label", stored.csv("a,ill", "a,well", "z,ill", "b,well"), "--site", "north")
    assert (status, [problem["row"] for problem in document["problems"]]) == (3, [2, 3, 4])
    assert stored.by_id("label") == {"a": None, "b": "well", "c": None}


def test_a_file_of_empty_label_cells_says_so(stored):
    result = stored.run("label", stored.csv("a,", "b, "), "--site", "north")
    assert result.exit_code == 3
    assert "Every label cell of the labels file is empty" in result.stderr


def test_a_row_applied_on_a_rounded_id_is_listed(hospital):
    scan = hospital.scan("123456789012")
    result = hospital.run("ingest", scan, "--site", "north", "--labels", hospital.csv("1.23E+11,ill"))
    assert (result.exit_code, hospital.by_id("label")) == (3, {"123456789012": "ill"})
    assert "'1.23E+11' was rounded" in result.stdout
    assert [note.row for note in hospital.label("1.23E+11,ill").notes] == [2]


@pytest.mark.parametrize("command", ["label", "ingest"])
def test_an_empty_column_flag_switches_its_role_off(stored, command):
    file = stored.csv("a,2024-04-01,ill", header="patient_id,date,label")
    arguments = [command, *([file] if command == "label" else [stored.export, "--labels", file]), "--site", "north"]
    assert (stored.run(*arguments).exit_code, stored.by_id("label")["a"]) == (3, None)
    assert (stored.run(*arguments, "--date-column", "").exit_code, stored.by_id("label")["a"]) == (0, "ill")


def test_flags_name_the_columns_of_a_workbook(stored):
    book = openpyxl.Workbook()
    for row in (["Befunde 2024"], [], ["Auftrag", "Befund", "Gruppe"], ["ACC-98", "Ill", "Test"]):
        book.active.append(row)
    book.save(file := stored.root / "labels.xlsx")
    flags = "--accession-column", "auftrag", "--label-column", "Befund", "--split-column", "Gruppe"
    assert stored.run("label", file, "--site", "north", *flags).exit_code == 0
    assert stored.by_id("label || split") == {"a": None, "b": "illtest", "c": None}


def test_a_row_keyed_by_study_uid_labels_that_study(hospital):
    hospital.scan("march", "a", StudyInstanceUID="1.2.3")
    hospital.scan("june", "a", StudyInstanceUID="1.2.30")
    hospital.ingest(labels=hospital.csv("1.2.30,ill", header="Study Instance UID,label"))
    labels = dict(hospital.query("SELECT study_uid, label FROM study_facts JOIN study_ids USING (study)"))
    assert labels == {"1.2.3": None, "1.2.30": "ill"}


@pytest.mark.parametrize("all_studies", [False, True])
def test_a_later_study_never_inherits_a_label(hospital, all_studies):
    def labels():
        return [study.label for study in hospital.studies()]

    march = hospital.scan("march", "a", study="1", StudyDate="20240305")
    hospital.ingest(march, labels=hospital.csv("a,ill"), all_studies=all_studies)
    hospital.ingest(hospital.scan("june", "a", study="2", StudyDate="20240611"))
    assert labels() == ["ill", None]
    assert "fits several studies" in hospital.label("a,ill").problems[0].reason
    assert labels() == ["ill", None]
    hospital.label("a,2024-06-11,well", header=DATED)
    assert labels() == ["ill", "well"]
    hospital.label("a,other", all_studies=True)
    assert labels() == ["other", "other"]


def test_labels_stay_at_their_site(stored):
    stored.ingest(stored.scan("other", "a"), site="south", labels=stored.csv("a,ill"))
    assert (stored.by_id("label")["a"], stored.by_id("label", "south")["a"]) == (None, "ill")


def test_a_bad_labels_file_is_refused_before_anything_is_stored(hospital):
    before, labels = hospital.content(), hospital.csv("a,ill", header="who,what")
    result = hospital.run("ingest", hospital.scan("a"), "--site", "north", "--labels", labels)
    assert (result.exit_code, hospital.content()) == (1, before)
