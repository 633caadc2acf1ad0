import pytest

from hospital_cl.core.scans import StudyIdentity
from hospital_cl.labels import Columns, match_labels, read_label_file


def site(*studies):
    """Studies numbered from 1, each a patient ID or a dict with any of id, issuer, accession, date and uid."""
    patients = {}
    for number, study in enumerate(studies, 1):
        fields = {"id": study} if isinstance(study, str) else study
        values = [fields.get(name, "") for name in ("id", "issuer", "accession", "date", "uid")]
        patient = patients.setdefault((values[0] or number, values[1]), len(patients) + 1)
        yield StudyIdentity(number, patient, *values)


def labels(matching):
    return {assignment.study: assignment.label for assignment in matching.assignments}


def reasons(matching):
    return {problem.row: problem.reason for problem in matching.problems}


@pytest.fixture
def match(tmp_path):
    """Match text, bytes or a workbook to the studies of `site`."""

    def run(content, *studies, all_studies=False, **columns):
        path = tmp_path / "labels"
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            content.save(path)
        return match_labels(read_label_file(path, Columns(**columns)), list(site(*studies)), all_studies=all_studies)

    return run
