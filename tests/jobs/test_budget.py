"""The memory budget is a promise. Tests over `CASES` cover each operator as soon as it is declared."""

import json
import pickle
import subprocess
import sys
import tracemalloc

import dask
import numba
import numpy as np
import pytest
import zarr
from scipy import ndimage

import volmorph
from benchmarks.declared import Case, cases
from tests import recipes
from tests.budgets import enough_for, quoted, tracing_tasks
from tests.cases import assert_same
from volmorph.graph.passes import one_block
from volmorph.graph.planning.budget import BASE
from volmorph.graph.planning.overheads import ALLOWANCE
from volmorph.graph.planning.refusals import OverBudget
from volmorph.ops import catalogue
from volmorph.ops.core import gives, roles
from volmorph.ops.core.examples import sample

pytestmark = pytest.mark.wide

CASES = cases()
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
SLICES = (2000, 4096, 4096), (1, 4096, 4096)
SHAPE = (64, 128, 128)
FOR_OBJECTS = 2**17
"""The bytes that a task may take for Python's own objects."""
IN_FLIGHT = 2**26
"""The chunks that two tasks are decoding, which a plan leaves to `BASE`."""


def empty(path, shape, chunks, dtype="u1", **more):
    zarr.create_array(path, shape=shape, chunks=chunks, dtype=dtype, **more)
    return path


def empty_inputs(case, folder, shape, chunks):
    volumes = case.volumes(sample((4, 4, 4)))
    return {name: empty(folder / f"{name}.zarr", shape, chunks, x.dtype) for name, x in volumes.items()}


def one_step(path, step, suffix=".zarr", **layout):
    output = str(path.with_name(f"result{suffix}"))
    outputs = {"result": {"path": output, **layout} if layout else output}
    return {"inputs": {"scan": str(path)}, "steps": {"result": step}, "outputs": outputs}


def traced(case, x, folder, convert=lambda name, volume: volume):
    """The peak and the plan of each task. There is no cache, as that has its own part of a budget."""
    inputs = {name: folder / f"{name}.zarr" for name in case.volumes(x)}
    for name, volume in case.volumes(x).items():
        volmorph.save(convert(name, volume), inputs[name], chunks=32)
    with volmorph.config.set(block_memory="16MiB", chunk_cache=1), dask.config.set(num_workers=1):
        volmorph.run(case.recipe(inputs, folder / "compiling"))
        with tracing_tasks() as seen:
            volmorph.run(case.recipe(inputs, folder / "traced"))
        if over(seen):
            # The tracer counts all threads, an idle cluster's too. A task's own peak is the same each time.
            with tracing_tasks() as again:
                volmorph.run(case.recipe(inputs, folder / "again"))
            seen = [min(pair) for pair in zip(seen, again, strict=True)]
    assert seen
    return seen


def over(seen, allowed=FOR_OBJECTS):
    return {(peak, planned) for peak, planned in seen if peak > planned + allowed}


def test_every_operator_has_a_case():
    assert {case.operator.name for case in CASES.values()} == {*catalogue.steps()} - {"distance_transform_bf"}


def test_a_task_that_allocates_too_much_is_noticed(tmp_path, monkeypatch):
    real = one_block.return_free_memory
    monkeypatch.setattr(one_block, "return_free_memory", lambda: (bytes(2**25), real()))
    assert over(traced(CASES["multi_threshold_otsu"], sample(SHAPE), tmp_path))


def test_the_tracer_sees_what_numba_allocates():
    allocate = numba.njit(lambda size: np.ones(size, np.uint8).sum())
    allocate(1)
    tracemalloc.start()
    try:
        allocate(2**22)
        assert tracemalloc.get_traced_memory()[1] >= 2**22
    finally:
        tracemalloc.stop()


@each_case
def test_tasks_allocate_no_more_than_planned(case, tmp_path):
    assert not over(traced(case, sample(SHAPE), tmp_path))


@pytest.mark.slow
@each_case
@pytest.mark.parametrize("kind", ["checkerboard", "noise", "noise in float64"])
def test_hard_data_allocates_no_more_than_planned(case, kind, tmp_path):
    x = np.random.default_rng(0).integers(0, 2**16, SHAPE, np.uint16)
    if kind == "checkerboard":
        x = (np.indices(SHAPE).sum(0) % 2 * 60000 + x // 16).astype(np.uint16)

    def widened(name, volume):
        holds_labels = case.operator.having(roles.Input)[name].holds is gives.LABELS
        is_ids = holds_labels or (volume.dtype.kind == "u" and volume.max() < 16)
        return volume.astype(np.int64 if is_ids else np.float64) if "float64" in kind else volume

    assert not over(traced(case, x, tmp_path, widened))


ELEMENTS = {
    "a large diamond": "diamond:40",
    "a large ball": "ball:40",
    "a long box": "box:201",
    "scattered cells": (np.random.default_rng(0).random((25,) * 3) < 0.5).tolist(),
}


@pytest.mark.slow
@pytest.mark.parametrize("element", ELEMENTS)
@pytest.mark.parametrize(
    ("name", "more"),
    [("grey_opening", {"mode": "wrap"}), ("grey_erosion", {}), ("binary_erosion", {"iterations": 2})],
)
def test_the_tables_of_large_elements_are_planned(name, more, element, tmp_path):
    operator = catalogue.steps()[name]
    (parameter,) = operator.having(roles.Element)
    case = Case(name, operator, {parameter: ELEMENTS[element], **more})
    assert not over(traced(case, sample((64, 96, 128)), tmp_path), ALLOWANCE)


@pytest.mark.parametrize(
    ("name", "example"),
    [
        ("median_filter", {"size": (1, 1201, 1201)}),
        ("gaussian_filter", {"sigma": (4000, 0, 0)}),
        ("grey_erosion", {"size": (1201, 1, 9001), "mode": "constant", "origin": (0, 0, 1)}),
    ],
)
def test_an_element_far_larger_than_the_volume_is_planned(name, example, tmp_path):
    shape = {"median_filter": (1, 1, 8), "gaussian_filter": (2, 8, 8)}.get(name, (400, 1, 1000))
    seen = traced(Case(name, catalogue.steps()[name], example), sample(shape), tmp_path)
    assert not over(seen, ALLOWANCE)


@each_case
@pytest.mark.parametrize("threads", [2, 16])
def test_a_stack_of_large_slices_plans_within_2_gib(case, threads, tmp_path):
    recipe = case.recipe(empty_inputs(case, tmp_path, *SLICES), tmp_path)
    with dask.config.set(num_workers=threads):
        assert volmorph.plan(recipe, memory="2GiB")["memory"] <= 2**31


def test_slices_that_take_the_way_through_cubes_give_the_same_labels(tmp_path, monkeypatch):
    monkeypatch.setattr("volmorph.graph.planning.budget.Budget.room", 20 * 2**20)
    mask = sample((40, 520, 520)) > 45000
    volmorph.save(mask, tmp_path / "mask.zarr", chunks=(1, 520, 520))
    with volmorph.config.set(block_memory="2MiB"):
        report = volmorph.run(one_step(tmp_path / "mask.zarr", {"op": "label"}))
    assert report["passes"][-1]["block"][0] < 40
    assert report["passes"][-2]["to_scratch"]
    assert_same(zarr.open_array(tmp_path / "result.zarr")[:], ndimage.label(mask)[0])


def assert_enough(recipe, memory="450MiB"):
    """The quoted budget plans, and so does any somewhat larger one."""
    with dask.config.set(num_workers=2):
        least = dask.utils.parse_bytes(enough_for(recipe, memory))
        for budget in (least, least + 2**20, least * 11 // 10, 2 * least):
            assert volmorph.plan(recipe, memory=budget)["memory"] <= budget
    return least


@each_case
def test_the_quoted_budget_is_enough(case, tmp_path):
    assert_enough(case.recipe(empty_inputs(case, tmp_path, (512, 2048, 2048), (64, 1024, 1024)), tmp_path))


def test_the_quoted_budget_is_that_of_the_largest_pass(tmp_path):
    scan = empty(tmp_path / "scan.zarr", (2048,) * 3, (128,) * 3)
    first = one_step(scan, {"op": "gaussian_filter", "sigma": 25})
    later = {"solid": {"op": "binarize"}, "wide": {"op": "grey_opening", "size": 201}}
    outputs = first["outputs"] | {"wide": str(tmp_path / "wide.zarr")}
    both = first | {"steps": first["steps"] | later, "outputs": outputs}
    assert assert_enough(first) < assert_enough(both) == assert_enough(both, "100MiB")


@pytest.mark.parametrize("chunks", [(1, 4096, 4096), (256, 512, 512)])
def test_the_quoted_budget_is_enough_for_a_workflow(tmp_path, chunks):
    empty(tmp_path / "scan.zarr", (1024, 4096, 4096), chunks, "u2")
    (tmp_path / "job.yaml").write_text(recipes.WORKFLOW)
    assert_enough(tmp_path / "job.yaml")


def test_the_quoted_budget_of_the_gpu_is_enough(harness, tmp_path):
    empty(tmp_path / "scan.zarr", (2048,) * 3, (128,) * 3, "u2")
    (tmp_path / "job.yaml").write_text(recipes.WORKFLOW)
    with volmorph.config.set(gpu_memory="8MiB"), pytest.raises(MemoryError, match="--gpu-memory") as refusal:
        volmorph.plan(tmp_path / "job.yaml")
    with volmorph.config.set(gpu_memory=quoted(refusal.value)):
        assert volmorph.plan(tmp_path / "job.yaml")["passes"]


@pytest.mark.slow
def test_the_quoted_budget_is_for_all_processes(tmp_path):
    scan = empty(tmp_path / "scan.zarr", (2048,) * 3, (128,) * 3)
    (tmp_path / "job.yaml").write_text(json.dumps(one_step(scan, {"op": "gaussian_filter", "sigma": 40})))
    words = "plan", tmp_path / "job.yaml", "--processes", 2, "--memory"
    errors = recipes.finish(recipes.start(*words, "1400MiB"), 1)[1]
    recipes.finish(recipes.start(*words, quoted(errors)))


def test_a_refusal_can_come_from_a_worker():
    refusal = OverBudget("a block", 2**31, 2**30, "use less")
    assert str(pickle.loads(pickle.dumps(refusal))) == str(refusal)


COPY = {"op": "grey_erosion", "size": 1}


@pytest.mark.parametrize(
    ("shape", "stored", "step", "written"),
    [
        pytest.param((12, 16, 16), {}, {"op": "median_filter", "size": 301}, {}, id="median"),
        pytest.param((12, 16, 16), {}, COPY, {"chunks": 16, "shards": 4096}, id="index written"),
        pytest.param((12, 16, 16), {"shards": (4096,) * 3}, COPY, {"chunks": 16}, id="index read"),
        pytest.param((12, 16, 16), {}, COPY, {"chunks": 1024}, id="chunk written"),
        pytest.param((12, 16, 16), {"chunks": (1024,) * 3}, COPY, {"chunks": 16}, id="chunk read"),
        pytest.param((256,) * 3, {}, COPY, {"chunks": 2, "shards": 256}, id="chunks of a shard"),
        pytest.param((512,) * 3, {}, COPY, {"chunks": 4}, id="files"),
        pytest.param((12, 16, 16), {}, {"op": "histogram", "bins": 2**24}, {"suffix": ".csv"}, id="bins"),
    ],
)
def test_what_is_large_beside_the_voxels_is_refused_at_once(
    tmp_path, no_compute, shape, stored, step, written
):
    recipe = one_step(empty(tmp_path / "scan.zarr", shape, **{"chunks": (16,) * 3} | stored), step, **written)
    with no_compute(), pytest.raises(MemoryError, match="too small") as refusal:
        volmorph.run(recipe, memory="600MiB")
    assert [path.name for path in tmp_path.iterdir()] == ["scan.zarr"]
    assert volmorph.plan(recipe, memory=quoted(refusal.value))["passes"]


def test_a_ball_is_made_in_little_more_than_its_own_bytes():
    tracemalloc.start()
    try:
        ball = volmorph.ball(80)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * ball.nbytes
    finally:
        tracemalloc.stop()
    z, y, x = np.ogrid[-80:81, -80:81, -80:81]
    assert_same(ball, z * z + y * y + x * x <= 80 * 80)


_IN_A_PROCESS = """
import json, sys, dask, volmorph

def status(field):
    return 1024 * int(open("/proc/self/status").read().partition(field)[2].split()[0])

dask.config.set(num_workers=2)
volmorph.config.set(device="cpu", memory=sys.argv[3])
small, large = map(json.loads, sys.argv[1:3])
volmorph.run(small)
compiling, before = status("VmHWM:"), status("VmRSS:")
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")
planned = volmorph.plan(large)["memory"]
volmorph.run(large)
print(json.dumps([max(compiling, status("VmHWM:")), status("VmHWM:") - before, planned]))
"""


def assert_resident_within_plan(small, large, memory):
    """The whole process stays inside the plan, and what the job adds inside the plan's part for it."""
    command = [sys.executable, "-c", _IN_A_PROCESS, json.dumps(small), json.dumps(large), memory]
    peak, added, planned = json.loads(subprocess.check_output(command, env=recipes.environment()))
    print(f"peak {peak >> 20}, added {added >> 20}, planned {planned >> 20} MiB")
    assert peak <= planned
    assert added <= planned - BASE + IN_FLIGHT


@pytest.mark.slow
@each_case
def test_a_process_stays_inside_the_plan(case, tmp_path):
    small = case.stored(sample((32, 64, 64)), tmp_path / "small")
    large = case.stored(sample(SHAPE), tmp_path / "large", (2, 3, 4), 64)
    assert_resident_within_plan(
        case.recipe(small, tmp_path / "a"), case.recipe(large, tmp_path / "b"), "560MiB"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "stored", "written"),
    [
        pytest.param((12, 16, 16), {"chunks": 16}, {"chunks": 16, "shards": 3072}, id="index written"),
        pytest.param((12, 16, 16), {"chunks": 16, "shards": 3072}, {"chunks": 16}, id="index read"),
        pytest.param((64, 64, 128), {"chunks": 64}, {"chunks": 2, "shards": 128}, id="chunks of a shard"),
        pytest.param((128, 1024, 1024), {"chunks": 128}, {"chunks": [128, 1024, 1024]}, id="chunk written"),
        pytest.param((128, 1024, 1024), {"chunks": [128, 1024, 1024]}, {"chunks": 128}, id="chunk read"),
        pytest.param((128, 1024, 1024), {"chunks": 128}, {"chunks": 64, "shards": 1024}, id="shard written"),
    ],
)
def test_large_files_fit_the_budget_that_was_quoted(tmp_path, shape, stored, written):
    noise = np.random.default_rng(0).integers(1, 255, shape, np.uint8)
    volmorph.save(noise[:8, :8, :8], tmp_path / "small" / "scan.zarr")
    volmorph.save(noise, tmp_path / "scan.zarr", **stored)
    recipe = one_step(tmp_path / "scan.zarr", COPY, **written)
    with dask.config.set(num_workers=2):
        enough = enough_for(recipe, "450MiB")
    assert_resident_within_plan(one_step(tmp_path / "small" / "scan.zarr", COPY), recipe, enough)
