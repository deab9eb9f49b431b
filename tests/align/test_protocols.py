"""Libraries of either chemistry and of every protocol are aligned without an option."""

import re
from pathlib import Path

import numpy as np
import pytest
from builders import edited, random_bases, write_fasta
from fastq_lanes import both_aligners, converted_fragments, ends_of, fastq, hard_genome, paired, run
from libraries import mirror

GENOME = random_bases(30_000, 31)
ADAPTER = "AGATCGGAAGAGCACACGTCTGAACTCCAGTCA"
BISULFITE, TAPS = "C(?!G)", "C(?=G)"
"""The cytosines that each chemistry converts, if every CpG is methylated."""


@pytest.fixture(autouse=True)
def _reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_fasta(Path("ref.fa"), {"chr1": GENOME})


def tags(reads):
    return {read.get_tag("XG") if read.has_tag("XG") else None for read in reads}


@both_aligners
@pytest.mark.parametrize("mates", [1, 2])
@pytest.mark.parametrize(
    ("chemistry", "copies_first"), [(BISULFITE, 0), (BISULFITE, 1), (BISULFITE, 0.5), (TAPS, 0.5)], ids=range(4)
)
def test_reads_are_placed_whole_and_only_non_directional_bisulfite_is_tagged(chemistry, copies_first, mates, aligner):
    files = paired(converted_fragments(GENOME, 200, chemistry, copies_first))[:mates]
    found, figures = run(files, aligner=aligner, adapters=())
    assert figures["mapped"] == 1
    for name, reads in found.items():
        strand, start, _ = name.split("_")
        assert {(read.cigarstring, read.reference_start - 150 * read.is_reverse) for read in reads} == {
            ("100M", int(start))
        }
        assert tags(reads) == {strand if (chemistry, copies_first) == (BISULFITE, 0.5) else None}


@both_aligners
def test_duplicates_in_a_non_directional_library_go_by_the_original_strand(aligner):
    insert = GENOME[500:750]
    top, bottom = (re.sub(BISULFITE, "T", strand) for strand in (insert, mirror(insert)))
    fragments = [ends_of("xT", top), ends_of("xB", bottom)[::-1], ends_of("xT2", top)[::-1]]
    fragments += [ends_of("escaped", GENOME[900:1150]), *converted_fragments(GENOME, 100, BISULFITE, 0.5)]
    found, _ = run(paired(fragments), aligner=aligner)
    assert [found[name][0].flag for name in ("xT", "xB", "xT2", "escaped")] == [99, 99, 83 + 1024, 99]
    assert [tags(found[name]) for name in ("xT", "xB", "xT2", "escaped")] == [{"CT"}, {"GA"}, {"CT"}, {None}]


@both_aligners
@pytest.mark.parametrize("copies_first", [0, 0.5])
def test_after_bisulfite_no_place_and_no_mapq_depends_on_methylation(copies_first, aligner):
    """Each molecule is read bare, with its CpGs methylated, and with a plant's CHGs methylated too."""
    write_fasta(Path("ref.fa"), genome := hard_genome())
    outcomes = []
    for converted in ("C", BISULFITE, "C(?!G|.G)"):
        found, _ = run(paired(converted_fragments(genome["chr2"], 150, converted, copies_first)), aligner=aligner)
        outcomes.append({name: [(r.pos, r.cigarstring, r.mapq, r.flag) for r in found[name]] for name in found})
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert len({read[2] for reads in outcomes[0].values() for read in reads}) > 3


def test_a_read_that_fits_one_copy_as_each_strand_has_mapq_0():
    """In non-directional TAPS, its TG may be a converted CpG of one copy, or its CA one of the other."""
    element = edited(edited(random_bases(100, 5).replace("CG", "CT"), 30, "ATGA"), 60, "TCAT")
    copies = {"a": edited(element, 31, "C") + GENOME, "b": edited(element, 62, "G")}
    write_fasta(Path("ref.fa"), copies)
    others = [reads[0] for reads in converted_fragments(GENOME, 100, TAPS, 0.5)]
    found, _ = run([fastq("a.fq", others + [(f"x{n}", element) for n in range(20)])])
    assert {(found[f"x{n}"][0].reference_name, found[f"x{n}"][0].mapq) for n in range(20)} == {("a", 0), ("b", 0)}


def test_in_pbat_an_end_that_looks_like_an_adapter_is_trimmed_alike_whatever_its_methylation():
    write_fasta(Path("ref.fa"), {"chr1": (genome := edited(GENOME, 1094, "CGGATC"))})
    ends = [(name, edited(genome[1000:1100], 95, base)) for name, base in zip("um", "GA", strict=True)]
    found, _ = run([fastq("a.fq", ends + [reads[0] for reads in converted_fragments(genome, 100, TAPS, 1)])])
    assert [found[name][0].cigarstring for name in "um"] == ["95M"] * 2


def digested(umi=""):
    """Three reads of 50 bases from each of 80 MspI fragments, whose sizes run from 42 to 57."""
    random = np.random.default_rng(2)
    inserts = ["CGG" + random_bases(36 + n % 16, 100 + n) + "CCG" for n in range(80)]
    write_fasta(Path("ref.fa"), {"chr1": "".join(f"{random_bases(50, n)}C{each}G" for n, each in enumerate(inserts))})
    for number, insert in enumerate(inserts):
        for copy in range(3):
            molecule = re.sub(BISULFITE if random.random() < 0.5 else "C", "T", insert[:-3]) + "TTG"
            yield f"r{number}_{copy}_{len(insert)}{umi and umi + 'AAC'[copy] * 3}", (molecule + ADAPTER)[:50]


@both_aligners
def test_rrbs_keeps_its_filled_in_ends_but_no_base_of_adapter_and_has_no_duplicates(aligner, caplog):
    caplog.set_level("INFO")
    found, figures = run([fastq("a.fq", digested())], aligner=aligner)
    assert "a.fq: RRBS, since the reads begin at MspI sites; without UMIs, no duplicates are marked" in caplog.text
    assert (figures["mapped"], figures["duplicates"]) == (1, None)
    assert not any(read.is_duplicate for [read] in found.values())
    lengths = [(read.query_length, int(name.split("_")[2])) for name, [read] in found.items()]
    assert all(kept == size for kept, size in lengths if size <= 50)
    assert np.mean([kept == 50 for kept, size in lengths if size > 50]) > 0.8


def test_rrbs_with_umis_is_marked_by_them_and_an_amplicon_is_not_rrbs():
    assert run([fastq("a.fq", digested(":ACGT"))], umi="name")[1]["duplicates"] == 1 / 3
    amplicon = next(digested())[1]
    assert run([fastq("a.fq", [(f"r{n}", amplicon) for n in range(100)])])[1]["duplicates"] == 0.99


@pytest.mark.slow
def test_real_bisulfite_reads_are_mapped(real_data):
    folder = real_data / "bisulfite-fastq"
    files = [folder / f"reads_{mate}.fastq.gz" for mate in (1, 2)]
    assert run(files, fasta=folder / "ref.fa.gz")[1]["mapped"] > 0.99
