import logging

import numpy as np
import pytest
from builders import Read, pair, random_bases, write_bam, write_fasta

from tapwood.genome.reference import Reference
from tapwood.profile.library import profile_library
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.errors import TapwoodError

BASES = random_bases(4000)
TOP, BOTTOM = BASES.replace("CG", "TG"), BASES.replace("CG", "CA")


@pytest.fixture
def profile(tmp_path, caplog):
    caplog.set_level(logging.WARNING)

    def run(shown_by, duplicates=1, contigs=None, **settings):
        """`shown_by` gives a fragment's bases from whether its read 1 is forward, and a coin."""
        rng, reads = np.random.default_rng(0), []
        for number, start in enumerate(rng.integers(0, 3700, 600).tolist()):
            forward = number % 2 == 0
            bases, marked = shown_by(forward, rng.random() < 0.5), 1024 * (number < duplicates)
            flags = (99, 147) if forward else (163, 83)
            left, right = (
                Read(str(number), flag | marked, at, bases[at : at + 100])
                for flag, at in zip(flags, (start, start + 200), strict=True)
            )
            reads += pair(left, right)
        reads += [Read(name, 0, 0, "ACGT", contig=name) for name in contigs or {}]
        bam = write_bam(tmp_path / "a.bam", {"chr1": BASES, **(contigs or {})}, reads)
        reference = Reference(write_fasta(tmp_path / "a.fa", {"chr1": BASES}))
        return profile_library(Alignments([bam], reference), ParseSettings(**settings))

    return run


def standard(forward, _):
    return TOP if forward else BOTTOM


def test_a_standard_library_passes_quietly(profile, caplog):
    found = profile(standard)
    assert found.strand_convention == "standard"
    assert 28 <= found.depth <= 36
    assert caplog.messages == []


def test_a_reversed_library_is_detected_and_a_flag_overrides(profile, caplog):
    assert profile(lambda forward, _: BOTTOM if forward else TOP).strand_convention == "reversed"
    assert profile(standard, strand_convention="reversed").strand_convention == "reversed"
    assert "it looks standard" in caplog.text


def test_a_consensus_of_both_strands_is_refused(profile):
    with pytest.raises(TapwoodError, match=r"50% of conversions are on the wrong strand.*duplex consensus"):
        profile(lambda *_: BASES.replace("CG", "TA"))


def test_what_looks_odd_gets_one_warning_each(profile, caplog):
    assert profile(lambda *_: BASES, duplicates=0, contigs={"x": "ACGT", "y": "ACGT"}).strand_convention == "standard"
    skipped, unconverted, unmarked = caplog.messages
    assert "2 contig(s)" in skipped
    assert "no methylation was seen" in unconverted
    assert "duplicate" in unmarked
