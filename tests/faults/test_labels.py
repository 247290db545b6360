"""A job that adds labels to its own input is killed after each of its changes to the file system in turn."""

import itertools
import json
import shutil

import numpy as np
import pytest
import zarr

import volmorph
from tests import recipes
from tests.faults.study import GREY

pytestmark = [pytest.mark.faults, pytest.mark.filterwarnings("ignore:Consolidated metadata is currently")]


def listed(image, use_consolidated):
    """The voxels of each label image that a reader finds in the list."""
    group = zarr.open_group(image, mode="r", use_consolidated=use_consolidated)
    attributes = group["labels"].attrs.asdict() if "labels" in group else {"labels": []}
    return {name: group[f"labels/{name}/0"][:] for name in attributes.get("ome", attributes)["labels"]}


@pytest.mark.parametrize(("version", "has_labels"), [("0.5", True), ("0.4", False)])
def test_a_kill_leaves_the_list_true(server, tmp_path, version, has_labels):
    image, kept = tmp_path / "scan.ome.zarr", tmp_path / "kept"
    volmorph.save(GREY, image, levels=2, ome_version=version)
    old = {"other": GREY % 3, "solid": GREY % 5} if has_labels else {}
    for name, labels in old.items():
        volmorph.save_labels(labels, image, name)
    zarr.consolidate_metadata(image)
    shutil.copytree(image, kept, ignore=lambda folder, _: "01" if folder == str(image) else ())
    recipe = {
        "inputs": {"scan": str(image)},
        "steps": {"solid": {"op": "binarize", "threshold": 27000}},
        "outputs": {"solid": {"image": "scan"}},
    }

    def run(fault=None, after=0):
        request = {"recipe": recipe, "overwrite": True, "fault": fault, "after": after}
        print(json.dumps(request), file=server.stdin, flush=True)
        outcome = json.loads(server.stdout.readline())
        assert outcome.get("traceback") is None
        return outcome["code"]

    assert run() == 0
    new = recipes.bytes_in(image)
    for moment in itertools.count():
        shutil.rmtree(image / "labels")
        shutil.copytree(kept, image, dirs_exist_ok=True)
        if run("kill", moment) != -9:
            break
        for use_consolidated in (True, False):
            found = listed(image, use_consolidated)
            assert found.keys() >= old.keys() - ({"solid"} if use_consolidated else set()), moment
            for name, voxels in found.items():
                assert np.array_equal(voxels, old.get(name)) or np.array_equal(voxels, GREY >= 27000), moment
        assert run() == 0
        assert recipes.bytes_in(image) == new, moment
    assert moment > 30, "the shim has missed operations"
