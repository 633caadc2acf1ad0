"""What models said of slices: the predictions of versions, and probes with their drift."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hospital_cl.core.cohort import Cohort, DriftScores, Floats, Outputs
from hospital_cl.core.files import write_file
from hospital_cl.workspace.folder import Workspace
from hospital_cl.workspace.versions import Version, read_checked, sha256

FLOAT = np.dtype("<f4")


@dataclass(frozen=True)
class Probe:
    id: int
    file: Path
    weights_sha256: str
    scores: DriftScores

    def weights(self) -> bytes:
        return read_checked(self.file, self.weights_sha256)


def add_predictions(workspace: Workspace, version: int, cohort: Cohort, outputs: Outputs) -> None:
    rows = (
        (int(slice_id), version, _blob(probabilities), float(unfamiliarity))
        for slice_id, probabilities, unfamiliarity in zip(cohort.ids, *outputs, strict=True)
    )
    workspace.db.executemany("INSERT OR IGNORE INTO predictions VALUES (?, ?, ?, ?)", rows)


def stored_predictions(workspace: Workspace, version: Version, cohort: Cohort) -> Outputs:
    """With NaN for slices that the version has not been run on."""
    sql = "SELECT slice, probabilities, unfamiliarity FROM predictions WHERE version = ?"
    rows = ((slice_id, blob + _blob(last)) for slice_id, blob, last in workspace.db.execute(sql, (version.number,)))
    table = _in_cohort_order(cohort, rows, len(version.classes) + 1)
    return Outputs(table[:, :-1], table[:, -1])


def add_probe(
    workspace: Workspace, parent: int, site: str, fingerprint: str, weights: bytes, cohort: Cohort, scores: DriftScores
) -> Probe:
    """Keep a probe, in place of those that no update of the current version would use."""
    with workspace.transaction():
        run = workspace.record_run("drift", site=site, version=parent)
        workspace.db.execute("DELETE FROM probes WHERE site = ? OR parent != ?", (site, parent))
        probe = workspace.insert(
            "probes", parent=parent, site=site, fingerprint=fingerprint, weights_sha256=sha256(weights), run=run
        )
        rows = (
            (int(slice_id), probe, float(drift), _blob(before), _blob(after))
            for slice_id, drift, before, after in zip(cohort.ids, *scores, strict=True)
        )
        workspace.db.executemany("INSERT INTO probe_scores VALUES (?, ?, ?, ?, ?)", rows)
        write_file(probe_file(workspace, probe), weights)
    kept = {probe_file(workspace, probe) for probe in workspace.column("SELECT id FROM probes")}
    for file in set(probe_file(workspace, probe).parent.iterdir()) - kept:
        file.unlink()
    return Probe(probe, probe_file(workspace, probe), sha256(weights), scores)


def set_flagged(workspace: Workspace, probe: int, slices: Iterable[int]) -> None:
    workspace.db.execute("DELETE FROM flagged_slices WHERE probe = ?", (probe,))
    workspace.db.executemany("INSERT INTO flagged_slices VALUES (?, ?)", ((slice_id, probe) for slice_id in slices))


def find_probe(workspace: Workspace, parent: Version, fingerprint: str, cohort: Cohort) -> Probe | None:
    found = workspace.db.execute(
        "SELECT id, weights_sha256 FROM probes WHERE fingerprint = ?", (fingerprint,)
    ).fetchall()
    for probe, weights_sha256 in found:
        if (
            not probe_file(workspace, probe).exists()
            or sha256(probe_file(workspace, probe).read_bytes()) != weights_sha256
        ):
            continue
        rows = workspace.db.execute(
            "SELECT slice, drift, parent_probabilities, probe_probabilities FROM probe_scores WHERE probe = ?", (probe,)
        )
        joined = ((slice_id, _blob(drift) + before + after) for slice_id, drift, before, after in rows)
        table = _in_cohort_order(cohort, joined, 1 + 2 * len(parent.classes))
        before, after = np.hsplit(table[:, 1:], 2)
        return Probe(probe, probe_file(workspace, probe), weights_sha256, DriftScores(table[:, 0], before, after))
    return None


def _blob(values: NDArray[Any] | float) -> bytes:
    return np.asarray(values, FLOAT).tobytes()


def _in_cohort_order(cohort: Cohort, rows: Iterable[tuple[int, bytes]], width: int) -> Floats:
    found = np.fromiter(rows, [("id", "i8"), ("values", f"V{width * FLOAT.itemsize}")])
    _, in_cohort, in_found = np.intersect1d(cohort.ids, found["id"], assume_unique=True, return_indices=True)
    table = np.full((len(cohort), width), np.nan, np.float32)
    table[in_cohort] = found["values"][in_found].view(FLOAT).reshape(-1, width)
    return table


def probe_file(workspace: Workspace, probe: int) -> Path:
    return workspace.path / "probes" / f"{probe}.safetensors"
