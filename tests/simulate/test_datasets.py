import importlib
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pysam
import pytest

from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulationSettings

pytestmark = pytest.mark.skipif(not (shutil.which("bwa") and shutil.which("samtools")), reason="needs bwa and samtools")


def primary_reads(path):
    with pysam.AlignmentFile(path) as file:
        assert file.header["RG"][0]["SM"] == "jane"
        return {(read.query_name, read.is_read1): read for read in file.fetch() if not read.is_supplementary}


def test_realigned_reads_come_back_to_their_places_in_a_padded_reference(
    make_reference, make_truth, tmp_path, monkeypatch
):
    twice = "".join(np.random.default_rng(1).choice(list("ACGT"), 200))
    reference = make_reference(40_000, {0: "N" * 9_000, 15_000: "N" * 19_000, 10_000: twice, 36_000: twice})
    folder = tmp_path / "data/set"
    settings = SimulationSettings(depth=20, converted=False, paralog_share=0)
    simulate_sample(reference, make_truth(), folder / "reads.bam", settings=settings)
    pysam.tabix_compress(str(reference.path), str(folder / "ref.fa.gz"))
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts/benchmarks")
    sets = importlib.import_module("read_sets").Datasets(folder.parent, tmp_path)

    original = primary_reads(folder / "reads.bam")
    plain, converted = (primary_reads(sets.realigned("set", seed)) for seed in (None, 1))
    for reads in (plain, converted):
        pairs = [(original[name], read) for name, read in reads.items()]
        assert len(pairs) > 0.99 * len(original)
        for field in ("reference_start", "next_reference_start", "template_length", "is_reverse"):
            assert np.mean([getattr(old, field) == getattr(new, field) for old, new in pairs]) > 0.85
        assert all(old.get_forward_qualities() == new.get_forward_qualities() for old, new in pairs)
        assert any(read.is_duplicate for read in reads.values())
        others = [read.get_tag("XA").split(",") for read in reads.values() if read.has_tag("XA")]
        assert {(contig, round(abs(int(position)), -3)) for contig, position, *_ in others} == {
            ("c", 10_000),
            ("c", 36_000),
        }

    changes = Counter()
    for name, read in converted.items():
        before, after = original[name].get_forward_sequence(), read.get_forward_sequence()
        assert plain[name].get_forward_sequence() == before
        changes.update((read.is_read1, old, new) for old, new in zip(before, after, strict=True) if old != new)
    assert set(changes) == {(True, "C", "T"), (False, "G", "A")}

    made = sets.realigned("set", 1).stat().st_mtime_ns
    assert sets.realigned("set", 1).stat().st_mtime_ns == made
