"""From FASTQ files to a BAM, for reads whose places, strands and molecules are known."""

import gzip
import subprocess
from pathlib import Path

import numpy as np
import pysam
import pytest
from builders import edited, random_bases, write_fasta
from diploids import needs_bwa
from fastq_lanes import both_aligners, choose, fastq, paired, run
from libraries import mirror

from tapwood.align.settings import MINIBWA, OWN
from tapwood.runtime.errors import TapwoodError

GENOME = random_bases(6000, 3)
ADAPTERS = "AGATCGGAAGAGCACACGTCTGAACTCCAGTCA" + "G" * 100, "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT" + "G" * 100


def fragment(name, start, size=250, strand="T", ends=("", ""), comment=""):
    """Both reads, as titles and bases. `ends` are the bases before the insert in each."""
    insert = GENOME[start : start + size]
    molecule = ends[0] + (insert if strand == "T" else mirror(insert)) + mirror(ends[1])
    return [
        (name + comment, (bases + adapter)[:100])
        for bases, adapter in zip((molecule, mirror(molecule)), ADAPTERS, strict=True)
    ]


def others(**details):
    """Pairs of many sizes, no two of them duplicates."""
    return [fragment(f"other{n}", 2000 + 31 * n, 60 + 3 * n, "TB"[n % 2], **details) for n in range(90)]


@pytest.fixture(autouse=True)
def reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_fasta(Path("ref.fa"), {"chr1": GENOME})


def kept(found, prefix):
    return sorted(name for name, reads in found.items() if name.startswith(prefix) and not reads[0].is_duplicate)


@pytest.mark.slow
@both_aligners
def test_the_two_strands_of_a_molecule_stay_and_copies_in_any_lane_are_marked(aligner):
    first = [fragment("xT1", 500), fragment("xB1", 500, strand="B"), fragment("xT2", 500), fragment("xT9", 500, 251)]
    second = [fragment("xT3", 500), fragment("xB2", 500, strand="B"), *others()[45:]]
    found, figures = run(paired(first + others()[:45]), paired(second, "b", ".fastq"), aligner=aligner)
    assert [name[:2] for name in kept(found, "x")] == ["xB", "xT", "xT"]
    assert "xT9" in kept(found, "x")
    assert all(first.is_duplicate == second.is_duplicate for first, second in found.values())
    assert [read.flag & ~1024 for read in (*found["xT1"], *found["xB1"])] == [99, 147, 83, 163]
    assert [found[name][1].get_tag("RG") for name in ("xT1", "xT3")] == ["s 1.1", "s 1.2"]
    assert figures["aligner"].startswith(f"{aligner} 0.")
    assert [figures[key] for key in ("reads", "mapped", "duplicates")] == [192, 1, 6 / 192]
    with pysam.AlignmentFile("s.bam") as file:
        assert {group["SM"] for group in file.header["RG"]} == {"s 1"}
        assert file.count("chr1", 500, 501) == 6


@both_aligners
def test_adapters_are_trimmed_and_each_base_lies_where_it_came_from(aligner):
    junk = fragment("clipped", 900, 250, "B", ends=(random_bases(25, 8), random_bases(15, 9)))
    lost = [("lost", random_bases(100, 5)), ("lost", random_bases(100, 6))]
    found, figures = run(paired([*others(), junk, lost, fragment("dimer", 100, 8)]), aligner=aligner)
    assert [(read.cigarstring, read.reference_start) for read in found["other0"]] == [("60M", 2000)] * 2
    for name, reads in found.items():
        for read in reads * (name != "lost"):
            assert read.query_alignment_sequence == GENOME[read.reference_start : read.reference_end]
    assert [read.query_alignment_length for read in found["clipped"]] == pytest.approx([75, 85], abs=3)
    assert [read.is_unmapped for read in found["lost"]] == [True, True]
    assert "dimer" not in found
    trimmed = 2 + 2 * sum(60 + 3 * n < 100 for n in range(90))
    assert 186 * figures["with_adapter"] == pytest.approx(trimmed, abs=1.5)  # a read may end as an adapter begins
    assert (figures["too_short"], figures["mapped"]) == (2 / 186, 182 / 184)


@pytest.mark.parametrize(("umi", "ends"), [("", ("", "")), ("7M1S+T 7M1S+T", ("ACGTACGT", "TTGGCCAT"))])
@both_aligners
def test_a_read_that_runs_a_little_past_its_insert_keeps_only_the_insert(umi, ends, aligner):
    """Too little adapter to know it, a misread one, or only the mate's prefix: in an amplicon, each is a variant."""
    sizes = range(70, 112)
    pairs = [fragment(f"x{size}", 40 * size, size, "TB"[size % 2], ends) for size in sizes]
    misread = [[(name, bases.replace("AGATCG", "AGTTCG")) for name, bases in pair] for pair in pairs]
    found, _ = run(paired(misread), umi=umi, aligner=aligner)
    for size in sizes:
        for read in found[f"x{size}"]:
            assert read.query_length == min(size, 100 - len(ends[0]))
            assert 40 * size <= read.reference_start < read.reference_end <= 41 * size


def umi_fragments(umi):
    """Three copies of one place, two of them one molecule."""
    for name, (one, other) in {"x1": ("ACG", "TTA"), "x2": ("ACG", "TTA"), "x3": ("ACG", "GGA")}.items():
        yield {
            "3M2S+T 3M2S+T": fragment(name, 500, 80, ends=(one + ("GT" if name == "x2" else "CT"), other + "CT")),
            "name": fragment(f"{name}:{one}+r{other}", 500, 80, comment=" 1:N:0:AC"),
            "RX": fragment(name, 500, 80, comment=f"\tBC:Z:AA\tRX:Z:{one}-{other}"),
        }[umi]


@pytest.mark.parametrize("umi", ["3M2S+T 3M2S+T", "name", "RX"])
@pytest.mark.slow
@both_aligners
def test_duplicates_go_by_umi_wherever_it_is(umi, aligner):
    found, _ = run(paired(list(umi_fragments(umi))), umi=umi, aligner=aligner)
    assert kept(found, "x") in (["x1", "x3"], ["x2", "x3"])
    assert [(read.cigarstring, read.reference_start, read.get_tag("RX")) for read in found["x3"]] == [
        ("80M", 500, "ACG-GGA")
    ] * 2


@both_aligners
def test_a_umi_stays_whole_whatever_joins_its_parts(aligner):
    endings = [
        ":{}_{}",
        ":UMI_{}_{}",
        "_{}_{}",
        ":{}+r{}",
        ":r{}-{}",
        ":8,8:{},{}",
        ":{}:{}",
        "#TTAGGC_{}.{}",
        ":{}~~{}",
    ]
    copies = [
        fragment(f"x{n}{one}:12{ending.format(one, 'TGCA')}", 500)
        for n, ending in enumerate(endings)
        for one in ("ACGT", "GGAN")
    ]
    found, _ = run(paired(copies), umi="name", aligner=aligner)
    assert {name: reads[1].get_tag("RX") for name, reads in found.items()} == {n: f"{n[2:]}-TGCA" for n in found}
    assert (len(found), sorted(name[2:] for name in kept(found, "x"))) == (18, ["ACGT", "GGAN"])


@both_aligners
def test_a_umi_from_a_tag_stays_whole_and_takes_nothing_from_the_name(aligner):
    copies = [fragment(f"x{n}:TTAGGC", 500, comment=f" RX:Z:ACG{join}TTA") for n, join in enumerate("_,:")]
    found, _ = run(paired(copies), umi="RX", aligner=aligner)
    assert [reads[0].get_tag("RX") for reads in found.values()] == ["ACG-TTA"] * 3


@both_aligners
def test_five_bases_read_structure_leaves_only_the_template(aligner):
    found, _ = run(
        paired([fragment("x", 500, 70, ends=("ACGTACGT", "TTGGCCAT"))]), umi="7M1S+T 7M1S+T", aligner=aligner
    )
    assert {(read.cigarstring, read.reference_start, read.get_tag("RX")) for read in found["x"]} == {
        ("70M", 500, "ACGTACG-TTGGCCA")
    }


@pytest.mark.slow
def test_the_real_plasma_panels_umis_keep_both_parts(real_data):
    folder = real_data / "cfdna-umi-panel"
    subset = ["-s", "0.02", "-o", "some.bam", str(folder / "reads.bam")]
    pysam.view(*subset, catch_stdout=False)
    [reads] = run([Path("some.bam")], umi="name", aligner="not needed", fasta=folder / "ref.fa.gz")[0].values()
    assert len(reads) > 100
    assert all(read.get_tag("RX") == read.query_name.rpartition(":")[2].replace(",", "-") for read in reads)


@both_aligners
def test_nexteras_adapter_is_trimmed_and_its_first_twelve_bases_in_the_genome_are_not(aligner):
    genome = edited(GENOME, 540, "CTGTCTCTTATAGGTTGGA")
    write_fasta(Path("ref.fa"), {"chr1": genome})
    singles = [("genomic", genome[500:600]), ("short", genome[900:960] + "CTGTCTCTTATACACATCTCCGAGCCCACGAGAC")]
    found, _ = run([fastq("single.fq", singles)], aligner=aligner)
    assert [found[name][0].cigarstring for name in ("genomic", "short")] == ["100M", "60M"]


@pytest.mark.parametrize("umi", ["name", "RX"])
@pytest.mark.slow
def test_aligned_reads_with_umis_are_marked_anew(umi):
    run(paired(list(umi_fragments("name"))), umi="name" * (umi == "RX"), mark=umi == "name")
    found, figures = run([Path("s.bam").rename("theirs.bam")], umi=umi)
    assert kept(found, "x") in (["x1", "x3"], ["x2", "x3"])
    assert (figures["aligner"], found["x3"][0].get_tag("RG")) == (None, "s 1.1")


@pytest.mark.parametrize(("umi", "words"), [("name", "x1 has no UMI at the end"), ("RX", "x1 has no RX:Z:")])
@both_aligners
def test_reads_without_their_umi_are_refused(umi, words, aligner):
    with pytest.raises(TapwoodError, match=f"a_1.fq.gz and a_2.fq.gz: the read {words}"):
        run(paired([fragment("x1", 500)]), umi=umi, aligner=aligner)


@both_aligners
def test_marking_can_be_turned_off(aligner):
    found, figures = run(paired([fragment(f"x{n}", 500) for n in range(3)]), mark=False, aligner=aligner)
    assert (len(kept(found, "x")), figures["duplicates"]) == (3, None)


@pytest.mark.parametrize("endings", [("/1", "/2"), (".1 x", ".2 x"), (" 1:N:0:AC", " 2:N:0:AC")])
@pytest.mark.slow
@both_aligners
def test_mates_are_paired_however_their_names_end(endings, aligner):
    fragments = [
        [(title + ending, bases) for (title, bases), ending in zip(reads, endings, strict=True)] for reads in others()
    ]
    found, _ = run(paired(fragments), aligner=aligner)
    assert [[read.is_read1 for read in reads] for reads in found.values()] == [[True, False]] * 90


@both_aligners
def test_single_reads_an_interleaved_file_and_an_empty_lane(aligner):
    singles = fastq("single.fq", [fragment(name, 500, strand=name[1])[0] for name in ("xT1", "xT2", "xB")])
    both = fastq("both.fq.gz", [read for reads in others() for read in reads])
    both.write_bytes(gzip.compress(gzip.decompress(both.read_bytes()).replace(b"\n", b"\r\n")))
    found, figures = run([singles], [both], paired([], "empty"), aligner=aligner)
    assert sorted(found[name][0].flag for name in ("xT1", "xT2", "xB")) == [0, 16, 1024]
    assert [read.flag for read in found["other50"]] == [99, 147]
    assert figures["reads"] == 183


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


@pytest.mark.parametrize(
    ("suffix", "damage", "words"),
    [
        (".fq.gz", lambda files: cut(files[1], 0.7), "^a_2.fq.gz: truncated"),
        (".fq", lambda files: files[0].write_text("\n" + files[0].read_text()), "^a_1.fq: line 1 is blank"),
        (".fq", lambda files: cut(files[0], 0.999), "^a_1.fq: truncated"),
        (".fq", lambda files: files[1].write_bytes(np.random.default_rng(0).bytes(999)), "^a_2.fq: truncated, damaged"),
        (
            ".fq",
            lambda files: fastq("a_2.fq", [r[1] for r in others()[:-1]]),
            "a_2.fq: mates out of step, with 90 reads and 89",
        ),
        (
            ".fq",
            lambda files: fastq("a_2.fq", [r[1] for r in others()[::-1]]),
            "^a_1.fq and a_2.fq: mates out of step .*other0",
        ),
    ],
    ids=range(6),
)
@pytest.mark.slow
@both_aligners
def test_a_faulty_file_is_named_and_leaves_no_bam(suffix, damage, words, aligner):
    damage(files := paired(others(), suffix=suffix))
    with pytest.raises(TapwoodError, match=words):
        run(files, aligner=aligner)
    assert not list(Path().glob("*bam*"))


@needs_bwa
@pytest.mark.slow
def test_a_sites_own_command_runs_and_its_faults_are_named():
    subprocess.run(["bwa", "index", "ref.fa"], check=True, capture_output=True)
    files, own = paired(others()), r"bwa mem -t {threads} -R '@RG\tID:x\tSM:y' -p {reference} -"
    found, figures = run(files, aligner=own)
    assert (found["other50"][0].get_tag("RG"), figures["aligner"], figures["mapped"]) == ("s 1.1", own, 1)
    assert run(files, aligner=f"{own} | gzip")[0] == found
    for command, words in {
        own.replace("-p ", ""): "did not pair the reads",
        f"{own} | rev": "something other than SAM",
        "cat -": "something other than SAM",
        f"printf '@HD\\tVN:1.6\\tSO:coordinate\\n'; {own} | grep -v ^@HD": "command sorts",
        f"{own} >elsewhere.sam": "gave no reads back",
        "echo no licence >&2; exit 3": r"command failed \(no licence\)",
        f"{own} | head -c 9000; exit 4": "command failed|something other than SAM",
    }.items():
        with pytest.raises(TapwoodError, match=words):
            run(files, aligner=command)


def test_an_index_folder_of_another_aligner_is_not_taken_for_this_ones():
    choose(MINIBWA)
    Path("index/aligner.json").write_text('{"name": "bwa", "version": "0.7.17", "index_path": "./index/genome"}')
    for aligner in (OWN, MINIBWA):
        figures = run(paired(others()), aligner=aligner)[1]
        assert (figures["aligner"].split()[0], figures["mapped"]) == (aligner, 1)
