import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from hospital_cl import HospitalError
from hospital_cl.core.settings import Settings
from hospital_cl.learning.backbones import describe, new_classifier, pretrained_file
from hospital_cl.learning.device import CPU, Device
from hospital_cl.learning.model import load_classifier
from hospital_cl.learning.recipe import TRAIN, make_recipe
from hospital_cl.learning.training import fit
from tests.cohorts import cohort_of


def architecture(backbone, size=64):
    return describe(Settings(backbone=backbone, image_size=size), ["x", "y", "z"], 96)


def saved(tmp_path, state):
    safetensors.torch.save_file(state, tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


@pytest.mark.parametrize(
    ("backbone", "widths"),
    [
        ("resnet50.a1_in1k", [1024, 2048]),
        ("swin_tiny_patch4_window7_224.ms_in1k", [384, 768]),
        ("test_vit", [64, 64]),
        ("test_convnext", [48, 64]),
        ("densenet121", [1024, 1024]),
        ("mobilenetv3_small_050", [24, 1024]),
    ],
)
def test_each_family_loads_its_weights_and_gives_two_layers(tmp_path, backbone, widths):
    published = timm.create_model(backbone).state_dict()
    model, _ = new_classifier(architecture(backbone), saved(tmp_path, published), seed=0)
    name = next(name for name, value in published.items() if value.ndim == 4)
    assert torch.equal(model.backbone.state_dict()[name], published[name])
    hu = torch.randint(-1000, 100, (2, 96, 96))
    logits, layers, _ = model.activations(model.image(hu))
    assert [tuple(values.shape) for values in (logits, *layers)] == [(2, 3), *((2, width) for width in widths)]
    assert torch.allclose(load_classifier(model.architecture, model.weights(), CPU)(hu)[0], model(hu)[0], atol=1e-5)


@pytest.mark.parametrize("fault", ["another backbone", "a layer missing", "not safetensors"])
def test_weights_that_do_not_fit_are_refused(tmp_path, fault):
    state = timm.create_model("test_vit" if fault == "another backbone" else "test_resnet").state_dict()
    if fault == "a layer missing":
        del state["layer2.0.conv1.weight"]
    file = saved(tmp_path, state)
    if fault == "not safetensors":
        file.write_bytes(b"PK\3\4 a pickle")
    with pytest.raises(HospitalError, match="does not hold the weights of test_resnet"):
        new_classifier(architecture("test_resnet"), file, seed=0)


def test_weights_that_cannot_be_had_are_an_error(monkeypatch):
    def unreachable(*arguments):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    with pytest.raises(HospitalError, match=r"could not be downloaded.\n.*--weights"):
        pretrained_file("resnet50.a1_in1k")


def test_a_mistyped_backbone_and_too_large_an_image_are_refused():
    with pytest.raises(HospitalError, match=r"such as resnet50\.a1_in1k"):
        architecture("resnet50.a1_in1")
    with pytest.raises(HospitalError, match="Use 96 or less"):
        architecture("test_resnet", 97)


def test_a_smaller_image_is_the_windowed_area_average():
    model, _ = new_classifier(architecture("test_resnet", 48), None, seed=0)
    hu = torch.randint(-1024, 600, (1, 96, 96))
    expected = ((torch.nn.functional.avg_pool2d(hu.float(), 2) + 1350) / 1500).clamp(0, 1)
    assert torch.allclose(model.image(hu)[0], expected, atol=1e-5)


def trained(device, **settings):
    pixels = np.repeat([-900, -500, -100], 4).astype(np.int16)[:, None, None].repeat(96, 1).repeat(96, 2)
    cohort = cohort_of([("a", label, 4) for label in "xyz"], pixels)
    model, _ = new_classifier(architecture("test_resnet"), None, seed=0)
    recipe = make_recipe(Settings(**{"batch_size": 12, "learning_rate": 0.003} | settings), 12, TRAIN, replays=False)
    fit(model.on(device), recipe, cohort, device, "Training")
    return model(torch.from_numpy(pixels).to(device.torch_device))[0].argmax(dim=1).tolist()


@pytest.mark.parametrize(
    ("where", "dtype"),
    [
        ("cpu", torch.float32),
        ("cpu", torch.bfloat16),
        *(pytest.param("cuda", dtype, marks=pytest.mark.gpu) for dtype in (torch.bfloat16, torch.float16)),
    ],
)
def test_training_learns_in_each_precision(where, dtype):
    assert trained(Device(torch.device(where), dtype, where)) == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.parametrize(
    ("backbone", "size", "dtype"),
    [
        ("test_resnet", 32, torch.float32),
        ("test_resnet", 64, torch.bfloat16),
        ("test_convnext", 64, torch.float32),
    ],
)
def test_a_cpu_trains_in_float32_where_a_kernel_reaches_past_its_map(backbone, size, dtype):
    cohort, seen = cohort_of([("a", label, 1) for label in "xyz"], np.zeros((3, 96, 96), np.int16)), set()
    model, _ = new_classifier(architecture(backbone, size), None, seed=0)
    model.backbone.get_classifier().register_forward_hook(lambda layer, inputs, output: seen.add(output.dtype))
    recipe = make_recipe(Settings(batch_size=2, steps=1), 3, TRAIN, replays=False)
    fit(model, recipe, cohort, Device(torch.device("cpu"), torch.bfloat16, "cpu"), "Training")
    assert seen == {dtype}


def test_training_that_diverges_is_an_error():
    with pytest.raises(HospitalError, match="diverged"):
        trained(CPU, learning_rate=1e20)
