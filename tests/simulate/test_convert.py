import itertools
from collections import Counter

import numpy as np
import pysam
import pytest

from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.simulate import source
from tapwood.simulate.convert import convert_bam
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulatedChemistry, SimulationSettings

COMPLETE = SimulatedChemistry(conversion_rate=1, background_rate=0, methylation=1, outside_cpgs=())
TEXT = "ATCGATCAATTACGTT"  # at 1-based positions 101 to 116


def reads_of(path):
    with pysam.AlignmentFile(path) as file:
        return list(file)


@pytest.fixture
def convert(make_reference, tmp_path):
    """Convert every CpG of reads given as (flag, contig, position, CIGAR, bases, qualities, tags...)."""

    def run(*rows):
        header = pysam.AlignmentHeader.from_references(["c", "absent"], [300, 500])
        with pysam.AlignmentFile(tmp_path / "in.bam", "wb", header=header) as file:
            for flag, contig, position, cigar, *rest in rows:
                line = "\t".join(map(str, ["name", flag, contig, position, 0, cigar, "*", 0, 0, *rest]))
                file.write(pysam.AlignedSegment.fromstring(line, header))
        pysam.index(str(tmp_path / "in.bam"))
        reference = make_reference(300, {100: TEXT})
        convert_bam(tmp_path / "in.bam", reference, tmp_path / "out.bam", seed=1, chemistry=COMPLETE)
        return reads_of(tmp_path / "out.bam")

    return run


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ((99, "c", 101, "8M", "ATCGATCA", "*"), "ATTGATCA"),
        ((147, "c", 101, "8M", "ATCGATCA", "*"), "ATTGATCA"),
        ((83, "c", 101, "8M", "ATCGATCA", "*"), "ATCAATCA"),
        ((163, "c", 101, "8M", "ATCGATCA", "*"), "ATCAATCA"),
        ((16, "c", 101, "8M", "ATCGATCA", "*"), "ATCAATCA"),
        ((0, "c", 101, "8M", "ATCAATCG", "IIIIIIII"), "ATCAATTG"),  # one CpG destroyed and one created
        ((0, "c", 101, "8M", "ATCAATCG", "III#III#"), "ATTAATCG"),  # the same bases, but as errors
        ((0, "c", 101, "3M", "ATC", "*"), "ATT"),
        ((16, "c", 104, "3M", "GAT", "*"), "AAT"),
        ((0, "c", 101, "3M8S", "ATCAGATCGGA", "*"), "ATTAGATCGGA"),  # an adapter is no context, and is not methylated
        ((16, "c", 104, "8S3M", "TCCGATCTGAT", "*"), "TCCGATCTAAT"),
        ((0, "c", 101, "5M7S", "ATCGAGATCGGA", "*"), "ATTGAGATCGGA"),  # its first base is aligned by chance
        ((0, "c", 101, "3M6S", "ATCTTACGT", "*"), "ATCTTATGT"),  # any other clip splits, holds or makes CpGs
        ((0, "c", 105, "3M4S", "ATCGGTT", "*"), "ATTGGTT"),
        ((16, "c", 104, "4S3M", "CGTTGAT", "*"), "CATTGAT"),
        ((0, "c", 101, "3M2I3M", "ATCTTGAT", "*"), "ATCTTGAT"),
        ((0, "c", 101, "3M2I3M", "ATCTTGAT", "III##III"), "ATCTTGAT"),  # the reference cannot mend a poor inserted base
        ((0, "c", 105, "3M6D3M", "ATCGTT", "III#II"), "ATTGTT"),  # it mends one after a deletion from beyond the gap
        ((0, "c", 105, "3M6D3M", "ATCGTT", "*"), "ATTGTT"),
        ((0, "c", 105, "2M2I2M", "ATCGCA", "*"), "ATTGCA"),
        ((77, "*", 0, "*", "ACGAC", "*"), "ATGAC"),
        ((141, "*", 0, "*", "ACGAC", "*"), "ACAAC"),
        ((256, "c", 101, "8M", "*", "*"), None),
    ],
)
@pytest.mark.slow
def test_a_read_is_converted_by_its_own_context(convert, row, expected):
    assert [read.query_sequence for read in convert(row)] == [expected]


def test_past_its_end_a_read_takes_its_mates_context(convert):
    reads = convert((99, "c", 101, "7M", "ATCGATC", "*"), (147, "c", 106, "5M", "TCGAT", "*"))
    assert [read.query_sequence for read in reads] == ["ATTGATT", "TTGAT"]


def test_a_mate_that_is_aligned_through_an_insertion_lends_no_context(convert):
    reads = convert(
        (99, "c", 101, "4M4I8M", "ATCGGGTTATCGATTA", "5" * 16), (147, "c", 101, "12M", "ATCGGGTTATCG", "I" * 12)
    )
    assert [read.query_sequence for read in reads] == ["ATTGGGTTATTGATTA", "ATTGGGTTATTG"]


def test_both_strands_of_a_cpg_that_a_deletion_makes_have_one_beta(make_reference, tmp_path):
    header = pysam.AlignmentHeader.from_references(["c"], [3_000])
    starts, depth = range(100, 2_900, 200), 400
    with pysam.AlignmentFile(tmp_path / "in.bam", "wb", header=header) as file:
        for start, number in itertools.product(starts, range(2 * depth)):
            line = f"r{number}\t{16 * (number % 2)}\tc\t{start}\t60\t3M6D3M\t*\t0\t0\tATCGTT\t*"
            file.write(pysam.AlignedSegment.fromstring(line, header))
    pysam.index(str(tmp_path / "in.bam"))
    chemistry = SimulatedChemistry(methylation=0.5)
    convert_bam(
        tmp_path / "in.bam", make_reference(3_000, {0: "AT" * 1_500}), tmp_path / "out.bam", seed=1, chemistry=chemistry
    )
    converted = np.array([read.query_sequence[2:4] != "CG" for read in reads_of(tmp_path / "out.bam")])
    top, bottom = converted.reshape(len(starts), depth, 2).mean(axis=1).T
    assert top.std() > 0.05
    assert top == pytest.approx(bottom, abs=0.1)


def test_reads_on_a_contig_that_the_reference_lacks_are_converted_too(convert):
    reads = convert((0, "c", 101, "3M", "ATC", "*"), (0, "absent", 1, "5M", "ACGAC", "*"))
    assert [read.query_sequence for read in reads] == ["ATT", "ATGAC"]


def test_only_stale_tags_are_dropped(convert):
    tags = ["NM:i:0", "ZB:B:s,1,-2,3", "MD:Z:8", "ZE:Z:", "ZF:f:0.5", "ZZ:Z:MD"]
    (read,) = convert((0, "c", 101, "8M", "ATCGATCA", "*", *tags))
    assert read.to_dict()["tags"] == ["ZB:B:s,1,-2,3", "ZE:Z:", "ZF:f:0.5", "ZZ:Z:MD"]


@pytest.fixture(scope="module")
def plain(demo, tmp_path_factory):
    """Unconverted reads whose mates overlap."""
    path = tmp_path_factory.mktemp("plain") / "plain.bam"
    settings, regions = SimulationSettings(depth=20, converted=False).as_cfdna(), Regions({"demo1": [(0, 15_000)]})
    reference = Reference(demo / "reference.fa")
    simulate_sample(reference, demo / "control.truth.vcf.gz", path, regions=regions, settings=settings)
    return path


def test_mates_that_agreed_still_agree(demo, plain, tmp_path):
    convert_bam(plain, Reference(demo / "reference.fa"), tmp_path / "out.bam", seed=1)
    seen, outcomes = {}, Counter()
    for old, new in zip(reads_of(plain), reads_of(tmp_path / "out.bam"), strict=True):
        before, after = old.query_sequence, new.query_sequence
        for offset, position in old.get_aligned_pairs(matches_only=True):
            key = old.query_name, position, before[offset]
            if key in seen:
                outcomes[after[offset] != before[offset], seen[key] != before[offset]] += 1
            seen[key] = after[offset]
    assert outcomes[True, True] > 500
    assert outcomes[True, False] + outcomes[False, True] <= 2  # mates can differ in an indel or in a clip


def test_cram_threads_and_batches_change_nothing(demo, plain, tmp_path, monkeypatch):
    reference, cram = Reference(demo / "reference.fa"), str(tmp_path / "in.cram")
    pysam.view("-C", "-T", str(reference.path), "-o", cram, str(plain), catch_stdout=False)
    pysam.index(cram)
    convert_bam(plain, reference, tmp_path / "a.bam", seed=1)
    convert_bam(plain, reference, tmp_path / "other.bam", seed=2)
    monkeypatch.setattr(source, "BATCH_BYTES", 30_000)
    convert_bam(tmp_path / "in.cram", reference, tmp_path / "b.bam", seed=1, threads=3)
    a, b, other = ([r.query_sequence for r in reads_of(tmp_path / f"{name}.bam")] for name in ("a", "b", "other"))
    assert a == b != other


def test_regions_keep_the_reads_that_overlap_them(demo, plain, tmp_path):
    regions = Regions({"demo1": [(3_000, 4_000)]})
    convert_bam(plain, Reference(demo / "reference.fa"), tmp_path / "out.bam", seed=1, regions=regions)
    with pysam.AlignmentFile(plain) as file:
        expected = [read.query_name for read in file.fetch("demo1", 3_000, 4_000)]
    assert [read.query_name for read in reads_of(tmp_path / "out.bam")] == expected != []


def test_damage_in_the_middle_is_refused_and_leaves_nothing(demo, plain, tmp_path):
    data = bytearray(plain.read_bytes())
    data[len(data) // 2] ^= 0xFF
    (tmp_path / "in.bam").write_bytes(data)
    (tmp_path / "in.bam.bai").write_bytes(plain.with_suffix(".bam.bai").read_bytes())
    with pytest.raises(TapwoodError, match=r"in\.bam: .*damaged"):
        convert_bam(tmp_path / "in.bam", Reference(demo / "reference.fa"), tmp_path / "out.bam", seed=1)
    assert {path.name for path in tmp_path.iterdir()} == {"in.bam", "in.bam.bai"}


def test_real_reads_keep_all_but_their_converted_bases(real_data, tmp_path):
    folder = real_data / "hg002-31x"
    convert_bam(folder / "reads.bam", Reference(folder / "ref.fa.gz"), tmp_path / "out.bam", seed=1)
    seen, converted = Counter(), Counter()
    for old, new in zip(reads_of(folder / "reads.bam"), reads_of(tmp_path / "out.bam"), strict=True):
        tags = [tag for tag in old.to_dict()["tags"] if tag[:2] not in ("MD", "NM")]
        assert old.to_dict() | {"seq": "", "tags": tags} == new.to_dict() | {"seq": ""}
        if old.is_read1:
            before, after = (np.frombuffer(r.get_forward_sequence().encode(), "S1") for r in (old, new))
            assert set(zip(before[before != after], after[before != after], strict=True)) <= {(b"C", b"T")}
            seen.update(before[1:][before[:-1] == b"C"])
            converted.update(before[1:][before[:-1] != after[:-1]])
    rates = {base: converted[base] / seen[base] for base in (b"A", b"C", b"G")}
    assert 0.55 < rates[b"G"] < 0.85
    assert rates[b"A"] == pytest.approx(0.013, abs=0.003)
    assert rates[b"C"] == pytest.approx(0.003, abs=0.0015)
