"""HDF5 datasets: declared values, voxels in other files, filters and locks."""

import errno
import os
import pickle

import h5py
import numpy as np
import pytest

from volmorph.storage import Choice, open_source

VOXELS = np.random.default_rng(0).integers(1, 60000, (4, 6, 8)).astype("u2")
SIGNED = VOXELS.view("i2")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def hdf5(path, voxels=VOXELS, **attributes):
    with h5py.File(path, "w") as file:
        file["raw"] = voxels
        file["raw"].attrs.update(attributes)
    return path


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (SIGNED, {"_Unsigned": np.bytes_("true")}, VOXELS),
        (VOXELS, {"_Unsigned": "false"}, SIGNED),
        (VOXELS, {"add_offset": np.float32([-1024])}, VOXELS.astype("i4") - 1024),
        (SIGNED, {"_Unsigned": "true", "scale_factor": np.float32(0.1), "add_offset": 3}, VOXELS * 0.1 + 3),
        (VOXELS, {"scale_factor": 0.5}, VOXELS * 0.5),
        (VOXELS, {"scale_factor": 2, "add_offset": 0}, VOXELS.astype("u4") * 2),
        (VOXELS, {"scale_factor": 1.0, "add_offset": 0.0, "_FillValue": 0, "offset": [4, 5, 6]}, VOXELS),
    ],
)
def test_netcdf_packing(tmp_path, assert_holds, stored, attributes, expected):
    assert_holds(
        pickle.loads(pickle.dumps(open_source(hdf5(tmp_path / "a.nc", stored, **attributes)))), expected
    )


@pytest.mark.parametrize("form", ["raw_", "", "attributes"])
def test_nexus_adds_the_offset_first(tmp_path, assert_holds, form):
    with h5py.File(path := tmp_path / "a.nxs", "w") as file:
        group = file.create_group("entry/data")
        group.attrs.update(NX_class="NXdata", signal="raw")
        group["raw"], group["dark"] = h5py.ExternalLink(hdf5(tmp_path / "part.h5").name, "raw"), VOXELS
        owner, prefix = (group["raw"].attrs, "") if form == "attributes" else (group, form)
        owner[f"{prefix}scaling_factor"], owner[f"{prefix}offset"] = 0.5, -100
    assert_holds(open_source(path / "entry/data/raw"), (VOXELS - 100.0) * 0.5)
    assert_holds(open_source(path / "entry/data/dark"), VOXELS)


@pytest.mark.parametrize(
    "attributes",
    [
        {"scale_factor": [1, 2], "add_offset": 3},
        {"scale_factor": 0},
        {"add_offset": np.nan},
        {"conversion": 2},
        {"RescaleSlope": 2, "RescaleIntercept": -1024},
        {"scale_factor": 2},
    ],
)
def test_scaling_that_is_not_applied_is_named(tmp_path, assert_holds, attributes):
    with pytest.warns(
        UserWarning, match=f"declares {' and '.join(attributes)}, which volmorph does not apply"
    ):
        assert_holds(open_source(hdf5(tmp_path / "a.h5", **attributes)), VOXELS)


def test_fill_value_of_scaled_numbers_is_named(tmp_path):
    with pytest.warns(UserWarning, match="marks missing voxels with _FillValue"):
        open_source(hdf5(tmp_path / "a.nc", scale_factor=0.5, _FillValue=0))


def virtual(path, sources):
    """Each source is a file and a name, and holds an equal share of the planes."""
    layout, share = h5py.VirtualLayout(VOXELS.shape, "u2"), len(VOXELS) // len(sources)
    for k, source in enumerate(sources):
        layout[k * share : (k + 1) * share] = h5py.VirtualSource(*source, (share, *VOXELS.shape[1:]))
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("virtual", layout)
    return path / "virtual"


@pytest.mark.parametrize("way", ["relative", "moved", "linked", "nested"])
@pytest.mark.parametrize("loss", ["deleted", "emptied", "truncated"])
def test_lost_source_of_a_virtual_dataset(tmp_path, assert_holds, read, way, loss):
    *_, part = (hdf5(tmp_path / f"{k}.h5", VOXELS[2 * k : 2 * k + 2]) for k in range(2))
    sources = [(f"{'/where/it/was/' * (way == 'moved')}{k}.h5", "raw") for k in range(2)]
    if way == "linked":  # as in the master files of Eiger detectors
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.update({f"data_{k}": h5py.ExternalLink(*source) for k, source in enumerate(sources)})
        sources = [(".", f"data_{k}") for k in range(2)]
    elif way == "nested":
        sources = [(virtual(tmp_path / "inner.h5", sources).parent.name, "virtual")]
    assert_holds(source := open_source(path := virtual(tmp_path / "a.h5", sources)), VOXELS)
    before = source.fingerprint()
    os.utime(part, ns=(0, 0))
    assert before not in (None, source.fingerprint())
    if loss == "deleted":
        part.unlink()
    elif loss == "emptied":
        h5py.File(part, "w").close()
    else:
        part.write_bytes(part.read_bytes()[:-9])
    with pytest.raises(OSError, match=r"1\.h5"):
        read(source)
    with pytest.raises(ValueError, match=r"1\.h5"):
        open_source(path)


def test_source_that_ends_early(tmp_path, assert_holds):
    with h5py.File(part := tmp_path / "part.h5", "w") as file:
        file.create_dataset("raw", data=VOXELS, chunks=(1, 6, 8))
    layout = h5py.VirtualLayout((3, 6, 8), "u2")
    layout[:] = h5py.VirtualSource(part.name, "raw", VOXELS.shape)[1:]
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout)
    assert_holds(open_source(path), VOXELS[1:])
    with h5py.File(part, "a") as file:
        file["raw"].resize(3, axis=0)
    with pytest.raises(
        ValueError, match=r"up to \(4, 6, 8\) from .*part\.h5/raw, which has only \(3, 6, 8\)"
    ):
        open_source(path)


def test_virtual_dataset_of_numbered_files(tmp_path, assert_holds):
    parts = [hdf5(tmp_path / f"{k}.h5", VOXELS[k : k + 1]) for k in range(4)]
    plane, settings = (1, *VOXELS.shape[1:]), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    space = h5py.h5s.create_simple(plane, (h5py.h5s.UNLIMITED, *plane[1:]))
    space.select_hyperslab((0, 0, 0), (h5py.h5s.UNLIMITED, 1, 1), (1, 1, 1), plane)
    settings.set_virtual(space, b"%b.h5", b"raw", h5py.h5s.create_simple(plane))
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        h5py.h5d.create(file.id, b"virtual", h5py.h5t.NATIVE_UINT16, space, settings)
    assert_holds(source := open_source(path), VOXELS)
    before = source.fingerprint()
    os.utime(parts[3], ns=(0, 0))
    assert source.fingerprint() != before
    parts[2].unlink()
    with pytest.raises(ValueError, match=r"keeps voxels in 2\.h5, which does not exist"):
        open_source(path)


def test_external_raw_storage(tmp_path, assert_holds, read):
    (raw := tmp_path / "voxels.raw").write_bytes(bytes(5) + VOXELS.tobytes())
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("raw", VOXELS.shape, "u2", external=[(raw.name, 5, h5py.h5f.UNLIMITED)])
    assert_holds(source := open_source(path), VOXELS)
    before = source.fingerprint()
    raw.write_bytes(raw.read_bytes()[:-1])
    assert source.fingerprint() != before
    with pytest.raises(OSError, match=r"voxels\.raw, which is truncated"):
        read(source)
    raw.unlink()
    with pytest.raises(ValueError, match=r"voxels\.raw, which does not exist"):
        open_source(path)


def test_broken_external_link_is_named(tmp_path, assert_holds):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["entry/second"] = h5py.ExternalLink("lost.h5", "/raw")
        file["alias"], file["circle"] = h5py.SoftLink("/entry/second"), h5py.SoftLink("/circle")
    for inner in ("", "entry/second", "alias"):
        with pytest.raises((ValueError, FileNotFoundError), match=r"to lost\.h5/raw, which does not exist"):
            open_source(path / inner)
    with h5py.File(path, "a") as file:
        file["entry/first"] = VOXELS
    with pytest.warns(UserWarning, match=r"links to lost\.h5/raw"):
        assert_holds(open_source(path), VOXELS)


def test_filter_that_is_not_installed(tmp_path, read):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        # HDF5 keeps the numbers from 256 to 511 for trials, so no plugin has this one.
        options = {"chunks": VOXELS.shape, "compression": 499, "allow_unknown_filter": True}
        file.create_dataset("raw", VOXELS.shape, "u2", **options).id.write_direct_chunk((0, 0, 0), b"coded")
    for name in (path, virtual(tmp_path / "b.h5", [("a.h5", "raw")])):
        with pytest.raises(
            OSError, match=r"HDF5 filter 499, which is not installed; `pip install hdf5plugin`"
        ):
            read(open_source(name))


def test_type_that_numpy_lacks_is_no_damage(tmp_path, assert_holds):
    with h5py.File(path := hdf5(tmp_path / "a.h5"), "a") as file:
        (odd := h5py.h5t.STD_I32LE.copy()).set_size(3)
        h5py.h5d.create(file.id, b"odd", odd, h5py.h5s.create_simple((2, 2)))
    assert_holds(open_source(path), VOXELS)
    with pytest.raises(ValueError, match="odd is not a volume"):
        open_source(path / "odd")


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_file_system_without_locks(tmp_path, monkeypatch, assert_holds, code):
    def without_locks(*arguments, locking=None):
        if locking is not False:
            raise OSError(code, f"Unable to synchronously open file (unable to lock file, errno = {code})")
        return real(*arguments, locking=locking)

    path, real = hdf5(tmp_path / "a.h5"), h5py.File
    monkeypatch.setattr(h5py, "File", without_locks)
    assert_holds(open_source(path), VOXELS)


@pytest.mark.parametrize("locking", [None, False])
def test_file_that_the_caller_has_open(tmp_path, assert_holds, locking):
    with h5py.File(path := hdf5(tmp_path / "a.h5"), "r", locking=locking):
        assert_holds(open_source(path), VOXELS)


def test_file_that_is_being_written_is_no_damage(tmp_path, python):
    script = """
        import sys, time, h5py
        file = h5py.File(sys.argv[1], "w", libver="latest")
        file["raw"] = [[1]]
        file.flush()
        print(flush=True)
        time.sleep(60)
    """
    (writer := python(script, path := tmp_path / "a.h5")).stdout.readline()
    with pytest.raises(OSError, match="locked by a program that writes to it"):
        open_source(path)
    writer.kill()
    writer.wait()
    with pytest.raises(ValueError, match=r"a\.h5 is marked as being written.*h5clear"):
        open_source(path)


def test_name_that_is_not_utf8_beside_the_image(tmp_path, assert_holds):
    with h5py.File(path := hdf5(tmp_path / "a.h5"), "a") as file:
        file[b"caf\xe9"] = np.ones(3)
    assert_holds(open_source(path), VOXELS)
    assert_holds(open_source(path, Choice(array="caf\udce9")), np.ones(3))
