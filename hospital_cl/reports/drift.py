"""The drift report: one page, and the same rows as CSV and JSON."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hospital_cl.core import risk
from hospital_cl.core.documents.data import MARK_COLUMNS, HospitalIds
from hospital_cl.core.documents.drift import DriftDocument, PatientRisk
from hospital_cl.core.documents.versions import VersionManifest
from hospital_cl.reports.pages import as_data, render
from hospital_cl.reports.scans import Scans, courses, pictures_within
from hospital_cl.reports.spreadsheet import FORMULA_STARTS, to_csv

HTML_FILE, CSV_FILE, JSON_FILE = "drift.html", "drift.csv", "drift.json"
FIRST_CASES = 10
PAGE_BYTES = 18_000_000  # For the cases and their pictures, which leaves the whole page under 20 MB.
ROUNDED = "risk", "risk_without_replay", "drift", "probability", "probability_without_replay"


class Exposure(NamedTuple):
    """Of some cases that are right today."""

    cases: int
    patients: int
    flagged: Counter[str]  # By the kind of error.
    flagged_patients: int
    lost_in_trial: Counter[str]
    expected: float  # To be wrong after the default update.


def drift_files(document: DriftDocument, manifest: VersionManifest, scans: Scans) -> dict[str, bytes]:
    return {
        JSON_FILE: document.model_dump_json(indent=2).encode(),
        CSV_FILE: _table(document),
        HTML_FILE: _page(document, manifest, scans),
    }


def _table(document: DriftDocument) -> bytes:
    fields = [name for name in PatientRisk.model_fields if name not in ("slices_at_risk", "clearest_slice", "identity")]
    identifying = [*HospitalIds.model_fields, "images_at_risk", "frames_at_risk"] if document.identified else []

    def row(case: PatientRisk) -> list[object]:
        cells = [*(getattr(case, name) for name in fields), _spaced([shown.number for shown in case.slices_at_risk])]
        cells.append(case.clearest_slice.number)
        if case.identity:
            images = [shown.image for shown in case.slices_at_risk if shown.image]
            cells += dict(case.identity).values()
            cells += [_spaced([i.image_number for i in images]), _spaced([i.frame_number for i in images])]
        return cells

    return to_csv([*fields, "slices_at_risk", "clearest_slice", *identifying], map(row, document.patients))


def _spaced(numbers: Sequence[int | None]) -> str:
    return " ".join(str(number) for number in numbers if number is not None)


def exposure(cases: Sequence[PatientRisk]) -> Exposure:
    return Exposure(
        cases=len(cases),
        patients=len({case.patient for case in cases}),
        flagged=Counter(case.error for case in cases if case.flagged),
        flagged_patients=len({case.patient for case in cases if case.flagged}),
        lost_in_trial=Counter(case.error for case in cases if case.predicted_without_replay != case.label),
        expected=sum(case.risk for case in cases),
    )


def _page(document: DriftDocument, manifest: VersionManifest, scans: Scans) -> bytes:
    right = [case for case in document.patients if case.group != "wrong"]
    # The rows are in order of group and risk already.
    by_urgency = sorted(document.patients, key=lambda case: not case.flagged)
    first = [case for case in by_urgency if case.group != "wrong"][:FIRST_CASES]
    along = courses(scans, document.classes)
    rows = as_data([_row(case) | along[case.study] for case in document.patients])
    pictures = pictures_within(PAGE_BYTES - len(rows), _wanted_slices(first, by_urgency), scans)

    def by(key: Callable[[PatientRisk], str]) -> dict[str, Exposure]:
        return {name: exposure([case for case in right if key(case) == name]) for name in sorted(set(map(key, right)))}

    return render(
        "drift.html",
        script="drift.js",
        report=document,
        manifest=manifest,
        first=first,
        overall=exposure(right),
        unseen=exposure([case for case in right if case.group == "unseen"]),
        breakdowns={"Site": by(lambda c: c.site), "Label": by(lambda c: c.label), "Scanner": by(lambda c: c.scanner)},
        thresholds=(risk.FLAGGED_RISK, risk.FLAGGED_RISK_WITHOUT_REPLAY),
        pictures=pictures,
        rows=rows,
        constants={
            "classes": document.classes,
            "markColumns": MARK_COLUMNS,
            "formulaStarts": FORMULA_STARTS,
        },
    )


def _row(case: PatientRisk) -> dict[str, object]:
    row = case.model_dump(exclude_none=True)
    for values in (row, *row["slices_at_risk"], row["clearest_slice"]):
        values.update({name: round(values[name], 4) for name in ROUNDED if name in values})
    return row


def _wanted_slices(first: list[PatientRisk], by_urgency: list[PatientRisk]) -> list[int]:
    """Most wanted first: all of the first cases', one of every flagged case, then the rest."""
    flagged, others = ([case for case in by_urgency if case.flagged is wanted] for wanted in (True, False))
    one, more = slice(1), slice(1, None)
    rounds = [(first, slice(None)), (flagged, one), (flagged, more), (others, one), (others, more)]
    return list(dict.fromkeys(s.slice for cases, part in rounds for case in cases for s in case.shown_slices[part]))
