"""A new operator needs its declaration, and nothing else."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import volmorph
from tests.cases import assert_same
from volmorph.cli.app import app
from volmorph.ops import catalogue
from volmorph.ops.core import examples, gives, roles, takes
from volmorph.ops.core.declaration import DECLARED, operator, operator_of
from volmorph.ops.morphology.grey import grey_operator
from volmorph.ops.morphology.grey_definitions import closing, opening
from volmorph.volume import calibration_of

IMAGE = examples.sample((6, 9, 10))
MARKERS = (IMAGE >> 12) * (IMAGE > 45000)
GROWN = ndimage.grey_dilation(MARKERS, (1, 5, 5))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Holds the image and the markers. What a test declares is forgotten after it."""
    monkeypatch.chdir(tmp_path)
    volmorph.save(IMAGE, "plain.zarr", chunks=4)
    volmorph.save(volmorph.open("plain.zarr", spacing=(2, 0.5, 0.5), units="um"), "image.zarr")
    volmorph.save(MARKERS, "markers.zarr", chunks=4)
    known = catalogue.operators()
    yield
    for name in DECLARED.keys() - known:
        del DECLARED[name]


def declare_spread(**options):
    @operator(gives.LABELS, **options)
    def spread(
        image: takes.Grey,
        markers: takes.Labels,
        stride: Annotated[Any, roles.Length(lambda voxels: 2 * int(voxels) + 1)] = 3,
        level: takes.Threshold = 0,
        *,
        axes: takes.Axes = None,
    ):
        """Grow the markers where the image is bright.

        {parameters}
        stride : int
            How far they grow.
        level : number
            What counts as bright.
        """
        return volmorph.grey_dilation(markers, stride, axes=axes) * (image > level)

    return spread


def assert_spread(volume, level):
    assert_same(np.asarray(volume), GROWN * (level < IMAGE))
    assert (volume.spacing, calibration_of(volume).is_labels) == ((2, 0.5, 0.5), True)


def run(steps, outputs, **options):
    inputs = {"scan": "image.zarr", "seeds": "markers.zarr"}
    return volmorph.run({"inputs": inputs, "steps": steps, "outputs": outputs}, **options)


def test_in_python():
    assert_spread(declare_spread()(volmorph.open("image.zarr"), volmorph.open("markers.zarr"), "1um"), 0)


def test_on_the_command_line(capsys):
    declare_spread()
    words = [
        "apply",
        "spread",
        "image.zarr",
        "out.ome.zarr",
        "markers=markers.zarr",
        "stride=1um",
        "level=3e4",
    ]
    app(words, standalone_mode=False)
    assert_spread(volmorph.open("out.ome.zarr"), 3e4)
    app(["ops", "spread"], standalone_mode=False)
    shown = capsys.readouterr().out
    assert "spread markers stride=3 level=0 axes=None" in shown
    assert "an id for each object. Zero is background.\nstride : int\n    How far they grow.\n" in shown


def test_in_a_recipe_whose_key_follows_the_revision():
    steps = {
        "cut": {"op": "threshold_otsu", "input": "scan"},
        "out": {"op": "spread", "input": "scan", "markers": "seeds", "stride": "1um", "level": "cut"},
    }
    for revision, was_current in ((1, False), (1, True), (2, False)):
        declare_spread(revision=revision)
        report = run(steps, {"out": "out.ome.zarr"}, overwrite=True)
        assert report["outputs"]["out"]["was_current"] == was_current
    assert_spread(volmorph.open("out.ome.zarr"), volmorph.threshold_otsu(IMAGE))


def test_its_example_has_both_volumes():
    declared = operator_of(declare_spread())
    arguments = examples.arguments_of(declared, declared.examples[0], IMAGE)
    assert list(arguments) == ["image", "markers"]
    assert declared.call(**arguments).any()


def test_several_tables():
    @operator(gives.tables(sizes=lambda table: table[["voxels"]], total=lambda table: {"n": [len(table)]}))
    def census(labels: takes.Labels):
        return (yield from operator_of(volmorph.measure).passes(labels))

    with pytest.raises(TypeError, match="must yield its passes"):

        @operator(gives.table())
        def eager(labels: takes.Labels):
            return volmorph.measure(labels)

    steps = {"count": {"op": "census", "input": "seeds"}}
    assert len(run(steps, {"count.sizes": "sizes.csv", "count.total": "total.csv"})["passes"]) == 1
    expected = np.unique(MARKERS[MARKERS > 0], return_counts=True)[1]
    assert pd.read_csv("sizes.csv")["voxels"].tolist() == expected.tolist()
    assert pd.read_csv("total.csv")["n"].tolist() == [len(expected)]
    for name in ("count", "count.other"):
        with pytest.raises(ValueError, match=r"name the output count\.sizes or count\.total"):
            run(steps, {name: "t.csv"})


def test_a_calibration_that_changes():
    def coarser(calibration, arguments):
        axes = tuple(axis._replace(spacing=axis.spacing * arguments["step"]) for axis in calibration.axes)
        return replace(calibration, axes=axes)

    @operator(gives.GREY, {"step": 2}, calibration=coarser)
    def thin_out(image: takes.Grey, step: int = 2):
        return image[(slice(None, None, step),) * image.ndim]

    assert thin_out(volmorph.open("image.zarr"), 3).spacing == (6, 1.5, 1.5)
    run({"out": {"op": "thin_out", "input": "scan"}}, {"out": "out.zarr"})
    assert volmorph.open("out.zarr").spacing == (4, 1, 1)
    assert_same(np.asarray(volmorph.open("out.zarr")), IMAGE[::2, ::2, ::2])


def test_a_grey_composite_is_its_definition():
    @grey_operator({"size": 3})
    def texture(x):
        return closing(opening(x)) - opening(x)

    opened = ndimage.grey_opening(IMAGE, (2, 3, 2))
    with volmorph.config.set(block_memory="4kB"):
        found = np.asarray(texture(volmorph.open("image.zarr"), (2, 3, 2)))
    assert_same(found, ndimage.grey_closing(opened, (2, 3, 2)) - opened)
    with pytest.raises(TypeError, match=r"texture\(\) got an unexpected keyword argument 'sise'"):
        texture(IMAGE, sise=3)


def test_faulty_declarations():
    def bare(image): ...

    def undescribed(image: takes.Grey, depth: int):
        """{parameters}"""

    def label(image: takes.Grey): ...

    for function, message in ((bare, "no volume"), (undescribed, "describe depth"), (label, "is taken")):
        with pytest.raises((TypeError, ValueError), match=message):
            operator(gives.GREY)(function)
