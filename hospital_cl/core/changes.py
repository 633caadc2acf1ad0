"""What an update changed for the held-out patients, and whether the drift report saw it coming."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hospital_cl.core import risk
from hospital_cl.core.cohort import Cohort, DriftScores, Floats
from hospital_cl.core.documents.drift import DriftDocument
from hospital_cl.core.documents.results import CaseResult, Foresight, SeriesRule, SiteChange
from hospital_cl.core.documents.versions import ChangedCase
from hospital_cl.core.foresight import foresight
from hospital_cl.core.metrics import case_results, error_kind
from hospital_cl.core.paired import before_and_after, tallies


class Answers(NamedTuple):
    """A version's and its parent's probabilities for the same slices."""

    cohort: Cohort
    classes: Sequence[str]
    rules: tuple[SeriesRule, SeriesRule]
    before: Floats
    after: Floats

    def of(self, part: Cohort) -> Answers:
        before, after = (self.cohort.rows_of(part, rows) for rows in (self.before, self.after))
        return Answers(part, self.classes, self.rules, before, after)

    def cases(self) -> tuple[list[CaseResult], list[CaseResult]]:
        before = case_results(self.cohort, self.before, self.classes, self.rules[0])
        return before, case_results(self.cohort, self.after, self.classes, self.rules[1])


def site_changes(test: Answers) -> list[SiteChange]:
    """For each site the mean over its classes, then each class."""
    found, changes = tallies(*test.cases()), []
    for site in dict.fromkeys(site for site, _ in found):
        own = {label: tally for (at, label), tally in sorted(found.items()) if at == site}
        for label, by_class in [(None, list(own.values())), *((label, [tally]) for label, tally in own.items())]:
            before, after, change = before_and_after(by_class)
            patients = round(sum(tally.patients for tally in by_class))
            changes.append(
                SiteChange(site=site, label=label, patients=patients, before=before, after=after, change=change)
            )
    return changes


def changed_cases(answers: Answers, report: DriftDocument, *, replayed: bool) -> list[ChangedCase]:
    foretold = {case.study: case for case in report.patients}
    changed = []
    for old, new in zip(*answers.cases(), strict=True):
        if old.predicted != new.predicted:
            earlier = foretold.get(new.study)
            wrong = new.predicted != new.label
            changed.append(
                ChangedCase(
                    **dict(new),
                    split=answers.cohort.studies[new.study].split,
                    predicted_before=old.predicted,
                    error=error_kind(new.label, new.predicted, report.negative_class) if wrong else None,
                    risk=(earlier.risk if replayed else earlier.risk_without_replay) if earlier else None,
                    flagged=earlier.flagged if earlier else None,
                )
            )
    return changed


def update_foresight(answers: Answers, assessed: Cohort, scores: DriftScores, *, replayed: bool) -> list[Foresight]:
    """Per patient and per slice, over the held-out cases that the drift report assessed and that were right."""
    response = risk.DEFAULT_UPDATE if replayed else risk.NO_REPLAY
    own, classes = answers.of(answers.cohort.where(lambda study: study.id in assessed.studies)), answers.classes
    slices, studies = risk.margins_within(own.cohort, assessed, scores, classes, answers.rules[0])
    targets, patients = own.cohort.targets(classes), own.cohort.patient_numbers()
    was, now = (np.array([case.predicted == case.label for case in cases], bool) for cases in own.cases())
    slice_was, slice_now = (probabilities.argmax(axis=1) == targets for probabilities in (own.before, own.after))
    study_patients = patients[[rows[0] for _, rows in own.cohort.by_study()]]
    return [
        foresight("patient", studies.risk(response)[was], ~now[was], study_patients[was]),
        foresight("slice", slices.risk(response)[slice_was], ~slice_now[slice_was], patients[slice_was]),
    ]
