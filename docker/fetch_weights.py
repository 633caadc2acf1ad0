"""Bake the default backbone and the paper's into the image, each with its model card and licence."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

os.environ["HF_HUB_DISABLE_XET"] = "1"  # Plain HTTPS gets through a proxy.

from huggingface_hub import hf_hub_download

BACKBONES = {
    "resnet50.a1_in1k": ("773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb", "LICENSE"),
    "swin_tiny_patch4_window7_224.ms_in1k": (
        "fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1",
        "licences/swin-transformer.txt",
    ),
}

for name, (checksum, licence) in BACKBONES.items():
    weights, card = (Path(hf_hub_download(f"timm/{name}", file)) for file in ("model.safetensors", "README.md"))
    if hashlib.sha256(weights.read_bytes()).hexdigest() != checksum:
        sys.exit(f"The weights of {name} are not the pinned ones.")
    notices = Path(os.environ["HF_HUB_CACHE"]).with_name("licences") / name
    notices.mkdir(parents=True)
    shutil.copyfile(card, notices / "README.md")
    shutil.copyfile(licence, notices / "LICENSE")
