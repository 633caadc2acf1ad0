"""Time receive and pull on loopback, up to stored slices, beside DCMTK followed by the SimpleITK ingest; and send."""

import json
import os
import shutil
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import safetensors.torch
import timm
from scans import write_scans
from timing import OURS, PEERS, PYTHON_OF_PEERS, row, run

import hospital_cl
from hospital_cl.phantoms import NORTH, SOUTH, write_site
from tests.pacs.conftest import is_open, program, receiving, running_orthanc, storescu, wait_for

SLICES = 130
os.environ["TCP_NODELAY"] = "1"  # As DCMTK's docs advise. Orthanc reads it too.


def over_the_network(scratch: Path) -> None:
    for series in (1, 8):
        (folder := scratch / str(series)).mkdir()
        with running_orthanc(folder) as orthanc:
            compare(folder, orthanc, series)
    with running_orthanc(scratch) as orthanc:
        send(scratch, orthanc)


def send(scratch: Path, orthanc) -> None:
    """It has no peer. The network is tiny, and is made to forget by a long probe."""
    hospital_cl.init(workspace=(workspace := scratch / "workspace"), store_size=48)
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), scratch / "weights")
    settings = 'backbone = "test_resnet"\nweights = "../weights"\nlearning_rate = 0.003\nsteps = 200\n'
    (workspace / "hospital-cl.toml").write_text(orthanc.peers() + settings)
    for site in (NORTH, SOUTH):
        write_site(folder := scratch / site.name, site, {"train": 80, "val": 10, "test": 10}, size=48)
        hospital_cl.ingest(folder, site=site.name, labels=folder / "labels.csv", workspace=workspace)
    orthanc.upload(scratch / "north")
    hospital_cl.train(site="north", workspace=workspace)
    hospital_cl.drift(site="south", workspace=workspace)
    for peer, way in (("dimse", "C-STORE"), ("web", "DICOMweb")):
        times = []
        for _ in range(3):
            seconds, printed = run(
                [*OURS, "send", "--site", "south", "--peer", peer, "--json", "--workspace", workspace]
            )
            assert {case["status"] for case in json.loads(printed)["cases"]} == {"sent"}
            times.append(seconds)
            for selection in (sent := orthanc.find("Series", Modality="KO")):
                orthanc.call("DELETE", f"/series/{selection['ID']}")
        row(f"`send` by {way}, {len(sent)} cases", {"": times})


def compare(scratch: Path, orthanc, series: int) -> None:
    dicom, workspace, arrived, out = (scratch / name for name in ("dicom", "workspace", "arrived", "out"))
    write_scans(dicom, series, SLICES)
    orthanc.upload(dicom)
    files, port = sorted(dicom.rglob("*.dcm")), orthanc.our_port

    def receive() -> None:
        with receiving(workspace, port, "--allow", "CT01=a") as receiver:
            storescu(port, *files)
        assert receiver.document["stored_slices"] == SLICES * series

    def pull(peer: str) -> None:
        flags = ["--site", "a", "--peer", peer, "--since", "2024-03-01", "--until", "2024-03-01", "--json"]
        document = json.loads(run([*OURS, "pull", *flags, "--workspace", workspace])[1])
        assert sum(one["slices"] for one in document["series"] if one["status"] == "stored") == SLICES * series

    def dcmtk(bring) -> None:
        with subprocess.Popen([program("storescp"), "-od", arrived, "-su", "study", str(port)]) as listener:
            wait_for(lambda: is_open(port))
            bring()
            listener.kill()
        run([PYTHON_OF_PEERS, PEERS / "readers.py", "simpleitk", arrived, out])
        assert len(list(out.iterdir())) == series

    move = [program("movescu"), "-S", "-aet", "HOSPITAL_CL", "-aem", "HOSPITAL_CL", "-k", "QueryRetrieveLevel=STUDY"]
    studies = "\\".join(study["MainDicomTags"]["StudyInstanceUID"] for study in orthanc.find("Study"))
    work = {
        "receive": receive,
        "storescp": lambda: dcmtk(lambda: storescu(port, *files)),
        "C-MOVE": lambda: pull("dimse"),
        "DICOMweb": lambda: pull("web"),
        "movescu": lambda: dcmtk(lambda: run([*move, "-k", f"StudyInstanceUID={studies}", "127.0.0.1", orthanc.dicom])),
    }
    times = defaultdict(list)
    for name, task in [*work.items()] * 3:
        for folder in (workspace, arrived, out):
            shutil.rmtree(folder, ignore_errors=True)
        arrived.mkdir()
        hospital_cl.init(workspace=workspace)
        (workspace / "hospital-cl.toml").write_text(orthanc.peers())
        os.sync()
        started = time.perf_counter()
        task()
        times[name].append(time.perf_counter() - started)
    row(f"`receive`, {series} series", {"": times["receive"], "storescp and SimpleITK": times["storescp"]})
    for way in ("C-MOVE", "DICOMweb"):
        row(f"`pull` by {way}, {series} series", {"": times[way], "movescu and SimpleITK": times["movescu"]})
