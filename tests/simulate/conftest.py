import numpy as np
import pytest

from tapwood.genome.reference import Reference
from tapwood.simulate.demo import write_demo


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder, seed=3, bases=60_000, depth=30)
    return folder


@pytest.fixture
def make_reference(tmp_path):
    """A contig `c` of random bases, with the given texts written over it at 0-based positions."""

    def make(length, texts=None):
        letters = list(np.random.default_rng(5).choice(list("ACGT"), length))
        for start, text in (texts or {}).items():
            letters[start : start + len(text)] = text
        (tmp_path / "ref.fa").write_text(f">c\n{''.join(letters)}\n")
        return Reference(tmp_path / "ref.fa")

    return make


@pytest.fixture
def make_truth(tmp_path):
    """A VCF from (1-based position, REF, ALT, GT) rows."""

    def make(*rows, contig="c"):
        header = (
            f"##fileformat=VCFv4.2\n##contig=<ID={contig}>\n"
            '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
            "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\tjane\n"
        )
        lines = [f"{contig}\t{pos}\t.\t{ref}\t{alt}\t.\t.\t.\tGT\t{gt}\n" for pos, ref, alt, gt in rows]
        (tmp_path / "truth.vcf").write_text(header + "".join(lines))
        return tmp_path / "truth.vcf"

    return make
