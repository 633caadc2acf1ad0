"""The problems that the nightly job has raised already. It needs the identities."""

from collections.abc import Collection

from hospital_cl.workspace.folder import Workspace
from hospital_cl.workspace.identities import keyed_digest


def raised_before(workspace: Workspace, topic: str, problems: Collection[str]) -> set[str]:
    """Within a transaction. These take the place of the topic's, so that a problem that comes back is new again."""
    tonight = {keyed_digest(workspace, "alarm", problem): problem for problem in problems}
    before = set(workspace.column("SELECT digest FROM alarms WHERE topic = ?", topic))
    db = workspace.db
    db.executemany("DELETE FROM alarms WHERE topic = ? AND digest = ?", ((topic, d) for d in before - tonight.keys()))
    db.executemany("INSERT INTO alarms VALUES (?, ?)", ((topic, digest) for digest in tonight.keys() - before))
    return {problem for digest, problem in tonight.items() if digest in before}
