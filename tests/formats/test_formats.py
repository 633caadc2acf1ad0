"""Every release opens the workspaces, backups and bundles of every earlier format."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

import hospital_cl
from hospital_cl.phantoms import NORTH, SOUTH
from hospital_cl.workspace.folder import open_workspace
from hospital_cl.workspace.identities import bundle_key
from hospital_cl.workspace.schema import FORMAT
from tests.formats.make import answers, write_scans


@pytest.fixture(params=range(1, FORMAT + 1))
def expected(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as tar:
        tar.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "expected.json").read_text())


def tables(workspace):
    with open_workspace(workspace, identities=True) as opened:
        sql = "SELECT sql FROM main.sqlite_master UNION SELECT sql FROM identities.sqlite_master"
        return set(opened.column(sql))


def test_the_workspace_opens_whole_and_goes_on(expected, tmp_path):
    here = {"workspace": tmp_path / "workspace"}
    assert hospital_cl.verify(head=expected["answers"]["audit"], **here).damage == []
    assert answers(tmp_path / "workspace") == expected["answers"]
    hospital_cl.init(workspace=tmp_path / "new")
    assert tables(tmp_path / "workspace") == tables(tmp_path / "new")
    again = hospital_cl.ingest(write_scans(tmp_path / "north", NORTH), site="north", **here).series
    assert [(one.status, "erased" in one.reason) for one in again] == [("skipped", True)] + [("duplicate", False)] * 13
    east = write_scans(tmp_path / "east", replace(SOUTH, name="east"))
    hospital_cl.ingest(east, site="east", labels=east / "labels.csv", **here)
    assert {share.site for share in hospital_cl.update(site="east", steps=2, **here).replayed.shares} == {
        "north",
        "south",
    }


def test_the_backup_restores_and_the_bundle_gives_the_same_answers(expected, tmp_path):
    assert hospital_cl.restore(tmp_path / "backup.tar", workspace=tmp_path / "restored").damage == []
    with open_workspace(tmp_path / "restored", identities=True) as opened:
        (tmp_path / "key").write_text(bundle_key(opened))
    other = {"workspace": tmp_path / "other"}
    hospital_cl.init(store_size=32, **other)
    hospital_cl.bundle_import(tmp_path / "model.bundle", sha256=expected["sha256"], identity=tmp_path / "key", **other)
    found = {case.patient: case.probabilities for case in hospital_cl.evaluate(**other).patients}
    assert found == {patient: pytest.approx(own, abs=1e-3) for patient, own in expected["probabilities"].items()}
