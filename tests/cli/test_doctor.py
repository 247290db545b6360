import numpy as np
import pytest

import volmorph
from volmorph.cli import doctor
from volmorph.cli.machine import without_paths


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ada/env/libnvrtc.so.13: no such file", "libnvrtc.so.13: no such file"),
        ("cannot write to '/data/Secret study/cache'", "cannot write to 'cache'"),
        ("no access to /home/ada", "no access to ~"),
        (r"in C:\Users\Ada Lovelace\nvrtc.dll", "in nvrtc.dll"),
        ("at https://ada:token@example.org", "at <URL>"),
        ("a spacing of 1/3", "a spacing of 1/3"),
    ],
)
def test_messages_lose_their_folders_and_urls(monkeypatch, text, expected):
    monkeypatch.setenv("HOME", "/home/ada")
    assert without_paths(text) == expected


@pytest.mark.parametrize("on_gpu", [[], [np.ones(2, "f4")], [np.zeros(2)]])
def test_a_missing_result_another_dtype_or_another_value_differs(on_gpu):
    def check(_):
        return on_gpu if volmorph.config.get("device") == "cuda" else [np.ones(2)]

    assert doctor.compare(check, None) == "DIFFERS FROM THE CPU"


def test_the_report_names_the_cards_and_a_failure_but_no_folder(cupy, monkeypatch, capsys, tmp_path):
    def check(_):
        if volmorph.config.get("device") == "cuda":
            raise OSError(f"cannot write {tmp_path / 'kernel.cubin'}")
        return []

    monkeypatch.setattr(doctor, "checks", lambda: {"broken": check})
    assert not doctor.examine()
    report = capsys.readouterr().out
    for word in (f"CuPy {cupy.__version__}", "driver for CUDA", "GPU 0: ", "compute capability", "numba "):
        assert word in report
    assert "broken: FAILED on cuda, OSError: cannot write kernel.cubin\n" in report
    assert str(tmp_path) not in report


def test_the_matrix_product_is_checked_on_a_card_with_many_multiprocessors(harness, monkeypatch):
    monkeypatch.setattr(harness, "multiprocessors", 16)
    assert doctor.compare(doctor.checks()["transport"], doctor.sample()) is None
    assert any(kernel.name.startswith("product") for kernel in harness.launched)
