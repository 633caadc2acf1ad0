import os

import pytest

os.environ.pop("HOSPITAL_CL_WORKSPACE", None)  # No test may touch a developer's own.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("There is no GPU.")


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Stands in for pretrained weights, so that no test downloads any."""
    import safetensors.torch
    import timm
    import torch

    file = tmp_path_factory.mktemp("weights") / "test_resnet.safetensors"
    torch.manual_seed(0)
    safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), file)
    return file
