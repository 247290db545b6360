"""Keys follow what decides a result, and nothing else."""

import dataclasses
import pickle

import numpy as np
import pytest
import zarr

import volmorph
from tests import recipes
from tests.cases import assert_same
from volmorph.compat import kornia
from volmorph.graph.resume.inputs import Inputs
from volmorph.graph.resume.keys import key_of
from volmorph.ops import catalogue
from volmorph.ops.core import examples, gives, roles, takes
from volmorph.ops.core.declaration import DECLARED, operator, operator_of
from volmorph.volume import node_of

GREY = recipes.scan((9, 10, 11))


@pytest.fixture
def x(tmp_path):
    return volmorph.save(GREY, tmp_path / "x.zarr", chunks=4)


def key(volume):
    return key_of(node_of(volume), None, Inputs())


def test_keys_last_from_release_to_release():
    """This value must never change. If it does, every stored output stops counting as current."""
    x = volmorph.Volume(node_of(np.arange(24, dtype="<u2").reshape(2, 3, 4)))
    smooth = volmorph.gaussian_filter(x[:, ::-1].astype("f4"), (1, 0.5, 2), mode="nearest")
    assert (
        key(volmorph.lazy_label(smooth > 9.5, np.ones((3, 3, 3), bool), np.uint16))
        == "v2-22edb8d74d9952a8ba044594cf94263e"
    )


def test_another_version_finds_its_outputs_current(tmp_path, monkeypatch):
    job = recipes.set_up(tmp_path, GREY)
    volmorph.run(job)
    monkeypatch.setattr(volmorph, "__version__", "9.9")
    assert volmorph.run(job)["passes"] == []


def test_a_revision_makes_other_work_of_just_what_depends_on_it(tmp_path, monkeypatch):
    job = recipes.set_up(tmp_path, GREY)
    volmorph.run(job)
    monkeypatch.setitem(vars(DECLARED["distance_transform_edt"]), "revision", 2)
    outputs = volmorph.run(job, overwrite=True)["outputs"]
    assert (outputs["objects"]["was_current"], outputs["depth"]["was_current"]) == (True, False)
    monkeypatch.setitem(vars(DECLARED["threshold_otsu"]), "revision", 2)
    with pytest.raises(FileExistsError):
        volmorph.run(job)


def test_a_composite_follows_the_revisions_of_its_parts(x, monkeypatch):
    monkeypatch.setattr("volmorph.ops.core.declaration.DECLARED", {})

    @operator(gives.GREY)
    def sharpen(image: takes.Grey):
        return image - volmorph.median_filter(image, 3)

    before = key(sharpen(x))
    monkeypatch.setitem(vars(operator_of(volmorph.median_filter)), "revision", 2)
    assert None is not before != key(sharpen(x))


def test_a_default_is_as_good_as_no_argument(x):
    assert key(volmorph.grey_erosion(x, 3)) == key(volmorph.grey_erosion(x, size=3, mode="reflect"))


@pytest.mark.parametrize("name", catalogue.steps(gives.Voxels))
@pytest.mark.filterwarnings("ignore:the Laplacian")
@pytest.mark.wide
def test_every_operator_has_a_key_that_follows_each_input(name, tmp_path):
    declared = DECLARED[name]
    given = examples.arguments_of(declared, declared.examples[0], examples.sample((5, 8, 9)))
    volumes = [parameter for parameter in declared.having(roles.Input) if parameter in given]

    def saved(parameter, folder):
        return volmorph.save(given[parameter], tmp_path / folder / parameter, overwrite=True)

    given |= {parameter: saved(parameter, "a") for parameter in volumes}
    result = declared.call(**given)
    assert None is not key(result) == key(declared.call(**given)) == key(pickle.loads(pickle.dumps(result)))
    for parameter in volumes:
        is_read = not isinstance(declared.roles[parameter], roles.Like)
        assert (key(declared.call(**given | {parameter: saved(parameter, "b")})) != key(result)) == is_read


def test_different_work_has_different_keys(x):
    a, b, images = GREY > 27000, GREY > 21000, x[None].astype("f4")
    results = [
        *(x, x[::-1], x[:, ::-1], x + 1, x + 1.0, x - 1, 1 - x, x.astype("i4"), x.astype("u4")),
        *((x * a + b) * last for last in (a, b)),
        *(volmorph.grey_erosion(x, size) for size in (3, (3, 3, 1), (1, 3, 3))),
        volmorph.minimum_filter(x, 3),
        *(volmorph.binarize(x, 20000, mask) for mask in (None, a, b)),
        *volmorph.distance_transform_edt(x, return_indices=True),
        volmorph.distance_transform_edt(x, 2),
        *(volmorph.label(x, structure)[0] for structure in (None, "box:3")),
        *volmorph.erase([x, x], [[1, 1]], 2, 0, images=1),
        *(kornia.erosion(images, np.ones((3, side))) for side in (1, 3)),
        kornia.dilation(images, np.ones((3, 3))),
        *(kornia.reconstruction(images - 9, images, num_iters=times) for times in (1, 2, None)),
    ]
    assert len({None, *map(key, results)}) == len(results) + 1


def test_sequences_of_any_kind(x):
    modes = ["wrap"] * 3
    for sigma, mode in (
        (np.array([1, 2, 1], object), modes),
        ({"z": 1, "y": 2, "x": 1}.values(), np.array(modes)),
    ):
        assert key(volmorph.gaussian_filter(x, sigma, mode=mode)) is not None


def test_an_array_to_fill_is_no_part_of_the_key(x):
    def indices(out):
        return volmorph.distance_transform_edt(x > 21000, return_indices=True, distances=out)

    assert None is not key(indices(np.zeros(x.shape))) == key(indices(np.ones(x.shape)))


def test_an_element_that_is_changed_after_the_call(x):
    footprint = np.ones((3, 3, 3), bool)
    eroded, expected = (volmorph.grey_erosion(x, footprint=each) for each in (footprint, footprint.copy()))
    footprint[0] = False
    assert key(eroded) == key(expected) != key(volmorph.grey_erosion(x, footprint=footprint))


def test_a_threshold_that_was_found_before_the_input_changed(x, tmp_path):
    stale = volmorph.binarize(x, "otsu")
    zarr.open_array(tmp_path / "x.zarr")[:] = GREY // 2
    volmorph.save(stale, tmp_path / "y.zarr")
    found = volmorph.save(volmorph.binarize(x, "otsu"), tmp_path / "y.zarr", overwrite=True)
    assert_same(np.asarray(found), volmorph.binarize(GREY // 2))


def test_a_step_of_unknown_lineage_has_none(x):
    assert key(volmorph.map_windows(np.flip, x, 0) + 1) is None
    assert key(volmorph.Volume(dataclasses.replace(node_of(x + 1), lineage=None))) is None
