"""Ingest and predict as a user would write them, a series at a time.

python readers.py simpleitk|monai DICOM OUT
python readers.py predict DICOM BACKBONE [--mixed]
"""

import os
import sys
from pathlib import Path

import numpy as np

SIZE = 224


def folders(root):
    return [folder for folder, _, files in sorted(os.walk(root)) if files]


def simpleitk(root):
    import SimpleITK

    for folder in folders(root):
        reader = SimpleITK.ImageSeriesReader()
        reader.SetFileNames(reader.GetGDCMSeriesFileNames(folder))
        image = reader.Execute()
        (width, height, depth), spacing = image.GetSize(), image.GetSpacing()
        resized = SimpleITK.Resample(
            image,
            (SIZE, SIZE, depth),
            outputOrigin=image.GetOrigin(),
            outputSpacing=(spacing[0] * width / SIZE, spacing[1] * height / SIZE, spacing[2]),
            outputDirection=image.GetDirection(),
            outputPixelType=SimpleITK.sitkInt16,
        )
        yield SimpleITK.GetArrayFromImage(resized)


def monai(root):
    import torch

    torch.jit.interface = lambda kind: kind  # PyTorch has dropped it. MONAI uses it in a network that it imports.
    from monai.transforms import Compose, LoadImage, Resize

    load = Compose([LoadImage(reader="PydicomReader", ensure_channel_first=True), Resize((SIZE, SIZE, -1))])
    return (load(folder)[0].numpy().astype(np.int16) for folder in folders(root))


def ingest(tool, dicom, out):
    Path(out).mkdir()
    for number, volume in enumerate({"simpleitk": simpleitk, "monai": monai}[tool](dicom)):
        np.save(Path(out, f"{number}.npy"), volume)
    for path in (*Path(out).iterdir(), out):
        os.fsync(descriptor := os.open(path, os.O_RDONLY))
        os.close(descriptor)


def predict(dicom, backbone, mixed):
    import timm
    import torch

    model = timm.create_model(backbone, pretrained=True, num_classes=2).to(memory_format=torch.channels_last).eval()
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        for volume in simpleitk(dicom):
            images = ((torch.from_numpy(volume).float() + 1350) / 1500).clamp(0, 1)[:, None].repeat(1, 3, 1, 1)
            print(torch.cat([model(batch) for batch in images.split(8)]).softmax(1).mean(0))


if __name__ == "__main__":
    predict(*sys.argv[2:4], "--mixed" in sys.argv) if sys.argv[1] == "predict" else ingest(*sys.argv[1:])
