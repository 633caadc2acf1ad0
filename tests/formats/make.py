"""Write the fixture of today's format, from phantoms. Once that format is released, its fixture never changes.

python -m tests.formats.make
"""

import json
import os
import tarfile
import tempfile
from pathlib import Path

import hospital_cl
from hospital_cl.phantoms import NORTH, SOUTH, write_site
from hospital_cl.workflows.train import train_sites
from hospital_cl.workspace.folder import open_workspace
from hospital_cl.workspace.schema import FORMAT

PATIENTS = {"train": 3, "val": 2, "test": 2}
SETTINGS = 'backbone = "test_efficientnet"\nsteps = 150\nbatch_size = 8\nbuffer_size = 8\ndevice = "cpu"\n'


def write_scans(folder, site):
    write_site(folder, site, PATIENTS, slices=2, size=32)
    return folder


def answers(workspace):
    """What a later release must still say."""
    here = {"workspace": workspace}
    return {
        "sites": [[site.name, site.patients, site.slices, site.labels] for site in hospital_cl.status(**here).sites],
        "buffer": [[study.patient, study.slices] for study in hospital_cl.buffer(**here).patients],
        "audit": hospital_cl.audit(**here).head,
        "pseudonym": hospital_cl.lookup("south-0-0003", **here).studies[0].patient,
    }


def main(top):
    os.environ["HOSPITAL_CL_ACTOR"] = "fixture"
    here = {"workspace": top / "workspace"}
    hospital_cl.init(store_size=32, **here)
    (top / "workspace/hospital-cl.toml").write_text(SETTINGS)
    for site in (NORTH, SOUTH):
        scans = write_scans(top / site.name, site)
        hospital_cl.ingest(scans, site=site.name, labels=scans / "labels.csv", **here)
    with open_workspace(top / "workspace") as opened:
        train_sites(opened, ["north"], pretrained=False)
    hospital_cl.promote(hospital_cl.update(site="south", **here).version, force=True, reason="fixture", **here)
    hospital_cl.erase(site="north", patient="north-0-0000", yes=True, **here)
    hospital_cl.retire(site="north", yes=True, **here)
    recipient = hospital_cl.bundle_key(**here).recipient
    bundle = hospital_cl.bundle_create(out=top / "model.bundle", with_buffer=True, recipient=recipient, **here)
    expected = answers(top / "workspace")
    expected["audit"] = hospital_cl.backup(out=top / "backup.tar", **here).audit_head
    probabilities = {case.patient: case.probabilities for case in hospital_cl.evaluate(**here).patients}
    (top / "expected.json").write_text(
        json.dumps({"answers": expected, "sha256": bundle.sha256, "probabilities": probabilities})
    )
    with tarfile.open(Path(__file__).with_name(f"{FORMAT}.tar.xz"), "x:xz") as tar:
        for name in ("workspace", "backup.tar", "model.bundle", "expected.json"):
            tar.add(top / name, name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
