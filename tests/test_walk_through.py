"""The operators that docs/architecture.md adds, built from the page's own files."""

import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import volmorph
from tests.cases import assert_every_way, assert_same
from volmorph import kernels, ops
from volmorph.kernels.core.cuda.source import sources
from volmorph.ops.core.declaration import DECLARED

PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"
MASK = np.random.default_rng(0).random((5, 6, 17)) < 0.8
STARTS = MASK & ~np.pad(MASK, [(0, 0), (0, 0), (1, 0)])[..., :-1]


@pytest.fixture(scope="module")
def added(tmp_path_factory):
    folder, declared = tmp_path_factory.mktemp("page"), set(DECLARED)
    for text, name in re.findall(r"```\w+\n((?:#|//) volmorph/(\S+)\n.*?)```", PAGE.read_text(), re.DOTALL):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        for package in (kernels, ops):
            patch.setattr(package, "__path__", [*package.__path__, str(folder / package.__name__[9:])])
        patch.setitem(sources(), "rows.cu", folder / "kernels/rows/cuda/rows.cu")
        for name in ("composite", "local", "running"):
            importlib.import_module(f"volmorph.ops.rows.{name}")
        yield {name: DECLARED[name].call for name in ("shell", "run_starts", "running_count")}
    for name in DECLARED.keys() - declared:
        if ".rows." in DECLARED[name].function.__module__:
            del DECLARED[name]
    for name in [name for name in sys.modules if re.match(r"volmorph\.\w+\.rows", name)]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("shell", ndimage.binary_dilation(MASK) ^ ndimage.binary_erosion(MASK)),
        ("run_starts", STARTS),
        ("running_count", MASK.cumsum(-1)),
    ],
)
def test_on_every_kind_of_array(added, backend, name, expected):
    with volmorph.config.set(block_memory=2000):
        assert_every_way(backend, added[name], MASK, (3, 4, 5), expected)


def test_in_a_recipe(added, tmp_path):
    volmorph.save(MASK, tmp_path / "mask.zarr", chunks=4)
    steps = {"starts": {"op": "run_starts"}, "runs": {"op": "running_count"}}
    recipe = {"inputs": {"mask": tmp_path / "mask.zarr"}, "steps": steps, "outputs": {"runs": tmp_path / "y"}}
    assert [entry["name"] for entry in volmorph.run(recipe)["passes"]] == ["computing + counting", "writing"]
    assert_same(np.asarray(volmorph.open(tmp_path / "y")), STARTS.cumsum(-1))
    assert volmorph.run(recipe)["passes"] == []
