import pytest

from volmorph.storage.files.places import Url


def test_an_error_without_words_is_named():
    def fail(system, path):
        raise PermissionError

    with pytest.raises(OSError, match=r"cannot use memory://bucket/x: PermissionError$"):
        Url("memory://bucket/x").call(fail)
