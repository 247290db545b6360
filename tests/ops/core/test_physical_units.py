"""Physical sizes and batch axes, against SciPy with the sizes worked out here."""

import warnings

import numpy as np
import pytest
from scipy import ndimage
from skimage import segmentation

import volmorph
from tests import cases
from tests.cases import assert_same
from volmorph.ops import catalogue
from volmorph.ops.core import examples, gives, roles

pytestmark = pytest.mark.wide

SPACING = (2, 0.5, 0.5)
GREY = ndimage.gaussian_filter(np.random.default_rng(0).normal(128, 400, (9, 24, 26)), (1, 3, 3)).astype("u2")
MASK = np.median(GREY) < GREY
SERIES = np.stack([MASK[:5], ~MASK[4:]])


@pytest.fixture
def opened(tmp_path):
    def open_(array, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr"
        cases.stored(array, (7,) * array.ndim, path)
        return volmorph.open(path, **(options or {"spacing": SPACING, "units": "um"}))

    return open_


def within(radius, spacing=SPACING):
    grid = np.ix_(*(np.arange(-int(radius / s), int(radius / s) + 1) * s for s in spacing))
    return sum(axis**2 for axis in grid) <= radius**2


@pytest.mark.parametrize(
    ("name", "array", "given", "expected"),
    [
        ("binary_opening", MASK, {"structure": "ball:2.5um"}, {"structure": within(2.5)}),
        ("binary_dilation", MASK, {"structure": "ball:1500nm"}, {"structure": within(1.5)}),
        ("binary_dilation", MASK, {"structure": "ball:0,1um,1um"}, {"structure": within(1)}),
        ("binary_dilation", MASK, {"structure": "ball:2"}, {"structure": volmorph.ball(2)}),
        ("binary_erosion", MASK, {"structure": "box:4um"}, {"structure": np.ones((3, 9, 9))}),
        ("grey_erosion", GREY, {"size": "1.5um"}, {"size": (1, 3, 3)}),
        ("grey_erosion", GREY, {"size": "2um", "axes": "zx"}, {"size": (1, 1, 5)}),
        ("gaussian_filter", GREY, {"sigma": "1.5um"}, {"sigma": (0.75, 3, 3)}),
        ("gaussian_filter", GREY, {"sigma": (0, "1um", "2um")}, {"sigma": (0, 2, 4)}),
        ("gaussian_filter", GREY, {"sigma": 1, "radius": "2um"}, {"sigma": 1, "radius": (1, 4, 4)}),
        ("distance_transform_edt", MASK, {}, {"sampling": SPACING}),
        ("distance_transform_edt", MASK, {"sampling": 1}, {}),
    ],
)
def test_sizes_become_voxels(opened, name, array, given, expected):
    result = getattr(volmorph, name)(opened(array), **given)
    assert (result.spacing, result.units) == (SPACING, ("micrometer",) * 3)
    assert_same(np.asarray(result), getattr(ndimage, name)(array, **expected))


def test_a_size_that_is_a_whole_number_of_voxels_is_not_lost_to_rounding(opened):
    dot = opened(np.pad([True], 5), spacing="0.1um")
    assert np.asarray(volmorph.binary_dilation(dot, "ball:0.3um")).sum() == 7


@pytest.mark.parametrize(("limit", "length"), [("1.5um", 1.5), ("0.001mm", 1), (3, 1.5)])
def test_a_bare_limit_counts_the_finest_voxels(opened, limit, length):
    found = volmorph.distance_transform_edt(opened(MASK), max_distance=limit)
    assert_same(np.asarray(found), ndimage.distance_transform_edt(MASK, SPACING).clip(0, length))


def test_labels_expand_by_voxels_or_by_a_length(opened):
    seeds = np.zeros(MASK.shape, "i4")
    seeds[2, 5, 5], seeds[6, 18, 20] = 3, 8
    for distance, expected in ((2, {"distance": 2}), ("3um", {"distance": 3, "spacing": SPACING})):
        found = volmorph.expand_labels(opened(seeds), distance)
        assert_same(np.asarray(found), segmentation.expand_labels(seeds, **expected))


def test_thickness_tables_and_indices_use_the_spacing(opened):
    mask = opened(MASK)
    assert_same(np.asarray(volmorph.local_thickness(mask)), volmorph.local_thickness(MASK, SPACING))
    assert volmorph.measure(mask)["volume"].tolist() == [MASK.sum() * 0.5]
    assert volmorph.distance_transform_edt(mask, return_indices=True)[1].spacing == (1, *SPACING)


@pytest.mark.parametrize(("size", "kept"), [("1.5um3", 7), ("1.6um3", 4), ("2e9nm³", 4), (3, 7)])
def test_a_least_volume(opened, size, kept):
    line = opened(np.array([[[1, 0, 1, 1, 1, 0, 1, 1, 1, 1]]], bool))
    assert np.asarray(volmorph.remove_small_objects(line, size)).sum() == kept


def test_a_cylinder_in_units_and_around_channels(opened):
    found = volmorph.cylinder_mask(opened(MASK), "4um", margins=("3um", 0))
    assert_same(np.asarray(found), volmorph.cylinder_mask(MASK, 8, margins=(2, 0)))
    found = volmorph.cylinder_mask(opened(SERIES.swapaxes(0, 1), axes="zcyx"), margins=1)
    assert_same(np.asarray(found[:, 1]), volmorph.cylinder_mask(SERIES[0], margins=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: volmorph.gaussian_filter(v, (1, "1um", "1um")), "mixes voxels and units"),
        (lambda v: volmorph.gaussian_filter(v, "1um2"), "power 2"),
        (lambda v: volmorph.gaussian_filter(v, "-1um"), "negative"),
        (lambda v: volmorph.gaussian_filter(v, "1s"), "does not suit the axis z"),
        (lambda v: volmorph.gaussian_filter(v, "1px"), "unknown unit 'px'"),
        (lambda v: volmorph.gaussian_filter(v, "1um", axes="xy"), "in the volume's order"),
        (lambda v: volmorph.gaussian_filter(v, 1, axes="q"), "which has z, y, x"),
        (lambda v: volmorph.remove_small_objects(v, "5um"), "like um3"),
        (lambda v: volmorph.binary_erosion(v, "ball:1m"), "over the limit"),
        (lambda v: volmorph.cylinder_mask(v, "3um", axis=1), "square voxels"),
    ],
)
def test_bad_sizes(opened, call, message):
    with pytest.raises(ValueError, match=message):
        call(opened(GREY))


def test_a_physical_size_without_a_spacing_shows_how_to_give_one(opened):
    for x in (MASK, opened(MASK, axes="zyx"), opened(MASK, spacing=SPACING)):
        with pytest.raises(ValueError, match=r"along z is not known.*volmorph.open\(path, spacing="):
            volmorph.binary_opening(x, "ball:20um")


def test_distances_never_mix_voxels_and_lengths(opened):
    partly = opened(MASK, spacing=(1, 0.5, 0.5), units=(None, "um", "um"))
    with pytest.raises(ValueError, match="z in voxels, y in µm"):
        volmorph.distance_transform_edt(partly)
    found = volmorph.distance_transform_edt(partly, axes="yx")
    assert_same(np.asarray(found[3]), ndimage.distance_transform_edt(MASK[3], 0.5))


BATCHED = {name: op for name, op in catalogue.steps(gives.Voxels).items() if op.having(roles.Axes)}


@pytest.mark.parametrize("name", BATCHED)
def test_channels_are_a_batch(opened, name):
    operator = BATCHED[name]
    arguments = examples.arguments_of(operator, operator.examples[0], examples.sample((5, 24, 26)))
    volumes = {key: arguments[key] for key in operator.having(roles.Input) if key in arguments}
    stacks = {key: opened(np.stack([np.flip(x), x], 1), axes="zcyx") for key, x in volumes.items()}
    named = {key: "zyx"[arguments[key]] for key in ("axis", "axes") if isinstance(arguments.get(key), int)}
    found, alone = operator.call(**arguments | stacks | named), operator.call(**arguments)
    assert found.axes == {"project": tuple("cyx"), "hessian_eigenvalues": tuple("szcyx")}.get(
        name, tuple("zcyx")
    )
    found = np.asarray(found)[(slice(None),) * found.axes.index("c") + (1,)]
    if operator.result is gives.LABELS and arguments[operator.subject].dtype == bool:
        # New ids are numbered through the whole batch.
        found, alone = (np.unique(x, return_inverse=True)[1].reshape(x.shape) for x in (found, alone))
    assert_same(found, alone)


@pytest.mark.parametrize("name", sorted(catalogue.steps(gives.Voxels).keys() - BATCHED.keys()))
def test_only_operators_without_neighbours_lack_axes(name):
    operator = catalogue.steps()[name]
    arguments = examples.arguments_of(operator, operator.examples[0], examples.sample((6, 24, 26)))
    before = operator.call(**arguments)
    for key in operator.having(roles.Input).keys() & arguments.keys():
        arguments[key] = arguments[key][[0, 4, 2, 3, 1, 5]]
    assert_same(operator.call(**arguments)[[0, 2, 3, 5]], before[[0, 2, 3, 5]])


def test_brute_force_indices_stay_in_their_entry(backend):
    x = np.array([[1, 0, 1], [1, 1, 1], [0, 1, 1]]).T
    found = backend.call(
        volmorph.distance_transform_bf, x, return_distances=False, return_indices=True, axes=0
    )
    assert found.transpose(0, 2, 1).tolist() == [[[1] * 3, [-1] * 3, [0] * 3], [[0] * 3, [-1] * 3, [2] * 3]]


def test_labels_and_tables_of_a_series(opened):
    labels, count = volmorph.label(opened(SERIES, axes="tzyx", spacing="2um"))
    assert count == sum(ndimage.label(frame)[1] for frame in SERIES)
    assert volmorph.measure(labels).groupby("index_0")["volume"].sum().tolist() == [
        8 * f.sum() for f in SERIES
    ]


@pytest.mark.parametrize(
    "asked",
    [
        {"size": 3, "axes": "tzyx"},
        {"size": (3,) * 4},
        {"footprint": np.ones((3,) * 4)},
        {"footprint": "box:3,3,3,3"},
    ],
)
def test_time_takes_part_when_asked(opened, asked):
    found = volmorph.grey_dilation(opened(SERIES.astype("u2"), axes="tzyx"), **asked)
    assert_same(np.asarray(found), ndimage.grey_dilation(SERIES.astype("u2"), 3))


def test_a_recipe_takes_a_spacing_and_units(tmp_path):
    cases.stored(GREY, (7, 7, 7), tmp_path / "scan.zarr")
    (tmp_path / "job.yaml").write_text("""
inputs:
  scan: {path: missing.zarr, spacing: [2, 0.5, 0.5], units: um}
steps:
  solid: {op: binarize}
  clean: {op: binary_opening, structure: "ball:1um"}
  depth: {op: distance_transform_edt}
outputs:
  depth: depth.zarr
""")
    clean = ndimage.binary_opening(volmorph.threshold_otsu(GREY) < GREY, within(1))
    overrides = {"inputs.scan": tmp_path / "scan.zarr"}
    volmorph.run(tmp_path / "job.yaml", overrides)
    assert_same(
        np.asarray(volmorph.open(tmp_path / "depth.zarr")), ndimage.distance_transform_edt(clean, SPACING)
    )
    volmorph.run(tmp_path / "job.yaml", overrides | {"inputs.scan.spacing": [4, 0.5, 0.5]}, overwrite=True)
    depth = volmorph.open(tmp_path / "depth.zarr")
    assert_same(np.asarray(depth), ndimage.distance_transform_edt(clean, (4, 0.5, 0.5)))
    assert depth.spacing == (4, 0.5, 0.5)


def test_a_warning_blames_the_callers_line():
    with pytest.warns(UserWarning, match="size is ignored") as caught:
        volmorph.grey_erosion(GREY, size=3, footprint="ball:1")
    assert caught[0].filename == __file__


def test_a_length_needs_the_spacing_of_the_volume(opened):
    with pytest.raises(ValueError, match="max_distance='3um' has a unit, but sampling=1 has none"):
        volmorph.distance_transform_edt(opened(MASK), sampling=1, max_distance="3um")
    with pytest.raises(ValueError, match="distance='3um' has a unit, but spacing=1 has none"):
        volmorph.expand_labels(opened(MASK.astype("u1")), "3um", spacing=1)


def test_other_spacings_give_a_warning(opened):
    x, coarse = opened(MASK), opened(MASK, spacing=(4, 0.5, 0.5), units="um")
    for pair in (lambda: x & coarse, lambda: volmorph.binary_erosion(x, mask=coarse)):
        with pytest.warns(UserWarning, match="z 2 µm.*z 4 µm") as caught:
            assert pair().spacing == SPACING
        assert caught[0].filename in (__file__, np.lib.mixins.__file__)
    with warnings.catch_warnings(action="error"):
        for same in (
            opened(MASK, spacing=(2000.1, 500, 500), units="nm"),
            coarse[:1],
            opened(MASK, axes="zyx"),
        ):
            assert (x & same).spacing == SPACING


def test_errors_quote_a_size_as_it_was_given(opened):
    with pytest.raises(ValueError, match="'disk:3um' is not an element"):
        volmorph.binary_erosion(opened(MASK), "disk:3um")
    with pytest.raises(ValueError, match="sizes='2um2' has a unit to the power 2"):
        volmorph.erase(opened(MASK), [[1, 1]], "2um2", 0)
