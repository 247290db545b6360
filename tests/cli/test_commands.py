import json
import logging
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image
from scipy import ndimage
from skimage import filters

import volmorph
from gpu_check.digests import Sources
from tests import cases, recipes
from tests.cases import assert_same
from tests.ops.segmentation.watershed_oracles import split
from volmorph.cli import doctor, main
from volmorph.jobs.steps import all_steps
from volmorph.kernels.core.cuda import runtime
from volmorph.ops import catalogue
from volmorph.ops.measure.table import measure

X = cases.random_values(np.random.default_rng(0), (9, 10, 11), "u2")


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `volmorph` in a folder that holds x.zarr, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    monkeypatch.setattr(logging, "lastResort", logging.lastResort)
    cases.stored(X, (4, 4, 4), "x.zarr")

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["volmorph", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "grey_opening footprint=ball:2 mode=nearest --workers 3",
            lambda: ndimage.grey_opening(X, footprint=volmorph.ball(2), mode="nearest"),
        ),
        (
            "grey_erosion size=3,5 axes=0,-1 origin=-1 output=float32",
            lambda: ndimage.grey_erosion(X, (3, 5), axes=(0, 2), origin=-1, output="f4"),
        ),
        (
            "maximum_filter footprint=[[1,0],[0,1]] axes=(1,2)",
            lambda: ndimage.maximum_filter(X, footprint=np.eye(2), axes=(1, 2)),
        ),
        (
            "minimum_filter footprint=element.npy",
            lambda: ndimage.minimum_filter(X, footprint=X[:3, :2, :2] % 2),
        ),
        (
            "binary_erosion mask=mask.zarr iterations=2 brute_force=true",
            lambda: ndimage.binary_erosion(X, iterations=2, mask=X > 9000),
        ),
    ],
)
def test_apply(command, words, expected):
    np.save("element.npy", X[:3, :2, :2] % 2)
    volmorph.save(X > 9000, "mask.zarr")
    name, *rest = words.split()
    code, out, _ = command(f"apply {name} x.zarr", "ré sult [1].zarr", *rest)
    assert code == 0
    assert out.startswith("wrote ré sult [1].zarr")
    result = zarr.open_array("ré sult [1].zarr")
    assert result.chunks == (4, 4, 4)
    assert_same(result[:], expected())


def test_apply_again_does_nothing(command, no_compute):
    line = "apply binarize x.zarr out.zarr --report report.json"
    assert command(line)[0] == 0
    with no_compute():
        assert command(line) == (0, "out.zarr is up to date\n", "")
    assert json.loads(Path("report.json").read_text())["found"] == {"binarize": volmorph.threshold_otsu(X)}


def test_plan_and_run(command):
    Path("job.yaml").write_text(recipes.WORKFLOW)
    words = "job.yaml --set inputs.scan=x.zarr --set steps.smooth.sigma=[0,0,0] --memory 1GiB"
    code, out, _ = command(f"plan {words}")
    assert (code, "solid, clean" in out, "of 1.0 GiB" in out, Path("out").exists()) == (0, True, True, False)
    assert json.loads(command(f"plan {words} --json")[1])["bytes_written"] == 8 * X.size
    code, out, errors = command(f"run {words}")
    assert (code, f"solid: found {volmorph.threshold_otsu(X)}" in out) == (0, True)
    assert ("depth: computing + labelling" in errors, "\x1b" in errors) == (True, False)
    assert "1 of 4 tasks lay in empty space" in out  # the opening leaves nothing of the noise
    assert command(f"run {words}")[1].count("is up to date") == 2
    for flags, message in (
        ("--processes 3", "too small for 3 processes"),
        ("--scheduler no.json", "no.json"),
    ):
        code, _, errors = command(f"run {words} {flags}")
        assert (code, message in errors) == (1, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("apply grey_erosion missing.zarr out.zarr size=3", "missing.zarr"),
        ("apply gray_erosion x.zarr out.zarr size=3", "did you mean 'grey_erosion'"),
        ("apply grey_erosion x.zarr out.zarr sise=3", "did you mean 'size'"),
        ("apply grey_erosion x.zarr out.zarr size", "name=value"),
        ("apply grey_erosion x.zarr out.zarr size=3 size=5", "twice"),
        ("apply grey_erosion x.zarr out.zarr size=three", "whole number"),
        ("apply grey_erosion x.zarr out.zarr footprint=ball:2,2", "footprint has rank 2"),
        ("apply grey_erosion x.zarr out.zarr footprint=[[1,", "not a list"),
        ("apply grey_erosion x.zarr out.zarr footprint=absent.npy", "absent.npy"),
        ("apply grey_erosion complex.zarr out.zarr size=3", "complex64"),
        ("apply grey_erosion x.zarr x.zarr size=3", "overwrite"),
        ("apply grey_erosion x.zarr out.zarr size=3 --device cuda", "CuPy is not installed"),
        ("apply grey_erosion x.zarr out.zarr size=3 --device gpu", "'auto', 'cpu' or 'cuda'"),
        ("apply grey_erosion x.zarr out.zarr size=3 mode=edge", "mode='edge' is unknown"),
        ("info missing.zarr", "missing.zarr"),
        ("doctor --device cuda", "CuPy is not installed"),
    ],
)
def test_errors_are_one_line_and_write_nothing(command, monkeypatch, line, message):
    monkeypatch.setattr(runtime, "_runtime", None)
    monkeypatch.setitem(sys.modules, "cupy", None)
    cases.stored(X.astype("c8"), (4, 4, 4), "complex.zarr")
    before = sorted(Path().rglob("*"))
    code, _, errors = command(line)
    assert code == 1
    assert errors.count("\n") == 1
    assert message in errors
    assert sorted(Path().rglob("*")) == before


def test_chunks_and_shards(command):
    assert command("apply median_filter x.zarr out.zarr size=3 --chunks 2,3,6 --shards 6")[0] == 0
    result = zarr.open_array("out.zarr")
    assert (result.chunks, result.shards) == ((2, 3, 6), (6, 6, 6))
    assert_same(result[:], ndimage.median_filter(X, 3))


def test_overwrite(command):
    assert command("apply grey_erosion x.zarr x.zarr size=3 --overwrite")[0] == 0
    assert_same(zarr.open_array("x.zarr")[:], ndimage.grey_erosion(X, 3))


def test_ops_and_info(command):
    assert [line.split()[0] for line in command("ops")[1].splitlines()] == list(all_steps())
    assert {*catalogue.steps(), "crop", "calculate"} <= all_steps().keys()
    assert "mode=reflect" in command("ops white_tophat")[1]
    assert command("info x.zarr")[1].startswith("shape:  (9, 10, 11)\ndtype:  uint16\n")


def test_doctor_checks_every_kernel_and_notices_a_wrong_one(command, harness, monkeypatch):
    code, out, _ = command("doctor")
    assert (code, "DIFFERS" in out, "on the GPU" in out) == (0, False, True)
    sources = Path(volmorph.__file__).parent.rglob("*.cu")
    assert {kernel.file for kernel in harness.launched} == {path.name for path in sources}
    every = {(file, name) for file, names in Sources().kernels.items() for name in names}
    assert {(kernel.file, kernel.name.partition("<")[0]) for kernel in harness.launched} == every
    launch = harness.launch
    monkeypatch.setattr(
        harness, "launch", lambda kernel, *rest: kernel.file == "heights.cu" or launch(kernel, *rest)
    )
    two = {name: doctor.checks()[name] for name in ("grey_opening", "grey_dilation")}
    monkeypatch.setattr(doctor, "checks", lambda: two)
    code, out, _ = command("doctor")
    assert (code, "grey_dilation: DIFFERS" in out, "grey_opening: equals" in out) == (1, True, True)


@pytest.mark.gpu
@pytest.mark.usefixtures("cupy")
def test_doctor_on_a_gpu(command):
    code, out, _ = command("doctor")
    assert (code, "white_tophat: equals the CPU" in out) == (0, True)


def test_demo(command):
    code, out, _ = command("demo --size 48")
    scan, opened, pores, depth = (
        zarr.open_array(f"volmorph-demo/{name}.zarr")[:] for name in ("scan", "opened", "pores", "depth")
    )
    assert (code, scan.max()) == (0, 65000)
    assert_same(opened, ndimage.grey_opening(scan, footprint=volmorph.ball(3)))
    void = (opened <= filters.threshold_otsu(opened)) & volmorph.cylinder_mask(scan, 20)
    expected, count = ndimage.label(ndimage.binary_opening(void, volmorph.ball(2)))
    assert_same(pores, expected)
    assert_same(depth, ndimage.distance_transform_edt(expected, 2).astype("f4"))
    assert pd.read_csv("volmorph-demo/pores.csv")["volume"].sum() == 8 * np.count_nonzero(expected) > 0
    assert f"{count} pores" in out
    assert Image.open("volmorph-demo/pores.png").width > 1000

    sand, grains = (zarr.open_array(f"volmorph-demo/{name}.zarr")[:] for name in ("sand", "grains"))
    opened = ndimage.grey_opening(sand, footprint=volmorph.ball(3))
    assert_same(grains, split(opened > filters.threshold_otsu(opened), 3, 2))
    assert len(pd.read_csv("volmorph-demo/grains.csv")) == grains.max() > ndimage.label(grains)[1]
    assert f"{grains.max()} grains" in out
    assert Image.open("volmorph-demo/grains.png").width > 1000


def test_convert_makes_cubes_of_slices_and_keeps_the_spacing(command):
    tall = np.tile(X, (8, 30, 30))
    cases.stored(tall, (1, 300, 330), "slices.zarr")
    for source, target, flags in (
        ("slices.zarr", "cubes.zarr", "--spacing 2,0.5,0.5um"),
        ("cubes.zarr", "image.ome.zarr", "--ome-version 0.4 --levels 2 --values grey"),
        ("image.ome.zarr", "stack.tif", ""),
    ):
        assert command(f"convert {source} {target} {flags}")[0] == 0
        copy = volmorph.open(target)
        assert (copy.spacing, copy.units[0], copy.chunks) == ((2, 0.5, 0.5), "micrometer", (72, 128, 128))
        assert_same(np.asarray(copy), tall)
    assert command("convert image.ome.zarr stack.tif")[1] == "stack.tif is up to date\n"
    assert "z 2 µm, y 1 µm, x 1 µm" in command("info image.ome.zarr --level 1")[1]


def test_commands_open_raw_files_and_take_units(command):
    Path("scan.raw").write_bytes(b"head" + X.astype(">u2").tobytes())
    raw = "--shape 9,10,11 --dtype >u2 --offset 4"
    assert (
        command(f"apply grey_erosion scan.raw out.ome.zarr size=3um {raw} --spacing 2,1,1 --units um")[0] == 0
    )
    assert_same(np.asarray(volmorph.open("out.ome.zarr")), ndimage.grey_erosion(X, (1, 3, 3)))
    code, _, errors = command(f"apply grey_erosion scan.raw other.zarr footprint=ball:3um {raw}")
    assert (code, "--spacing" in errors) == (1, True)


def test_preview(command):
    volmorph.save(X > 50, "mask.zarr")
    assert command("preview x.zarr plain.png --at z=2,x=-1 --limits 0,100")[0] == 0
    assert command("preview x.zarr over.png --overlay mask.zarr")[0] == 0
    plain, over = (np.asarray(Image.open(name), int) for name in ("plain.png", "over.png"))
    assert ((plain[..., 0] != plain[..., 1]).any(), (over[..., 0] > over[..., 1] + 50).any()) == (False, True)
    for line, message in (
        ("plain.png", "--overwrite"),
        ("a.jpg", "end in .png"),
        ("b.png --at q=1", "has z, y, x"),
    ):
        code, _, errors = command(f"preview x.zarr {line}")
        assert (code, message in errors) == (1, True)
    assert not Path("b.png").exists()


def test_preview_has_the_options_of_show(command):
    volmorph.save(volmorph.asvolume(np.stack([X, X]), axes="czyx", channels=["a", "b"]), "two.zarr")
    volmorph.save(X > 50, "mask.zarr")
    Path("p.csv").write_text("index_z,index_y,index_x\n1,2,3\n")
    options = (
        "--composite b,a --limits 0,9 --limits 0,99 --planes yx --project max --ticks --width 3 --dpi 40"
    )
    options += " --overlay mask.zarr --outline --classes 1=solid --colors solid=#123456 --points p.csv"
    assert command(f"preview two.zarr all.svg {options} --title", "$5 or $6")[0] == 0
    text = Path("all.svg").read_text()
    for part in (">a<", ">b<", ">solid<", "#123456", ">points<", ">max along z<", ">$5 or $6<", '"216pt"'):
        assert part in text


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_throughput(command, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("volmorph.cli.progress.LOG_EVERY", 0)
    errors = command("apply grey_erosion x.zarr out.zarr size=3")[2]
    assert "writing" in errors
    assert "2.0/2.0 kB" in errors if terminal else "/s, 0 s left" in errors


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_leaves_no_output(tmp_path, number, code):
    zarr.create_array(tmp_path / "x.zarr", shape=(4096,) * 3, chunks=(128,) * 3, dtype="u2", fill_value=1)
    words = [sys.executable, "-m", "volmorph", "apply", "grey_erosion", "x.zarr", "out.zarr", "size=3"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  (a background shell ignores it)
    with subprocess.Popen(
        words, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=restore
    ) as process:
        while process.poll() is None and not list(tmp_path.glob(".out.zarr.partial/*/c")):
            time.sleep(0.05)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == code
    assert {path.name for path in tmp_path.iterdir()} <= {"x.zarr", ".out.zarr.partial"}
    assert not list(tmp_path.glob(".out.zarr.partial/*/zarr.json"))


def test_a_scheduler_address_in_the_configuration_is_used(command, cluster):
    before = cluster.scheduler.n_tasks
    with dask.config.set({"scheduler-address": cluster.scheduler_address}):
        assert command("apply grey_erosion x.zarr out.zarr size=3")[0] == 0
    assert cluster.scheduler.n_tasks > before
    assert_same(zarr.open_array("out.zarr")[:], ndimage.grey_erosion(X, 3))


def test_threshold_and_what_follows_from_it(command):
    assert command("apply cylinder_mask x.zarr field.zarr radius=4")[0] == 0
    field = zarr.open_array("field.zarr")[:]
    expected = volmorph.multi_threshold_otsu(X[field], 3)
    assert (
        json.loads(command("threshold x.zarr --classes 3 --mask field.zarr --json")[1])["thresholds"]
        == expected
    )
    printed = command("threshold x.zarr --classes 3 --mask field.zarr")[1].split()
    assert command(f"apply classify x.zarr classes.zarr thresholds={','.join(printed)}")[0] == 0
    assert_same(zarr.open_array("classes.zarr")[:], np.digitize(X, expected).astype("u1"))
    assert command("apply binarize x.zarr solid.zarr mask=field.zarr")[0] == 0
    assert_same(zarr.open_array("solid.zarr")[:], field & (volmorph.threshold_otsu(X[field]) < X))
    assert "needs sigma" in command("apply gaussian_filter x.zarr smooth.zarr")[2]


@pytest.mark.parametrize("out", ["objects.csv", "new folder/objects.parquet"])
def test_measure(command, out):
    def read():
        return pd.read_csv(out, engine="pyarrow") if out.endswith("csv") else pd.read_parquet(out)

    labels, count = ndimage.label(X > 50000)
    cases.stored(labels, (4, 4, 4), "labels.zarr")
    code, printed, _ = command("measure labels.zarr --intensity x.zarr --spacing 2,0.1,0.3 --workers 2", out)
    assert (code, printed) == (0, f"wrote {out}: {count} objects\n")
    pd.testing.assert_frame_equal(read(), measure(labels, X, spacing=(2, 0.1, 0.3)), rtol=1e-12)
    assert command("measure labels.zarr --spacing 0.7 --overwrite", out)[0] == 0
    pd.testing.assert_frame_equal(read(), measure(labels, spacing=0.7), check_exact=True)
    assert command("measure labels.zarr --spacing 0.7 --overwrite --report r.json", out)[:2] == (0, printed)
    (output,) = json.loads(Path("r.json").read_text())["outputs"].values()
    assert [Path(each["path"]).name for each in output["provenance"]["inputs"]] == ["labels.zarr"]
    code, _, errors = command("measure labels.zarr --spacing 0.7", out)
    assert (code, "--overwrite" in errors) == (1, True)


def test_measure_resumes(command, monkeypatch):
    labels = ndimage.label(X > 50000)[0]
    cases.stored(labels, (4, 4, 4), "labels.zarr")
    with monkeypatch.context() as patch:
        patch.setattr("volmorph.graph.outputs.targets.table.write_table", lambda *_: Path("no/such").touch())
        assert command("measure labels.zarr t.csv")[0] == 1
    assert command("measure labels.zarr t.csv --report r.json")[0] == 0
    (measuring,) = json.loads(Path("r.json").read_text())["passes"]
    assert measuring["tasks_resumed"] == measuring["tasks"] > 0
    pd.testing.assert_frame_equal(pd.read_csv("t.csv"), measure(labels), check_dtype=False)
    assert not list(Path().glob(".t.csv*"))


def test_a_folder_of_measured_tables_reads_as_one(command):
    labels, count = ndimage.label(X > 50000)
    cases.stored(labels, (4, 4, 4), "labels.zarr")
    for name in "ab":
        assert command(f"measure labels.zarr tables/{name}.parquet")[0] == 0
    assert len(pd.read_parquet("tables")) == 2 * count


def test_measure_replaces_the_table_of_a_recipe_and_drops_its_provenance(command):
    labels, count = ndimage.label(X > 50000)
    cases.stored(labels, (4, 4, 4), "labels.zarr")
    steps = {"t": {"op": "measure"}}
    volmorph.run({"inputs": {"labels": "labels.zarr"}, "steps": steps, "outputs": {"t": "t.csv"}})
    assert Path("t.csv.provenance.json").exists()
    assert command("measure labels.zarr t.csv --overwrite")[:2] == (0, f"wrote t.csv: {count} objects\n")
    assert not Path("t.csv.provenance.json").exists()


def test_measure_keeps_a_file_of_the_user_that_is_named_like_provenance(command):
    labels, count = ndimage.label(X > 50000)
    cases.stored(labels, (4, 4, 4), "labels.zarr")
    (notes := Path("t.csv.provenance.json")).write_text('{"scanner": 3}')
    for flag in ("", "--overwrite"):
        assert command(f"measure labels.zarr t.csv {flag}")[:2] == (0, f"wrote t.csv: {count} objects\n")
        assert (len(pd.read_csv("t.csv")), notes.read_text()) == (count, '{"scanner": 3}')


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("x.zarr out.txt", ".csv or .parquet"),
        ("x.zarr old.csv", "--overwrite"),
        ("x.zarr old.csv/out.csv", "takes no new file"),
        ("x.zarr x.zarr/out.csv", "inside the zarr array"),
        ("x.zarr out.parquet", "parquet extra"),
        ("missing.zarr new/out.csv", "missing.zarr"),
        ("float.zarr old.csv --overwrite", "labels has dtype float32"),
        ("x.zarr out.csv --intensity float.zarr", "intensity has shape (2, 10, 11)"),
        ("x.zarr out.csv --spacing 1,2", "2 values; give one, or one for each of the axes z, y, x"),
        ("x.zarr out.csv --spacing wide", "takes numbers, or lengths"),
        ("x.zarr out.csv --spacing 0", "positive"),
    ],
)
def test_measure_refuses_before_any_work(command, monkeypatch, no_compute, words, message):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    cases.stored(X[:2].astype("f4"), (4, 4, 4), "float.zarr")
    Path("old.csv").write_text("kept")
    before = sorted(Path().rglob("*"))
    with no_compute():
        code, _, errors = command(f"measure {words}")
    assert (code, errors.count("\n")) == (1, 1)
    assert message in errors
    assert (sorted(Path().rglob("*")), Path("old.csv").read_text()) == (before, "kept")


def test_the_shape_and_dtype_that_are_reported_are_the_files(command):
    np.save("stack.npy", np.ones((2, 3, 4, 5), bool))
    assert command("convert stack.npy stack.tif --axes czyx")[1].startswith(
        "wrote stack.tif: (3, 2, 4, 5) uint8"
    )


HOSTILE = "\x1b[31m\x9b\r[red]y\nformat: other"


def assert_harmless(text):
    assert all(letter.isprintable() for letter in text.replace("\n", ""))
    assert r"\x1b[31m\x9b\r[red]y" in text


def test_info_and_errors_show_control_characters_as_escapes(command):
    zarr.create_array("a.zarr", shape=(2, 2), dtype="u1", dimension_names=[HOSTILE, "x"])
    code, out, _ = command("info a.zarr")
    assert_harmless(out)
    assert (code, out.count("\nformat:")) == (0, 1)
    code, _, errors = command("info", f"two  spaces{HOSTILE}")
    assert_harmless(errors)
    assert (code, errors.count("\n"), "two  spaces" in errors) == (1, 1, True)


def test_plans_and_progress_show_control_characters_as_escapes(command, monkeypatch):
    recipe = {
        "inputs": {HOSTILE: "x.zarr"},
        "steps": {f"{HOSTILE}!": {"op": "binarize", "threshold": "otsu"}},
    }
    Path("job.yaml").write_text(json.dumps(recipe | {"outputs": {f"{HOSTILE}!": "out.zarr"}}))
    for line in "plan job.yaml", "run job.yaml":
        code, out, errors = command(line)
        assert code == 0, errors
        assert_harmless(out + errors)


@pytest.mark.filterwarnings("default")
def test_what_libraries_say_is_escaped(command, monkeypatch):
    def complain(_):
        warnings.warn(HOSTILE, stacklevel=1)
        logging.Logger("a library").warning("tag %s", HOSTILE)
        raise KeyError from RuntimeError(HOSTILE)

    monkeypatch.setattr("volmorph.cli.app.describe", complain)
    code, _, errors = command("info x.zarr")
    assert_harmless(errors)
    assert (code, errors.count(r"\x1b"), "Traceback" in errors) == (1, 3, True)


def test_a_console_that_lacks_a_letter_gets_its_escape(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "a.zarr", shape=(2, 2), dtype="u1", dimension_names=["孔", "x"])
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert r"\u5b54" in recipes.finish(recipes.start("info", tmp_path / "a.zarr"))[0]


def test_names_may_begin_with_a_dash(command):
    assert command("convert --report=-r.json -- x.zarr -y.zarr")[0] == 0
    assert_same(np.asarray(volmorph.open("-y.zarr")), X)
    assert Path("-r.json").is_file()


def test_verify_names_a_lost_chunk(command):
    volmorph.save(X, "saved.zarr", chunks=4)
    assert command("verify saved.zarr")[0] == 0
    Path("saved.zarr/c/0/1/2").unlink()
    code, out, _ = command("verify saved.zarr")
    assert (code, out.splitlines()[1:]) == (1, ["  missing: c/0/1/2"])


def test_apply_writes_tables(command):
    cases.stored(labels := (X % 3).astype("u1"), (4, 4, 4), "labels.zarr")
    assert command("apply contacts labels.zarr t.csv")[:2] == (0, f"wrote {Path('t.csv').absolute()}\n")
    pd.testing.assert_frame_equal(pd.read_csv("t.csv"), volmorph.contacts(labels), check_dtype=False)
    assert "must end in .csv or .parquet" in command("apply contacts labels.zarr t.zarr")[2]
    assert "finds a number, and writes nothing" in command("apply threshold_otsu x.zarr t.csv")[2]
    assert command("apply skeleton_graph labels.zarr graph.csv")[0] == 0
    assert sorted(map(str, Path().glob("graph*.csv"))) == ["graph.branches.csv", "graph.junctions.csv"]


def test_apply_calculates_crops_and_writes_slices(command):
    cases.stored(dark := np.pad(X[1:-1, 2:-2], [(1, 1), (2, 2), (0, 0)]) // 2, (4, 4, 4), "dark.zarr")
    assert command("apply calculate x.zarr net expression=min(dark-input,0) dark=dark.zarr --slices")[0] == 0
    assert_same(np.asarray(volmorph.open("net")), dark.astype("i4") - X)
    assert "needs NAME=PATH" in command("apply calculate x.zarr y.zarr expression=dark")[2]
    assert command("apply crop x.zarr part.zarr mask=dark.zarr")[0] == 0
    assert_same(np.asarray(volmorph.open("part.zarr")), X[1:-1, 2:-2])
    assert command("apply stack x.zarr all.zarr others=dark.zarr,x.zarr")[0] == 0
    assert_same(np.asarray(volmorph.open("all.zarr")), np.stack([X, dark, X]))


def test_a_failed_sample_shows_in_the_exit_code(command):
    Path("job.yaml").write_text(
        "samples: [gone.zarr, x.zarr]\ninputs: {x: '{sample}'}\noutputs:\n  x: out/{name}.tif"
    )
    for word, done in (("plan", "1 samples and"), ("run", "1 of 2 samples done")):
        code, out, errors = command(f"{word} job.yaml")
        assert (code, "gone: failed: " in out, done in out) == (1, True, True)
        assert errors.splitlines()[-1].startswith("volmorph: error: 1 of 2 samples failed (gone)")
    assert_same(np.asarray(volmorph.open("out/x.tif")), X)
    code, out, _ = command("run job.yaml --set samples=x.zarr")
    assert (code, "x.tif is up to date" in out) == (0, True)
    assert json.loads(command("schema")[1])["required"] == ["inputs", "outputs"]
