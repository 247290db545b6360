import sys
import traceback
import unicodedata

import pytest
import zarr

import volmorph
from volmorph.warning import printable, printable_errors, warn


def test_no_control_character_is_left():
    shown = printable("".join(map(chr, range(0x10000))))
    assert not {unicodedata.category(letter) for letter in shown} & {"Cc", "Cs", "Zl", "Zp"}
    assert printable("a\x1b[2J\x9b\r\n\u202e\udce9") == r"a\x1b[2J\x9b\r\n\u202e\udce9"


def test_text_stays_text():
    text = "C:\\scans\\5\u202fµm  孔\u3000[red] می\u200cشود"
    assert printable(text) == text


def test_a_warning_is_escaped():
    with pytest.warns(UserWarning, match=r"^unit \\x1b\[2J$"):
        warn("unit \x1b[2J")


def test_a_traceback_is_escaped_with_its_causes():
    with pytest.raises(ValueError, match=r"^a\\x1b\nb$") as raised, printable_errors():
        raise ValueError("a\x1b\nb") from OSError("c\x07")
    assert r"OSError: c\x07" in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("call", [volmorph.run, volmorph.plan])
def test_errors_of_a_recipe_are_escaped(call, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(2, 2), dtype="u1", dimension_names=["\x1b[2J", "x"])
    steps = {"b": {"op": "grey_erosion", "size": 3, "axes": "q"}}
    with pytest.raises(ValueError, match=r"\\x1b\[2J") as raised:
        call({"inputs": {"a": tmp_path / "a.zarr"}, "steps": steps, "outputs": {"b": tmp_path / "b.zarr"}})
    assert "\x1b" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.skipif(sys.platform == "win32", reason="it forbids such a name")
def test_errors_of_opening_and_of_axes_are_escaped(tmp_path):
    for name in "\x1b[2J", "b":
        zarr.create_array(tmp_path, name=name, shape=(2,), dtype="u1", dimension_names=["\x1b[2J"])
    for call in (
        lambda: volmorph.open(tmp_path),
        lambda: volmorph.grey_erosion(volmorph.open(tmp_path / "b"), 3, axes="q"),
    ):
        with pytest.raises(ValueError, match=r"\\x1b") as raised:
            call()
        assert "\x1b" not in str(raised.value)
