"""Files that ingest has dealt with, by keyed digests of their paths, sizes and times."""

import json
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from hospital_cl.workspace.folder import Workspace

DIGEST_BYTES = 16


class SeenGroup(NamedTuple):
    """Files that must be read together, as they share studies."""

    files: list[bytes]
    studies: list[str]
    ignored: int
    outcomes: list[dict[str, Any]]  # What another ingest would say. A source is an index into `files`.


def seen_groups(workspace: Workspace, files: Container[bytes]) -> list[SeenGroup]:
    """Those whose first file is among these."""
    groups = []
    for first in workspace.column("SELECT first FROM seen_files"):
        if first in files:
            for joined, about in workspace.db.execute("SELECT files, about FROM seen_files WHERE first = ?", (first,)):
                digests = [joined[at : at + DIGEST_BYTES] for at in range(0, len(joined), DIGEST_BYTES)]
                groups.append(SeenGroup(digests, *json.loads(about)))
    return groups


def remember_files(workspace: Workspace, groups: Iterable[SeenGroup], instead_of: Iterable[SeenGroup]) -> None:
    workspace.db.executemany("DELETE FROM seen_files WHERE first = ?", ((group.files[0],) for group in instead_of))
    rows = ((group.files[0], b"".join(group.files), json.dumps(group[1:])) for group in groups)
    workspace.db.executemany("INSERT OR REPLACE INTO seen_files VALUES (?, ?, ?)", rows)


def forget_files(workspace: Workspace) -> None:
    workspace.db.execute("DELETE FROM seen_files")
