import json
import re

import jsonschema
import pytest
import yaml

from tests.recipes import ROOT
from volmorph.jobs.schema import recipe_schema
from volmorph.ops import catalogue
from volmorph.ops.core import roles

VALIDATOR = jsonschema.Draft7Validator(json.loads(json.dumps(recipe_schema(), allow_nan=False)))


def with_step(step):
    return {"inputs": {"x": "x.zarr"}, "steps": {"a": step}, "outputs": {"a": "a.zarr"}}


def test_it_is_a_schema_that_describes_the_arguments():
    VALIDATOR.check_schema(VALIDATOR.schema)
    cases = VALIDATOR.schema["properties"]["steps"]["additionalProperties"]["allOf"]
    assert all(each["description"] for case in cases for each in case["then"]["properties"].values())


def test_the_recipes_of_the_manual_fit():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    blocks = [block for page in pages for block in re.findall(r"(?s)```ya?ml\n(.*?)```", page.read_text())]
    # A page may teach a recipe in parts. The first has the inputs, and may lack the outputs.
    firsts = [block for block in blocks if re.search("(?m)^inputs:", block)]
    recipes = [{"outputs": {"x": "x.zarr"}} | yaml.safe_load(block) for block in firsts]
    recipes += [yaml.safe_load(file.read_text()) for file in (ROOT / "notebooks").glob("*.yaml")]
    assert len(recipes) > 5
    for recipe in [*recipes, yaml.safe_load((ROOT / "tests/releases/study.yaml").read_text())]:
        VALIDATOR.validate(recipe)


def test_the_examples_of_every_operator_fit():
    for name, operator in catalogue.steps().items():
        needed = [p.name for p in operator.options if p.default is p.empty]
        for example in operator.examples:
            volumes = {key: "x" for key in operator.having(roles.Input) if key in (*example, *needed)}
            step = json.dumps({"op": name, **example, **volumes}, default=lambda array: array.tolist())
            VALIDATOR.validate(with_step(json.loads(step)))


@pytest.mark.parametrize(
    "recipe",
    [
        with_step({"op": "gausian_filter", "sigma": 1}),
        with_step({"op": "gaussian_filter"}),
        with_step({"op": "gaussian_filter", "sigma": 1, "sigam": 1}),
        with_step({"op": "gaussian_filter", "sigma": {"z": 1}}),
        with_step({"op": "binary_opening", "iterations": "many"}),
        with_step({"op": "binary_opening", "iterations": 1.5}),
        with_step({"op": "distance_transform_edt", "squared": "no"}),
        with_step({"op": "and", "other": ["x"]}),
        with_step({"op": "calculate", "expression": "x", "named": {}}),
        with_step({"sigma": 1}),
        with_step("invert"),
        {"inputs": {"x": "x.zarr"}},
        {**with_step({"op": "invert"}), "samples": []},
        {**with_step({"op": "invert"}), "ouputs": {}},
        {**with_step({"op": "invert"}), "inputs": {"x": {"spacing": 1}}},
        {**with_step({"op": "invert"}), "outputs": {"a": {"path": "a", "slices": "all"}}},
    ],
)
def test_wrong_recipes_do_not(recipe):
    assert not VALIDATOR.is_valid(recipe)


def test_numbers_and_flags_may_be_in_quotes():
    VALIDATOR.validate(with_step({"op": "binary_opening", "iterations": "2", "brute_force": "true"}))


def test_an_argument_is_described_by_its_own_entry_and_not_by_one_under_see_also():
    cases = VALIDATOR.schema["properties"]["steps"]["additionalProperties"]["allOf"]
    steps = [case["then"]["properties"] for case in cases]
    (described,) = [step["percentile"]["description"] for step in steps if "percentile" in step]
    assert "From 0 to 100" in described
