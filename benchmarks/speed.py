"""Time the product beside what a user would pick instead, on the same inputs and cores.

    make bench [WORK="ingest network start steps predict update gpu --sites SPLIT"]

`update` needs SPLIT, a folder with SITE/dicom and SITE/labels.csv for two sites, and `gpu` a GPU. Without names, all
run that can. The peers take dcm2niix, DCMTK and Orthanc from Debian, and pretrained weights from the cache or the hub.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from scans import write_scans
from timing import OURS, PEERS, PYTHON_OF_PEERS, in_each_precision, race, row, run

import hospital_cl
from hospital_cl.core.machine import driver_cuda_version

INGESTS = [
    ("uncompressed", 1, 512),
    ("uncompressed", 40, 512),
    ("uncompressed", 10, 509),  # The slowest kind for the resize: it shares no factor with 224.
    ("JPEG Lossless", 20, 512),
    ("JPEG-LS", 10, 512),
    ("JPEG 2000", 4, 512),
]
EMPTY_TYPER = "import typer; app = typer.Typer(rich_markup_mode=None); app.command()(lambda: None); app()"
WITH_AN_OPTION = "import typer\ndef run(workspace: str = ''): pass\ntyper.run(run)"


def took_in(slices: int):
    def check(printed: str) -> None:
        series = json.loads(printed)["series"]
        assert sum(one["slices"] for one in series if one.get("status", "stored") == "stored") == slices

    return check


def ingest(scratch: Path, options) -> None:
    dicom, workspace, out = scratch / "dicom", scratch / "workspace", scratch / "out"
    ours = [*OURS, "ingest", dicom, "--site", "a", "--json", "--workspace", workspace]
    tools = {"SimpleITK": "simpleitk", "MONAI": "monai"}
    peers = {name: [PYTHON_OF_PEERS, PEERS / "readers.py", tool, dicom, out] for name, tool in tools.items()}
    script = 'mkdir "$2" && dcm2niix -z n -f %j -o "$2" "$1" && sync "$2"/* "$2"'  # It does not resize.
    dcm2niix = {"dcm2niix": ["sh", "-c", script, "sh", dicom, out]}

    def start_afresh() -> None:
        for folder in (workspace, out):
            shutil.rmtree(folder, ignore_errors=True)
        hospital_cl.init(workspace=workspace)
        os.sync()

    for encoding, series, size in INGESTS:
        write_scans(dicom, series, size=size, encoding=encoding)
        common = encoding in ("uncompressed", "JPEG Lossless")  # Debian's dcm2niix does not read all the others.
        times = race({"": ours} | peers | (dcm2niix if common else {}), start_afresh, took_in(130 * series))
        row(f"`ingest`, {series} series of {size} pixels, {encoding}", times)
        if common and series > 1 and size == 512:
            run(ours)
            row("The same again", {"": [run(ours)[0] for _ in range(5)], "the first time": times[""]})
        shutil.rmtree(dicom)


def start(scratch: Path, options) -> None:
    write_scans(scratch / "dicom", 100, slices=5, size=32)
    hospital_cl.init(workspace=scratch / "workspace", store_size=32)
    hospital_cl.ingest(scratch / "dicom", site="a", workspace=scratch / "workspace")
    empty = {"an empty Typer program": [sys.executable, "-c", EMPTY_TYPER, "--help"]}
    row("`--help`", race({"": [*OURS, "--help"]} | empty, repeats=11))
    where = ["--workspace", scratch / "workspace"]
    empty["one that takes an option"] = [sys.executable, "-c", WITH_AN_OPTION, *where]
    row("`status`, 100 patients", race({"": [*OURS, "status", *where]} | empty, repeats=11))


def predict(scratch: Path, options) -> None:
    """The models are put together as export does it, without its checks: their heads are not trained."""
    from steps import BACKBONES, stored

    from hospital_cl.core.documents.results import SeriesRule
    from hospital_cl.core.documents.serving import ModelMetadata
    from hospital_cl.core.settings import Settings
    from hospital_cl.learning.backbones import describe, new_classifier, pretrained_file
    from hospital_cl.learning.tracing import to_onnx
    from hospital_cl.serving.assembling import model_file
    from hospital_cl.serving.quantising import quantise

    write_scans(scratch / "dicom", 1)
    facts = {"version": 1, "weights_sha256": "", "classes": ["x", "y"], "series_rule": SeriesRule(name="majority-vote")}
    facts |= {
        "unfamiliar_above": 1e9,
        "body_part": "chest",
        "store_size": 224,
        "input_type": "int16",
        "pretrained": True,
    }
    for name, backbone in BACKBONES.items():
        network, nodes = to_onnx(
            new_classifier(describe(Settings(backbone=backbone), ["x", "y"], 224), pretrained_file(backbone), 0)[0]
        )
        (scratch / "full.onnx").write_bytes(model_file(network, ModelMetadata(**facts, int8=False)))
        ours, peer = (
            [*OURS, "predict", scratch / "dicom", "--json", "--device", "cpu", "--model"],
            [PYTHON_OF_PEERS, PEERS / "readers.py", "predict", scratch / "dicom", backbone],
        )
        peers = in_each_precision("SimpleITK and PyTorch", peer)
        times = race({"": [*ours, scratch / "full.onnx"]} | peers, check=took_in(130))
        row(f"`predict`, 130 slices, {name}", times)
        if name == "ResNet-50":
            small = quantise(network, nodes, stored(scratch, 1)[1].take(np.arange(8)))
            (scratch / "int8.onnx").write_bytes(model_file(small, ModelMetadata(**facts, int8=True)))
            row("The same in int8", times | {"": [run([*ours, scratch / "int8.onnx"])[0] for _ in range(3)]})


def update(scratch: Path, options) -> None:
    from updates import on_real_sites

    on_real_sites(scratch, options.sites, options.backbone, options.size)


def network(scratch: Path, options) -> None:
    from network import over_the_network

    over_the_network(scratch)


def steps(scratch: Path, options) -> None:
    from steps import on_the_cpu

    on_the_cpu(scratch)


def gpu(scratch: Path, options) -> None:
    from steps import on_a_gpu

    on_a_gpu(scratch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", nargs="*")
    parser.add_argument("--sites", type=Path)
    parser.add_argument("--backbone", default="resnet18.a1_in1k", help="for update")
    parser.add_argument("--size", type=int, default=64, help="the image size for update")
    options = parser.parse_args()
    possible = [
        ingest,
        *[network] * bool(shutil.which("Orthanc") and shutil.which("movescu", path="/usr/bin")),
        start,
        steps,
        predict,
        *[update] * bool(options.sites),
        *[gpu] * bool(driver_cuda_version()),
    ]
    if missing := set(options.work) - {work.__name__ for work in possible}:
        parser.error(f"cannot run here: {', '.join(missing)}")
    print("| Work | hospital-cl | Beside it, and how many times as long that takes |\n|---|---|---|")
    for work in possible:
        if work.__name__ in options.work or not options.work:
            with tempfile.TemporaryDirectory() as folder:
                work(Path(folder), options)


if __name__ == "__main__":
    main()
