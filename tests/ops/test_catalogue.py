"""Every operator, by its declaration."""

import pickle
import pydoc
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import volmorph
from tests.cases import assert_same, volume_of
from tests.ops.oracles import ORACLES
from volmorph.ops import catalogue
from volmorph.ops.core import examples, gives, roles
from volmorph.volume import calibration_of

OPERATORS = catalogue.operators()
SAMPLE = examples.sample((9, 12, 14))


def halves(x):
    return tuple(-(-n // 2) for n in x.shape)


def as_kind(convert, operator, arguments):
    volumes = operator.having(roles.Input)
    return {name: convert(value) if name in volumes else value for name, value in arguments.items()}


def assert_agrees(found, expected):
    """Exactly, but for float64 and a table's columns, in which the order of a sum may show."""
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_agrees(*pair)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False, rtol=1e-12)
    elif np.asarray(expected).dtype == np.float64:
        np.testing.assert_allclose(on_host(found), expected, rtol=1e-15, strict=True)
    else:
        assert_same(on_host(found), expected)


def on_host(x):
    return x.get() if hasattr(x, "__cuda_array_interface__") else np.asarray(x)


def test_every_operator_has_an_oracle():
    assert sorted(ORACLES) == list(OPERATORS)


@pytest.mark.parametrize("name", OPERATORS)
def test_the_examples_equal_the_oracle_on_every_kind_of_array(backend, name):
    operator = OPERATORS[name]
    kinds = (backend.put, lambda x: da.from_array(x, halves(x)), lambda x: volume_of(x, halves(x)))
    for example in operator.examples:
        arguments = examples.arguments_of(operator, example, SAMPLE)
        expected = ORACLES[name](**arguments)
        if isinstance(operator.result, gives.Voxels):
            assert len(np.unique(expected)) > 1, "a constant result shows too little"
        assert_agrees(operator.call(**as_kind(kinds[0], operator, arguments)), expected)
        with volmorph.config.set(block_memory=SAMPLE.size):
            for convert in kinds[1:]:
                assert_agrees(operator.call(**as_kind(convert, operator, arguments)), expected)


@pytest.mark.parametrize("name", catalogue.steps(gives.Voxels))
def test_the_result_is_of_the_declared_kind(name):
    operator = OPERATORS[name]
    for example in operator.examples:
        arguments = examples.arguments_of(operator, example, SAMPLE)
        result = operator.call(**as_kind(lambda x: volume_of(x, x.shape), operator, arguments))
        kind = operator.result_for(arguments)
        assert calibration_of(result).is_labels == (kind is gives.LABELS)
        assert kind is not gives.MASK or np.asarray(result).max() == 1


def test_operators_are_pickled_by_name():
    for operator in OPERATORS.values():
        assert pickle.loads(pickle.dumps(operator)) is operator
        assert pickle.loads(pickle.dumps(operator.call)) is operator.call


def test_help_shows_plain_types_and_describes_every_parameter():
    for operator in OPERATORS.values():
        shown = pydoc.render_doc(operator.call, renderer=pydoc.plaintext)
        assert "Annotated" not in shown
        entries = [line.partition(" : ")[0] for line in shown.splitlines() if " : " in line]
        assert {name.strip() for entry in entries for name in entry.split(",")} >= operator.roles.keys()


def test_importing_the_package_declares_nothing():
    code = "import sys, volmorph; sys.exit(any(name.startswith('volmorph.') for name in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
