"""Zarr from web servers and public buckets."""

import base64
import logging
import pickle
import shutil
import traceback
import warnings

import numpy as np
import pytest
import zarr
from typer.testing import CliRunner

import volmorph
from volmorph.cli.app import app
from volmorph.storage import open_source
from volmorph.storage.files.places import place_of

VOXELS = np.arange(1, 65, dtype="u1").reshape(4, 4, 4)
SPARSE = VOXELS * (np.arange(4) < 2).astype("u1")
QUERY = "sv=1&sig=s3cret%2Fa%2Bb%3D~"
answers = pytest.mark.parametrize("absent", [404, 410, 403, "page"])


def store(folder, voxels=VOXELS, **options):
    zarr.create_array(folder / "a.zarr", data=voxels, chunks=(2, 2, 2), **options)


def with_token(request):
    return None if request.path.endswith(f"?{QUERY}") else 403


@answers
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_image_is_read_however_the_server_says_absent(web, absent, version):
    store(web.folder)
    scan = volmorph.open(web.folder / "a.zarr", spacing="2,1,1um")
    volmorph.save(scan, web.folder / "a.ome.zarr", chunks=2, ome_version=version)
    web.absent = absent
    for inner in ("", "/0"):
        with warnings.catch_warnings(action="error", category=UserWarning):
            found = volmorph.open(f"{web.url}/a.ome.zarr{inner}")
            np.testing.assert_array_equal(found, VOXELS)
        assert found.spacing == (2, 1, 1)


@answers
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_unwritten_chunks_are_the_fill_value(web, read, absent, zarr_format):
    store(web.folder, SPARSE, zarr_format=zarr_format)
    web.absent = absent
    source = open_source(f"{web.url}/a.zarr")
    with warnings.catch_warnings(record=True, action="always") as caught:
        np.testing.assert_array_equal(read(source), SPARSE)
    assert any("taken as never written" in str(w.message) for w in caught) == (absent in (403, "page"))


def test_refused_chunks_are_an_error_by_a_setting_that_reaches_workers(web, read):
    store(web.folder, SPARSE)
    web.absent = 403
    source = open_source(f"{web.url}/a.zarr")
    with volmorph.config.set(missing_chunks="error"):
        sent = pickle.dumps(source)
    with pytest.raises(OSError, match=r"refused .*403.*missing_chunks"):
        read(pickle.loads(sent))


@pytest.mark.parametrize("fault", [204, 401, 403, 500, "page", "hang up"])
def test_fault_of_one_chunk_is_never_zeros(web, read, fault):
    store(web.folder)
    web.objection = lambda request: fault if request.path.endswith("c/1/0/1") else None
    with pytest.raises(OSError, match=r"a\.zarr/c/1/0/1"):
        read(open_source(f"{web.url}/a.zarr"))


@answers
def test_token_that_expires_is_never_zeros(web, read, absent):
    store(web.folder)
    web.absent = absent
    source = open_source(f"{web.url}/a.zarr")
    web.asked.clear()
    web.objection = lambda request: absent if any("/c/" in path for path in web.asked) else None
    with pytest.raises(OSError, match=r"a\.zarr"):
        read(source)


def test_busy_server_is_asked_again(web, read):
    store(web.folder)
    web.objection = lambda r: 503 if r.path.endswith("c/1/0/1") and web.asked.count(r.path) == 1 else None
    np.testing.assert_array_equal(read(open_source(f"{web.url}/a.zarr")), VOXELS)


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_shards(web, assert_holds, knows_ranges):
    store(web.folder, SPARSE, shards=(4, 4, 4))
    web.knows_ranges = knows_ranges
    assert_holds(open_source(f"{web.url}/a.zarr"), SPARSE)


def test_group_that_is_not_listed(web, assert_holds):
    store(web.folder, name="raw")
    with pytest.raises(ValueError, match="does not list them; name one with array="):
        open_source(f"{web.url}/a.zarr")
    with pytest.raises(FileNotFoundError, match=r"no zarr array at .*a\.zarr/rwa$"):
        volmorph.open(f"{web.url}/a.zarr", array="rwa")
    assert_holds(open_source(f"{web.url}/a.zarr/raw"), VOXELS)


def test_cluster_reads_from_a_server_without_folders(web, client):
    store(web.folder, zarr_format=2)
    web.absent, web.objection = 403, with_token
    scan = volmorph.open(f"{web.url}/a.zarr?{QUERY}")
    np.testing.assert_array_equal(volmorph.save(scan, web.folder / "out.zarr"), VOXELS)
    shutil.rmtree(web.folder / "a.zarr")
    with pytest.raises(OSError, match=r"do not reach an input|cannot use"):
        volmorph.save(scan, web.folder / "again.zarr")


def test_token_and_password_are_sent_and_never_shown_or_stored(web, caplog):
    caplog.set_level(logging.DEBUG)
    volmorph.save(VOXELS, web.folder / "a.ome.zarr", chunks=2)
    basic = f"Basic {base64.b64encode(b'me:s3cret').decode()}"
    web.objection = lambda request: with_token(request) if request.headers["Authorization"] == basic else 401
    url = f"{web.url.replace('://', '://me:s3cret@')}/a.ome.zarr/?{QUERY}"
    out = web.folder / "out"
    out.mkdir()
    scan = volmorph.open(url)
    np.testing.assert_array_equal(volmorph.save(scan, out / "copy.zarr"), VOXELS)
    recipe = web.folder / "job.yaml"
    recipe.write_text(
        "inputs: {scan: x.zarr}\nsteps: {grown: {op: grey_dilation, input: scan, size: 3}}\n"
        "outputs: {grown: out/grown.zarr}"
    )
    shown = [repr(scan), repr(place_of(url)), caplog.text]
    for words in (["info", url], ["run", recipe, "--set", f"inputs.scan={url}", "--report", out / "r.json"]):
        result = CliRunner().invoke(app, list(map(str, words)))
        assert result.exit_code == 0, result.output
        shown.append(result.output)
    shown += [file.read_text(errors="replace") for file in out.rglob("*") if file.is_file()]
    assert [text for text in (*shown, caplog.text) if "s3cret" in text] == []
    assert f"{web.url}/a.ome.zarr/0" in (out / "copy.zarr/zarr.json").read_text()


@pytest.mark.parametrize("when", ["zarr.json", "c/0/0/0"])
@pytest.mark.parametrize("fault", [403, 500, "page", "hang up", "loop"])
def test_no_error_holds_the_token(web, fault, when):
    store(web.folder)
    web.objection = lambda request: fault if when in request.path else None
    with pytest.raises(OSError, match=r"a\.zarr") as caught:
        np.asarray(volmorph.open(f"{web.url}/a.zarr?{QUERY}"))
    error = caught.value
    while error is not None:
        assert "s3cret" not in "".join([repr(error), *traceback.format_exception(error)])
        error = error.__cause__ or error.__context__


def test_renewed_token_is_the_same_place():
    old, new = (place_of(f"https://example.org/a.zarr?sig={n}") for n in (1, 2))
    assert (old, str(old), hash(old / "0")) == (new, "https://example.org/a.zarr", hash(new / "0"))


@pytest.mark.parametrize("absent", [404, 403])
@pytest.mark.parametrize("has_keys", [False, True])
def test_public_bucket_opens_without_keys(bucket, monkeypatch, has_keys, absent):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY") * has_keys:
        monkeypatch.setenv(name, "dummy")
    volmorph.save(VOXELS, bucket.folder / "scans/a.ome.zarr", chunks=2, ome_version="0.4")
    bucket.absent = absent
    bucket.objection = lambda request: (
        403 if request.headers["Authorization"] or "?" in request.path else None
    )
    scan = volmorph.open("s3://scans/a.ome.zarr")
    np.testing.assert_array_equal(volmorph.save(scan, bucket.folder / "out.zarr"), VOXELS)


def test_private_bucket_says_what_to_check(bucket):
    bucket.objection = lambda request: 403
    with pytest.raises(OSError, match=r"s3://scans/a\.zarr.*Anonymous access failed too.*credentials"):
        volmorph.open("s3://scans/a.zarr")
