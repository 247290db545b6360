"""The docstrings of the public functions, from which the reference, `help` and `volmorph ops` are made."""

import doctest
import functools
import inspect
import re

import pytest

import volmorph

WITHOUT_VOLUMES = {"ball", "box", "diamond", "generate_binary_structure", "iterate_structure", "plan", "run"}
ON_VOLUMES = [
    name
    for name in volmorph.__all__
    if inspect.isfunction(getattr(volmorph, name)) and name not in WITHOUT_VOLUMES
]


def sections_of(function):
    """The text under each heading of a numpydoc docstring."""
    _, *parts = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(function))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def names_in(section):
    """The names of a section's entries, each of which starts a line: ``name, other : text``."""
    heads = [line.partition(" : ")[0] for line in section.splitlines() if line[:1].strip()]
    return [name.strip().lstrip("*") for head in heads for name in head.split(",")]


def is_public(name):
    try:
        functools.reduce(getattr, name.split("."), volmorph)
    except AttributeError:
        return False
    return name.partition(".")[0] in volmorph.__all__


def test_the_functions_are_found():
    assert {"binary_opening", "threshold_otsu", "measure", "save", "open"} <= set(ON_VOLUMES)
    assert set(volmorph.__all__) >= WITHOUT_VOLUMES


@pytest.mark.parametrize("name", ON_VOLUMES)
def test_every_parameter_is_documented_and_no_other(name):
    function = getattr(volmorph, name)
    documented = names_in(sections_of(function).get("Parameters", ""))
    assert sorted(documented) == sorted(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", ON_VOLUMES)
def test_see_also_names_other_public_things(name):
    others = names_in(sections_of(getattr(volmorph, name)).get("See Also", ""))
    assert others
    assert [other for other in others if other == name or not is_public(other)] == []


@pytest.mark.parametrize("name", ON_VOLUMES)
def test_the_example_calls_the_function_and_has_a_volume(name):
    """The examples themselves run as doctests."""
    text = sections_of(getattr(volmorph, name)).get("Examples", "")
    source = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
    assert re.search(rf"\b{name}\(", source)
    assert re.search(r"\b(asvolume|volmorph\.open|volmorph\.save)\(", source)  # each gives a Volume
