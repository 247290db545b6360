import numpy as np
import pytest

import volmorph
from volmorph.storage.files.places import Url, _path_in, place_of


def test_an_error_without_words_is_named():
    def fail(system, path):
        raise PermissionError

    with pytest.raises(OSError, match=r"cannot use memory://bucket/x: PermissionError$"):
        Url("memory://bucket/x").call(fail)


@pytest.mark.parametrize("start", ["file://", "file://localhost", "file:", "FILE://"])
@pytest.mark.parametrize("name", ["my scan.zarr", "100%20é#?.zarr"])
def test_file_uri(tmp_path, start, name):
    uri = start + (tmp_path / name).as_uri().removeprefix("file://")
    volmorph.save(np.arange(4), uri)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert np.asarray(volmorph.open(uri)).tolist() == [0, 1, 2, 3]


def test_path_after_file_as_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a%20b").mkdir()
    assert place_of(f"file://{tmp_path}/a%20b") == tmp_path / "a%20b"
    assert place_of("file://out.zarr") == place_of("file://./out.zarr") == tmp_path / "out.zarr"


@pytest.mark.parametrize(
    ("uri", "path", "words"),
    [
        ("file:///C:/my%20scans/a.zarr", "C:/my scans/a.zarr", "drive of Windows"),
        ("file://C:/a.zarr", "C:/a.zarr", "drive of Windows"),
        ("file://nas/share/a.zarr", "//nas/share/a.zarr", "names the machine nas"),
    ],
)
def test_file_uri_of_windows(uri, path, words):
    assert _path_in(uri, is_windows=True) == path
    with pytest.raises(ValueError, match=words):
        _path_in(uri, is_windows=False)
