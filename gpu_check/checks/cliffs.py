"""Each GPU cliff of the benchmarks, in shares that keep the rows on one input together."""

import pytest

from benchmarks import cliffs
from gpu_check.checks.benchmarks import race
from gpu_check.parts import CLIFF_JOBS

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("peers")]

ROWS = list(cliffs.gpu())
IDS = [f"share_{1 + index * CLIFF_JOBS // len(ROWS)}-{name}" for index, (name, _) in enumerate(ROWS)]


@pytest.mark.parametrize(("name", "set_up"), ROWS, ids=IDS)
def test_cliff(name, set_up, record_property):
    race(name, set_up, record_property)
