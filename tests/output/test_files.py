import os

import numpy as np
import pysam
import pytest
from builders import PLAIN_PROFILE, random_bases, write_fasta

from tapwood.chemistry.table import ChemistryTable
from tapwood.evidence.alleles import ALLELE, Alleles
from tapwood.evidence.layout import CPG_COUNTS
from tapwood.genome.bases import encode
from tapwood.genome.reference import Reference
from tapwood.genotyping.calls import CALL
from tapwood.genotyping.settings import CallSettings
from tapwood.hts.tabix import BED_COLUMNS, VCF_COLUMNS
from tapwood.methylation.cpgs import CYTOSINE
from tapwood.methylation.reported import Records
from tapwood.output.callable import format_runs
from tapwood.output.files import Outputs
from tapwood.output.header import CallOrigin, vcf_header
from tapwood.output.pieces import make_piece
from tapwood.output.text import put_decimal
from tapwood.output.vcf import format_vcf
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.errors import TapwoodError

MADE = CallOrigin("s", "", "0", ParseSettings(), CallSettings(), ChemistryTable(), PLAIN_PROFILE)


@pytest.mark.parametrize(("length", "suffix"), [(1 << 29, "tbi"), (2_000_000_000, "csi")])
def test_htslib_finds_every_record_that_overlaps_a_range_through_our_index(tmp_path, length, suffix):
    rng, path = np.random.default_rng(0), tmp_path / "a.bed.gz"
    dense, sparse = rng.integers(0, 200_000, 20_000), rng.integers(0, length, 50)
    starts = np.sort(np.concatenate([dense, sparse, [length - 1]]))
    spans = np.where(rng.random(len(starts)) < 0.99, 1, 2 ** rng.integers(1, 29, len(starts)))
    contigs = {"b:1": np.column_stack([starts, np.minimum(starts + spans, length)]), "a": np.array([[16_383, 16_385]])}
    with Outputs(length) as outputs:
        file = outputs.open(path, "#chr\tstart\tend\n", BED_COLUMNS)
        for contig, runs in contigs.items():
            for some in np.array_split(runs, 3):
                file.add(contig, make_piece(format_runs(contig, some), compressed=True))

    with pysam.TabixFile(str(path), index=f"{path}.{suffix}") as file:
        assert file.contigs == list(contigs)
        for contig, runs in contigs.items():
            long = runs[np.diff(runs)[:, 0] > 1]
            for start in [
                0,
                16_384,
                *rng.choice(runs[:, 0], 20),
                *rng.choice(long[:, 1] - 1, 20),
                *sparse[:5],
                length - 1,
            ]:
                end = min(start + int(rng.integers(1, 40_000)), length)
                found = [list(map(int, line.split()[1:])) for line in file.fetch(contig, start, end)]
                assert found == runs[(start < runs[:, 1]) & (runs[:, 0] < end)].tolist()


def test_a_record_of_any_length_is_written_whole_and_found_from_inside(tmp_path):
    """A deletion of 40,000 bases, as a row of the table of alleles."""
    deleted, calls, rows = random_bases(40_001), np.zeros(1, CALL), np.zeros(1, ALLELE)
    rows[["position", "span", "length"]] = 9, len(deleted), 1
    calls[["position", "listed", "ploidy", "reported"]] = 9, 2, 2, True
    calls["alleles"][0, 1] = calls["genotype"][0, 1] = 1
    records = Records(
        calls, Alleles(rows, encode(deleted)), np.zeros(0, CYTOSINE), np.zeros(0, CPG_COUNTS), np.zeros((0, 2), int)
    )
    with Outputs(100_000) as outputs:
        header = vcf_header(Reference(write_fasta(tmp_path / "a.fa", {"chr1": "A" * 100_000})), MADE)
        file = outputs.open(tmp_path / "a.vcf.gz", header, VCF_COLUMNS)
        file.add("chr1", make_piece(format_vcf("chr1", records, variants_only=True), compressed=True))
    with pysam.VariantFile(str(tmp_path / "a.vcf.gz")) as vcf:
        assert [(record.pos, record.alleles) for record in vcf.fetch("chr1", 40_009, 40_010)] == [
            (10, (deleted, deleted[0]))
        ]
        assert not list(vcf.fetch("chr1", 40_010, 40_011))


def test_what_a_killed_process_of_the_same_number_left_is_not_written_on(tmp_path):
    (tmp_path / f".a.txt.{os.getpid()}.partial").write_text("old\n")
    with Outputs(100) as outputs:
        outputs.open(tmp_path / "a.txt", "new\n", None)
    assert (tmp_path / "a.txt").read_text() == "new\n"


def test_an_earlier_index_of_the_other_kind_is_removed(tmp_path):
    (tmp_path / "a.bed.gz.csi").write_text("stale")
    with Outputs(100) as outputs:
        outputs.open(tmp_path / "a.bed.gz", "#\n", BED_COLUMNS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.bed.gz", "a.bed.gz.tbi"]


@pytest.mark.parametrize(("value", "text"), [(0, "0"), (1, "1"), (5 / 6, "0.8333"), (0.05, "0.05"), (0.99996, "1")])
def test_decimals_are_rounded_and_have_no_trailing_zeros(value, text):
    out = np.zeros(20, np.uint8)
    assert out[1 : put_decimal(out, 0, 9, value, 10_000)].tobytes().decode() == text


def test_a_users_text_cannot_add_a_header_line_or_a_column(tmp_path):
    reference = Reference(write_fasta(tmp_path / "a\n##INFO=x", {"chr1": "ACGT"}))
    made = MADE._replace(command="tapwood call 'a\n##INFO=x'", calling=CallSettings(haploid=("\n##INFO=x",)))
    assert "\n##INFO=x" not in vcf_header(reference, made)
    with pytest.raises(TapwoodError, match="sample name"):
        vcf_header(reference, made._replace(sample="a\tb"))
