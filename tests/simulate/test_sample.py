import gzip
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pysam
import pytest

from tapwood.chemistry.rates import CHEMISTRIES
from tapwood.evidence.classes import CLASS_NAMES, allele_class
from tapwood.genome.bases import decode, encode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.simulate import sample
from tapwood.simulate.demo import write_demo
from tapwood.simulate.sample import planted_paths, simulate_sample
from tapwood.simulate.settings import SimulatedChemistry, SimulationSettings

SETTINGS = SimulationSettings(depth=12, seed=4)
BISULFITE = SimulatedChemistry(*CHEMISTRIES["bisulfite"], methylation=1)


def simulate(demo, output, span=(2_000, 12_000), threads=1, **changes):
    reference, truth = Reference(demo / "reference.fa"), demo / "control.truth.vcf.gz"
    settings = replace(SETTINGS, **changes)
    simulate_sample(reference, truth, output, regions=Regions({"demo1": [span]}), settings=settings, threads=threads)
    return output


def reads_of(path):
    with pysam.AlignmentFile(path) as file:
        return list(file)


def is_top(read):
    return read.is_read1 != read.is_reverse


def base_counts(path, contig, keep=lambda read: True):
    """Shape (A C G T, positions)."""
    with pysam.AlignmentFile(path) as file:
        return np.array(file.count_coverage(contig, quality_threshold=20, read_callback=keep))


def test_depth_and_size_are_as_asked_and_as_in_real_files(demo):
    with pysam.AlignmentFile(demo / "control.bam") as file:
        assert file.header["RG"][0]["SM"] == "control"
        bases = sum(read.query_length for read in file.fetch())
    assert bases / 60_000 == pytest.approx(30, rel=0.06)
    assert 0.35 < (demo / "control.bam").stat().st_size / bases < 0.75


def test_mate_fields_are_those_that_samtools_fixmate_gives(demo, tmp_path):
    ours = simulate(demo, tmp_path / "a.bam")
    pysam.sort("-n", "-o", str(tmp_path / "named.bam"), str(ours))
    pysam.fixmate(str(tmp_path / "named.bam"), str(tmp_path / "fixed.bam"))

    def fields(path):
        return [(r.flag, r.reference_start, r.next_reference_start, r.template_length) for r in reads_of(path)]

    assert fields(tmp_path / "named.bam") == fields(tmp_path / "fixed.bam")
    assert set(Counter(read.query_name for read in reads_of(ours)).values()) == {2}


def test_reads_show_the_planted_methylation_on_their_own_strand_only(demo):
    rows = pd.read_csv(demo / "control.beta.bed.gz", sep="\t")
    rows = rows[(rows["#chr"] == "demo1") & (rows.haplotypes == 2)]
    counts = {top: base_counts(demo / "control.bam", "demo1", lambda r, top=top: is_top(r) == top) for top in (0, 1)}
    assert set(rows.cpg) == {"REF", "NEW"}
    for strand, top, plain, converted in (("+", 1, 1, 3), ("-", 0, 2, 0)):
        for _, group in rows[rows.strand == strand].groupby([rows.beta > 0.5, "cpg"]):
            own, other = (counts[side][[plain, converted]][:, group.start] for side in (top, 1 - top))
            expected = np.average(group.expected_beta, weights=own.sum(axis=0))
            assert own[1].sum() / own.sum() == pytest.approx(expected, abs=0.01 + 2 / np.sqrt(own.sum()))
            assert other[1].sum() <= 2 + 0.02 * other.sum()


def test_planted_rows_follow_the_cpgs_that_indels_make_and_split(make_reference, make_truth, tmp_path):
    texts = {1_000: "ATCGTA", 1_100: "ATCATGTA", 1_200: "ATCATA", 1_300: "ATTATA"}
    rows = (1_003, "C", "CAA", "1/1"), (1_103, "CAT", "C", "1/1"), (1_203, "C", "CG", "0/1"), (1_303, "T", "TCG", "1/1")
    regions = Regions({"c": [(start + 1, start + len(text) - 1) for start, text in texts.items()]})
    settings = replace(SETTINGS, depth=600)
    simulate_sample(
        make_reference(3_000, texts), make_truth(*rows), tmp_path / "a.bam", regions=regions, settings=settings
    )
    planted = pd.read_csv(tmp_path / "a.beta.bed.gz", sep="\t")
    found = planted[["start", "strand", "cpg", "haplotypes"]].to_numpy().tolist()
    assert found == [[1_102, "+", "NEW", 2], [1_105, "-", "NEW", 2], [1_202, "+", "NEW", 1]]
    top, bottom = (base_counts(tmp_path / "a.bam", "c", lambda r, top=top: is_top(r) == top) for top in (1, 0))
    shown = [top[3, 1_102] / top[:, 1_102].sum(), bottom[0, 1_105] / bottom[:, 1_105].sum()]
    assert shown == pytest.approx(planted.expected_beta[:2].tolist(), abs=0.08)
    assert top[3, 1_002] < 0.05 * top[1, 1_002]


def test_unconverted_reads_differ_only_by_conversion(demo, tmp_path):
    changes = Counter()
    plain_reads = reads_of(simulate(demo, tmp_path / "plain.bam", converted=False))
    for plain, read in zip(plain_reads, reads_of(simulate(demo, tmp_path / "a.bam")), strict=True):
        assert plain.to_dict() | {"seq": ""} == read.to_dict() | {"seq": ""}
        pairs = zip(plain.query_sequence, read.query_sequence, strict=True)
        changes.update((is_top(read), old, new) for old, new in pairs if old != new)
    assert changes[True, "C", "T"] + changes[False, "G", "A"] > 0.98 * changes.total() > 500


@pytest.mark.parametrize("changes", [{}, {"slippage": "pcr", "paralogs": "hard", "paralog_share": 0.25}])
def test_output_is_the_same_for_any_threads_and_shards_but_not_seeds(demo, tmp_path, monkeypatch, changes):
    first = simulate(demo, tmp_path / "a.bam", **changes)
    assert simulate(demo, tmp_path / "b.bam", seed=5, **changes).read_bytes() != first.read_bytes()
    monkeypatch.setattr(sample, "_SHARD_SIZES", (1_000, 1_000))
    second = simulate(demo, tmp_path / "c.bam", threads=3, **changes)
    for one, other in ((first, second), (tmp_path / "a.beta.bed.gz", tmp_path / "c.beta.bed.gz")):
        assert gzip.decompress(one.read_bytes()) == gzip.decompress(other.read_bytes())


@pytest.mark.parametrize("name", ["a.fq", "a.fastq.gz"])
def test_fastq_holds_the_reads_of_the_bam_in_pairs(demo, tmp_path, name):
    with pysam.FastxFile(str(simulate(demo, tmp_path / name, read_length=101))) as file:
        found = {(r.name, index % 2 == 0): (r.sequence, r.quality) for index, r in enumerate(file)}
    reads = reads_of(simulate(demo, tmp_path / "a.bam", read_length=101))
    assert len(found) == pytest.approx(len(reads), rel=0.01)  # the BAM lacks pairs of which neither read aligns
    for read in reads:
        qualities = pysam.array_to_qualitystring(read.get_forward_qualities())
        assert found[read.query_name, read.is_read1] == (read.get_forward_sequence(), qualities)


def test_qualities_tell_the_error_rate(demo, tmp_path):
    path = simulate(demo, tmp_path / "a.bam", converted=False, depth=40, binned_qualities=True)
    consensus = np.array(list("ACGT"))[base_counts(path, "demo1").argmax(axis=0)]
    seen, wrong = Counter(), Counter()
    for read in reads_of(path):
        bases, qualities = read.query_sequence, read.query_qualities
        for offset, position in read.get_aligned_pairs(matches_only=True):
            seen[qualities[offset]] += 1
            wrong[qualities[offset]] += bases[offset] != consensus[position]
    assert set(seen) == {11, 25, 37}
    assert 0.05 < wrong[11] / seen[11] < 0.2
    assert wrong[37] / seen[37] < 0.003  # most of these are heterozygous sites


def test_cfdna_reads_run_into_clipped_adapters(demo, tmp_path):
    cfdna = SETTINGS.as_cfdna()
    reads = reads_of(simulate(demo, tmp_path / "a.bam", insert_size=cfdna.insert_size, insert_sd=cfdna.insert_sd))
    assert np.mean([120 <= abs(read.template_length) <= 170 for read in reads]) > 0.85
    short = [read for read in reads if read.flag == 99 and read.template_length < 135]
    assert np.mean(["AGATCGGA" in read.query_sequence[read.query_alignment_end - 5 :] for read in short]) > 0.7


def test_end_repair_hides_methylation_at_the_start_of_read_2(make_reference, make_truth, tmp_path):
    settings = replace(SETTINGS, m_bias=4, chemistry=SimulatedChemistry(methylation=1, conversion_rate=1))
    simulate_sample(make_reference(20_000), make_truth(), tmp_path / "a.bam", settings=settings)
    reads = reads_of(tmp_path / "a.bam")

    def cpgs_left(first, cycle):
        return sum(r.get_forward_sequence()[cycle : cycle + 2] == "CG" for r in reads if r.is_read1 == first)

    assert cpgs_left(False, 0) > 25
    assert max(cpgs_left(True, 0), cpgs_left(False, 40)) < 5


def test_bisulfite_spares_methylated_cytosines_but_not_those_of_end_repair(make_reference, make_truth, tmp_path):
    settings = replace(SETTINGS, m_bias=8, chemistry=BISULFITE)
    reference, truth = make_reference(20_000), make_truth()
    simulate_sample(reference, truth, tmp_path / "a.bam", settings=settings)
    simulate_sample(reference, truth, tmp_path / "plain.bam", settings=replace(settings, converted=False))
    pairs = list(zip(reads_of(tmp_path / "plain.bam"), reads_of(tmp_path / "a.bam"), strict=True))
    assert all((old.pos, old.cigarstring) == (new.pos, new.cigarstring) for old, new in pairs)

    def kept(first, cycles, text):
        reads = [[r.get_forward_sequence() for r in pair] for pair in pairs if pair[0].is_read1 == first]
        return np.mean([new[i : i + 2] == text for old, new in reads for i in cycles if old[i : i + 2] == text])

    assert kept(True, range(20), "CG") > 0.9
    assert kept(True, range(20), "CT") < 0.03
    assert kept(False, [0], "CG") < 0.1
    assert kept(False, range(50, 70), "CG") > 0.9
    assert set(pd.read_csv(planted_paths(tmp_path / "a.bam")[0], sep="\t").expected_beta) == {0.97}


@pytest.mark.parametrize(("protocol", "share"), [("directional", 0), ("pbat", 1), ("non-directional", 0.5)])
def test_the_protocol_decides_which_read_is_of_the_original_strand(demo, tmp_path, protocol, share):
    with pysam.FastxFile(simulate(demo, tmp_path / "a.fq", chemistry=BISULFITE, protocol=protocol)) as file:
        is_copy = np.array([read.sequence.count("G") < read.sequence.count("C") for read in file])
    assert is_copy[::2].mean() == pytest.approx(share, abs=0.07)
    assert np.mean(is_copy[::2] != is_copy[1::2]) > 0.97


def test_rrbs_reads_the_short_fragments_between_mspi_sites_with_their_ends_filled_in(
    make_reference, make_truth, tmp_path
):
    text = "CCGG".join(["", "GATTACAT" * 2, "GATC" + "A" * 16 + "TGACTGAATGCATTAGCAGTACGATGA" * 2, "TA" * 200, ""])
    reference = make_reference(20_000, {3_000: text})
    settings = replace(SETTINGS, depth=200, chemistry=BISULFITE, protocol="rrbs", paralog_share=0)
    simulate_sample(reference, make_truth(), tmp_path / "a.bam", settings=settings)
    pieces = re.finditer("(?<=C)CGG.*?C(?=CGG)", decode(reference.fetch("c", 0, 20_000)))
    expected = {(piece.start(), piece.end() + 2) for piece in pieces if 40 <= len(piece[0]) <= 220}
    reads = [read for read in reads_of(tmp_path / "a.bam") if not read.is_unmapped]
    ends = Counter((read.pos, read.pos + read.tlen) for read in reads if read.tlen > 0)
    # An aligner may run a few bases into an adapter, or clip an error.
    near = Counter(each for each in expected for seen in ends.elements() if np.abs(np.subtract(each, seen)).max() < 6)
    assert (set(near), near.total()) == (expected, pytest.approx(ends.total(), rel=0.03))
    assert sum(read.reference_length for read in reads) / np.diff(list(expected)).sum() == pytest.approx(200, rel=0.15)
    assert np.mean([read.is_duplicate for read in reads]) < 0.03
    starts = Counter((read.is_read1, read.get_forward_sequence()[:3]) for read in reads)
    assert starts[True, "CGG"] + starts[False, "CAA"] > 0.9 * len(reads)
    slipped = [
        read for read in reads if read.is_read1 and 3_015 < read.pos < 3_025 and re.search("[ID]", read.cigarstring)
    ]
    assert np.mean(["TTGAGATCGG" in read.get_forward_sequence() for read in slipped]) > 0.5


def test_a_deep_panel_has_its_alleles_slippage_and_no_n(make_reference, make_truth, tmp_path):
    reference = make_reference(6_000, {2_000: "GTACATG", 2_050: "C" + "A" * 14 + "C", 3_000: "N" * 100})
    truth = make_truth((2_002, "T", "A", "0/1"), (2_004, "CAT", "C", "1/1"))
    regions, settings = Regions({"c": [(2_000, 2_100), (2_990, 3_010)]}), replace(SETTINGS, depth=2_000)
    simulate_sample(reference, truth, tmp_path / "a.bam", regions=regions, settings=settings)
    counts = base_counts(tmp_path / "a.bam", "c")
    depth = counts.sum(axis=0)
    assert depth[2_001] == pytest.approx(2_000, rel=0.3)
    assert counts[0, 2_001] / depth[2_001] == pytest.approx(0.5, abs=0.08)
    assert depth[2_004] < 0.1 * depth[2_001]
    assert 0.75 < depth[2_051] / depth[2_050] < 0.97  # slippage deletes the first A, and no other
    assert depth[2_058] / depth[2_050] > 0.9
    assert not depth[3_000:3_100].any()


@pytest.mark.skipif(not shutil.which("bcftools"), reason="needs bcftools")
def test_bcftools_finds_the_truth_in_unconverted_reads(demo, tmp_path):
    path = simulate(demo, tmp_path / "a.bam", span=(0, 30_000), converted=False, depth=30)
    pileup = subprocess.run(["bcftools", "mpileup", "-f", demo / "reference.fa", path], capture_output=True, check=True)
    subprocess.run(["bcftools", "call", "-mv", "-o", tmp_path / "a.vcf"], input=pileup.stdout, capture_output=True)

    def snvs(vcf):
        with pysam.VariantFile(vcf) as file:
            records = [r for r in file if r.chrom == "demo1" and len(r.ref + r.alts[0]) == 2 and (r.qual or 99) >= 20]
        return {(r.pos, r.alts, sum(r.samples[0]["GT"])) for r in records}

    calls, truth = snvs(tmp_path / "a.vcf"), snvs(demo / "control.truth.vcf.gz")
    assert 2 * len(calls & truth) / (len(calls) + len(truth)) > 0.97


def test_the_demo_has_two_individuals_with_every_class_of_snv(demo):
    reference, alleles = Reference(demo / "reference.fa"), {}
    for name in ("control", "patient"):
        with pysam.VariantFile(demo / f"{name}.truth.vcf.gz") as file:
            alleles[name] = {(r.chrom, r.start, r.ref, r.alts[0]) for r in file.fetch()}
    classes = Counter(
        CLASS_NAMES[allele_class(*reference.fetch(contig, at - 1, at + 2), *encode(alt))]
        if len(ref + alt) == 2
        else "indel"
        for contig, at, ref, alt in alleles["control"]
    )
    assert min(classes[name] for name in CLASS_NAMES) >= 20
    assert classes["indel"] >= 8
    assert len(alleles["control"] & alleles["patient"]) < 10


def test_the_demo_follows_its_seed(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        write_demo(tmp_path / name, seed=seed, bases=20_000, depth=2)
    a, b, c = ({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in "abc")
    assert a == b
    assert a["reference.fa"] != c["reference.fa"]


def test_regions_of_only_n_are_refused_and_leave_nothing(make_reference, make_truth, tmp_path):
    with pytest.raises(TapwoodError, match="all N"):
        simulate_sample(make_reference(900, {0: "N" * 900}), make_truth(), tmp_path / "out/a.bam", settings=SETTINGS)
    assert not list((tmp_path / "out").iterdir())
