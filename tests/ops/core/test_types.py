"""What mypy makes of the operators. Under `strict`, an ignore that is not needed is an error too."""

import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = """
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import volmorph
from volmorph import Volume, distance_transform_edt, gaussian_filter, label, lazy_label, white_tophat


def use(x: NDArray[np.uint16], v: Volume, out: NDArray[np.int32]) -> None:
    assert_type(gaussian_filter(x, 1.5), NDArray[Any])
    assert_type(gaussian_filter(v, sigma="2um", axes="yx"), Volume)
    assert_type(white_tophat(gaussian_filter(x, 1), footprint=volmorph.ball(2)), NDArray[Any])
    assert_type(white_tophat(input=v, size=3), Volume)
    assert_type(volmorph.binarize(v, mask=x), Volume)
    assert_type(lazy_label(v), Volume)
    assert_type(lazy_label([1, 0, 1]), Any)
    assert_type(gaussian_filter(input=x, sigma=1), Any)

    assert_type(label(x), tuple[NDArray[Any], int])
    assert_type(label(input=v, output=np.uint16), tuple[Volume, int])
    assert_type(label(v, output=out), int)
    assert_type(distance_transform_edt(v), Volume)
    distances, indices = distance_transform_edt(v, return_indices=True)
    assert_type(volmorph.multi_threshold_otsu(v, 3), list[float])

    gaussian_filter(x)  # type: ignore[call-overload]
    gaussian_filter(v, 1, truncate="far")  # type: ignore[call-overload]
    white_tophat(x, sise=3)  # type: ignore[call-arg]
    volmorph.histogram(v, bin=3)  # type: ignore[call-arg]
"""


@pytest.mark.slow
def test_the_kind_of_array_is_kept_and_the_other_arguments_are_checked(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "mypy", str(tmp_path / "sample.py")]
    checked = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
