"""Mapping, numbering and selecting ids."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from skimage import segmentation

import volmorph
from tests import cases
from tests.cases import assert_every_way, assert_same, choose, generators, volume_of
from tests.ops.label_volumes import label_volume_oracles as oracles
from tests.ops.label_volumes.volumes import random_labels, sparse_ids
from tests.ops.layouts import assert_whole_and_in_blocks
from volmorph import measure, relabel, select_labels
from volmorph.volume import calibration_of

BIG = 2**53
X = np.array([0, BIG, BIG + 1, BIG + 1], np.uint64)


@given(rng=generators)
def test_ids_are_numbered_in_their_order(backend, rng):
    x = random_labels(rng, ["u1", "i8"], count=8)
    assert_whole_and_in_blocks(backend, relabel, x, cases.random_chunks(rng, x.shape), oracles.relabel(x))


@given(rng=generators)
def test_ids_are_mapped_and_selected(backend, rng):
    x = random_labels(rng, ["i1", "u8", "i8"], count=8)
    chunks, ids = (
        cases.random_chunks(rng, x.shape, 4),
        sparse_ids(rng, x.dtype, rng.integers(9))[:-1].tolist(),
    )
    mapping = dict(zip(ids, rng.choice(sparse_ids(rng, x.dtype, 4), len(ids)).tolist(), strict=True))
    missing = choose(rng, ["keep", 0, 5])
    expected = oracles.relabel(x, mapping, missing, x.dtype)
    assert_every_way(backend, relabel, x, chunks, expected, mapping=mapping, missing=missing)
    options = {"ids": ids + ids[:1], "invert": rng.random() < 0.5}
    assert_every_way(backend, select_labels, x, chunks, oracles.select_labels(x, **options), **options)


@pytest.mark.parametrize("spread", [1, 3, 2**40])
def test_more_ids_than_the_cache_holds(backend, spread):
    rng = np.random.default_rng(0)
    ids = np.cumsum(rng.integers(1, spread + 1, 20_000)).astype(np.uint64)
    which, values = rng.integers(0, len(ids), 25_001), rng.random(len(ids))
    unaligned = backend.put(ids[which])[1:]
    assert_same(backend.get(relabel(unaligned, pd.Series(values, ids))), values[which[1:]])


def test_numbering_equals_scikit_image():
    x = np.random.default_rng(0).integers(0, 3000, (7, 8, 50), np.uint32)
    assert_same(relabel(x), segmentation.relabel_sequential(x)[0])
    assert_same(relabel(x, dtype="uint16"), relabel(x).astype(np.uint16))
    with pytest.raises(ValueError, match="255 ids, too many to number in int8"):
        relabel(np.arange(-128, 128).astype(np.int8))


def test_an_id_that_the_mapping_lacks_is_named(backend):
    x = np.array([[4, 0, -7, 4]] * 2, np.int8)
    with pytest.raises(ValueError, match="holds the id -7, for which mapping has no value"):
        backend.call(relabel, x, {4: 1})
    lazy = relabel(volume_of(x, (1, 2)), {4: 1})
    with pytest.raises(ValueError, match="holds the id -7"):
        np.asarray(lazy)


@pytest.mark.parametrize(
    ("options", "expected", "dtype", "is_labels"),
    [
        ({"mapping": {1: 5, 2: 6}}, [0, 5, 6], "u1", True),
        ({"mapping": {"1": 300, "2": -1, 999: 1}}, [0, 300, -1], "i4", True),
        ({"mapping": {1: 2**64 - 1}, "missing": "keep"}, [0, 2**64 - 1, 2], "u8", True),
        ({"mapping": {0: 9, 1: 5}, "missing": -1}, [9, 5, -1], "i4", True),
        ({"mapping": {}, "missing": "keep"}, [0, 1, 2], "u1", True),
        ({"mapping": {1: 0.5, 2: 3}}, [0, 0.5, 3], "f8", False),
        ({"mapping": {1: 5}, "missing": np.nan}, [0, 5, np.nan], "f8", False),
        ({"mapping": {1: 5, 2: 6}, "dtype": "f2"}, [0, 5, 6], "f2", False),
        ({"mapping": {1: True, 2: False}}, [0, 1, 0], "?", False),
        ({"mapping": pd.Series({2: 7, 1: 8})}, [0, 8, 7], "i8", True),
        ({"mapping": pd.Series([1, None], [2, 1], "Int64")}, [0, np.nan, 1], "f8", False),
        (
            {"mapping": pd.DataFrame({"label": [1.0, 2, 2], "n": [4, 3, 3]}), "column": "n"},
            [0, 4, 3],
            "i8",
            False,
        ),
        (
            {
                "mapping": pd.DataFrame({"label": [1], "n": [4.0]}),
                "column": "n",
                "missing": "keep",
                "as_labels": True,
            },
            [0, 4, 2],
            "i8",
            True,
        ),
    ],
)
def test_the_dtype_and_the_kind_follow_the_values(options, expected, dtype, is_labels):
    result = relabel(volume_of(np.array([0, 1, 2], np.uint8), (2,)), **options)
    assert_same(np.asarray(result), np.array(expected, dtype))
    assert calibration_of(result).is_labels == is_labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mapping": {float(BIG): 1}}, "rounds integers from 2..53 on"),
        ({"mapping": pd.Series([1], np.float32([2**24]))}, "float32, which rounds integers from 2..24"),
        ({"mapping": {1.5: 1}}, "must be whole numbers, not 1.5"),
        ({"mapping": {BIG + 1: 1, 2.0: 1}}, "mix floats with integers"),
        ({"mapping": {1: BIG + 1, 2: 0.5}}, "mix floats with integers"),
        ({"mapping": pd.Series([BIG + 1, None], [2, 1], "Int64")}, "mix floats with integers"),
        ({"mapping": {1: -1, 2: 2**63}}, "neither int64 nor uint64"),
        ({"mapping": {-1: 1}}, "the id -1, but labels has dtype uint64"),
        ({"mapping": {1: "a"}}, "must be numbers, not 'a'"),
        ({"mapping": pd.Series([1, 2], [7, 7])}, "several rows for the id 7, which give 1 and 2"),
        ({"mapping": {7: 1, "7": 2}}, "several rows for the id 7"),
        ({"mapping": pd.DataFrame({"label": [5], "n": [1]})["n"]}, "index may count the rows"),
        ({"mapping": pd.DataFrame({"label": [5], "n": [1]})}, "column must name one"),
        ({"mapping": pd.DataFrame({"id": [5], "n": [1]}), "column": "n"}, "no column 'label' for the ids"),
        ({"mapping": pd.DataFrame({"label": [np.nan]}), "column": "label"}, "whole numbers, not nan"),
        ({"mapping": {1: 300}, "dtype": "u1"}, "holds 300, which does not fit uint8"),
        ({"mapping": {1: 0.5}, "dtype": "u1"}, "must be whole numbers, not 0.5"),
        ({"mapping": {1: 2**24 + 1}, "dtype": "f4"}, "does not fit float32"),
        ({"mapping": {1: 1e300}, "dtype": "f4"}, "does not fit float32"),
        ({"mapping": {1: 1}, "dtype": "u4", "missing": "keep"}, "missing='keep' leaves ids of uint64"),
        ({"mapping": {1: 0.5}, "missing": "keep"}, "these must be integers"),
        ({"mapping": {1: 1}, "missing": "zero"}, "missing='zero' is unknown"),
        ({"mapping": [3, 4]}, "dict.enumerate.values"),
        ({"column": "n"}, "need a mapping"),
        ({"dtype": "f4"}, "cannot hold ids"),
    ],
)
def test_what_could_be_wrong_is_refused_at_the_call(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        relabel(volume_of(X, (2,)), **options)


def test_ids_to_select_come_in_many_forms(backend):
    table = measure(X)
    for ids in (BIG + 1, {BIG + 1}, [BIG + 1, 2**63 + 1], table.label[1:], table[1:], backend.put(X[2:])):
        assert_same(backend.call(select_labels, X, ids), X * (X > BIG))
    assert not select_labels(X, []).any()
    assert select_labels(np.uint8([44]), [300]).tolist() == [0]
    mask = np.array([0, 1, 2], np.uint8).view(bool)
    assert_same(select_labels(mask, 1), np.array([False, True, True]))
    assert_same(select_labels(mask, 2, invert=True), np.array([False, True, True]))
    with pytest.raises(TypeError, match="ids are true and false"):
        select_labels(X, table.voxels > 1)
    with pytest.raises(ValueError, match="needs a table as ids"):
        select_labels(X, [1], where="voxels > 1")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_files_keep_every_digit(tmp_path, suffix):
    path = tmp_path / f"table{suffix}"

    def write(**columns):
        frame = pd.DataFrame({name: pd.array(column) for name, column in columns.items()})
        frame.to_csv(path, index=False) if suffix == ".csv" else frame.to_parquet(path)

    write(
        label=[BIG, BIG + 1], new=[2**64 - 1, 3], mean=[0.1 + 0.2, None], good=[False, True], note=["a", "b,"]
    )
    assert_same(relabel(X, path, column="new"), np.array([0, 2**64 - 1, 3, 3], np.uint64))
    assert_same(relabel(X, str(path), column="mean"), np.array([0, 0.1 + 0.2, np.nan, np.nan]))
    assert_same(select_labels(X, path, where="good"), X * (X > BIG))
    with pytest.raises((ValueError, TypeError), match=r"column 'note' .*numbers"):
        relabel(X, path, column="note")
    write(label=[1, 2], new=[BIG + 1, None])
    with pytest.raises(ValueError, match=r"column 'new' has integers of 2\*\*53 or more"):
        relabel(X, path, column="new")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,n\n1.23457E+11,1\n", "not an id in all its digits"),
        ("label,n\n9007199254740993.0,1\n", "rounds integers"),
        ("label,n\n,1\n", "whole numbers, not nan"),
        ("label,n\n0,5,1\n", "has 3 cells, but the header has 2"),
        ("label,n,n\n1,2,3\n", "several columns named 'n'"),
        ("label;n\n1;2\n", "save it with commas"),
        ("id,n\n1,2\n", "no column 'label'"),
    ],
)
def test_a_spoilt_csv_file_is_refused(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        relabel(X, tmp_path / "table.csv", column="n")


def test_a_spreadsheet_may_add_blank_rows_and_use_its_own_encoding(tmp_path):
    (tmp_path / "table.csv").write_bytes("label,µm,good\r\n5,é,TRUE\r\n6,,FALSE\r\n,,\r\n".encode("cp1252"))
    assert select_labels([5, 6, 7], tmp_path / "table.csv", where="good").tolist() == [5, 0, 0]


def test_a_file_without_rows_meets_no_condition(tmp_path):
    measure([0, 0]).to_csv(path := tmp_path / "table.csv", index=False)
    for table in (path, pd.read_csv(path)):
        assert select_labels([5, 6], table, where="not touches_border").tolist() == [0, 0]
    with pytest.raises(ValueError, match="no column 'round'"):
        select_labels([5, 6], path, where="round")


def test_named_columns_go_with_the_axes_of_their_names():
    x = np.random.default_rng(0).integers(0, 4, (3, 3, 2, 6), np.uint8)
    sizes = sum((x == id) * (x == id).sum((2, 3), keepdims=True) for id in (1, 2, 3))
    series = volmorph.asvolume(x, axes="tcyx")
    table = measure(series, named_columns=True)
    for shuffled in (table, table.sort_index(axis=1), table.set_index("index_t")):
        assert_same(np.asarray(relabel(series, shuffled, column="voxels")), sizes)
    assert_same(np.asarray(relabel(series, table.set_index(["label", "index_c", "index_t"]).voxels)), sizes)
    with pytest.raises(ValueError, match="index_t, but labels has the axes c, y, x"):
        select_labels(series[0], table[table.index_t == 0].drop(columns="index_c"))


def test_the_index_of_a_batch_is_not_taken_for_an_axis_of_one_entry():
    x = np.ones((3, 4, 5), np.uint8)
    rows = measure(x, axes=(1, 2)).query("index_0 == 1")
    with pytest.raises(ValueError, match=r"more axes than the 2 of labels; .* drop index_0"):
        select_labels(x[1], rows)
    assert_same(select_labels(x[1], rows.drop(columns="index_0")), x[1])


@pytest.mark.parametrize("kept", [[], ["centroid_1"], ["centroid_1", "centroid_2"]])
def test_an_index_needs_a_sign_that_its_axis_is_a_batch(kept):
    x = np.ones((3, 4, 5, 6), np.uint8)
    table = measure(x, axes=(1, 2, 3))[["index_0", "label", "voxels", *kept]]
    rows, series = table.query("index_0 == 1"), volmorph.asvolume(x, axes="tzyx")
    for entry in (x[1], series[1], x):
        with pytest.raises(ValueError, match="nothing says that axis 0 of labels is a batch"):
            select_labels(entry, rows)
        with pytest.raises(ValueError, match="nothing says that axis 0 of labels is a batch"):
            relabel(entry, rows, column="voxels", missing=0)
    second = x * np.array([0, 1, 0], np.uint8).reshape(3, 1, 1, 1)
    assert_same(select_labels(x, rows, axes=(1, 2, 3)), second)
    assert_same(np.asarray(select_labels(series, rows)), second)


def test_peaks_that_were_cut_down_are_not_taken_for_those_of_fewer_axes():
    labels, image = np.ones((2, 2, 3), np.uint8), np.arange(12, dtype=np.uint16).reshape(2, 2, 3)
    peaks = volmorph.find_peaks(image, exclude_border=False, labels=labels, axes=(1, 2))
    with pytest.raises(ValueError, match="nothing says that axis 0 of labels is a batch"):
        select_labels(labels[1], peaks.loc[peaks.index_0 == 1, ["index_0", "position_1", "label"]])


def test_the_indices_of_peaks_are_places_and_no_entries():
    labels, image = np.array([[4, 4, 4, 0, 6, 6]] * 2), np.array([[1, 5, 2, 0, 1, 3], [1, 2, 1, 0, 9, 3]])
    options = {"threshold_abs": 4, "exclude_border": False, "labels": labels}
    peaks = volmorph.find_peaks(image, **options)
    assert relabel(labels, peaks, column="value").tolist() == [[5, 5, 5, 0, 9, 9]] * 2
    named = volmorph.find_peaks(image, named_columns=True, **options)
    assert_same(np.asarray(select_labels(volmorph.asvolume(labels), named)), labels)
    by_row = volmorph.find_peaks(image, axes=(1,), **options)
    assert select_labels(labels, by_row).tolist() == [[4, 4, 4, 0, 0, 0], [0, 0, 0, 0, 6, 6]]
    assert relabel(labels, peaks, column="index_1").tolist() == [[1, 1, 1, 0, 4, 4]] * 2


def test_each_entry_of_a_batch_has_its_own_rows(backend):
    x = np.random.default_rng(0).integers(0, 4, (3, 5, 2, 6), np.uint8)
    with volmorph.config.set(device="cpu"):
        table = measure(x, axes=(1, 3)).sample(frac=1, random_state=0)
    sizes = sum((x == id) * (x == id).sum((1, 3), keepdims=True) for id in (1, 2, 3))
    assert_every_way(backend, relabel, x, (2, 3, 1, 6), sizes, mapping=table, column="voxels")
    assert_every_way(backend, select_labels, x, (2, 3, 2, 6), x * (sizes > 7), ids=table, where="voxels > 7")
    series = table.set_index(["index_0", "index_2", "label"]).voxels
    assert_same(backend.call(relabel, x, series, axes=(1, 3)), sizes)

    named = table.rename(columns={"index_0": "index_t", "index_2": "index_c"})
    assert_same(backend.call(relabel, x, named, column="voxels", axes=(1, 3)), sizes)
    with pytest.raises(ValueError, match="index_t, index_c, which do not fit"):
        relabel(x, named, column="voxels")
    with pytest.raises(ValueError, match="index_0=2, but labels has length 2"):
        relabel(x[:2], table, column="voxels")
    with pytest.raises(ValueError, match="the id 1 at index 0 of axis 0 at index 0 of axis 2"):
        relabel(x, table.drop(0), column="voxels")


def test_a_saved_result_follows_the_values_of_its_mapping(tmp_path):
    x = volmorph.save(np.arange(3), tmp_path / "x.zarr")
    for make in (dict, pd.Series):
        for last in (8, 9):
            saved = volmorph.save(relabel(x, make({2: last, 1: 7})), tmp_path / "out.zarr", overwrite=True)
            assert np.asarray(saved).tolist() == [0, 7, last]
    volmorph.save(relabel(x, {1: 7, 2: 9}), tmp_path / "out.zarr")  # the same work, which needs no overwrite


def test_no_voxel_is_read_at_the_call(tmp_path, no_compute):
    x = volmorph.save(np.arange(8), tmp_path / "x.zarr")
    with no_compute():
        lazy = [relabel(x), relabel(x, {1: 2}), select_labels(x, [1]), volmorph.fill_label_holes(x)]
    assert all(isinstance(each, volmorph.Volume) for each in lazy)
