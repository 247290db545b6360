import pytest

from volmorph.storage.files.atomic_swap import swap


def test_folders_swap(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    (a / "from a").mkdir(parents=True)
    (b / "from b").mkdir(parents=True)
    if not swap(a, b):
        pytest.skip("this file system cannot swap folders")
    assert (a / "from b").is_dir()
    assert (b / "from a").is_dir()
    with pytest.raises(FileNotFoundError):
        swap(a, tmp_path / "absent")
