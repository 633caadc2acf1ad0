import numpy as np
import pytest

from hospital_cl.core.resize import slice_resizer


def area_average(image, size):
    """Blow each pixel up until the cells' edges fall on pixel edges."""
    rows, columns = image.shape
    by_row = image.astype(float).repeat(size, 0).reshape(size, rows, columns).mean(1)
    return by_row.repeat(size, 1).reshape(size, size, columns).mean(2)


@pytest.mark.parametrize("shape", [(64, 64), (73, 51), (512, 300), (20, 45), (1, 1), (96, 72), (32, 128)])
def test_is_the_rounded_area_average(shape):
    image = np.random.default_rng(0).integers(-1024, 3072, shape, np.int16)
    assert np.abs(slice_resizer(32)(image) - area_average(image, 32)).max() <= 0.501


def test_the_usual_matrix_is_exact_so_that_runtimes_round_alike():
    image = np.random.default_rng(0).integers(-1024, 32767, (512, 512), np.int16)
    sums = image.astype(np.int64).repeat(7, 0).repeat(7, 1).reshape(224, 16, 224, 16).sum((1, 3))
    assert np.array_equal(slice_resizer(224)(image), np.rint(sums / 256))


def test_leaves_a_stored_slice_as_it_is():
    image = np.random.default_rng(0).integers(-1024, 32767, (224, 224), np.int16, endpoint=True)
    assert np.array_equal(slice_resizer(224)(image), image)
