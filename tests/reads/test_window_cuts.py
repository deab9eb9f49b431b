"""Windows end where the QC's loci and a gVCF's runs do, so that neither depends on the windows."""

from types import SimpleNamespace

import numpy as np

from tapwood.engine.windows import WindowSize, split_window
from tapwood.genome.window import HALO, RESTORING_REACH, Window
from tapwood.genotyping.reference_confidence import _LONGEST
from tapwood.hts.index import TILE
from tapwood.qc.fractions import _LOCUS


def test_a_cut_splits_no_locus_and_no_run():
    alignments = SimpleNamespace(volumes={"chr1": np.full(4, 100, np.int64)})
    whole = Window("chr1", 0, 4 * TILE, np.array([[0, 4 * TILE]]), 400)
    cuts = [window.start for window in split_window(alignments, whole, WindowSize(100, 1))[1:]]
    assert len(cuts) == 3
    for cut in cuts:
        assert cut % TILE >= HALO + RESTORING_REACH
        assert (cut - HALO) % _LOCUS == (cut - HALO) % _LONGEST == 0
