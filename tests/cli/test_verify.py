import gzip
import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import zarr

import volmorph
from tests import damage
from tests.cli import test_commands

command, X = test_commands.command, test_commands.X
ARRAYS = {
    "y.zarr": ({"chunks": 4}, "y.zarr/", "c/"),
    "shards.zarr": ({"chunks": 2, "shards": 4}, "shards.zarr/", "c/"),
    "y.ome.zarr": ({"chunks": 4, "levels": 2}, "y.ome.zarr/0/", "c/"),
    "old.ome.zarr": ({"chunks": 4, "ome_version": "0.4"}, "old.ome.zarr/0/", ""),
}


def findings(command, path):
    code, out, errors = command("verify", path)
    found = [line.strip() for line in out.splitlines() if line.startswith(" ")]
    assert (code, errors) == (int(bool(found)), "")
    return found


@pytest.mark.parametrize("name", ARRAYS)
def test_each_bad_file_of_an_output_is_named(command, name):
    options, folder, prefix = ARRAYS[name]
    volmorph.save(X * (np.arange(11) < 8).astype(X.dtype), name, **options)
    assert findings(command, name) == []
    damage.delete(Path(f"{folder}{prefix}0/1/0"))
    damage.flip(Path(f"{folder}{prefix}1/1/1"), 0.3)
    Path(f"{folder}{prefix}2/0/0").write_bytes(Path(f"{folder}{prefix}2/0/1").read_bytes())
    rotten = "damaged: c/1/1/1" if prefix else "changed: 1/1/1"
    assert findings(command, name) == [f"missing: {prefix}0/1/0", rotten, f"changed: {prefix}2/0/0"]


def test_on_a_cluster(command, cluster):
    volmorph.save(X, "y.zarr", chunks=4)
    damage.halve(Path("y.zarr/c/2/2/2"))
    code, out, _ = command("verify y.zarr --scheduler", cluster.scheduler_address)
    assert (code, out.splitlines()[1:]) == (1, ["  damaged: c/2/2/2"])


def test_metadata(command):
    volmorph.save(volmorph.open("x.zarr", spacing="2um"), "y.zarr")
    assert findings(command, "y.zarr") == []
    document = json.loads(Path("y.zarr/zarr.json").read_text())
    Path("y.zarr/zarr.json").write_text(json.dumps(document).replace("2.0", "3.0"))
    assert findings(command, "y.zarr") == ["changed: the metadata"]
    Path("y.zarr/zarr.json").write_text(json.dumps({**document, "data_type": "int16"}))
    assert findings(command, "y.zarr") == ["changed: the metadata"]
    volmorph.save(X, "y.ome.zarr", levels=2)
    Path("y.ome.zarr/1/zarr.json").unlink()
    assert findings(command, "y.ome.zarr") == ["missing: 1"]


def test_a_tiff_and_a_table(command):
    recipe = {
        "inputs": {"x": "x.zarr"},
        "steps": {
            "solid": {"op": "binarize", "threshold": 9},
            "ids": {"op": "label"},
            "t": {"op": "measure"},
        },
        "outputs": {"solid": "y.tif", "t": "t.csv"},
    }
    volmorph.run(recipe)
    assert findings(command, "y.tif") == findings(command, "t.csv") == []
    with tifffile.TiffFile("y.tif") as tiff:
        start = tiff.pages[4].dataoffsets[0]
    damage.flip(Path("y.tif"), (start + 5) / Path("y.tif").stat().st_size)
    damage.flip(Path("y.tif"), 0.01)
    damage.flip(Path("t.csv"))
    assert findings(command, "y.tif") == ["changed: page 4", "changed: the header"]
    assert findings(command, "t.csv") == ["changed: the table"]


def test_a_store_of_another_program(command):
    zarr.create_array("z.zarr", data=X, chunks=(4, 4, 4))[:4, :4, :4] = 0
    code, out, _ = command("verify z.zarr")
    assert (code, "sound (it has no manifest; absent chunk files, 1 in all," in out) == (0, True)
    damage.halve(Path("z.zarr/c/1/2/0"))
    assert findings(command, "z.zarr") == ["damaged: c/1/2/0"]


def test_other_formats_are_decoded(command):
    tifffile.imwrite("z.tif", X, compression="zlib")
    nibabel.save(nibabel.Nifti1Image(X, np.eye(4)), "z.nii")
    Path("z.nii.gz").write_bytes(gzip.compress(Path("z.nii").read_bytes()))
    assert findings(command, "z.tif") == findings(command, "z.nii.gz") == []
    with tifffile.TiffFile("z.tif") as tiff:
        start = tiff.pages[4].dataoffsets[0]
    damage.flip(Path("z.tif"), (start + 20) / Path("z.tif").stat().st_size)
    damage.flip(Path("z.nii.gz"), 0.8)
    assert [line.partition(" (")[0] for line in findings(command, "z.tif")] == ["damaged: [4:5, 0:10, 0:11]"]
    assert command("verify z.nii.gz")[0] == 1


@pytest.mark.parametrize("dtype", ["bool", "u1", "f4"])
@pytest.mark.parametrize("name", ARRAYS)
def test_anybody_may_add_attributes(command, name, dtype):
    volmorph.save(X.astype(dtype), name, **ARRAYS[name][0])
    zarr.open_array(ARRAYS[name][1], mode="r+").attrs["note"] = "mine"
    assert findings(command, name) == []
