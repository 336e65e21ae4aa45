import h5py
import hdf5plugin
import numpy as np
import pytest
import tables

from gammabridge import GammabridgeError
from gammabridge.io.tables import Table


def write(path, rows, writer, checksum):
    if writer == "pytables":
        filters = tables.Filters(5, "blosc:zstd", fletcher32=checksum)
        with tables.open_file(path, "w") as file:
            file.create_table("/", "t", rows, filters=filters, chunkshape=(7,))
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset(
                "t", data=rows, chunks=(7,), fletcher32=checksum, **hdf5plugin.Blosc()
            )


@pytest.mark.parametrize("checksum", [True, False])
@pytest.mark.parametrize("writer", ["pytables", "h5py"])
@pytest.mark.parametrize("seed", range(4))
def test_any_rows_come_back_as_they_were_written(tmp_path, writer, checksum, seed):
    rng = np.random.default_rng(seed)
    rows = np.zeros(40, [("image", "u1", (2500 + seed,))])
    rows["image"][:14] = rng.integers(0, 256, rows["image"][:14].shape)  # it cannot be compressed
    rows["image"][14:21], rows["image"][28:, ::9] = 255, rng.integers(256)
    write(tmp_path / "t.h5", rows, writer, checksum)
    with h5py.File(tmp_path / "t.h5") as file:
        table = Table(file, "t")
        assert table._chunks is not None
        for start, stop in [(0, 40), *np.sort(rng.integers(0, 45, (10, 2))).tolist()]:
            np.testing.assert_array_equal(table.rows(start, stop), rows[start:stop])


@pytest.mark.parametrize("writer", ["pytables", "h5py"])
def test_no_changed_byte_gives_other_rows(tmp_path, writer):
    rng, path = np.random.default_rng(0), tmp_path / "t.h5"
    rows = np.zeros(7, [("image", "f4", (600,))])
    rows["image"] = rng.normal(size=(7, 600))
    write(path, rows, writer, True)
    with h5py.File(path) as file:
        chunk = file["t"].id.get_chunk_info(0)
    whole, refused = path.read_bytes(), 0
    for place in chunk.byte_offset + np.append(np.arange(24), rng.integers(chunk.size, size=40)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
        with h5py.File(path) as file:
            try:
                np.testing.assert_array_equal(Table(file, "t").rows(), rows)
            except GammabridgeError:
                refused += 1
    assert refused > 50
