"""OME-Zarr's versions and coordinate transformations."""

import warnings

import numpy as np
import pytest
import zarr

import volmorph

VOXELS = np.zeros((2, 4, 4, 4), "u1")
VOXELS[0, 1, 1, 1] = 1
SCALE = {"type": "scale", "scale": [1, 2, 0.5, 0.5]}
SHIFT = {"type": "translation", "translation": [0, 5, 6, 7]}
TURN = {"type": "rotation", "rotation": np.eye(4)[[0, 1, 3, 2]].tolist()}


def axes(unit):
    return [{"name": "dye", "type": "channel"}, *({"name": n, "type": "space", "unit": unit} for n in "zyx")]


def image(path, multiscale, version="0.6"):
    group = zarr.create_group(path, attributes={"ome": {"version": version, "multiscales": [multiscale]}})
    group.create_array("s0", data=VOXELS)
    return path


def new(*further, end=lambda key, name: {key: name}):
    """An image of version 0.6, whose own system is neither the first nor the last."""
    ends = {"input": end("path", "s0"), "output": end("name", "own")}
    units = {"atlas": "millimeter", "own": "micrometer", "stage": "nanometer"}
    level = {"type": "sequence", "transformations": [SCALE, SHIFT], **ends}
    return {
        "coordinateSystems": [{"name": name, "axes": axes(unit)} for name, unit in units.items()],
        "datasets": [{"path": "s0", "coordinateTransformations": [level]}],
        "coordinateTransformations": list(further),
    }


def to(name, step):
    return {"input": {"name": "own"}, "output": {"name": name}, **step}


def facts(volume):
    return "".join(volume.axes), volume.spacing, volume.units[-1], volume.origin


OWN = ("czyx", (1, 2, 0.5, 0.5), "micrometer", (0, 5, 6, 7))


@pytest.mark.parametrize(
    ("version", "multiscale"),
    [
        ("0.6", new()),
        ("0.6.dev2", new(end=lambda key, name: name)),
        ("0.6", new(to("own", SCALE | {"input": {"path": "labels/cells", "name": "own"}}))),
    ],
)
@pytest.mark.parametrize("inner", ["", "s0"])
def test_version_06(tmp_path, version, multiscale, inner):
    with warnings.catch_warnings(action="error"):
        volume = volmorph.open(image(tmp_path, multiscale, version) / inner)
    assert facts(volume) == OWN
    assert np.asarray(volmorph.binary_dilation(volume)).sum(axis=(1, 2, 3)).tolist() == [7, 0]


def test_the_only_further_system_is_followed(tmp_path):
    affine = np.column_stack([np.diag([1, 10, 10, 100]), [0, 1, 1, 1]]).tolist()
    volume = volmorph.open(image(tmp_path, new(to("stage", {"type": "affine", "affine": affine}))))
    assert facts(volume) == ("czyx", (1, 20, 5, 50), "nanometer", (0, 51, 61, 701))


@pytest.mark.parametrize(
    ("further", "words"),
    [
        ([to("atlas", TURN)], "rotation to 'atlas'"),
        ([to("atlas", {"type": "displacements", "path": "field"})], "displacements to 'atlas'"),
        ([to("atlas", {"type": "sequence", "transformations": [SCALE, TURN]})], "sequence to 'atlas'"),
        ([to("atlas", SCALE), to("stage", SHIFT)], "scale to 'atlas', translation to 'stage'"),
    ],
)
def test_other_systems_are_a_warning(tmp_path, further, words):
    with pytest.warns(UserWarning, match=f"does not apply.*: {words}$"):
        assert facts(volmorph.open(image(tmp_path, new(*further)))) == OWN


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (TURN, "rotation"),
        ({"type": "scale", "path": "factors"}, "scale without one number for each axis"),
        ({"type": "translation", "translation": [1, 2]}, "translation without one number for each axis"),
    ],
)
def test_version_05_warns_of_what_is_not_applied(tmp_path, step, words):
    level = {"path": "s0", "coordinateTransformations": [SCALE, SHIFT, step]}
    with pytest.warns(UserWarning, match=f"does not apply.*: {words}$"):
        assert (
            facts(volmorph.open(image(tmp_path, {"axes": axes("micrometer"), "datasets": [level]}, "0.5")))
            == OWN
        )


@pytest.mark.parametrize("version", ["0.7", "0.10", "1.0"])
def test_unknown_version_is_refused(tmp_path, version):
    image(tmp_path, new(), version)
    with pytest.raises(ValueError, match=f"version '{version}', and volmorph reads 0.1 to 0.6"):
        volmorph.open(tmp_path)
    with pytest.warns(UserWarning, match="axes and spacing are not read"):
        assert volmorph.open(tmp_path / "s0").spacing == (1, 1, 1, 1)


def test_negative_scale_is_a_reversed_axis(tmp_path):
    mirror = {"type": "scale", "scale": [1, 1, 1, -1]}
    volume = volmorph.open(image(tmp_path, new(to("stage", mirror))))
    assert (volume.spacing[-1], volume.origin[-1], volume[..., 2:].origin[-1]) == (0.5, -7, -8)


def test_version_of_the_owner_is_not_taken_for_that_of_the_format(tmp_path):
    level = {"path": "s0", "coordinateTransformations": [SCALE]}
    images = [{"version": "0.4", "axes": axes("micrometer"), "datasets": [level]}]
    group = zarr.create_group(tmp_path, zarr_format=2, attributes={"version": "2.1", "multiscales": images})
    group.create_array("s0", data=VOXELS)
    assert volmorph.open(tmp_path).spacing == volmorph.open(tmp_path / "s0").spacing == (1, 2, 0.5, 0.5)
