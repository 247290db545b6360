"""Both operators equal plain slice assignment, on every kind of array."""

import hashlib
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import torch
from torch.autograd import gradcheck

import volmorph
from tests.cases import (
    assert_every_way,
    assert_same,
    by_windows,
    choose,
    random_chunks,
    random_values,
    volume_of,
)
from volmorph import erase, erase_region
from volmorph.calibration import Calibration

DTYPES = ["?", "u1", "i2", "f2", "f4", "i8", "f8"]
X = np.arange(2 * 3 * 6 * 7, dtype="f4").reshape(2, 3, 6, 7)
BOXES = {"anchors": [[1, 2], [-1, 3], [3, 0]], "sizes": [[3, 3], [4, 9], [2, 4]]}
PLANAR = BOXES | {"images": [1, 1, 0], "channels": [0b011, 0b110, 0b101], "channel_axis": 1}
VALUES = -np.arange(1, 10, dtype="f4").reshape(3, 3)


def by_slices(x, values, anchors, sizes, images=None, channels=None, channel_axis=None):
    result = x.copy()
    view = result[..., None] if channel_axis is None else np.moveaxis(result, channel_axis, -1)
    for box, (anchor, size) in enumerate(zip(anchors, sizes, strict=True)):
        window = [slice(max(at, 0), max(at + n, 0)) for at, n in zip(anchor, size, strict=True)]
        for channel in range(view.shape[-1]):
            if channels is None or int(channels[box]) >> channel & 1:
                image = view if images is None else view[images[box]]
                image[(..., *window, channel)] = values[box] if channel_axis is None else values[box][channel]
    return result


EXPECTED = by_slices(X, VALUES, **PLANAR)


def test_regions_follow_pythons_slices(backend):
    rng = np.random.default_rng(0)
    for _ in range(40):
        x = random_values(rng, rng.integers(1, 7, rng.integers(1, 5)), choose(rng, DTYPES), True)
        channel_axis = choose(rng, [None, 0, -1]) if x.ndim > 1 else None
        axes = [axis for axis in range(x.ndim) if channel_axis is None or axis != channel_axis % x.ndim]
        axes = axes[rng.integers(len(axes)) :]
        start, shape = rng.integers(-7, 4, len(axes)).tolist(), rng.integers(-2, 12, len(axes)).tolist()
        spans = {axis: slice(at, at + n) for axis, at, n in zip(axes, start, shape, strict=True)}
        window, expected = tuple(spans.get(axis, slice(None)) for axis in range(x.ndim)), x.copy()
        lengths = [choose(rng, [1, n]) for n in x[window].shape][rng.integers(x.ndim + 1) :]
        expected[window] = values = random_values(rng, tuple(lengths), x.dtype, True)
        arguments = {"start": start, "shape": shape, "values": values, "channel_axis": channel_axis}
        assert_every_way(backend, erase_region, x, random_chunks(rng, x.shape, 6), expected, **arguments)


def test_region_corner_cases(backend):
    x = np.zeros(5, "i2")
    assert backend.call(erase_region, x, -2, 2, 1).tolist() == [0] * 5  # x[-2:0]
    assert backend.call(erase_region, x, -2, 10**30, 1).tolist() == [0, 0, 0, 1, 1]
    assert backend.call(erase_region, x, 1, 2, backend.put(np.array([[[7.9, -8.9]]]))).tolist() == [
        0,
        7,
        -8,
        0,
        0,
    ]
    assert backend.call(erase_region, X, (1, 2), 2, 0).tolist() == erase(X, [1, 2], 2, 0).tolist()
    lazy = erase_region(da.from_array(x, 2), 1, 2, backend.put(np.array([3, 4])))
    assert lazy.compute().tolist() == [0, 3, 4, 0, 0]


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("u1", [1.9, -0.9, -5, 300, np.nan, np.inf], [1, 0, 0, 255, 0, 255]),
        ("i1", [-1.9, -200, 200, -np.inf], [-1, -128, 127, -128]),
        ("u1", [-1, 256], [0, 255]),
        ("i8", [2**63 - 1, -(2**63)], [2**63 - 1, -(2**63)]),
        ("u8", [2**64 - 1], [2**64 - 1]),
        ("?", [0, -1, 2], [False, True, True]),
        ("f2", [1e6, 2049], [np.inf, 2048]),
    ],
)
def test_values_are_cut_toward_zero_and_saturated(backend, dtype, values, expected):
    x, expected = np.ones(len(values), dtype), np.array(expected, dtype)
    assert_same(backend.call(erase_region, x, 0, len(x), values), expected)
    assert_same(backend.call(erase, x, np.arange(len(x))[:, None], 1, values), expected)
    assert_same(backend.call(erase_region, x, 0, 1, values[-1])[0], expected[-1])


def test_boxes_equal_slices(backend):
    rng = np.random.default_rng(1)
    for turn in range(24):
        dtype, ndim = (("u1", 3), ("f4", 4))[turn % 2]
        x, count = random_values(rng, rng.integers(2, 8, ndim), dtype), int(rng.integers(0, 9))
        channel_axis = choose(rng, [None, 1, -1])
        axes = int(rng.integers(1, ndim - (channel_axis is not None)))
        arguments = {
            "anchors": rng.integers(-3, 6, (count, axes)),
            "sizes": rng.integers(0, 8, (count, axes)),
            "images": choose(rng, [None, rng.integers(len(x), size=count)]),
            "channels": None if channel_axis is None else choose(rng, [None, rng.integers(256, size=count)]),
            "channel_axis": channel_axis,
            "values": random_values(
                rng, count if channel_axis is None else (count, x.shape[channel_axis]), dtype
            ),
        }
        expected = by_slices(x, **arguments)
        assert_every_way(backend, erase, x, random_chunks(rng, x.shape, 4), expected, **arguments)


def test_later_boxes_win_among_hundreds_and_across_tiles(backend):
    rng = np.random.default_rng(2)
    x, anchors, sizes = (
        np.zeros((3, 70, 90), "u1"),
        rng.integers(-5, 90, (300, 2)),
        rng.integers(9, size=(300, 2)),
    )
    anchors[[0, 290]], sizes[[0, 290]] = [[0, 0], [9, 3]], [[70, 90], [55, 40]]
    arguments = anchors, sizes, None, rng.integers(1, 8, 300), 0
    values, names = rng.integers(1, 256, (300, 3)), ("anchors", "sizes", "images", "channels", "channel_axis")
    found = backend.call(erase, x, values=values, **dict(zip(names, arguments, strict=True)))
    assert_same(found, by_slices(x, values, *arguments))


def test_more_channels_than_a_word_has_bits(backend):
    found = backend.call(
        erase, np.zeros((1, 2, 70), "u1"), [0, 0], 1, 1, channels=1 << 69 | 2, channel_axis=-1
    )
    assert np.flatnonzero(found).tolist() == [1, 69]


def test_no_boxes_and_no_voxels(backend):
    for sizes in ([], 3, (2, 2)):
        assert_same(backend.call(erase, X, [], sizes, 0, images=[]), X)
    assert backend.call(erase, X[:0], [0, 0], 2, "random", seed=0).shape == X[:0].shape
    assert erase([], [0, 0], 2, 0) == []


def test_a_list_of_different_shapes_is_one_launch(backend, request):
    images = [X[0], X[1, :, :4, :5].copy(), X[0, :, :0], X[1]]
    for places in ([3, 1, 1], None):
        options = BOXES | {"channels": PLANAR["channels"], "channel_axis": 0}
        found = erase([backend.put(x) for x in images], values=VALUES, images=places, **options)
        for k, x in enumerate(images):
            rows = [row for row in range(3) if places is None or places[row] == k]
            own = {
                key: [value[row] for row in rows] for key, value in options.items() if key != "channel_axis"
            }
            assert_same(backend.get(found[k]), by_slices(x, VALUES[rows], channel_axis=0, **own))
    if backend.name == "harness":
        assert [kernel.file for kernel in request.getfixturevalue("harness").launched] == ["erase.cu"] * 2


def split_mix(seed, count):
    state, outputs = int.from_bytes(hashlib.sha256(hex(seed).encode()).digest()[:8]), []
    for _ in range(count):
        state = z = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        outputs.append(z ^ z >> 31)
    return np.array(outputs, np.uint64)


@pytest.mark.parametrize("dtype", [*map(np.dtype, DTYPES)], ids=str)
def test_noise_is_the_same_stream_everywhere(backend, dtype):
    bits = split_mix(5, 3 * 2**12)
    if dtype.kind == "f":
        digits = np.finfo(dtype).nmant + 1
        noise = ((bits >> np.uint64(64 - digits)) / 2**digits).astype(dtype)
        assert (noise.min() >= 0, noise.max() < 1, abs(noise.mean(dtype=float) - 0.5) < 0.01) == (True,) * 3
    else:
        noise = (bits >> np.uint64(63 if dtype.kind == "b" else 64 - 8 * dtype.itemsize)).astype(dtype)
    assert_same(backend.call(erase, np.ones(len(bits), dtype), [0], len(bits), "random", seed=5), noise)


def test_noise_depends_on_no_chunking_or_layout(backend):
    noise = erase(X, [0, 0], 9, "random", seed=7)
    expected, options = np.where(EXPECTED < 0, noise, X), PLANAR | {"values": "random", "seed": 7}
    assert_every_way(backend, erase, X, (1, 2, 4, 3), expected, **options)
    interleaved = backend.call(erase, np.moveaxis(X, 1, -1).copy(), **options | {"channel_axis": -1})
    assert_same(np.moveaxis(interleaved, -1, 1), expected)
    options["channel_axis"] = 0
    assert_same(np.stack([backend.get(x) for x in erase([*map(backend.put, X)], **options)]), expected)
    assert_same(
        np.stack([by_windows(x) for x in erase([volume_of(x, (2, 4, 4)) for x in X], **options)]), expected
    )
    assert (erase(X, [0, 0], 9, "random", seed=8) != noise).all()


@pytest.mark.parametrize("layout", ["C", "channels last", "gaps", "backward"])
def test_in_place(backend, layout):
    for call, expected in (
        (lambda x: erase(x, values=VALUES, **PLANAR, out=x), EXPECTED),
        (
            lambda x: erase_region(x, (1, 2), (3, 3), x[..., :3, :3], out=x),
            erase_region(X, (1, 2), 3, X[..., :3, :3]),
        ),
    ):
        memory = backend.put(
            np.zeros({"channels last": (2, 6, 7, 3), "gaps": (2, 3, 6, 14)}.get(layout, X.shape), "f4")
        )
        views = {
            "channels last": memory.transpose(0, 3, 1, 2),
            "gaps": memory[..., ::2],
            "backward": memory[::-1],
        }
        x = views.get(layout, memory)
        x[...] = backend.put(X)
        assert call(x) is x
        assert_same(backend.get(x), expected)
        assert backend.get(memory).sum() == expected.sum()


def test_in_place_copies_nothing():
    x = np.zeros((2, 512, 512, 3), "f4").transpose(0, 3, 1, 2)
    erase(x, values=VALUES, **PLANAR, out=x)
    tracemalloc.start()
    erase(x, values=VALUES, **PLANAR, out=x)
    erase_region(x, (0, 0), 512, np.broadcast_to(1.0, x.shape), out=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 50


def test_other_outputs(backend):
    x, out = backend.put(X.copy()), backend.put(np.zeros_like(X))
    assert erase(x, values=VALUES, **PLANAR, out=out) is out
    assert_same(backend.get(out), EXPECTED)
    assert_same(backend.get(x), X)
    for source in (x, da.from_array(X, 4), X.astype(">f4")):
        assert_same(
            erase(source, values=VALUES, **PLANAR, out=np.zeros(X.shape, ">f4")).astype("f4"), EXPECTED
        )
    erase([x[0], x[1]], values=VALUES, **PLANAR | {"channel_axis": 0}, out=[x[1], x[0]])
    assert_same(backend.get(x), EXPECTED[::-1])


def test_big_endian_input(backend):
    swapped = X.astype(">f4")
    assert_every_way(backend, erase, swapped, (1, 3, 3, 3), EXPECTED, values=VALUES.astype(">f8"), **PLANAR)


def test_lazy_results_keep_their_arguments_and_calibration(tmp_path, no_compute):
    saved = volmorph.save(X, tmp_path / "x.zarr", chunks=3)
    volume, values = volmorph.Volume(saved._node, Calibration.stated("tcyx", [1, 1, 2, 3])), VALUES.copy()
    with no_compute():
        boxes, region = erase(volume, values=values, **PLANAR), erase_region(volume, (1, 1), 3, values)
        erase(volume.data, values=values, **PLANAR)
    values[...] = 0
    assert (boxes.spacing, region.axes, region.chunks) == ((1, 1, 2, 3), tuple("tcyx"), saved.chunks)
    assert_same(np.asarray(region[1, :, ::2]), erase_region(X, (1, 1), 3, VALUES)[1, :, ::2])
    chained = volmorph.grey_erosion(boxes, (1, 1, 3, 3), mode="wrap")
    assert_same(by_windows(chained), volmorph.grey_erosion(EXPECTED, (1, 1, 3, 3), mode="wrap"))
    for seed in (1, 2):  # the second is not taken for the first
        noisy = volmorph.save(erase(saved, [0], 3, "random", seed=seed), tmp_path / "y.zarr", overwrite=True)
        assert_same(np.asarray(noisy), erase(X, [0], 3, "random", seed=seed))


def test_tensors():
    x = torch.from_numpy(X.copy()).to(memory_format=torch.channels_last)
    options = {key: torch.tensor(value) for key, value in (PLANAR | {"values": VALUES}).items()}
    found = erase(x, **options)
    assert (found.is_contiguous(memory_format=torch.channels_last), found.tolist()) == (
        True,
        EXPECTED.tolist(),
    )
    assert torch.equal(torch.stack(erase(list(x), **options | {"channel_axis": 0})), found)
    assert erase_region(x, torch.tensor([1, 2]), [torch.tensor(2)] * 2, torch.tensor(5)).equal(
        erase(x, [1, 2], 2, 5)
    )
    product = x * torch.ones((), requires_grad=True)
    assert erase(x, **options, out=x) is x
    assert torch.equal(x, found)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, values: erase(x, values=values, **PLANAR),
        lambda x, values: erase(x.detach(), values=values[0], **PLANAR),
        lambda x, _: erase(x, values=np.eye(3), **PLANAR),
        lambda x, _: erase(x, values="random", seed=1, **PLANAR),
        lambda x, values: erase(y := x * 1, values=values, **PLANAR, out=y),
        lambda x, values: erase([x[0], x[1, :, 1:]], values=values[0, :], **BOXES)[1],
        lambda x, values: erase_region(x, (-4, 2), 3, values),
        lambda x, _: erase_region(y := x * 1, (1, 2), 3, [1, 2, 3], out=y),
    ],
)
def test_gradients(function):
    x, values = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (X, VALUES))
    assert torch.equal(function(x, values), function(x.detach(), values.detach()))
    fixed = x.detach().clone()
    if torch.autograd.grad(function(x, values).sum(), x, allow_unused=True)[0] is None:
        assert gradcheck(lambda values: function(fixed, values), values)
    else:
        assert gradcheck(function, (x, values), fast_mode=True)


LEARNED = torch.ones(1, requires_grad=True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"anchors": [[0.5, 1]]}, TypeError, "anchors must be whole"),
        ({"anchors": [[0, np.inf]]}, ValueError, "anchors must be from"),
        ({"anchors": [[0, 1], [2]]}, ValueError, "anchors is not a rectangular"),
        ({"anchors": 1}, ValueError, "anchors has shape"),
        ({"anchors": [0] * 4, "channel_axis": 1}, ValueError, "x has 3 besides its channels"),
        ({"sizes": -1}, ValueError, "sizes holds -1"),
        ({"sizes": [1, 2, 3]}, ValueError, "sizes of shape"),
        ({"values": [[1, 2, 3]]}, ValueError, "no channel_axis"),
        ({"values": [1, 2], "channel_axis": 1}, ValueError, r"\(boxes, channels\), \(1, 3\)"),
        ({"values": "noise"}, ValueError, "values='noise'"),
        ({"values": None}, TypeError, "values has dtype"),
        ({"values": da.ones(1)}, TypeError, "in memory"),
        ({"values": "random"}, ValueError, "needs a seed"),
        ({"values": "random", "seed": -1}, ValueError, "seed must be"),
        ({"seed": 1}, ValueError, "only for values='random'"),
        ({"images": 2}, ValueError, "images holds 2, but x has 2"),
        ({"images": [0, 1]}, ValueError, "images has shape"),
        ({"images": 0, "channel_axis": 0}, ValueError, "leave images out"),
        ({"channels": 1}, ValueError, "needs channel_axis"),
        ({"channels": [True], "channel_axis": 1}, TypeError, "give bit masks"),
        ({"channels": -1, "channel_axis": 1}, ValueError, "bit mask"),
        ({"channels": [1, 2], "channel_axis": 1}, ValueError, "2 bit masks"),
        ({"channel_axis": 4}, ValueError, "channel_axis=4"),
        ({"out": X[0].copy()}, ValueError, "out is float32 of shape"),
        ({"out": X.astype("f8")}, ValueError, "out is float64"),
        ({"out": np.broadcast_to(X, X.shape)}, ValueError, "read-only"),
        ({"out": torch.zeros(1).expand(X.shape)}, ValueError, "broadcast"),
        ({"out": da.from_array(X)}, TypeError, "volmorph.save"),
        ({"x": [X, X]}, ValueError, "out must be one too"),
        ({"x": [X, X.astype("f8")], "out": None}, ValueError, "float32 and float64"),
        ({"x": [X, X[0]], "out": None}, ValueError, "several ranks"),
        ({"x": [X, da.from_array(X)], "out": None}, ValueError, "host and lazy"),
        ({"x": [X, X[:, :2]], "channel_axis": 1, "out": None}, ValueError, r"\[2, 3\] channels"),
        ({"values": LEARNED}, ValueError, "requires a gradient"),
        (
            {"x": torch.zeros(3, 3, dtype=int), "values": LEARNED, "out": None},
            ValueError,
            "tensors of floats",
        ),
    ],
)
def test_errors_of_erase_change_nothing(changes, error, message):
    out = np.zeros_like(X)
    with pytest.raises(error, match=message):
        erase(**{"x": X, "anchors": [[0, 0]], "sizes": 2, "values": 1, "out": out} | changes)
    assert not out.any()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"start": (0.5, 0)}, TypeError, "start must be a whole"),
        ({"shape": (1, 2, 3)}, ValueError, "has 2 values for 3 axes"),
        ({"start": (0,) * 5}, ValueError, "start is for 5 axes"),
        ({"values": np.ones((3, 2))}, ValueError, r"region's shape, \(2, 3, 2, 2\)"),
        ({"values": np.ones((2, 1, 1, 1, 1))}, ValueError, "do not broadcast"),
        ({"values": "random"}, TypeError, "values has dtype"),
        ({"x": list(X)}, TypeError, "volmorph.erase"),
    ],
)
def test_errors_of_erase_region_change_nothing(changes, error, message):
    out = np.zeros_like(X)
    with pytest.raises(error, match=message):
        erase_region(**{"x": X, "start": (0, 0), "shape": 2, "values": 1, "out": out} | changes)
    assert not out.any()
