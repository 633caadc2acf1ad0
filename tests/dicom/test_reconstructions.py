from dataclasses import replace

import pytest

from hospital_cl.core.scans import Technique
from hospital_cl.dicom import rank_reconstructions
from tests.dicom.reading import found
from tests.dicom.writer import volume, write_series

PLAIN = Technique("", "", "B30f", 120, 2.5, 512, 512, 0.7, 0.7, 0, "", lossy=False, derived=False)


def candidate(length=300, step=5, **changes):
    return replace(PLAIN, **changes), list(range(0, length + 1, step))


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (candidate(thickness_mm=5), candidate(200, kernel="LUNG")),
        (candidate(250, kernel="lung", derived=True), candidate()),
        (candidate(kernel="LUNG"), candidate(kernel="I70f")),
        (candidate(kernel="I70f\\3", thickness_mm=1), candidate()),
        (candidate(lossy=True), candidate(derived=True)),
        (candidate(thickness_mm=5), candidate(lossy=True)),
        (candidate(thickness_mm=3), candidate(step=1, thickness_mm=1)),
        (candidate(thickness_mm=10), candidate(thickness_mm=None)),
        (candidate(step=2, kernel="B70f"), candidate()),
        (candidate(), candidate(kernel="B70f")),
        (candidate(), (PLAIN, [])),
    ],
)
def test_each_step_of_the_rule_outweighs_the_next_in_any_order(better, worse):
    settings = {"thickness_mm": 2.5, "kernels": ["LUNG", " i70f"]}
    assert rank_reconstructions([better, worse], **settings) == [0, 1]
    assert rank_reconstructions([worse, better], **settings) == [1, 0]


@pytest.mark.parametrize(
    ("thickness_mm", "kernels", "chosen"), [(2.5, [], "B30f"), (5, [], "B20f"), (5, ["Br64"], "Br64\\3")]
)
def test_settings_change_which_series_of_a_study_is_chosen(tmp_path, thickness_mm, kernels, chosen):
    for number, (kernel, thickness) in enumerate([("Br64\\3", 1), ("B30f", 2), ("B20f", 5)]):
        tags = {"SeriesInstanceUID": f"2.25.1{number}", "ConvolutionKernel": kernel, "SliceThickness": thickness}
        write_series(tmp_path / str(number), volume(10 // thickness), z=range(0, -10, -thickness), **tags)
    series = found(tmp_path)
    candidates = [(one.technique, [frame.position_mm for frame in one.frames]) for one in series]
    best = rank_reconstructions(candidates, thickness_mm=thickness_mm, kernels=kernels)[0]
    assert series[best].technique.kernel == chosen
    assert len({one.identity.study_key for one in series}) == 1
