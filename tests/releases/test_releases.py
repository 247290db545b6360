"""Programs written against a release keep working, and what it stored still opens whole."""

import contextlib
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from skimage import filters

import volmorph
from tests.cases import assert_same
from tests.releases import record, surface
from volmorph.cli.app import app

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
SPACING = (2, 0.5, 0.5)
TABLES = ("sizes.csv", "columns.parquet", "counts.csv", "means.csv")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def pinned(release):
    return json.loads((release / "surface.json").read_text())


def assert_takes_the_same_calls(now, then, name):
    """New parameters have defaults, and do not move the old ones."""
    positional = [row for row in then if row[1] != "keyword_only"]
    assert now[: len(positional)] == positional, name
    assert [row for row in then if row not in now] == [], name
    assert [row for row in now if row not in then and row[2] is None] == [], name


def test_names_parameters_and_defaults(pinned):
    now = surface.names()
    assert pinned["names"].keys() - now.keys() == set()
    for name, parameters in pinned["names"].items():
        if parameters is not None:
            assert_takes_the_same_calls(now[name], parameters, name)


def test_commands_and_flags(pinned):
    now = surface.commands()
    for name, command in pinned["commands"].items():
        assert now[name]["arguments"] == command["arguments"], name
        assert now[name]["flags"].items() >= command["flags"].items(), name


def test_steps_and_their_arguments(pinned):
    for op, line in pinned["steps"].items():
        with contextlib.redirect_stdout(io.StringIO()) as out:
            app(["ops", op], standalone_mode=False)
        now, then = set(out.getvalue().splitlines()[0].split()), set(line.split())
        assert then <= now, op
        assert all("=" in word for word in now - then), op


def test_table_columns(pinned):
    assert surface.tables() == pinned["tables"]


def by_scipy():
    scan = record.scan()
    smooth = ndimage.gaussian_filter(scan, 1)
    solid = smooth > filters.threshold_otsu(smooth)
    return {
        "solid.zarr": solid,
        "depth.zarr": ndimage.distance_transform_edt(solid, SPACING).astype("f4"),
        "smooth.ome.zarr": smooth,
        "objects.ome.zarr": ndimage.label(solid)[0],
        "phases.ome.zarr": np.digitize(smooth, volmorph.multi_threshold_otsu(smooth, 3)).astype("u1"),
        "stack.tif": ndimage.grey_erosion(scan, 3),
        "annotated.ome.tif": ndimage.grey_dilation(scan, 3),
    }


def table_in(path):
    return pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)


def test_stored_volumes_open_whole(release):
    assert_same(np.asarray(volmorph.open(release / "scan.zarr")), record.scan())
    for name, expected in by_scipy().items():
        volume = volmorph.open(release / "out" / name)
        assert_same(np.asarray(volume), expected)
        assert (volume.axes, volume.units) == (tuple("zyx"), ("micrometer",) * 3), name
        assert (volume.spacing, volume.origin) == (SPACING, (10, 0, 0)), name
    coarser = volmorph.open(release / "out/smooth.ome.zarr", level=2)
    assert (coarser.shape, coarser.spacing, coarser.origin) == ((10, 4, 4), (2, 2, 2), (10, 0.75, 0.75))


def test_the_recipe_gives_the_same_outputs_and_fields(release, pinned, tmp_path):
    shutil.copytree(release, tmp_path, ignore=shutil.ignore_patterns("out"), dirs_exist_ok=True)
    assert surface.fields(volmorph.plan(tmp_path / "study.yaml")) >= set(pinned["plan"])
    # It also replaces the release's report.
    report = volmorph.run(tmp_path / "study.yaml", report=tmp_path / "report.json")
    assert surface.fields(report) >= set(pinned["report"])
    assert report["found"] == json.loads((release / "report.json").read_text())["found"]
    for name in by_scipy():
        levels = len(list((release / "out" / name).glob("[0-9]")))
        for level in range(levels) if levels else [None]:
            now, then = (volmorph.open(home / "out" / name, level=level) for home in (tmp_path, release))
            assert_same(np.asarray(now), np.asarray(then))
            assert (now.chunks, now.spacing, now.origin) == (then.chunks, then.spacing, then.origin)
    for name in TABLES:
        now, then = (table_in(home / "out" / name) for home in (tmp_path, release))
        pd.testing.assert_frame_equal(now, then, rtol=1e-9)


def test_stored_outputs_can_be_replaced(release, tmp_path):
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    volmorph.run(tmp_path / "study.yaml", {"steps.stack.size": 5}, overwrite=True)
    assert_same(np.asarray(volmorph.open(tmp_path / "out/stack.tif")), ndimage.grey_erosion(record.scan(), 5))
