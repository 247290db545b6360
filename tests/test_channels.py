"""The names, colours and windows of channels on a `Volume`, and choosing a channel by its name."""

import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

import volmorph
from volmorph import Channel
from volmorph.ops import catalogue
from volmorph.ops.core import examples, gives, roles

RECORDS = DAPI, GFP, RFP = (
    Channel("DAPI", "#0000FF", (10.0, 200.0)),
    Channel("GFP", "#00FF00", (0.0, 1000.0)),
    Channel("RFP", None, (5.0, 6.0)),
)
BARE = tuple(replace(each, window=None) for each in RECORDS)
# Equal lengths, so that a record on the wrong axis is not dropped for its count.
VOXELS = np.arange(3**5, dtype=np.uint16).reshape((3,) * 5)


@pytest.fixture(params=[None, "2um"])
def scan(request):
    return volmorph.asvolume(VOXELS, axes="tczyx", spacing=request.param, channels=RECORDS)


def test_records_are_frozen_and_absent_if_nothing_is_known(scan):
    assert scan.channels == pickle.loads(pickle.dumps(scan)).channels == RECORDS
    assert volmorph.asvolume(VOXELS, axes="tczyx").channels == volmorph.asvolume(VOXELS).channels == ()
    with pytest.raises(FrozenInstanceError):
        scan.channels[0].name = "other"


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x: x[1, :, ::2], RECORDS),
        (lambda x: x[None][..., None], RECORDS),
        (lambda x: x[:, ::-2], (RFP, DAPI)),
        (lambda x: x[:, -2], (GFP,)),
        (lambda x: x[:, 1][2], (GFP,)),
        (lambda x: x[:, 1:1], ()),
        (lambda x: x.T[..., 1:, 0], (GFP, RFP)),
        (lambda x: x.transpose("ctzyx")[2], (RFP,)),
        (lambda x: np.flip(x, "c"), RECORDS[::-1]),
        (lambda x: np.flip(x), RECORDS[::-1]),
        (lambda x: np.flip(x, "z"), RECORDS),
        (lambda x: np.pad(x, {"z": 1}), RECORDS),
        (lambda x: np.pad(x, 1), ()),
        (lambda x: np.stack([x[:, 2], x[:, 0]], "c"), (RFP, DAPI)),
        (lambda x: np.stack([VOXELS[:, 0], x[:, 1]], "c"), (Channel(), GFP)),
        (lambda x: np.stack([x[0], x[1]], "t"), RECORDS),
        (lambda x: np.stack([x[0, 0], x[0, 1]], "t"), ()),
        (lambda x: np.stack([x[0, 0], VOXELS[0, 0]], "t"), ()),
        (
            lambda x: np.concatenate([x[:, 2:], VOXELS[:, :2], x[:, :1]], "c"),
            (RFP, Channel(), Channel(), DAPI),
        ),
        (lambda x: np.concatenate([x, x[:, ::-1]], "t"), (Channel(), GFP, Channel())),
        (lambda x: x.astype(np.float32), RECORDS),
        (lambda x: x.astype(np.uint8), BARE),
        (lambda x: x.astype(bool), BARE),
        (lambda x: x / 2, BARE),
        (lambda x: x > 5, BARE),
        (lambda x: x * (x[:, :1] > 5), BARE),
        (lambda x: x[:, 0] - x[:, 1], ()),
        (lambda x: x[:, :1] + VOXELS, ()),
        (lambda x: np.where(x[:, 0] > 5, x[:, 1], 0), (GFP,)),
        (lambda x: np.where(x[:, 0] > 5, 1, 0), ()),
        (lambda x: x.clip(1, 9), RECORDS),
        (lambda x: x.max("z"), RECORDS),
        (lambda x: x.mean(0, keepdims=True), RECORDS),
        (lambda x: x.sum("z"), BARE),
        (lambda x: x.max("c"), ()),
        (lambda x: x.max("c", keepdims=True), ()),
        (lambda x: volmorph.downscale(x, 2), RECORDS),
        (lambda x: volmorph.gaussian_filter(x, 1), RECORDS),
        (lambda x: volmorph.gaussian_filter(x, 1, order=1, output=np.float32), BARE),
        (lambda x: volmorph.median_filter(x, 3, output=np.uint8), BARE),
        (lambda x: volmorph.grey_opening(x, 3), RECORDS),
        (lambda x: volmorph.grey_dilation(x, structure=np.ones((3, 3, 3))), BARE),
        (lambda x: volmorph.white_tophat(x, 3), BARE),
        (lambda x: volmorph.lazy_label(x), BARE),
        (lambda x: volmorph.hessian_eigenvalues(x, 1), BARE),
        (lambda x: volmorph.hessian_eigenvalues(x[0, 0], 1), ()),
        (lambda x: volmorph.segment_blocks(np.sign, x[0], 2, 1, channel_axis="c"), ()),
        (lambda x: volmorph.asvolume(x, axes="ctzyx"), ()),
        (lambda x: volmorph.asvolume(x, spacing=3), RECORDS),
        (lambda x: volmorph.asvolume(VOXELS, like=x), BARE),
        (lambda x: volmorph.asvolume(x[:, ::-1], like=x), RECORDS[::-1]),
        (lambda x: volmorph.asvolume(VOXELS[:, 1], like=x[:, 0]), ()),
        (lambda x: volmorph.asvolume(x.to_xarray().isel(c=[2, 0])), (BARE[2], BARE[0])),
        (lambda x: volmorph.asvolume(x.to_xarray().isel(c=1)), (BARE[1],)),
        (lambda x: volmorph.asvolume(x.to_xarray().max("c")), ()),
    ],
)
def test_records_follow_their_channels(scan, make, expected):
    assert make(scan).channels == expected


def test_text_along_the_channels_of_a_data_array_names_them():
    import xarray

    array = xarray.DataArray(VOXELS[0, :2, 0], {"channel": ["DAPI", "GFP"]}, ("channel", "y", "x"))
    assert volmorph.asvolume(array).channels == (Channel("DAPI"), Channel("GFP"))


SAME_SCALE = """
    gaussian_filter gaussian_filter1d uniform_filter uniform_filter1d median_filter rank_filter
    percentile_filter minimum_filter minimum_filter1d maximum_filter maximum_filter1d grey_erosion
    grey_dilation grey_opening grey_closing grey_fill_holes reconstruction denoise_nl_means flatten_radial
    downscale resample project erase erase_region
"""


@pytest.mark.parametrize("name", catalogue.steps(gives.Voxels))
def test_only_grey_values_on_the_same_scale_keep_a_window(name):
    operator, sample = catalogue.operators()[name], examples.sample((9, 12, 14))
    arguments = examples.arguments_of(operator, operator.examples[0], sample)
    for key in operator.having(roles.Input).keys() & arguments.keys():
        arguments[key] = volmorph.asvolume(arguments[key], channels=[DAPI])
    windows = [each.window for each in operator.call(**arguments).channels if each.window]
    assert windows == [DAPI.window] * (name in SAME_SCALE.split())


def test_a_channel_is_chosen_by_name_or_number(scan):
    for which in ("GFP", 1, -2, np.int64(1)):
        np.testing.assert_array_equal(scan.channel(which), VOXELS[:, 1])
    assert scan.channel("GFP").channel("GFP").axes == ("t", "z", "y", "x")
    np.testing.assert_array_equal(scan.T.channel("RFP"), VOXELS[:, 2].T)


@pytest.mark.parametrize(
    ("names", "which", "expected"),
    [
        (["405", "488", "561"], 488, 1),
        (["1", "2", "3"], "1", 0),
        (["1", "2", "3"], 1, 1),
        (["1", "2", "3"], 3, "no channel 3; give one of the names '1', '2', '3', or a number from 0 to 2"),
        (["a", "b", "a"], "a", "the channels 0, 2 are all named 'a'; choose one by its number"),
        (["a", "b", "a"], "b", 1),
        (["a", None, "c"], "A", "no channel 'A'; give one of the names 'a', 'c', or a number"),
        (None, "a", "have no names; give a number from 0 to 2, or name them with channels="),
        (None, 3, "no channel 3; give a number from 0 to 2"),
    ],
)
def test_names_that_are_numbers_repeated_or_absent(names, which, expected):
    scan = volmorph.asvolume(VOXELS, axes="tczyx", channels=names)
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            scan.channel(which)
    else:
        np.testing.assert_array_equal(scan.channel(which), VOXELS[:, expected])


def test_other_choices_are_refused(scan):
    with pytest.raises(ValueError, match="holds only 'GFP'"):
        scan.channel("GFP").channel("DAPI")
    for which in (True, 1.0, None, ["GFP"]):
        with pytest.raises(TypeError, match="name or by a whole number"):
            scan.channel(which)


def test_given_names_keep_colours_and_are_checked(scan):
    renamed = volmorph.asvolume(scan, channels=["a", {"color": "magenta"}, Channel("c")])
    assert renamed.channels == (replace(DAPI, name="a"), replace(GFP, color="#FF00FF"), Channel("c"))
    with pytest.raises(ValueError, match="describes 2, but the volume has 3 channels"):
        volmorph.asvolume(scan, channels="a,b")
    for bad in (Channel(color="#12"), Channel(window=(2, 1)), {"colour": "red"}, ["a"]):
        with pytest.raises(ValueError, match="channels cannot take"):
            volmorph.asvolume(scan, channels=["a", "b", bad])
