import shutil

import pytest
from builders import edited, molecules, random_bases, write_bam, write_fasta

_BASES = edited(random_bases(400, without_cpg=True), 96, "ATAACGA")
_TRUTH = """##fileformat=VCFv4.2
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ts
chr1\t98\t.\tT\tA\t.\tPASS\t.\tGT\t1/1
"""


@pytest.fixture(scope="session")
def _small_inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_fasta(folder / "ref.fa", {"chr1": _BASES})
    write_bam(folder / "reads.bam", {"chr1": _BASES}, molecules(edited(_BASES, 97, "A"), 10, methylated=0.5))
    (folder / "truth.vcf").write_text(_TRUTH)
    for name in ("confident.bed", "targets.bed"):
        (folder / name).write_text("chr1\t0\t400\n")
    return folder


@pytest.fixture
def here(_small_inputs, tmp_path, monkeypatch):
    """The working folder, with reads that show an SNV at chr1:98 and a CpG at chr1:101."""
    monkeypatch.chdir(shutil.copytree(_small_inputs, tmp_path / "here"))
    return tmp_path / "here"
