import pytest

from tests.pretend import budgets
from tests.pretend.workloads import workloads

WORKLOADS, BUDGETS = workloads(), budgets.read()
SLACK = 1.1


def test_the_table_has_a_row_for_every_example_of_every_operator():
    assert set(BUDGETS) == set(WORKLOADS), "run `make budgets`, and judge the new rows"


@pytest.mark.usefixtures("pretend")
@pytest.mark.parametrize("name", WORKLOADS)
def test_within_a_tight_budget(name):
    counts = budgets.measure(WORKLOADS[name])
    for key, budget in BUDGETS[name].items():
        found = getattr(counts, key)
        assert found <= budget, f"{key} is {found}, over its budget of {budget}:\n{counts}"
        assert budget <= SLACK * found, f"{key} is down from {budget} to {found}; run `make budgets`"
