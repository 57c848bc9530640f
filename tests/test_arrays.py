import mmap
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import link_moe
from link_moe import arrays
from link_moe.arrays import read_arrays, write_arrays
from link_moe.errors import LinkMoeError


@pytest.fixture(autouse=True)
def small_arrays_are_mapped(monkeypatch):
    monkeypatch.setattr(arrays, "MAPPED_ABOVE", 1000)


@pytest.fixture
def mapping():
    with arrays.mapping_large_arrays():
        yield


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def some_arrays(seed):
    """Names and sizes of every length, so that each array would start at another offset."""
    rng = np.random.default_rng(seed)
    kinds = (np.int8, np.float32, np.int64)
    return {"a" * size: rng.integers(100, size=(1001 + size, 3)).astype(kinds[size % 3]) for size in range(1, 70, 3)}


@pytest.mark.skipif(not arrays.CAN_MAP, reason="Windows maps nothing")
def test_large_arrays_come_back_mapped_and_aligned_and_numpy_reads_them_too(tmp_path, mapping):
    large = some_arrays(0) | {"by_column": np.asfortranarray(np.arange(900.0).reshape(3, -1))}
    write_arrays(path := tmp_path / "some.npz", large | {"few": np.arange(3), "word": "é", "nothing": None})
    found = read_arrays(path)
    assert (found.pop("word"), is_mapped(found.pop("few")), found.keys()) == ("é", False, large.keys())
    with np.load(path) as by_numpy:
        for name, array in found.items():
            assert is_mapped(array)
            assert array.ctypes.data % 64 == 0
            np.testing.assert_array_equal(array, large[name], strict=True)
            np.testing.assert_array_equal(by_numpy[name], large[name], strict=True)


def test_writing_to_a_mapped_array_or_saving_its_file_again_changes_only_that(tmp_path, mapping):
    write_arrays(path := tmp_path / "some.npz", {"values": np.arange(1000)})
    read_arrays(path)["values"][:] = 0
    kept = read_arrays(path)["values"]
    write_arrays(path, {"values": np.zeros(10)})
    assert kept.tolist() == list(range(1000))


def test_nothing_is_mapped_where_the_system_could_not_replace_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CAN_MAP", False)
    write_arrays(path := tmp_path / "some.npz", {"values": np.arange(1000)})
    with arrays.mapping_large_arrays():
        assert not is_mapped(read_arrays(path)["values"])


@pytest.mark.skipif(not arrays.CAN_MAP, reason="Windows maps nothing")
def test_a_command_maps_a_run_and_a_loaded_one_outlives_its_files(run_copy, cli):
    with mock.patch.object(arrays, "_mapped", wraps=arrays._mapped) as mapped:
        cli("recommend", run_copy, "--top", 5, "--out", "top.csv")
    assert mapped.called
    mixture, top = link_moe.load(run_copy), pd.read_csv("top.csv")
    for file in run_copy.glob("data/*.npz"):
        file.write_bytes(bytes(file.stat().st_size))  # in place, as `cp` does
    np.testing.assert_allclose(mixture.recommend(top=5).score, top.score, rtol=1e-5)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_files_that_numpy_writes_are_read(tmp_path, mapping, save):
    save(path := tmp_path / "some.npz", **(large := some_arrays(1)))
    np.testing.assert_equal(read_arrays(path), large)


def test_python_objects_are_refused(tmp_path, mapping):
    write_arrays(path := tmp_path / "some.npz", {"values": np.arange(1000)})
    path.write_bytes(path.read_bytes().replace(b"'<i8'", b"'|O' "))
    with pytest.raises(LinkMoeError, match="Python objects"):
        read_arrays(path)
