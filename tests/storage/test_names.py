"""Any name that the file system allows works, or is refused before anything is written."""

import json
import os
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
import tifffile
import zarr
from PIL import Image
from scipy import ndimage

import volmorph
from tests import cases
from volmorph.cli.report import save_preview
from volmorph.storage.publish.destination import check_file_path, workspace_of

pytestmark = [
    pytest.mark.wide,
    pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid many of these names"),
]

X = (np.random.default_rng(0).random((4, 6, 8)) > 0.7).astype("u1")
LABELS, COUNT = ndimage.label(X)
ODD = ["a\nb\t\x1b", "%41%s#?", "*[a]{0}$HOME", "a::b", "-a", " a. ", "a.", "é孔'\""]
NOT_FOR_TENSORSTORE = ["a\\b", "a.__lock", "caf\udce9"]
KINDS = [".zarr", ".ome.zarr", ".tif", ".csv"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    cases.stored(X, (2, 3, 4), tmp_path / "x.zarr")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def run(paths, source="../x.zarr", **options):
    """Label a volume, by way of scratch, and save the labels or their table to each path."""
    labels, table = {"op": "label", "input": "smooth"}, {"op": "measure", "input": "ids"}
    steps = {"smooth": {"op": "median_filter", "size": 1}, "ids": labels}
    steps |= {f"s{number}": table if path.endswith(".csv") else labels for number, path in enumerate(paths)}
    outputs = {f"s{number}": path for number, path in enumerate(paths)}
    return volmorph.run({"inputs": {"x": source}, "steps": steps, "outputs": outputs}, **options)


def assert_saved(paths):
    for path in paths:
        if path.endswith(".csv"):
            with open(path) as file:
                assert len(pandas.read_csv(file)) == COUNT
        else:
            assert np.array_equal(volmorph.open(path), LABELS)
    assert not list(Path().rglob("*.partial"))


@pytest.mark.parametrize("name", ODD)
def test_outputs_reports_and_scratch(name):
    paths, report = [f"{name}/{name}{kind}" for kind in KINDS], Path(name, f"{name}.json")
    with volmorph.config.set(scratch=f"{name}/{name}"):
        assert run(paths, report=report)["bytes_in_scratch"]
    assert_saved(paths)
    assert not list(Path().rglob("volmorph-scratch-*"))
    assert all(output["was_current"] for output in run(paths, report=report)["outputs"].values())
    assert json.loads(report.read_text())["status"] == "done"


@pytest.mark.parametrize("name", [*ODD, "a.__lock"])
def test_a_plain_array_needs_no_suffix(name):
    assert np.array_equal(volmorph.save(X, name), X)
    assert os.listdir() == [name]


def write_slices(path):
    path.mkdir()
    for number, plane in enumerate(X):
        Image.fromarray(plane).save(path / f"{number}.png")


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["x"] = X


@pytest.mark.parametrize("name", [*ODD, *NOT_FOR_TENSORSTORE, "n" * 245])
def test_inputs(name):
    writers = {
        ".zarr": lambda path: volmorph.save(X, path),
        ".ome.zarr": lambda path: volmorph.save(X, path),
        ".tif": lambda path: tifffile.imwrite(path, X, photometric="minisblack"),
        ".npy": lambda path: np.save(path, X),
        ".h5": write_hdf5,
        "": write_slices,
    }
    zarr.create_array("a/b/a/b.zarr", data=X + 1)  # where a backslash must not lead
    Path(name).mkdir()
    for suffix, write in writers.items():
        write(plain := Path(f"plain{suffix}"))
        path = shutil.move(plain, f"{name}/{name}{suffix}")
        assert np.array_equal(volmorph.open(path), X)
        assert run(["out.zarr"], path, overwrite=True)["tasks"]
        assert_saved(["out.zarr"])


@pytest.mark.parametrize("name", NOT_FOR_TENSORSTORE)
def test_what_tensorstore_would_mistake_is_refused(name):
    for path in f"{name}/a.zarr", f"{name}/a.ome.zarr":
        with pytest.raises(ValueError, match=r"cannot save to .* takes no path with"):
            volmorph.save(X, path)
    with volmorph.config.set(scratch=name, block_memory=100):
        with pytest.raises(ValueError, match=r"scratch folder .* takes no path with"):
            run(["a.zarr"])
        with pytest.raises(ValueError, match=r"scratch folder .* takes no path with"):
            np.asarray(volmorph.median_filter(volmorph.distance_transform_edt(volmorph.open("../x.zarr")), 3))
    assert not os.listdir()


@pytest.mark.parametrize("name", NOT_FOR_TENSORSTORE)
def test_files_need_no_tensorstore(name):
    paths = [f"{name}/{name}.tif", f"{name}/{name}.csv"]
    with volmorph.config.set(scratch="."):
        run(paths, report=f"{name}/{name}.json")
    assert_saved(paths)
    assert np.array_equal(volmorph.save(X, f"{name}.ome.tif"), X)


@pytest.mark.parametrize("letter", ["n", "孔"])
def test_the_longest_names(letter):
    def named(suffix, size=255):
        count, rest = divmod(size - len(suffix), len(letter.encode()))
        return letter * count + "n" * rest + suffix

    paths = [named(".zarr"), named(".ome.zarr"), named(".tif", 239), named(".csv", 239)]
    assert len({workspace_of(Path(path)) for path in paths}) == 4
    run(paths, report=named(".json"))
    assert_saved(paths)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        *((f"new/{'n' * 252}{kind}", "does not allow such a name") for kind in KINDS),
        (f"new/{'n' * 256}/a.zarr", "does not allow such a name"),
        *(("n" * 236 + kind, r"\.provenance\.json added, which is too long") for kind in KINDS[2:]),
        (f"{'n' * 99}/" * 39 + "a.zarr", "no room for unfinished work"),
    ],
    ids=lambda text: text[-12:],
)
def test_too_long_a_name_is_refused(path, cause):
    with pytest.raises(ValueError, match=cause):
        run([path])
    assert not os.listdir()


@pytest.mark.parametrize("name", ["".join(ODD + NOT_FOR_TENSORSTORE), "n" * 251], ids=["odd", "long"])
def test_previews(name):
    save_preview(volmorph.open("../x.zarr"), None, check_file_path(f"{name}.png", False))
    assert os.listdir() == [f"{name}.png"]
    assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")
