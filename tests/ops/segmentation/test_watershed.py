import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage
from skimage import segmentation

import volmorph
from tests.cases import DTYPES, assert_same, choose, generators, random_axes, random_chunks, stored, volume_of
from tests.ops.segmentation.watershed_oracles import by_definition, by_itk, split
from volmorph.graph.passes.rounds.faces import rounds, state
from volmorph.graph.planning.block_shape import plan_whole
from volmorph.kernels.watershed import basins, repairs
from volmorph.kernels.watershed.cpu import ranks


def in_blocks(chunks, function, x, *args, order=None, **options):
    """The result when each chunk is a block. With `order`, a generator, the blocks take turns at random."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rounds, "plan_for", lambda node, *_, **__: plan_whole(node, chunks))
        patch.setattr(repairs, "_MOST_OF_BLOCK", 1)
        if order is not None:
            patch.setattr(state, "sorted", lambda blocks, key: shuffled(order, blocks), raising=False)
        return np.asarray(function(volume_of(x, chunks), *args, **options))


def shuffled(rng, items):
    items = list(items)
    return [items[k] for k in rng.permutation(len(items))]


def random_case(rng):
    """Few levels make plateaus and ties, and a dense wall makes a maze."""
    ndim = choose(rng, [1, 2, 2, 3, 3, 3, 4])
    shape = tuple(rng.integers(1, {1: 60, 2: 19, 3: 10, 4: 5}[ndim], ndim).tolist())
    levels = rng.integers(0, choose(rng, [1, 2, 3, 6, 100]), shape)
    if rng.random() < 0.3:
        levels = ndimage.distance_transform_cdt(rng.random(shape) < 0.9) * choose(rng, [1, -1])
    image = (levels - 2).astype(choose(rng, ["i1", "u2", "f4", "f8"]))
    markers = rng.integers(-3, 9, shape) * (rng.random(shape) < choose(rng, [0.01, 0.05, 0.6]))
    axes = random_axes(rng, ndim)
    options = {"connectivity": int(rng.integers(1, len(axes or shape) + 1)), "axes": axes}
    if rng.random() < 0.6:
        options["mask"] = rng.random(shape) < choose(rng, [0.6, 0.9])
    return image, markers.astype(np.int32), options


@given(rng=generators)
def test_equals_the_definition_whole_and_in_blocks(backend, rng):
    image, markers, options = random_case(rng)
    expected = by_definition(image, markers, **options)
    assert_same(backend.call(volmorph.watershed, image, markers, **options), expected)
    chunks = random_chunks(rng, image.shape, 9)
    found = in_blocks(chunks, volmorph.watershed, image, markers, order=rng, **options)
    assert_same(found, expected)


@pytest.mark.wide
@given(rng=generators)
def test_many_blocks_equal_the_whole(rng):
    shape = tuple(rng.integers(12, 30, 3).tolist())
    smooth = ndimage.gaussian_filter(rng.standard_normal(shape), 2)
    image = choose(rng, [smooth, np.round(smooth * 20), 0 * smooth]).astype(np.float32)
    markers = (rng.integers(1, 9, shape) * (rng.random(shape) < choose(rng, [0.0005, 0.01]))).astype(np.int32)
    options = {"connectivity": choose(rng, [1, 3]), "mask": rng.random(shape) < choose(rng, [0.5, 1])}
    expected = by_itk(image, markers, **options)
    assert_same(volmorph.watershed(image, markers, **options), expected)
    chunks = random_chunks(rng, shape, 27)
    assert_same(in_blocks(chunks, volmorph.watershed, image, markers, **options), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_keeps_its_order_to_its_limits(backend, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        values = [-np.inf, -2, -tiny, -0.0, 0.0, tiny, 1, np.finfo(dtype).max, np.inf]
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = [low, low + 1, 0, high // 2, high // 2 + 1, high - 1, high]
    image = rng.choice(np.array(values, dtype), (9, 14))
    markers = np.arange(image.size, dtype=np.int32).reshape(image.shape) * (rng.random(image.shape) < 0.1)
    expected = by_definition(np.unique(image, return_inverse=True)[1], markers)
    assert_same(backend.call(volmorph.watershed, image, markers), expected)
    assert_same(in_blocks((5, 7), volmorph.watershed, image, markers), expected)


@pytest.mark.parametrize("dtype", ["u2", "i2", "f2"])
def test_a_queue_for_every_value_of_two_bytes_gives_the_same(monkeypatch, dtype):
    rng = np.random.default_rng(0)
    image = rng.integers(-30000, 30000, (30, 40)).astype(dtype)
    markers = ndimage.label(rng.random(image.shape) < 0.02)[0]
    monkeypatch.setattr(ranks, "_LEAST_FOR_ALL", 0)
    assert_same(volmorph.watershed(image, markers), by_itk(image.astype(float), markers))


@pytest.mark.parametrize("dtype", ["u1", "i2", "u8", "i8"])
def test_ids_are_kept(backend, dtype):
    limits, markers = np.iinfo(dtype), np.zeros(6, dtype)
    markers[0], markers[-1] = limits.max, limits.min or limits.max - 1
    image, expected = np.array([0, 1, 5, 5, 1, 0], "u2"), markers[[0, 0, 0, -1, -1, -1]]
    assert_same(backend.call(volmorph.watershed, image, markers), expected)
    assert_same(in_blocks((2,), volmorph.watershed, image, markers), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_that_are_all_distinct_give_scikit_images_result(dtype):
    rng = np.random.default_rng(0)
    image = rng.permutation(20**3).reshape(20, 20, 20).astype(dtype) - 999.5
    markers = ndimage.label(rng.random(image.shape) < 0.002)[0]
    assert_same(volmorph.watershed(image, markers), segmentation.watershed(image, markers))
    assert_same(volmorph.watershed(image), segmentation.watershed(image))


def test_a_maze_through_every_block_is_halved(backend):
    mask = np.zeros((13, 40), bool)
    mask[::2] = mask[1::4, -1] = mask[3::4, 0] = True
    markers = np.zeros(mask.shape, np.int32)
    markers[0, 0], markers[-1, -1] = 1, 2
    expected = by_definition(np.zeros(mask.shape), markers, mask=mask)
    assert np.bincount(expected[mask]).tolist() == [0, 143, 143]
    flat = np.zeros(mask.shape, np.uint16)
    assert_same(backend.call(volmorph.watershed, flat, markers, mask=mask), expected)
    assert_same(in_blocks((7, 14), volmorph.watershed, flat, markers, mask=mask), expected)


def test_without_markers_every_piece_of_the_mask_is_flooded():
    found = volmorph.watershed([0, 1, 2, 3, 3, 9, 4, 4], mask=[0, 1, 1, 0, 1, 0, 1, 1])
    assert found.tolist() == [0, 1, 1, 0, 2, 0, 3, 3]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1)])
def test_shapes_without_neighbours(backend, shape):
    markers = np.full(shape, 7, np.int32)
    assert_same(backend.call(volmorph.watershed, np.zeros(shape, "f4"), markers), markers)
    assert_same(
        np.asarray(volmorph.watershed(volmorph.Volume(volume_of(markers, shape)._node), markers)), markers
    )


def test_nan_is_an_error_that_says_where_unless_it_is_masked(backend):
    image, markers = np.zeros((6, 8), "f4"), np.eye(6, 8, dtype=np.int32)
    image[4, 7] = np.nan
    for seeds in (markers, None):
        with pytest.raises(ValueError, match=r"NaN at \(4, 7\)"):
            backend.call(volmorph.watershed, image, seeds)
        with pytest.raises(ValueError, match=r"NaN at \(4, 7\)"):
            in_blocks((3, 4), volmorph.watershed, image, seeds)
    mask = ~np.isnan(image)
    assert_same(backend.call(volmorph.watershed, image, markers, mask=mask), mask.astype(np.int32))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"markers": np.ones((2, 3), bool)}, "number its objects with `label` first"),
        ({"markers": np.ones((2, 3))}, "markers has dtype float64"),
        ({"markers": 5}, r"markers has shape \(\)"),
        ({"mask": np.ones((3, 2))}, r"mask has shape \(3, 2\)"),
        ({"connectivity": 8}, "connectivity=8 is more than the 2 axes"),
        ({"connectivity": 0}, "connectivity"),
        ({"image": np.ones((2,) * 7)}, "at most 6 axes"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        volmorph.watershed(**{"image": np.ones((2, 3))} | options)


def test_a_path_too_long_for_its_key_is_refused(monkeypatch):
    monkeypatch.setattr(basins, "MOST_STEPS", 25)
    with pytest.raises(ValueError, match="limit of 25 steps"):
        in_blocks((10,), volmorph.watershed, np.zeros(40, "u1"), np.eye(1, 40, dtype=np.int32)[0])


def touching_balls():
    """Two balls with a neck of about 3.6, a thin sheet, and a voxel that touches it at a corner."""
    z, y, x = np.ogrid[:17, :20, :30]
    mask = sum((z - 8) ** 2 + (y - 8) ** 2 + (x - centre) ** 2 <= 42 for centre in (8, 19)) > 0
    mask[2:10, 17, 3:9] = mask[10, 18, 9] = True
    return mask


@pytest.mark.parametrize(("h", "count"), [(1, 4), (2, 4), (4, 3), (100, 3)])
def test_objects_are_split_at_deep_necks_and_thin_ones_are_kept(h, count):
    mask = touching_balls()
    labels = volmorph.split_objects(mask, h)
    assert_same(labels != 0, mask)
    assert labels.max() == count
    assert (labels[8, 8, 8] != labels[8, 8, 19]) == (count == 4)
    assert_same(labels, split(mask, h))
    assert volmorph.split_objects(mask, h, connectivity=3).max() == count - 1


def test_splitting_takes_units_and_batches(tmp_path):
    mask = touching_balls()[::2]
    expected = split(mask, 1, (1, 0.5, 0.5))
    assert expected.max() == 4
    assert_same(volmorph.split_objects(mask, 1, sampling=(1, 0.5, 0.5)), expected)
    stored(np.stack([mask, mask]), (1, 5, 10, 16), series := tmp_path / "series.zarr")
    volume = volmorph.open(series, axes="tzyx", spacing=(1, 1, 0.5, 0.5), units="um")
    for h in ("1000nm", 2):
        labels = volmorph.split_objects(volume, h)
        assert labels.spacing == volume.spacing
        assert_same(np.asarray(labels), np.stack([expected, expected + 4 * mask]).astype(np.int32))


@pytest.mark.parametrize("name", ["fiberform_microct.tif", "nuclei_fluor.tif", "golgi_fluor_16bit.tif"])
@pytest.mark.parametrize("connectivity", [1, 3])
def test_real_scans_equal_itk(real_scans, name, connectivity):
    scan = np.asarray(volmorph.open(real_scans / name))
    scan = scan[tuple(slice(max(n // 2 - 48, 0), n // 2 + 48) for n in scan.shape)]
    chunks = 32, 40, 48
    mask = volmorph.binarize(volmorph.gaussian_filter(scan, 1))
    distances = volmorph.distance_transform_edt(mask)
    markers = volmorph.lazy_label(volmorph.local_maxima(distances), "box:3")
    assert markers.max() > 1
    for image, within in (volmorph.morphological_gradient(scan, 3), None), (-distances, mask):
        expected = by_itk(image, markers, connectivity, within)
        assert_same(volmorph.watershed(image, markers, connectivity, mask=within), expected)
        assert_same(
            in_blocks(chunks, volmorph.watershed, image, markers, connectivity, mask=within), expected
        )
