import json
import math

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from scipy import ndimage

import volmorph
from tests import recipes
from tests.cases import assert_same
from volmorph.jobs import text
from volmorph.ops import catalogue
from volmorph.ops.core import examples, gives, roles

GREY = recipes.scan((30, 40, 44))
THRESHOLD, EXPECTED = recipes.by_scipy(GREY)


@pytest.fixture
def job(tmp_path):
    return recipes.set_up(tmp_path, GREY)


def with_steps(job, steps, outputs="{a: a.zarr}"):
    job.write_text(f"inputs: {{scan: scan.zarr}}\nsteps:\n{steps}\noutputs: {outputs}\n")
    return job


@pytest.mark.parametrize(
    "settings", [{}, {"block_memory": "200kB"}, {"block_memory": "200kB", "overlap": "exchange"}]
)
def test_the_workflow_equals_scipy(backend, job, settings):
    with volmorph.config.set(settings):
        report = volmorph.run(job)
    recipes.assert_outputs(job.parent / "out", EXPECTED)
    assert report["found"] == {"solid": THRESHOLD}
    assert sorted(path.name for path in (job.parent / "out").iterdir()) == ["depth.zarr", "objects.zarr"]
    fused = [step for entry in report["passes"] for step in entry["steps"] if step in ("smooth", "clean")]
    assert fused == ["smooth", "clean"]


@pytest.mark.parametrize("scan", ["fiberform_microct.tif", "nuclei_fluor.tif", "golgi_fluor_16bit.tif"])
def test_the_workflow_on_real_scans(real_scans, job, scan):
    with volmorph.config.set(block_memory="2MiB"):
        volmorph.run(job, {"inputs.scan": real_scans / scan, "outputs.depth.chunks": 32})
    _, expected = recipes.by_scipy(
        tifffile.imread(real_scans / scan), volmorph.open(real_scans / scan).spacing
    )
    recipes.assert_outputs(job.parent / "out", expected)


def test_outputs_hold_their_provenance(job):
    volmorph.run(job, {"steps.smooth.sigma": 1.0}, report=job.parent / "report.json")
    made = zarr.open_array(job.parent / "out/depth.zarr").attrs["volmorph"]
    assert made["recipe"]["steps"]["smooth"] == {"op": "gaussian_filter", "input": "scan", "sigma": 1.0}
    assert (made["format"], made["step"], made["found"]) == (1, "depth", {"solid": THRESHOLD})
    assert made["versions"]["volmorph"] == volmorph.__version__
    assert [entry["path"] for entry in made["inputs"]] == [str(job.parent / "scan.zarr")]
    report = recipes.report_in(job.parent / "report.json")
    assert (report["status"], report["outputs"]["depth"]["provenance"]) == ("done", made)
    assert 0 < sum(entry["seconds"] for entry in report["passes"]) <= report["seconds"]


def test_a_report_tells_of_failure_and_replaces_nothing_else(job):
    with pytest.raises(FileExistsError, match="not a report"):
        volmorph.run(job, report=job)
    for name in ("table.csv", "out/depth.zarr/report.json"):
        with pytest.raises(ValueError, match="looks like an output"):
            volmorph.run(job, report=job.parent / name)
    for _ in range(2):
        with pytest.raises(FileNotFoundError):
            volmorph.run(job, {"inputs.scan": "absent"}, report=job.parent / "r.json")
    report = recipes.report_in(job.parent / "r.json")
    assert (report["status"], "absent" in report["error"]) == ("failed", True)


@pytest.mark.parametrize("op", catalogue.steps(gives.Voxels))
@pytest.mark.wide
def test_every_operator_is_a_step_that_plans_and_resumes(tmp_path, no_compute, op):
    operator = catalogue.steps()[op]
    arguments = examples.arguments_of(operator, operator.examples[0], examples.sample((6, 9, 10)))
    inputs = {name: tmp_path / f"{name}.zarr" for name in operator.having(roles.Input) if name in arguments}
    for name, path in inputs.items():
        volmorph.save(arguments[name], path, chunks=4)
    recipe = {
        "inputs": inputs,
        "steps": {"y": {"op": op, **arguments, **{name: name for name in inputs}}},
        "outputs": {"y": tmp_path / "y.zarr"},
    }
    expected = operator.call(**arguments)
    with no_compute():
        assert volmorph.plan(recipe)["bytes_written"] >= expected.nbytes
    assert not volmorph.run(recipe)["outputs"]["y"]["was_current"]
    assert_same(zarr.open_array(tmp_path / "y.zarr")[:], expected)
    with no_compute():
        assert volmorph.run(recipe)["outputs"]["y"]["was_current"]


def test_logic_thresholds_and_tables(job):
    with_steps(
        job,
        """
  field: {op: cylinder_mask}
  cuts: {op: multi_threshold_otsu, input: scan, classes: 3, valid_mask: field}
  phases: {op: classify, input: scan, thresholds: cuts}
  solid: {op: binarize, input: scan, mask: field}
  air: {op: invert}
  pores: {op: and, other: field}
  either: {op: or, other: solid}
  ids: {op: label, input: pores}
  table: {op: measure, intensity: scan, spacing: [2, 1, 1]}
  counts: {op: histogram, input: scan, bins: 5}
  means: {op: class_statistics, input: scan, thresholds: cuts}""",
        "{phases: p.zarr, either: {path: e.zarr, chunks: 8, shards: 16}, table: t.csv, "
        "counts: c.parquet, means: m.csv}",
    )
    report, field = volmorph.run(job), volmorph.cylinder_mask(GREY)
    cuts, solid = (
        volmorph.multi_threshold_otsu(GREY, 3, valid_mask=field),
        volmorph.binarize(GREY, mask=field),
    )
    recipes.assert_outputs(job.parent, {"p": np.digitize(GREY, cuts).astype("u1"), "e": field})
    assert report["found"]["cuts"] == cuts
    assert zarr.open_array(job.parent / "e.zarr").shards == (16, 16, 16)
    expected = volmorph.measure(ndimage.label(~solid & field)[0], GREY, spacing=(2, 1, 1))
    pd.testing.assert_frame_equal(pd.read_csv(job.parent / "t.csv"), expected)
    assert pd.read_parquet(job.parent / "c.parquet").voxels.tolist() == np.histogram(GREY, 5)[0].tolist()
    assert (
        pd.read_csv(job.parent / "m.csv").voxels.tolist()
        == np.bincount(np.digitize(GREY, cuts).ravel()).tolist()
    )
    assert json.loads((job.parent / "m.csv.provenance.json").read_text())["found"] == {"cuts": cuts}
    assert volmorph.run(job)["passes"] == []
    (job.parent / "t.csv").write_text("edited")
    with pytest.raises(FileExistsError, match=r"t\.csv"):
        volmorph.run(job)


def test_a_shared_step_is_computed_once(job):
    with_steps(
        job,
        "  s: {op: median_filter, size: 3}\n  a: {op: grey_erosion, size: 3}\n"
        "  b: {op: grey_dilation, input: s, size: 3}",
        "{a: a.zarr, b: b.zarr}",
    )
    report = volmorph.run(job)
    assert ([entry["steps"] for entry in report["passes"]], report["bytes_in_scratch"]) == (
        [["s", "a", "b"]],
        0,
    )


@pytest.mark.parametrize(
    "encode",
    [
        lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda t: t.encode("utf-16"),
        lambda t: f"---\n{t}\n...\n".encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, monkeypatch, encode):
    folder = tmp_path / "mes données"
    recipes.set_up(folder, GREY)
    (folder / "scan.zarr").rename(folder / "2024")
    np.save(folder / "élément.npy", np.eye(3)[None])
    recipe = """inputs: {no: 2024}
steps:
  on: &blur {op: gaussian_filter, sigma: 1e-3}
  1: {<<: *blur, sigma: [0, 1, 1.5e0]}
  é: {op: grey_erosion, footprint: élément.npy}
outputs:
  é: ré sultat/a b.zarr"""
    (folder / "job.yaml").write_bytes(encode(recipe))
    monkeypatch.chdir("/")
    volmorph.run(folder / "job.yaml")
    expected = ndimage.grey_erosion(ndimage.gaussian_filter(GREY, (0, 1, 1.5)), footprint=np.eye(3)[None])
    assert_same(zarr.open_array(folder / "ré sultat/a b.zarr")[:], expected)


def test_scalars():
    values = [item.value() for item in text.parse("[1e-3, 010, no, 1:30, '7', TRUE, ~, -.inf, 2024-01-02]")]
    assert values == [0.001, 10, "no", "1:30", "7", True, None, -math.inf, "2024-01-02"]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{op: gausian_filter}", "line 3, step 'a': there is no operator .* did you mean 'gaussian_filter'"),
        ("{op: gaussian_filter, sigam: 1}", "step 'a': .* did you mean 'sigma'"),
        ("{op: gaussian_filter}", "needs sigma"),
        ("{op: gaussian_filter, sigma: -1}", "step 'a': .*sigma"),
        ("{op: invert, inptu: scan}", "did you mean 'input'"),
        ("{op: invert, input: sacn}", "did you mean 'scan'"),
        ("{op: invert, input: b}\n  b: {op: invert}", "comes later"),
        ("{op: and, other: [1]}", "must name"),
        ("{opp: invert}", "did you mean 'op'"),
        ("invert", "a step is a mapping"),
        ("{op: binarize, threshold: otso}", "did you mean 'otsu'"),
        ("{op: binary_opening, structure: ball:1,2,3}", "in quotes"),
        ("{op: distance_transform_edt, return_indices: true}", "one volume"),
        ("{op: invert}\n  a: {op: invert}", "line 4: 'a' is given twice"),
        ("{op: invert}\n  scan: {op: invert}", "an input has that name"),
        ("{op: invert}\nouputs: {}", "did you mean 'outputs'"),
        ("{op: invert}\n\tb: 1", "indent with spaces"),
        ("{op: measure}", r"output 'a': .*\.csv"),
        ("{op: threshold_otsu}", "thresholds are no output"),
        ("!!python/object/apply:os.getcwd []", "no tag"),
        ("{op: distance_transform_edt, squared: no}", "true or false"),
        ("{op: invert}\n  unused: {op: histogram, bins: 0}", "step 'unused': .*bins"),
        ("{op: multi_threshold_otsu}\n  b: {op: binarize, threshold: a}", "finds a list"),
        ("&x [*x]", "stands for nothing"),
    ],
)
def test_faults_are_found_before_any_work(job, no_compute, step, message):
    with no_compute(), pytest.raises((ValueError, TypeError), match=rf"job\.yaml.*{message}"):
        volmorph.run(with_steps(job, f"  a: {step}"))
    assert sorted(path.name for path in job.parent.iterdir()) == ["job.yaml", "scan.zarr"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"inputs.sacn": "x"}, "did you mean 'scan'"),
        ({"step.smooth.sigma": 1}, "did you mean 'steps'"),
        ({"steps.smooth.sigma": "[1,3"}, r"cannot set steps\.smooth\.sigma"),
        ({"outputs.depth": "d.csv"}, "is a volume"),
        ({"outputs.depth.chunk": 1}, "did you mean 'chunks'"),
        ({"outputs.depth": "a/b.zarr", "outputs.objects": "a"}, "clashes"),
        (
            {"steps.objects": {"op": "measure", "input": "solid", "spacing": 0}, "outputs.objects": "t.csv"},
            "spacing",
        ),
    ],
)
def test_bad_overrides(job, no_compute, monkeypatch, overrides, message):
    monkeypatch.chdir(job.parent)
    with no_compute(), pytest.raises(ValueError, match=message):
        volmorph.run(job, overrides)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("#" * 2**19, "256 KiB"),
        ("[" * 100_000, "nested deeper"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "nested deeper"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 99}]\n" for n in range(9)),
            "100,000 values",
        ),
        ("", "is a mapping"),
    ],
    ids=["long", "deep", "deep aliases", "wide aliases", "empty"],
)
def test_limits(tmp_path, recipe, message):
    (tmp_path / "job.yaml").write_text(recipe)
    with pytest.raises(ValueError, match=message):
        volmorph.plan(tmp_path / "job.yaml")
