"""The main jobs on real scans, from zarr to zarr, against SciPy."""

import numpy as np
import pytest
import tifffile
import zarr
from scipy import ndimage
from skimage import filters

import volmorph
from tests import recipes
from tests.cases import assert_same
from volmorph.cli.app import app

# As in benchmarks/scale.py.
SIX_STEPS = recipes.WORKFLOW.replace('"ball:2"', '"ball:2", border_value: ignore')


@pytest.fixture(params=["fiberform_microct.tif", "nuclei_fluor.tif", "golgi_fluor_16bit.tif"])
def scan(real_scans, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    volmorph.save(volmorph.open(real_scans / request.param), "scan.zarr", chunks=(8, 24, 20))
    return tifffile.imread(real_scans / request.param)


@pytest.fixture(params=["threads", "client", "harness", pytest.param("cupy", marks=pytest.mark.gpu)])
def anywhere(request):
    """It also sees that the work was really done there."""
    place = None if request.param == "threads" else request.getfixturevalue(request.param)

    def count():
        if request.param == "client":
            return place.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        return len(place.launched)

    before = count() if request.param in ("client", "harness") else None
    yield
    assert before is None or count() > before + 4


@pytest.mark.parametrize("name", ["white_tophat", "grey_opening"])
def test_one_operator(scan, anywhere, name):
    with volmorph.config.set(block_memory="500KiB"):
        app(["apply", name, "scan.zarr", "out.zarr", "footprint=ball:3"], standalone_mode=False)
    assert_same(zarr.open_array("out.zarr")[:], getattr(ndimage, name)(scan, footprint=volmorph.ball(3)))


@pytest.mark.parametrize("block_memory", ["256MiB", "4MiB"])
def test_six_steps(scan, anywhere, tmp_path, block_memory):
    (tmp_path / "job.yaml").write_text(SIX_STEPS)
    with volmorph.config.set(block_memory=block_memory):
        planned, report = volmorph.plan("job.yaml"), volmorph.run("job.yaml")
    assert len(report["passes"]) <= 5
    assert block_memory == "4MiB" or len(planned["passes"]) <= 5
    smooth, ball = ndimage.gaussian_filter(scan, 1), volmorph.ball(2)
    eroded = ndimage.binary_erosion(smooth > filters.threshold_otsu(smooth), ball, border_value=1)
    filled = ndimage.binary_fill_holes(ndimage.binary_dilation(eroded, ball))
    depth = ndimage.distance_transform_edt(filled, volmorph.open("scan.zarr").spacing).astype(np.float32)
    recipes.assert_outputs("out", {"objects": ndimage.label(filled)[0], "depth": depth})
