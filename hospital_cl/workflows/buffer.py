"""Show a version's buffer."""

from hospital_cl.core.documents.versions import BufferDocument, BufferedStudy
from hospital_cl.workflows.steps.buffer_summary import summarise_buffer
from hospital_cl.workflows.steps.classes import class_reader
from hospital_cl.workspace.folder import Location, Workspace, open_workspace
from hospital_cl.workspace.studies import study_facts
from hospital_cl.workspace.versions import Version, buffer_by_study, load_version


def buffer(version: int | None = None, *, workspace: Location = None) -> BufferDocument:
    """The buffer of a version, by default the current one, under today's labels."""
    with open_workspace(workspace) as opened, opened.transaction(writes=False):
        chosen = load_version(opened, version)
        studies = buffered_studies(opened, chosen)
    summary = summarise_buffer(studies, chosen.buffer_capacity)
    return BufferDocument(version=chosen.number, patients=studies, **dict(summary))


def buffered_studies(workspace: Workspace, version: Version) -> list[BufferedStudy]:
    class_of = class_reader(workspace.settings)
    slices = buffer_by_study(workspace, version.number)
    return [
        BufferedStudy(
            patient=study.pseudonym,
            study=study.study,
            site=study.site,
            label=label,
            slices=slices[study.study],
            missing_slices=study.missing_slices,
        )
        for study in study_facts(workspace)
        if study.study in slices and (label := class_of(study.label)) and label in version.classes
    ]
