"""The pictures that a recipe writes."""

import contextlib
import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from typer.testing import CliRunner

import volmorph
from volmorph.cli.app import app
from volmorph.cli.plans import describe_plan, describe_run
from volmorph.graph.passes.summaries import Gather
from volmorph.graph.reporting.progress import observed_by
from volmorph.jobs import preview_entries
from volmorph.jobs.schema import recipe_schema
from volmorph.pictures import layers

X = np.random.default_rng(0).integers(0, 200, (4, 9, 10)).astype("u1")
LABELS = ndimage.label(X > 150)[0]
STEPS = {
    "solid": {"op": "binarize", "threshold": 150.5},
    "objects": {"op": "label"},
    "table": {"op": "measure"},
    "bright": {"op": "binarize", "input": "scan", "threshold": "otsu"},
}
SMALL = {"width": 2, "dpi": 40}
SLICE = {"op": "show", "input": "scan", "overlay": "objects", "planes": "yx", "path": "a.png", **SMALL}
SIZES = {"op": "plot_distribution", "input": "table", "path": "sizes.svg", **SMALL}


@pytest.fixture(autouse=True)
def _scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    tifffile.imwrite("scans/a.tif", X, photometric="minisblack")
    tifffile.imwrite("scans/b.tif", X[::-1, :5], photometric="minisblack")


@pytest.fixture
def figures(monkeypatch):
    """Those that are written, in order."""
    seen, encoded = [], preview_entries.encoded
    monkeypatch.setattr(
        preview_entries, "encoded", lambda figure, *rest: seen.append(figure) or encoded(figure, *rest)
    )
    return seen


@contextlib.contextmanager
def passes():
    names = []
    with observed_by(lambda name, _: names.append(name) or (lambda _: None)):
        yield names


def recipe(outputs=None, **previews):
    outputs = outputs or {"table": "table.csv"}
    return {"inputs": {"scan": "scans/a.tif"}, "steps": STEPS, "outputs": outputs, "previews": previews}


def study(outputs=None, **previews):
    return recipe(outputs, **previews) | {"samples": "scans/*.tif", "inputs": {"scan": "{sample}"}}


def overlay(figure):
    return np.asarray(figure.axes[0].images[1].get_array())[..., 3] > 0


@pytest.mark.parametrize("saved", [None, "o.ome.zarr"])
def test_labels_are_found_once_whether_or_not_they_are_saved(saved, figures):
    outputs = {"table": "table.csv"} | ({"objects": saved} if saved else {})
    with passes() as names:
        report = volmorph.run(recipe(outputs, a=SLICE | {"points": "table", "project": "max"}))
    assert sum("labelling" in name for name in names) == 1
    assert report["previews"] == {"a": {"path": str(Path("a.png").absolute()), "was_current": False}}
    np.testing.assert_array_equal(overlay(figures[0]), LABELS.any(0))
    assert len(figures[0].axes[0].collections[0].get_offsets()) == LABELS.max()
    with passes() as names:
        volmorph.run(recipe(outputs, a=SLICE))
    assert sum("labelling" in name for name in names) == (saved is None)
    np.testing.assert_array_equal(overlay(figures[1]), LABELS[2] > 0)


def test_labels_are_read_back_from_their_image(figures):
    volmorph.save(volmorph.asvolume(np.stack([X, X]), axes="czyx"), "image.ome.zarr")
    data = recipe({"objects": {"image": "image"}}, a=SLICE | {"input": "image", "composite": True})
    data |= {"inputs": {"image": "image.ome.zarr"}, "steps": {"scan": {"op": "channel", "index": 0}, **STEPS}}
    with passes() as names:
        volmorph.run(data)
        assert volmorph.run(data)["previews"]["a"]["was_current"]
        volmorph.run(data, {"previews.a.opacity": 1})
    assert sum("labelling" in name for name in names) == 1
    np.testing.assert_array_equal(overlay(figures[1]), LABELS[2] > 0)


def test_an_input_is_drawn_as_it_was_before_an_output_replaced_it(figures):
    volmorph.save(X, "x.zarr")
    data = recipe({"solid": "x.zarr"}, a=SLICE | {"overlay": "solid", "limits": [0, 200]})
    volmorph.run(data | {"inputs": {"scan": "x.zarr"}}, overwrite=True)
    np.testing.assert_array_equal(figures[0].axes[0].images[0].get_array(), X[2])


def test_a_saved_mask_is_read_back_in_the_order_of_its_step(figures):
    data = recipe({"solid": "solid.tif"}, a=SLICE | {"overlay": "solid", "at": {"c": 1}})
    volmorph.save(volmorph.asvolume(np.stack([X, X[::-1]] * 2), axes="czyx"), "two.zarr")
    volmorph.run(data | {"inputs": {"scan": "two.zarr"}})
    np.testing.assert_array_equal(overlay(figures[0]), X[1] > 150)
    np.testing.assert_allclose(figures[0].axes[0].images[1].get_array()[X[1] > 150][0], [1, 0.25, 0.2, 0.6])


def test_an_unsaved_table_and_a_threshold_come_from_the_job(figures):
    histogram = {
        "op": "plot_histogram",
        "input": "scan",
        "thresholds": "bright",
        "path": "h.pdf",
        "log": False,
    }
    with passes() as names:
        report = volmorph.run(recipe({"objects": "o.zarr", "bright": "b.zarr"}, sizes=SIZES, h=histogram))
    assert not any("measuring" in name for name in names[len(report["passes"]) :])
    assert f">n = {LABELS.max()}, median" in Path("sizes.svg").read_text()
    assert figures[1].axes[0].lines[0].get_xdata()[0] == report["found"]["bright"]
    assert Path("h.pdf").read_bytes().startswith(b"%PDF")
    volmorph.run(recipe(h=histogram | {"bins": 9}))  # No output needs the threshold.
    assert figures[2].axes[0].lines[0].get_xdata()[0] == report["found"]["bright"]


@pytest.mark.parametrize("path", ["a.png", "a.svg", "a.pdf"])
def test_only_what_is_out_of_date_is_drawn(path):
    data = recipe(a=SLICE | {"path": path})

    def was_current(overrides=None, **options):
        return volmorph.run(data, overrides, **options)["previews"]["a"]["was_current"]

    assert not was_current()
    first = Path(path).read_bytes()
    with passes() as names:
        assert was_current()
    assert not names
    Path(path).write_bytes(first[:-20])
    assert (was_current(), Path(path).read_bytes()) == (False, first)
    if path == "a.png":
        assert not was_current({"previews.a.outline": True})
        tifffile.imwrite("scans/a.tif", X[::-1], photometric="minisblack")
        assert not was_current({"previews.a.outline": True}, overwrite=True)


def test_previews_leave_the_outputs_current_and_other_files_alone():
    volmorph.run(recipe())
    Image.new("L", (3, 3)).save("a.png")
    with pytest.raises(FileExistsError, match=r"preview 'a'.*--overwrite"):
        volmorph.run(recipe(a=SLICE))
    assert volmorph.run(recipe(a=SLICE), overwrite=True)["outputs"]["table"]["was_current"]
    assert Image.open("a.png").width == 80


@pytest.mark.parametrize(("owner", "name"), [(layers.Objects, "paint"), (Gather, "start")])
def test_a_failing_picture_costs_no_result_and_leaves_no_old_picture(owner, name, monkeypatch):
    volmorph.run(recipe(a=SLICE))
    monkeypatch.setattr(owner, name, lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="'a' was not drawn: division by zero"):
        report = volmorph.run(recipe(a=SLICE, sizes=SIZES), {"steps.solid.threshold": 100}, overwrite=True)
    assert len(Path("table.csv").read_text().splitlines()) == ndimage.label(X >= 100)[1] + 1
    assert (report["status"], Path("a.png").exists(), Path("sizes.svg").exists()) == ("done", False, True)
    assert any(line.startswith("could not draw") for line in describe_run(report))


def test_a_stopped_job_resumes_and_draws_the_same(monkeypatch):
    volmorph.run(recipe({"table": "first.csv"}, a=SLICE | {"path": "first.png"}))

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(Gather, "finish", stop)
        with pytest.raises(KeyboardInterrupt):
            volmorph.run(recipe(a=SLICE))
    assert not Path("a.png").exists()
    assert any(each["tasks_resumed"] for each in volmorph.run(recipe(a=SLICE))["passes"])
    assert Path("a.png").read_bytes() == Path("first.png").read_bytes()


def test_a_step_that_is_cropped_only_for_its_picture(figures):
    steps = {
        "top": {"op": "binarize", "threshold": 198.5},
        "part": {"op": "crop", "input": "scan", "mask": "top"},
    }
    tifffile.imwrite("scans/a.tif", np.pad(np.full((2, 3, 5), 199, "u1"), 2), photometric="minisblack")
    volmorph.run(recipe({"top": "top.zarr"}, a=SLICE | {"input": "part", "overlay": None}) | {"steps": steps})
    assert figures[0].axes[0].images[0].get_array().shape == (3, 5)


@pytest.mark.parametrize("table", ["all.csv", "{name}.csv"])
def test_each_sample_and_all_together(table, figures):
    data = study({"table": table}, a=SLICE | {"path": "{name}.png", "title": "{name}!"}, sizes=SIZES)
    jsonschema.validate(data, recipe_schema())
    lines = describe_plan(volmorph.plan(data))
    assert [line.split(" to ")[0] for line in lines if line.startswith("preview")] == [
        "preview a: show",
        "preview sizes: plot_distribution",
    ]
    volmorph.run(data | {"samples": ["scans/a.tif"]})
    report = volmorph.run(data)
    assert [each["previews"]["a"]["was_current"] for each in report["samples"].values()] == [True, False]
    assert figures[2].texts[0].get_text() == "b!"
    assert [text.get_text()[:2] for text in figures[3].legends[0].get_texts()] == ["a:", "b:"]
    assert volmorph.run(data)["previews"]["sizes"]["was_current"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (recipe(a="a.png"), "a preview is a mapping"),
        (recipe(a=SLICE | {"op": "plot_histogam"}), "did you mean 'plot_histogram'"),
        (recipe(a=SLICE | {"outlines": True}), "did you mean 'outline'"),
        (recipe(a=SLICE | {"overlay": "object"}), "did you mean 'objects'"),
        (recipe(a=SLICE | {"at": {"z": 4}}), "has length 4"),
        (recipe(a=SLICE | {"path": "a.jpg"}), r"\.png, \.svg or \.pdf"),
        (recipe(a=SLICE | {"dpi": 10**6}), "from 30 to 1200"),
        (recipe(a=SLICE, b=SLICE), "clashes with that of the preview 'a'"),
        (recipe({"objects": "o.zarr"}, a=SLICE | {"path": "o.zarr/a.png"}), "the output 'objects'"),
        (recipe(a=SIZES | {"column": "size"}), "needs the column 'size'"),
        (recipe(a=SIZES | {"input": "objects"}), "no earlier step that gives a table"),
        (
            recipe(a={"op": "plot_histogram", "input": "scan", "thresholds": "otsu", "path": "a.png"}),
            "are bright",
        ),
        (study(a=SLICE), "every sample would be drawn"),
        (study({"objects": "{name}.zarr"}, a=SIZES), "a table among the outputs"),
        (study(a=SLICE | {"path": "scans/{name}.png"}) | {"samples": "scans/*"}, "would take it for one"),
    ],
)
@pytest.mark.parametrize("command", [volmorph.plan, volmorph.run])
def test_faults_are_found_before_any_work(command, data, message):
    with pytest.raises(ValueError, match=f"preview '[ab]'.*{message}"):
        command(data)
    assert [path.name for path in Path().iterdir()] == ["scans"]


@pytest.mark.parametrize(
    "change", [{"outlines": True}, {"path": "a.jpg"}, {"width": "wide"}, {"op": "label"}]
)
def test_the_schema_refuses(change):
    previews = recipe_schema()["properties"]["previews"]
    assert not jsonschema.Draft7Validator(previews).is_valid({"a": SLICE | change})


@pytest.mark.parametrize("has_samples", [False, True])
def test_the_command_fails_while_a_preview_is_missing(has_samples, monkeypatch):
    job = recipe(a=SLICE)
    if has_samples:
        job = recipe(a=SLICE | {"path": "{name}.png"}) | {
            "samples": "scans/a*",
            "inputs": {"scan": "{sample}"},
        }
    Path("job.yaml").write_text(json.dumps(job))
    with monkeypatch.context() as patched:
        patched.setattr(layers.Objects, "paint", lambda *_: 1 / 0)
        with pytest.warns(UserWarning, match="was not drawn"):
            result = CliRunner().invoke(app, ["run", "job.yaml"])
    assert (result.exit_code, Path("table.csv").exists()) == (1, True)
    assert "a.png could not be drawn" in result.stderr
    assert CliRunner().invoke(app, ["run", "job.yaml"]).exit_code == 0


def test_points_of_a_crop_are_drawn_only_over_that_crop():
    job = recipe(a={"op": "show", "input": "scan", "points": "table", "path": "a.png"})
    job["steps"] = {"part": {"op": "crop", "start": [0, 3, 0]}, **STEPS}
    with pytest.raises(ValueError, match=r"shape \(4, 6, 10\), but scan has \(4, 9, 10\)"):
        volmorph.plan(job)
    assert "a" in volmorph.plan(job, {"previews.a.input": "part"})["previews"]
