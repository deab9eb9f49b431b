import numpy as np
import pytest

from tapwood.runtime.array_files import ArrayFile
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.threads import Workers

STORE = ArrayFile([np.dtype("u1"), np.dtype("i8"), np.dtype("f4")])
RECORDS = [[np.arange(size) + place for place in range(3)] for size in range(20)]


@pytest.fixture
def stored(tmp_path):
    with STORE.writer(tmp_path / "file") as file:
        file.writelines(map(STORE.encode, RECORDS))
    return tmp_path / "file"


def test_threads_inflate_records_in_order_and_without_what_is_skipped(stored):
    with Workers(3) as workers:
        found = [[array.tolist() for array in record] for record in STORE.read(stored, workers, skip=[1])]
    assert found == [[first.tolist(), [], last.tolist()] for first, _, last in RECORDS]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_cut_file_is_refused(stored, threads):
    stored.write_bytes(stored.read_bytes()[:-3])
    with Workers(threads) as workers, pytest.raises(TapwoodError, match="damaged"):
        list(STORE.read(stored, workers))
