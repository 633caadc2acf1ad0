import subprocess
import sys

import pytest

from hospital_cl.core.errors import HospitalError
from hospital_cl.core.text import class_name
from hospital_cl.labels import Assignment, Columns, read_label_file, reader
from tests.labels.conftest import labels, reasons


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("patient_id,label\nP1,covid\nP2,normal", (2, 3)),
        ("\ufeffPatient ID;Label\r\nP1;COVID \r\n p2 ;Normal\r\n", (2, 3)),
        ("MRN\tDiagnosis\rP1\tcovid\rP2\tnormal\r", (2, 3)),
        ('Labels, March; "final"\n\nnote;CLASS;PatientID\n;;\na, b;covid;P1\n\n;normal;P2\n', (5, 7)),
        ("sep=;\npatient;label\nP1;covid\nP2;normal\n", (2, 3)),
        ('patient,label,note\nP1, "covid","two\nlines, here"\nP2,normal\n', (2, 3)),
        ('patient,label\n="P1",covid,,\npatient,label\nP2\u200b,normal\n', (2, 4)),
    ],
)
def test_files_as_people_save_them(match, text, rows):
    matching = match(text, "P1", "P2")
    assert matching.assignments == [Assignment(1, "covid", None, rows[0]), Assignment(2, "normal", None, rows[1])]
    assert matching.problems == []


@pytest.mark.parametrize(
    ("text", "name"),
    [(" COVID\u00a0 19 ", "covid 19"), ("\uff23OVID\u200b", "covid"), ("Le\u0301sion", "lésion"), ("GROß", "gross")],
)
def test_class_name(text, name):
    assert class_name(text) == name == class_name(name)


def test_flags_name_choose_and_ignore_columns(match):
    text = "Fall Nr,patient,Befund,label,date\nP1,Jane Doe,covid,x,yesterday\n"
    assert labels(match(text, "P1", patient="fall_nr", label="BEFUND", date="")) == {1: "covid"}


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("", {}, "is empty"),
        ("patient,label\n,\n", {}, "no rows below its header"),
        ("patient,label\nP1,lésion\n".encode("cp1252"), {}, "CSV UTF-8"),
        ("patient,label\nP1,a\n".encode("utf-16"), {}, "CSV UTF-8"),
        (b"PK\x03\x04 cut short", {}, "damaged"),
        ("P1,covid\n", {}, "No header"),
        ("id,label\n1,covid\n", {}, "--patient-column"),
        ("patient,outcome\nP1,covid\n", {}, "--label-column"),
        ("patient,mrn,label\nP1,P1,a\n", {}, "'patient' and 'mrn'.*--patient-column"),
        ("patient,label,Label\nP1,a,b\n", {"label": "label"}, "Rename one"),
        ("patient,label\nP1,a\n", {"split": "fold"}, "no column 'fold'. Check --split-column"),
        ("patient,label\nP1,a\n", {"label": "outcome"}, "no column 'outcome'. Check --label-column"),
        ("a,b\nP1,a\n", {"patient": "a", "label": "A"}, "both name"),
        ("mrn,accession\nP1,A1\n", {"label": "mrn"}, "cannot be the label"),
        ('patient,label\nP1,a\nP2,"b\nP3,c\n', {}, "Row 3 has a quotation mark"),
        ("patient,label,note\nP1,a,x\npatient,note,label\nP2,x,a\n", {}, "Row 3 starts a table"),
        ("patient,label\nP1,a\npatient;label\nP2;a\n", {}, "different delimiters"),
    ],
)
def test_refusals_name_the_cause_and_no_patient(match, content, columns, message):
    with pytest.raises(HospitalError, match=message) as refusal:
        match(content, "P1", **columns)
    assert "P1" not in str(refusal.value)
    assert len(str(refusal.value).splitlines()) <= 2


@pytest.mark.parametrize(("name", "message"), [("absent.csv", "No such file"), (".", "Is a directory")])
def test_unreadable_paths(tmp_path, name, message):
    with pytest.raises(HospitalError, match=message):
        read_label_file(tmp_path / name, Columns())


@pytest.mark.parametrize(("limit", "value", "message"), [("MAX_FILE_MB", 0, "larger than"), ("MAX_ROWS", 1, "1 rows")])
def test_limits(match, monkeypatch, limit, value, message):
    monkeypatch.setattr(reader, limit, value)
    with pytest.raises(HospitalError, match=message):
        match("patient,label\nP1,a\nP2,a\n")


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("P001,covid, severe,train,x", "more cells"),
        ("P001;covid", "fewer cells"),
        ("P001,train", "fewer cells"),
        ('P001,"covid\nP3,normal",,', "several lines"),
        ('P001,covid,,"a\nP3,normal,,5"', "may hide other rows"),
        (",covid,,", "no patient ID"),
        ("P001,#N/A,,", "spreadsheet error"),
        ("P001,#WERT!,,", "spreadsheet error"),
        ("#REF!,covid,,", "spreadsheet error"),
        ("P001,=B1,,", "formula"),
        ("P001,NA,,", "not a class"),
        ("P001,2024-01-02,,", "is a date"),
        ("P001,\x1b[31mcovid,,", "readable characters"),
        ("P001,p001,,", "repeats the row's ID"),
        ("P001,covid,holdout,", "not a split"),
    ],
)
def test_a_faulty_row_is_listed_and_the_others_apply(match, row, reason):
    matching = match(f"patient,label,split,note\n{row}\nP2,normal,,\n", "P001", "P2")
    assert labels(matching) == {2: "normal"}
    assert list(reasons(matching)) == [2]
    assert reason in reasons(matching)[2]


def test_openpyxl_is_imported_only_for_workbooks():
    code = "import sys, hospital_cl.labels; sys.exit('openpyxl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
