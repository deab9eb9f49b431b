import shutil
import subprocess

import numpy as np
import pytest

from tapwood.evidence.alleles import ALLELE, Alleles
from tapwood.genome.bases import encode
from tapwood.genome.reference import Reference

# 1-based: 1234567890123456789012345678901234567890
SEQUENCE = "AACGTTAGCATGCATTTTACGGATCCAGTCAGGCTAACTG"


@pytest.fixture
def make_reference(tmp_path):
    def make(**contigs):
        path = tmp_path / "ref.fa"
        path.write_text("".join(f">{name}\n{bases}\n" for name, bases in contigs.items()))
        at, index = 0, []
        for name, bases in contigs.items():
            at += len(name) + 2
            index.append(f"{name}\t{len(bases)}\t{at}\t{len(bases)}\t{len(bases) + 1}\n")
            at += len(bases) + 1
        (tmp_path / "ref.fa.fai").write_text("".join(index))
        return Reference(path)

    return make


@pytest.fixture
def reference(make_reference):
    return make_reference(chr1=SEQUENCE, chr2=SEQUENCE)


@pytest.fixture
def write_vcf(tmp_path):
    """Rows are `[CHROM:]POS REF ALT SAMPLE [FILTER [QUAL]]`, where SAMPLE is `GT` or `GT:ML`."""

    def write(*rows, name="calls.vcf", contigs=None):
        lines = [
            "##fileformat=VCFv4.3",
            *(f"##contig=<ID={contig},length={length}>" for contig, length in (contigs or {}).items()),
            '##FILTER=<ID=low,Description="Rejected">',
            '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
            '##FORMAT=<ID=ML,Number=A,Type=Float,Description="Probability">',
            "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\tsample",
        ]
        for row in rows:
            place, ref, alt, sample, *rest = row.split()
            contig, _, position = place.rpartition(":")
            status, quality = [*rest, *["PASS", "."][len(rest) :]]
            keys = "GT:ML" if ":" in sample else "GT"
            lines.append("\t".join([contig or "chr1", position, ".", ref, alt, quality, status, ".", keys, sample]))
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return write


@pytest.fixture
def write_bed(tmp_path):
    def write(*intervals, name="confident.bed"):
        (tmp_path / name).write_text("".join(f"chr1\t{start}\t{end}\n" for start, end in intervals))
        return tmp_path / name

    return write


@pytest.fixture
def candidates():
    """An allele table from rows of `POS REF ALT`."""

    def build(*alleles):
        rows, bases = np.zeros(len(alleles), ALLELE), ""
        for row, (position, ref, alt) in zip(rows, map(str.split, alleles), strict=True):
            row["position"], row["span"], row["length"] = int(position) - 1, len(ref), len(alt)
            row["ref"], row["alt"], row["kind"] = len(bases), len(bases) + len(ref), 2 + (len(ref) != len(alt))
            bases += ref + alt
        return Alleles(rows, encode(bases))

    return build


@pytest.fixture
def bcftools():
    if not shutil.which("bcftools"):
        pytest.skip("bcftools is not installed")
    return lambda *arguments: (
        subprocess.run(["bcftools", *map(str, arguments)], check=True, capture_output=True, text=True).stdout
    )
