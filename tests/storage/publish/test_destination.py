import os

import numpy as np
import pytest
import zarr

from tests.storage.outputs import publishing
from volmorph.storage import open_source

ONES = np.ones(8, "u1")


def start(path, overwrite=True):
    with publishing(path, overwrite=overwrite):
        pytest.fail("it should have been refused before any work")


def test_existing_output_needs_overwrite(tmp_path, save):
    save(tmp_path / "out", ONES)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        start(tmp_path / "out", overwrite=False)
    assert os.listdir(tmp_path) == ["out"]


def test_empty_folder_counts_as_no_output(tmp_path, save, assert_holds):
    (tmp_path / "out").mkdir()
    save(tmp_path / "out", ONES)
    assert_holds(open_source(tmp_path / "out"), ONES)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_only_a_bare_array_is_replaced(tmp_path, save, assert_holds, zarr_format):
    zarr.create_array(tmp_path / "group", name="array", data=np.ones((2, 2)), zarr_format=zarr_format)
    notes = tmp_path / "group/array/notes.txt"
    notes.write_text("mine")
    for path in (tmp_path, tmp_path / "group", notes.parent, notes):
        with pytest.raises(FileExistsError, match="even with overwrite"):
            start(path)
    assert notes.read_text() == "mine"
    notes.unlink()
    save(notes.parent, ONES, overwrite=True)
    assert_holds(open_source(notes.parent), ONES)


@pytest.mark.parametrize("name", ["a.btf", "a.NPY", "a.n5/", "a.nii.gz", "a.h5"])
def test_name_of_another_format(tmp_path, name):
    with pytest.raises(ValueError, match="plain zarr array"):
        start(f"{tmp_path}/{name}")


def test_url():
    with pytest.raises(ValueError, match="the web is read-only"):
        start("https://127.0.0.1/out.zarr")


def test_link_is_followed(tmp_path, save, assert_holds):
    (tmp_path / "link").symlink_to(tmp_path / "disk/out")
    save(tmp_path / "link", ONES)
    save(tmp_path / "link", ONES + 1, overwrite=True)
    assert (tmp_path / "link").is_symlink()
    assert_holds(open_source(tmp_path / "disk/out"), ONES + 1)
