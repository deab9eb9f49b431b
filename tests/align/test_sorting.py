"""Sorting through the disk and marking duplicates, beside samtools and beside a count of the true molecules."""

from pathlib import Path

import numpy as np
import pysam
import pytest
from builders import edited, random_bases, write_fasta
from fastq_lanes import both_aligners, ends_of, hard_fragments, hard_genome, paired, run, small_parts

from tapwood.runtime.device import Compute

GENOME = hard_genome()


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_fasta(Path("ref.fa"), GENOME)


def kept(found):
    return sorted(name for name, reads in found.items() if not any(read.is_duplicate for read in reads))


@pytest.mark.slow
@both_aligners
def test_neither_threads_nor_batches_change_a_record(aligner, monkeypatch):
    fragments, outcomes = hard_fragments(GENOME, 1200), []
    lanes = paired(fragments[:800]), paired(fragments[800:], "b")
    for threads, reads in (1, 100_000), (3, 64), (2, 251):
        small_parts(monkeypatch.setattr, reads)
        outcomes.append((run(*lanes, aligner=aligner, compute=Compute("cpu", threads))[1], pysam.view("s.bam")))
    assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.slow
def test_every_read_comes_out_once_in_order_and_the_index_finds_it(monkeypatch):
    small_parts(monkeypatch.setattr)
    pile = [ends_of(f"pile{n}", GENOME["chr1"][16_300:16_500]) for n in range(300)]
    fragments = hard_fragments(GENOME, 1500) + pile
    found, _ = run(paired(fragments))
    for (name, first), (_, second) in fragments:
        bases = [read.get_forward_sequence() for read in found[name]]
        assert (len(bases), first.startswith(bases[0]), second.startswith(bases[1])) == (2, True, True)
    with pysam.AlignmentFile("s.bam") as file:
        records = list(file.fetch(until_eof=True))
        places = [(read.reference_id % 99, read.reference_start) for read in records]
        assert places == sorted(places)
        for contig, start in [("chr1", 16_390), *((name, at) for name in GENOME for at in range(0, 48_000, 3001))]:
            expected = [
                read
                for read in records
                if read.reference_name == contig
                and start - (read.reference_length or 1) < read.reference_start < start + 500
            ]
            assert list(file.fetch(contig, start, start + 500)) == expected
    counts = pysam.idxstats("s.bam")
    pysam.index("s.bam")
    assert counts == pysam.idxstats("s.bam")


@pytest.mark.slow
def test_as_many_pairs_are_marked_as_samtools_marks_within_each_strand(monkeypatch):
    small_parts(monkeypatch.setattr)
    random, text = np.random.default_rng(4), GENOME["chr1"]
    molecules = [text[start : start + 200 + size] for start, size in random.integers((1000, 0), (1040, 5), (900, 2))]
    molecules = [edited(each, 0, random_bases(8, n)) if n % 5 == 0 else each for n, each in enumerate(molecules)]
    found, figures = run(paired([ends_of(f"m{n}", molecule) for n, molecule in enumerate(molecules)]))
    for command in (
        "sort -n -o a.bam s.bam",
        "fixmate -m a.bam b.bam",
        "sort -o c.bam b.bam",
        "markdup -c c.bam d.bam",
    ):
        getattr(pysam, command.split()[0])(*command.split()[1:], catch_stdout=False)
    assert 2 * len(kept(found)) == int(pysam.view("-c", "-F", "0xC00", "d.bam"))
    assert len(kept(found)) == pytest.approx(200, abs=8)
    assert figures["duplicates"] == pytest.approx(1 - len(kept(found)) / 900)


def test_the_copy_with_the_best_qualities_is_kept():
    files = paired([ends_of(name, GENOME["chr1"][1000:1250]) for name in "abc"], suffix=".fq")
    files[1].write_text(files[1].read_text().replace("F" * 100, "5" * 100, 1))
    assert kept(run(files)[0]) == ["b"]


def with_umis(umis):
    return paired([ends_of(f"r{n}:{umi}", GENOME["chr1"][1000:1250]) for n, umi in enumerate(umis)])


@pytest.mark.parametrize(
    ("umis", "molecules"),
    [
        (["ACGTAC", "ACGTAA"], 1),
        (["ACGTAA", "ACGTAC", "ACGTAC", "NCGTAC"], 1),
        (["ACGTAC", "TCGTAA"], 2),
        (["ACGTAC", "ACGTACA"], 2),
        (["ACG-TAC", "ACG-TAG"], 1),
        (["ACGT" * 10, "ACGT" * 9 + "ACGA", "TTGT" + "ACGT" * 9], 2),
    ],
)
def test_umis_within_one_mismatch_are_one_molecule(umis, molecules):
    assert len(kept(run(with_umis(umis), umi="name")[0])) == molecules


def test_errors_in_umis_do_not_inflate_the_depth():
    random = np.random.default_rng(5)
    true = [random_bases(12, n) for n in range(79)]
    umis = ["".join(random.choice(list("ACGT")) if random.random() < 0.004 else b for b in umi) for umi in true * 12]
    assert len(set(umis)) > 105
    assert len(kept(run(with_umis(umis), umi="name")[0])) == pytest.approx(79, abs=1)
