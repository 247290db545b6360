"""A published output takes a new key in place, and its data is not touched."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import volmorph
from tests.cases import assert_same
from tests.jobs import test_resume
from volmorph.graph.outputs.specs import Table
from volmorph.graph.outputs.targets import target_for
from volmorph.saving import array_output
from volmorph.storage.base.fingerprint import levels_of
from volmorph.storage.base.inventory import Watch
from volmorph.storage.files.places import files, place_of, put
from volmorph.storage.formats.zarr import kinds
from volmorph.storage.formats.zarr.listing import fingerprint
from volmorph.storage.publish import working_beside
from volmorph.volume import node_of

pytestmark = pytest.mark.wide

home = test_resume.home
RELEASED = Path(__file__).parents[2] / "releases/0.1.0/out"
VOXELS = np.random.default_rng(0).integers(1, 999, (9, 10, 12), "u2")
KEY = "v2-" + "0123456789abcdef" * 2
PROVENANCE = {"format": 1, "key": KEY, "found": {"solid": 7}}
OUTPUTS = {
    "array": ("y.zarr", {}),
    "0.5": ("y.ome.zarr", {}),
    "0.4": ("y.ome.zarr", {"ome_version": "0.4"}),
    "tiff": ("y.tif", {}),
    "ome-tiff": ("y.ome.tif", {}),
    "table": ("y.csv", {}),
}


@pytest.fixture
def source(tmp_path):
    return volmorph.save(VOXELS, tmp_path / "x.zarr", chunks=4)


def target_at(source, path):
    is_table = path.endswith((".csv", ".parquet"))
    return target_for(Table(path, node_of(source), None, ()) if is_table else array_output(source, path))


def published(source, home, kind):
    """A target with the key that its output has. Publishing it again is an error unless it is current."""
    name, options = OUTPUTS[kind]
    path = f"{home}/{name}"
    if kind == "table":
        recipe = node_of(source).source.place.with_name("job.yaml")
        recipe.write_text("inputs: {x: x.zarr}\nsteps: {h: {op: histogram}}\noutputs: {h: h.csv}")
        volmorph.run(recipe, {"outputs.h": path})
    else:
        volmorph.save(source, path, **options)
    target = target_at(source, path)
    target.key = target.provenance()["key"]
    return target


def data_in(home):
    """The names of all files, and the size and the time of those that hold no attributes or provenance."""
    rewritten = ("zarr.json", ".zattrs", ".provenance.json")
    return {name: name.endswith(rewritten) or file for name, file in files(place_of(home)).items()}


def fingerprints(target):
    return [
        fingerprint(target.place, Watch()),
        *(fingerprint(target.place / level, Watch()) for level in levels_of(target.place)),
    ]


def rekey(target):
    with working_beside(target.place):
        target.publisher.rekey(target.kind, PROVENANCE)


def assert_rekeyed(target, home):
    before = data_in(home), fingerprints(target)
    rekey(target)
    assert (data_in(home), fingerprints(target)) == before
    assert not target.is_current()
    target.key = KEY
    assert target.is_current()
    assert target.provenance().items() > PROVENANCE.items()
    assert "versions" not in target.provenance()


@pytest.mark.parametrize("kind", OUTPUTS)
def test_it_is_current_under_the_new_key_alone(source, home, kind):
    target = published(source, home, kind)
    assert target.is_current()
    assert_rekeyed(target, home)


@pytest.mark.parametrize("kind", ["array", "0.5"])
def test_an_output_that_has_replaced_another(source, home, kind):
    """Under a URL, its chunks or levels have the other names."""
    target = published(source, home, kind)
    volmorph.save(source + 1, target.output.path, overwrite=True)
    assert_rekeyed(target, home)
    assert_same(np.asarray(volmorph.open(target.output.path)), VOXELS + 1)


@pytest.mark.parametrize("name", sorted(p.name for p in RELEASED.iterdir() if p.suffix != ".json"))
def test_outputs_of_a_release(source, tmp_path, name):
    home = shutil.copytree(RELEASED, tmp_path / "out")
    for chunk in home.glob("**/[0-9]"):  # a copy may be made in any order
        os.utime(chunk, (2**32, 2**32))
    target = target_at(source, f"{home}/{name}")
    assert_rekeyed(target, home)
    if not isinstance(target.output, Table):
        now, then = volmorph.open(home / name), volmorph.open(RELEASED / name)
        assert_same(np.asarray(now), np.asarray(then))
        assert (now.spacing, now.units, now.origin) == (then.spacing, then.units, then.origin)


@pytest.mark.parametrize("kind", ["0.5", "0.4"])
def test_a_stop_leaves_the_old_key_on_an_image(source, home, monkeypatch, kind):
    target = published(source, home, kind)

    def put_until_stopped(*arguments, **options):
        if not next(allowed):
            raise KeyboardInterrupt
        put(*arguments, **options)

    for writes in range(len(levels_of(target.place)) + 1):
        allowed = iter(range(writes, -1, -1))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(kinds, "put", put_until_stopped)
            rekey(target)
        assert target.provenance()["key"] == target.key
    assert_rekeyed(target, home)


def test_a_kill_leaves_no_draft_in_the_output(source, tmp_path, python):
    home = tmp_path / "home"
    target = published(source, home, "array")
    before = data_in(home)
    script = """
        import os, pathlib, signal, sys
        from volmorph.storage.formats.zarr.kinds import ARRAY
        from volmorph.storage.publish import publisher_for

        publisher = publisher_for(pathlib.Path(sys.argv[1]))
        pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        with publisher.working():
            publisher.rekey(ARRAY, {"key": "new"})
    """
    assert python(script, target.place).wait() == -signal.SIGKILL
    target.require_writable(True)
    published(source, home, "array")
    assert data_in(home) == before


@pytest.mark.parametrize("kind", OUTPUTS)
def test_an_absent_output_gets_no_provenance(source, home, kind):
    with pytest.raises(FileNotFoundError):
        rekey(target_at(source, f"{home}/{OUTPUTS[kind][0]}"))
    assert data_in(home) == {}


@pytest.mark.parametrize("kind", OUTPUTS)
def test_a_key_with_a_prefix_is_published(source, home, kind):
    assert published(source, home, kind).key.startswith("v2-")
    before = data_in(home)
    assert published(source, home, kind).is_current()
    assert data_in(home) == before
