import numpy as np
import pytest
import zarr

import volmorph
from tests.cases import assert_every_way


@pytest.mark.parametrize("axis", [1, 2, -1])
def test_cylinder(backend, axis):
    like = np.empty((2, 7, 8, 9), "u2")
    index = list(np.indices(like.shape))
    along = index.pop(axis)
    squares = sum((i - i.max() / 2) ** 2 for i in index[1:])
    expected = (squares <= 2.5**2) & (along >= 1) & (along <= along.max() - 2)
    assert_every_way(
        backend, volmorph.cylinder_mask, like, (1, 4, 5, 9), expected, radius=2.5, axis=axis, margins=(1, 2)
    )


@pytest.mark.parametrize(("centre", "radius", "reached"), [((2, 5.5), None, 2.5), ((-40, 3), 43, 43)])
def test_a_centre(backend, centre, radius, reached):
    like = np.empty((2, 8, 9), "u2")
    _, y, x = np.indices(like.shape)
    expected = (y - centre[0]) ** 2 + (x - centre[1]) ** 2 <= reached**2
    assert 0 < expected.mean() < 1
    assert_every_way(backend, volmorph.cylinder_mask, like, (1, 5, 4), expected, radius=radius, centre=centre)


@pytest.mark.parametrize(
    ("centre", "fault"), [((-3, 2), "give a radius"), ((1, 2, 3), "3 values"), ((np.nan, 2), "finite")]
)
def test_a_bad_centre(centre, fault):
    with pytest.raises(ValueError, match=fault):
        volmorph.cylinder_mask(np.empty((2, 8, 9)), centre=centre)


def test_a_huge_cylinder_is_lazy(no_compute):
    like = zarr.create_array(zarr.storage.MemoryStore(), shape=(10**5,) * 3, chunks=(100,) * 3, dtype="u2")
    with no_compute():
        mask = volmorph.cylinder_mask(like)
    assert (mask.shape, mask.chunks) == (like.shape, like.chunks)
    assert np.asarray(mask[7, 50_000, :2]).all()
    assert not np.asarray(mask[7, :9, :9]).any()


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 4), {}, "three axes"),
        ((4,) * 4, {"axis": 0}, "last three"),
        ((4,) * 3, {"radius": -1}, "radius=-1"),
    ],
)
def test_errors_name_the_cause(shape, options, message):
    with pytest.raises(ValueError, match=message):
        volmorph.cylinder_mask(np.empty(shape), **options)


@pytest.mark.parametrize(("name", "number"), [("z", 0), ("y", 1), ("x", 2)])
def test_the_axis_of_rotation_may_be_named(name, number):
    x = np.random.default_rng(0).random((9, 10, 11), np.float32)
    volume = volmorph.asvolume(x, spacing=2, units="um")
    for operator in (volmorph.cylinder_mask, volmorph.flatten_radial):
        expected = operator(x, axis=number, centre=(4, 5))
        assert not np.array_equal(expected, operator(x, axis=number - 1, centre=(4, 5)))
        assert np.array_equal(operator(x, axis=name, centre=(4, 5)), expected)
        assert np.array_equal(operator(volume, axis=name, centre=("8um", "10um")), expected)
        with pytest.raises(ValueError, match="axis='t' names no axis of this volume, which has z, y, x"):
            operator(volume, axis="t")
