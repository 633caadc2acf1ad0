import io
import zipfile
from datetime import datetime

import openpyxl
import pytest

from hospital_cl.core.errors import HospitalError
from hospital_cl.labels import Assignment, workbook
from tests.labels.conftest import labels, reasons

HEADER = ["patient_id", "label"]


def book(*rows):
    result = openpyxl.Workbook()
    for row in rows:
        result.active.append(row)
    return result


def rewritten(source, replacements):
    """The workbook with parts of its XML replaced, to get what openpyxl does not write."""
    saved, result = io.BytesIO(), io.BytesIO()
    source.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            content = old.read(name).decode().replace(" />", "/>").replace("<v></v>", "<v/>")
            for before, after in replacements.items() if name.endswith("sheet1.xml") else ():
                assert before in content
                content = content.replace(before, after)
            new.writestr(name, content)
    return result.getvalue()


def test_numbers_dates_and_a_title(match):
    source = book(["Cohort"], [], [None, *HEADER, "date"], [None, 123456789012, 1.0, datetime(2024, 2, 1, 9), "note"])
    studies = [{"id": "123456789012", "date": date} for date in ("20240102", "20240201")]
    assert match(source, *studies).assignments == [Assignment(2, "1", None, 4)]


@pytest.mark.parametrize(
    ("number_format", "stored"),
    [("General", "0042"), ("00000", "00042"), ("000000", "042"), ('"P"0000', "P0042"), (r"000\-000", "000-042")],
)
def test_formatted_numbers(match, number_format, stored):
    source = book(HEADER, [42, "covid"])
    source.active["A2"].number_format = number_format
    assert labels(match(source, stored, "43")) == {1: "covid"}


def test_a_number_cell_never_chooses_between_paddings(match):
    source = book(HEADER, [7, "a"], [8, "b"], ["009", "c"])
    source.active["A3"].number_format = "000"
    matching = match(source, "7", "007", "8", "008", "009")
    assert labels(matching) == {5: "c"}
    assert list(reasons(matching)) == [2, 3]


def test_digits_past_the_fifteenth_are_not_trusted(match):
    matching = match(book(HEADER, [1234567890123450, "a"]), "1234567890123450", "1234567890123458")
    assert labels(matching) == {}
    assert "rounded" in reasons(matching)[2]


def test_formulas_give_their_saved_results(match):
    source = book(HEADER, ["P1", "=X1"], ["P2", "=X2"], ["P3", "=X3"], ["P4", "#N/A"])
    results = {"><f>X1</f><v/>": ' t="str"><f>X1</f><v>covid</v>', "><f>X2</f>": ' t="str"><f>X2</f>'}
    matching = match(rewritten(source, results), "P1", "P2", "P3", "P4")
    assert labels(matching) == {1: "covid"}
    assert list(reasons(matching)) == [4, 5]
    assert "no saved result" in reasons(matching)[4]


def test_a_wrong_declared_size_cuts_nothing_off(match):
    content = rewritten(book(HEADER, ["P1", "a"], ["P2", "b"]), {"A1:B3": "A1:B2"})
    assert labels(match(content, "P1", "P2")) == {1: "a", 2: "b"}


def test_a_merged_cell_holds_for_all_its_rows(match):
    source = book([*HEADER, "split"], ["P1", "a", "test"], ["P2", "b"], ["P3", "b"])
    source.active.merge_cells("C2:C3")
    assert [assignment.split for assignment in match(source, "P1", "P2", "P3").assignments] == ["test", "test", None]


def test_exactly_one_visible_sheet_holds_labels(match):
    source = book(["Read me"])
    for title in ("old", "new"):
        sheet = source.create_sheet(title)
        sheet.append(HEADER)
        sheet.append(["P1", title])
    with pytest.raises(HospitalError, match="'old' and 'new' both hold labels"):
        match(source, "P1")
    source["old"].sheet_state = "hidden"
    assert labels(match(source, "P1")) == {1: "new"}


@pytest.mark.parametrize(("limit", "message"), [("MAX_UNPACKED_MB", "unpacks to"), ("MAX_CELLS", "0 cells")])
def test_limits(match, monkeypatch, limit, message):
    monkeypatch.setattr(workbook, limit, 0)
    with pytest.raises(HospitalError, match=message):
        match(book(HEADER, ["P1", "a"]))


def test_broken_xml(match):
    with pytest.raises(HospitalError, match="damaged"):
        match(rewritten(book(HEADER, ["P1", "a"]), {"</sheetData>": ""}))
