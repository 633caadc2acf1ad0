"""Labels that changed, with the versions that learned the old ones."""

from hospital_cl.core.documents.data import HospitalIds, LabelChange, StudyReference
from hospital_cl.workflows.steps.classes import class_reader
from hospital_cl.workspace.folder import Workspace
from hospital_cl.workspace.studies import StudyFacts
from hospital_cl.workspace.versions import learned_labels, version_numbers


def study_reference(study: StudyFacts, ids: dict[int, HospitalIds]) -> StudyReference:
    return StudyReference(
        patient=study.pseudonym, study=study.study, missing_slices=study.missing_slices, identity=ids.get(study.study)
    )


def label_changes(
    workspace: Workspace, new: dict[int, str | None], facts: dict[int, StudyFacts], ids: dict[int, HospitalIds]
) -> list[LabelChange]:
    learned = {version: learned_labels(workspace, version) for version in version_numbers(workspace)}
    class_of = class_reader(workspace.settings)
    changes = []
    for study, after in new.items():
        # Not those that learned `before`: that may be a correction itself, or have been mapped to another class.
        misled = [version for version, labels in learned.items() if labels.get(study) not in (None, class_of(after))]
        if (before := facts[study].label) is not None or misled:
            reference = dict(study_reference(facts[study], ids))
            changes.append(LabelChange(**reference, before=before, after=after, learned_by=misled))
    return changes
