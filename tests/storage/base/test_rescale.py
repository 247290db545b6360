import pickle

import numpy as np
import pytest

from volmorph.storage import open_source
from volmorph.storage.base.rescale import as_unsigned, exact_dtype, rescaled


def stored(tmp_path, dtype):
    limits = np.iinfo(dtype)
    numbers = np.array([[limits.min, 0, 1], [100, limits.max - 1, limits.max]], dtype)
    np.save(tmp_path / "a.npy", numbers)
    return open_source(tmp_path / "a.npy"), numbers


@pytest.mark.parametrize(
    ("dtype", "slope", "offset", "result"),
    [
        ("u2", 1, -32768, "i2"),
        (">u2", 1, -1024, "i4"),
        ("i2", 1, 32768, "u2"),
        ("u1", -1, 255, "u1"),
        ("u1", 2, 0, "u2"),
        ("i1", -1, 0, "i2"),
        ("u8", 1, -(2**63), "i8"),
        ("u1", 0.5, 3, "f8"),
    ],
)
def test_values_are_exact_in_the_narrowest_dtype(tmp_path, assert_holds, dtype, slope, offset, result):
    source, numbers = stored(tmp_path, dtype)
    values = rescaled(source, slope, offset)
    assert_holds(pickle.loads(pickle.dumps(values)), (numbers.astype(object) * slope + offset).astype(result))
    assert values.fingerprint() not in (None, source.fingerprint())


def test_signed_bits_as_unsigned(tmp_path, assert_holds):
    source, numbers = stored(tmp_path, "i2")
    assert_holds(as_unsigned(source), numbers.view("u2"))
    assert as_unsigned(source).describe()["stored"] == "int16; read as uint16"
    assert rescaled(source, 1.0, 0.0) is source


def test_bits_in_use_and_several_lines():
    assert exact_dtype(np.dtype("u2"), [(1, -1024)], bits=12) == "i2"
    assert exact_dtype(np.dtype("u2"), [(1, -1024), (20, 0)], bits=12) == "i4"
    with pytest.raises(ValueError, match="not finite"):
        exact_dtype(np.dtype("u2"), [(np.nan, 0)])
