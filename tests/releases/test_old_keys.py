"""A scheduled command goes on working on the outputs of release 0.1, whose keys are of another kind."""

import json
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

import volmorph
from tests import recipes
from tests.releases import record
from volmorph.storage import open_source
from volmorph.storage.files.places import place_of
from volmorph.storage.formats.tables import TABLE
from volmorph.storage.formats.tiff.writer import TIFF

pytestmark = pytest.mark.wide

RELEASE = Path(__file__).parent / "0.1.0"
METADATA = ("zarr.json", ".zattrs", ".provenance.json")


def as_if_made_here(out, scan):
    """Provenance holds the input's path and times, and a TIFF's own time, none of which a checkout keeps."""
    system, folder = fsspec.url_to_fs(str(out))
    inputs = [{"path": str(place_of(scan)), "fingerprint": open_source(scan).fingerprint()}]
    for name in (name for name in system.find(folder) if name.endswith(METADATA)):
        document = json.loads(system.cat_file(name))
        provenance = document.get("attributes", document).get("volmorph", document)
        provenance |= {"inputs": inputs} if "inputs" in provenance else {}
        if "file" in provenance:
            provenance["file"] = TIFF.stamp(place_of(out) / Path(name).name.removesuffix(METADATA[2]))
        system.pipe_file(name, json.dumps(document).encode())


@pytest.fixture
def study(tmp_path):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    as_if_made_here(tmp_path / "out", tmp_path / "scan.zarr")
    return tmp_path / "study.yaml"


def files_in(folder, with_metadata=True):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for path in paths
        if with_metadata or not path.name.endswith(METADATA)
    }


def test_outputs_that_agree_are_kept_and_get_the_new_key(study):
    before = files_in(study.parent / "out", with_metadata=False)
    with volmorph.config.set(block_memory="8kB"):  # sums of other blocks differ in their last digits
        report = volmorph.run(study)
    assert report["passes"]
    assert report["found"] == json.loads((RELEASE / "report.json").read_text())["found"]
    assert all(output["was_current"] for output in report["outputs"].values())
    assert {output["provenance"]["key"][:3] for output in report["outputs"].values()} == {"v2-"}
    assert files_in(study.parent / "out", with_metadata=False) == before
    assert volmorph.run(study)["passes"] == []


def test_the_command_exits_with_0_on_a_cluster_too(study):
    out, _ = recipes.finish(recipes.start("run", study, "--processes", "2"))
    assert out.count("is up to date") == 11


def test_under_a_url(study):
    system, home = fsspec.filesystem("memory"), "memory://bucket/old"
    system.put(str(study.parent / "out"), "/bucket/old", recursive=True)
    as_if_made_here(home, study.parent / "scan.zarr")
    names = {
        path.name.partition(".")[0]: path.name for path in RELEASE.glob("out/*") if path.suffix != ".json"
    }
    moved = {f"outputs.{step}": f"{home}/{name}" for step, name in names.items()}
    assert all(output["was_current"] for output in volmorph.run(study, moved)["outputs"].values())
    assert volmorph.run(study, moved)["passes"] == []
    system.store.clear()


def test_python_s_save(study):
    scan = volmorph.open(study.parent / "scan.zarr", spacing=(2, 0.5, 0.5), units="um", origin=(10, 0, 0))
    solid = volmorph.binarize(volmorph.gaussian_filter(scan, 1))
    volmorph.save(solid, study.parent / "out/solid.zarr")
    assert zarr.open_array(study.parent / "out/solid.zarr").attrs["volmorph"]["key"].startswith("v2-")


def test_a_missing_output_is_made_beside_those_that_are_kept(study):
    shutil.rmtree(study.parent / "out/depth.zarr")
    outputs = volmorph.run(study)["outputs"]
    assert [name for name, output in outputs.items() if not output["was_current"]] == ["depth"]
    assert volmorph.run(study)["passes"] == []


def one_voxel(path):
    array = zarr.open_array(path)
    array[-1, -1, -1] = array[-1, -1, -1] + 1


def cut_short(path):
    next(path.glob("c/*/*/*")).write_bytes(b"short")


def one_pixel(path):
    provenance = TIFF.provenance(path)
    tifffile.memmap(path)[-1, -1, -1] += 1
    TIFF.seal(path, provenance)


def one_mean(path):
    provenance, table = TABLE.provenance(path), pd.read_csv(path)
    table.loc[0, "intensity_mean"] *= 1 + 1e-6
    table.to_csv(path, index=False)
    TABLE.seal(path, provenance)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("depth.zarr", one_voxel),
        ("smooth.ome.zarr/2", one_voxel),
        ("depth.zarr", cut_short),
        ("smooth.ome.zarr/1", cut_short),
        ("smooth.ome.zarr/1", shutil.rmtree),
        ("stack.tif", one_pixel),
        ("sizes.csv", one_mean),
        ("depth.zarr", {"outputs.depth.chunks": 4}),
        ("smooth.ome.zarr", {"outputs.smooth.labels": True}),
        ("smooth.ome.zarr", {"outputs.smooth.levels": 2}),
        ("stack.tif", {"steps.stack.size": 5}),
        ("counts.csv", {"steps.counts.bins": 9}),
    ],
)
def test_an_output_that_differs_is_refused_and_nothing_changes(study, name, change):
    overrides = change if isinstance(change, dict) else change(study.parent / "out" / name)
    before = files_in(study.parent / "out")
    with pytest.raises(FileExistsError, match=f"{name.partition('/')[0]} exists; pass overwrite"):
        volmorph.run(study, overrides)
    assert files_in(study.parent / "out") == before
    outputs = volmorph.run(study, overrides, overwrite=True)["outputs"]
    assert not any(output["was_current"] for output in outputs.values())


@pytest.mark.parametrize("step", ["solid", "smooth", "phases", "stack", "annotated"])
def test_another_calibration_is_other_work(study, step):
    for path in list(study.parent.glob("out/*")):
        if not path.name.startswith(step):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(FileExistsError, match=rf"{step}\.\S+ exists"):
        volmorph.run(study, {"inputs.scan.origin": [11, 0, 0]})


def test_a_changed_input_is_refused_at_once(study, no_compute):
    zarr.open_array(study.parent / "scan.zarr")[:] = record.scan()
    with no_compute(), pytest.raises(FileExistsError, match="overwrite"):
        volmorph.run(study)


def test_a_new_key_that_differs_is_refused_at_once(study, no_compute):
    volmorph.run(study)
    with no_compute(), pytest.raises(FileExistsError, match="overwrite"):
        volmorph.run(study, {"steps.smooth.truncate": 4.01})
    assert np.asarray(volmorph.open(study.parent / "out/solid.zarr")).any()
