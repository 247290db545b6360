import gzip
import http.server
import json
import shutil
import threading
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import zarr

import volmorph
from tests import damage
from tests.cli import test_commands
from volmorph.storage.formats.zarr.chunk_files import ChunkFiles
from volmorph.storage.formats.zarr.reader import ZarrSource

pytestmark = pytest.mark.wide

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


def edit(file, change):
    document = json.loads(Path(file).read_text())
    change(document)
    Path(file).write_text(json.dumps(document))


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document["attributes"]["volmorph"]["manifest"].update(present="AAAA"),
        lambda document: document["attributes"]["volmorph"].pop("manifest"),
        lambda document: document.update(shape=[4, 10, 11]),
    ],
)
def test_a_manifest_that_no_longer_fits(command, change):
    volmorph.save(X, "y.zarr", chunks=4)
    edit("y.zarr/zarr.json", change)
    assert findings(command, "y.zarr") == ["changed: the metadata"]


def test_the_parts_of_an_image(command):
    x = volmorph.open("x.zarr")
    for name, volume in (("y.ome.zarr", x), ("z.ome.zarr", x + 1)):
        volmorph.save(volume, name, chunks=4, levels=3, ome_version="0.4")
    shutil.rmtree("y.ome.zarr/1")
    shutil.copytree("z.ome.zarr/1", "y.ome.zarr/1")
    edit("y.ome.zarr/2/.zarray", lambda document: document["compressor"].update(id="blosd"))
    Path("z.ome.zarr/.zgroup").unlink()
    assert findings(command, "y.ome.zarr") == ["changed: 1", "damaged: the metadata"]
    assert findings(command, "z.ome.zarr") == ["changed: the metadata"]


@pytest.mark.parametrize("name", ["y.zarr", "y.ome.zarr"])
@pytest.mark.parametrize("way", ["zip", 404, 403])
def test_where_files_cannot_be_listed(command, name, way):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_error(self, code, *_):
            super().send_error(way if "/c/" in self.path else code)

        def log_message(self, *_):
            pass

    def found():
        web = f"http://127.0.0.1:{server.server_port}/{name}"
        return findings(command, shutil.make_archive("y", "zip", name) if way == "zip" else web)

    volmorph.save(X * (np.arange(11) < 8).astype(X.dtype), name, chunks=4)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert found() == []
            Path(name, "1" * ("ome" in name), "c/0/0/0").unlink()
            assert found() == ["missing: c/0/0/0"]
        finally:
            server.shutdown()


def test_an_array_of_a_zipped_group(command):
    zarr.create_group("g.zarr")
    volmorph.save(X, "g.zarr/a", chunks=4)
    Path("g.zarr/a/c/0/0/0").unlink()
    (found,) = findings(command, shutil.make_archive("g", "zip", "g.zarr"))
    assert "has lost 1 chunk file" in found


def test_absent_chunks_are_not_read(command, monkeypatch):
    zarr.create_array("z.zarr", shape=(512,) * 3, chunks=(8,) * 3, dtype="u1")[:2, :2, :2] = 1
    volmorph.save(np.pad(np.ones((1, 1), "u1"), (0, 63)), "y.zarr", chunks=1)
    read, checksum = [], ChunkFiles.checksum
    monkeypatch.setattr(ZarrSource, "read", lambda *arguments: read.append(arguments))
    monkeypatch.setattr(ChunkFiles, "checksum", lambda *a, **k: read.append(a) or checksum(*a, **k))
    assert findings(command, "z.zarr") == findings(command, "y.zarr") == []
    assert len(read) <= 1 + 256


def test_a_file_whose_provenance_is_damaged_or_absent(command):
    volmorph.save(X, "y.tif")
    edit("y.tif.provenance.json", lambda document: document.update(key="other"))
    assert findings(command, "y.tif") == ["changed: the provenance"]
    damage.halve(Path("y.tif.provenance.json"))
    assert findings(command, "y.tif") == ["damaged: the provenance"]
    Path("t.csv").write_text("label\n1\n")
    code, _, errors = command("verify t.csv")
    assert (code, "has no provenance" in errors) == (1, True)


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
