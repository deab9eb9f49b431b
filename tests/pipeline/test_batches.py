from types import SimpleNamespace

import pytest

from tapwood.engine.batches import batches_of


@pytest.mark.parametrize(("megabytes", "windows"), [(0, 24), (4, 24), (24, 4), (200, 1)])
def test_a_batch_holds_fewer_windows_the_deeper_they_are(megabytes, windows):
    result = SimpleNamespace(alleles=SimpleNamespace(rows=[]), window=SimpleNamespace(volume=megabytes << 20))
    assert {len(batch) for batch in batches_of([result] * 48, lambda _: True)} == {windows}
