import unicodedata

import pytest

from volmorph.warning import printable, warn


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
