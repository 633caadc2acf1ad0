"""Who did what and when."""

import json

from hospital_cl.core.documents.care import Ancestry, AuditDocument, AuditEntry
from hospital_cl.workspace import audit as log
from hospital_cl.workspace.folder import Location, open_workspace
from hospital_cl.workspace.versions import lineage, version_entries


def audit(*, workspace: Location = None) -> AuditDocument:
    """The whole log, whose chain is checked, and where each version comes from."""
    with open_workspace(workspace) as opened, opened.transaction(writes=False):
        entries = {
            e.id: AuditEntry.model_validate(e._asdict() | {"details": _details(e.details)})
            for e in log.entries(opened.db)
        }
        versions = [
            Ancestry(
                version=number,
                entry=run,
                lineage=lineage(opened, number),
                sites=entries[run].details.get("sites", []) if run in entries else [],
                weights_sha256=checksum,
            )
            for number, run, checksum in version_entries(opened)
        ]
        breaks = list(log.breaks(opened.db))
        return AuditDocument(head=log.head(opened.db), entries=[*entries.values()], versions=versions, attention=breaks)


def _details(text: str) -> dict[str, object]:
    try:
        return dict(json.loads(text))
    except TypeError, ValueError:  # An edited entry is still shown.
        return {"unreadable": text}
