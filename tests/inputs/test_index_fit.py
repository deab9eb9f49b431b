"""An index is judged by whether it fits its file, whatever their dates."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pysam
import pytest
from builders import Read, edited, lines_of, random_bases, tapwood, write_bam, write_fasta
from input_files import called, refusal, write_cram
from pysam import bcftools

from tapwood.genome import reference as reference_module
from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.hts.fit.bins import bins_fit
from tapwood.hts.fit.fai import fai_fits
from tapwood.pipeline import inputs
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.variants import read_variants

CONTIGS = {"chr1": random_bases(100_000), "chr2": random_bases(100, 1), "chr3": random_bases(40_000, 2)}
READS = [
    Read(f"{contig}.{start}", 0, start, bases[start : start + 50], contig=contig)
    for contig, bases in CONTIGS.items()
    for start in range(0, len(bases) - 50, 100)
]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(reference_module, "cache_root", lambda: folder)


def write_wrapped(path, contigs, width=60, newline="\n", level=None):
    """It leaves the file's date and its indexes as they were."""
    lines = [
        line
        for name, bases in contigs.items()
        for line in (f">{name}", *(bases[at : at + width] for at in range(0, len(bases), width)))
    ]
    with pysam.BGZFile(str(path), f"wb{level or ''}") if path.suffix == ".gz" else path.open("wb") as file:
        file.write("".join(line + newline for line in lines).encode())
    os.utime(path, (1000, 1000))
    return path


def contents(reference):
    return {name: decode(reference.fetch(name, 0, length)) for name, length in reference.lengths.items()}


@pytest.mark.parametrize("name", ["a.fa", "a.fa.gz"])
@pytest.mark.parametrize("form", [{}, {"newline": "\r\n"}, {"newline": " \n"}, {"width": 100}, {"width": 10**6}])
def test_an_older_fai_that_fits_is_used(tmp_path, name, form):
    fasta = write_wrapped(tmp_path / name, CONTIGS | {"empty": "", "HLA-A*01:01 a title > more": "A"}, **form)
    pysam.faidx(str(fasta))
    for index in tmp_path.glob("*i"):
        os.utime(index, (0, 0))
    assert Reference(fasta).indexed_path == fasta
    assert inputs.reference_is_indexed(fasta)


@pytest.mark.parametrize("name", ["a.fa", "a.fa.gz"])
@pytest.mark.parametrize(
    ("contigs", "form"),
    [
        pytest.param(CONTIGS, {"width": 70}, id="rewrapped"),
        pytest.param(CONTIGS, {"newline": "\r\n"}, id="CRLF"),
        pytest.param(CONTIGS | {"lambda": "ACGT"}, {}, id="a control added"),
        pytest.param(CONTIGS | {"chr3": CONTIGS["chr3"] + "A"}, {}, id="a base added"),
        pytest.param(dict(reversed(CONTIGS.items())), {}, id="reordered"),
        pytest.param({name.replace("2", "M"): bases for name, bases in CONTIGS.items()}, {}, id="renamed"),
        pytest.param({name: CONTIGS[name] for name in ("chr1", "chr3")}, {}, id="a contig removed"),
    ],
)
def test_a_fai_of_another_version_is_rebuilt_aside_with_a_warning(tmp_path, caplog, name, contigs, form):
    pysam.faidx(str(fasta := write_wrapped(tmp_path / name, CONTIGS)))
    write_wrapped(fasta, contigs, **form)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert contents(Reference(fasta)) == contigs
    assert f"{name}.fai" in caplog.text
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert not inputs.reference_is_indexed(fasta)


@pytest.mark.parametrize("in_cache", [False, True])
def test_rewrapping_that_keeps_the_size_and_date_is_seen(tmp_path, in_cache):
    fasta = write_wrapped(tmp_path / "a.fa", contigs := {"chr2": CONTIGS["chr2"]})
    Reference(fasta) if in_cache else pysam.faidx(str(fasta))
    assert contents(Reference(write_wrapped(fasta, contigs, width=70))) == contigs


def test_a_gzi_of_another_compression_is_rebuilt_aside(tmp_path, caplog):
    pysam.faidx(str(fasta := write_wrapped(tmp_path / "a.fa.gz", CONTIGS)))
    assert contents(Reference(write_wrapped(fasta, CONTIGS, level=1))) == CONTIGS
    assert "a.fa.gz.gzi" in caplog.text


@pytest.mark.parametrize("text", ["", "chr1\t5\n", "chr1\t100000\t6\t0\t0\n", "chr1\t-5\t6\t60\t61\n", "\0\1"])
def test_a_damaged_fai_is_rebuilt_aside(tmp_path, text):
    (tmp_path / "a.fa.fai").write_text(text)
    assert contents(Reference(write_wrapped(tmp_path / "a.fa", CONTIGS))) == CONTIGS


def test_a_fai_whose_line_ends_htslib_would_misread_is_rebuilt_aside(tmp_path):
    fasta, fai = write_fasta(tmp_path / "a.fa", CONTIGS), tmp_path / "a.fa.fai"
    fai.write_bytes(fai.read_bytes().replace(b"\n", b"\r"))
    assert contents(Reference(fasta)) == CONTIGS


def test_a_fasta_that_lacks_the_last_contigs_of_its_index_is_refused(tmp_path):
    pysam.faidx(str(fasta := write_wrapped(tmp_path / "a.fa", CONTIGS)))
    with pytest.raises(TapwoodError, match=r"ends sooner than a\.fa\.fai says"):
        Reference(write_wrapped(fasta, {"chr1": CONTIGS["chr1"]}))


def write_reads(folder, reads, suffix):
    """The file and its index."""
    bam = write_bam(folder / "a.bam", CONTIGS, reads, index=False)
    if suffix == ".crai":
        return write_cram(bam, folder / "a.fa", "seqs_per_slice=20"), folder / "a.cram.crai"
    pysam.index("-c" if suffix == ".csi" else "-b", str(bam))
    return bam, Path(f"{bam}{suffix}")


@pytest.mark.parametrize("suffix", [".bai", ".csi", ".crai"])
def test_an_older_index_that_fits_its_reads_is_used(tmp_path, suffix):
    fasta = write_fasta(tmp_path / "a.fa", CONTIGS)
    reads, index = write_reads(tmp_path, READS, suffix)
    expected = called(tmp_path, [reads], fasta)
    os.utime(index, (0, 0))
    assert called(tmp_path, [reads], fasta) == expected != ([], [])
    assert inputs.reads_are_indexed(reads)


@pytest.mark.parametrize("suffix", [".bai", ".csi", ".crai"])
@pytest.mark.parametrize(
    "earlier",
    [[], READS[:1000], READS[:-1], READS[1:], READS[:500] + READS[501:], READS * 2],
    ids=["none", "one contig", "not the last", "not the first", "not one", "more"],
)
def test_a_newer_index_of_other_reads_is_refused_by_name_even_for_a_small_region(tmp_path, capfd, suffix, earlier):
    fasta = write_fasta(tmp_path / "a.fa", CONTIGS)
    stale = write_reads(tmp_path, earlier, suffix)[1].read_bytes()
    reads, index = write_reads(tmp_path, READS, suffix)
    index.write_bytes(stale)
    assert f"{index}: " in refusal(tmp_path, [reads], fasta, capfd, "-l", "chr1:1-100")
    assert not inputs.reads_are_indexed(reads)


@pytest.mark.parametrize(("good", "stale"), [(".bai", ".csi"), (".csi", ".bai")])
def test_of_two_indexes_the_one_that_fits_is_used(tmp_path, good, stale):
    fasta = write_fasta(tmp_path / "a.fa", CONTIGS)
    newer = write_reads(tmp_path, READS[::2], stale)[1]
    bam, older = write_reads(tmp_path, READS, good)
    os.utime(older, (0, 0))
    assert tapwood("simulate", "-r", fasta, "--from-bam", bam, "-l", "chr3", "-o", tmp_path / "b.bam") == 0
    assert int(pysam.view("-c", str(tmp_path / "b.bam"))) == sum(read.contig == "chr3" for read in READS)
    with_both = called(tmp_path, [bam], fasta)
    newer.unlink()
    assert with_both == called(tmp_path, [bam], fasta)


@pytest.mark.parametrize(("name", "suffix"), [("a.vcf.gz", "tbi"), ("a.vcf.gz", "csi"), ("a.bcf", "csi")])
def test_a_truth_set_is_read_through_its_index_only_if_that_fits(tmp_path, name, suffix):
    def write(contigs):
        lines = ["##fileformat=VCFv4.2", *(f"##contig=<ID={contig}>" for contig in CONTIGS)]
        lines += ['##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
        lines += ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT s".replace(" ", "\t")]
        lines += [f"{contig}\t{CONTIGS[contig].index('A') + 1}\t.\tA\tC\t.\t.\t.\tGT\t0/1" for contig in contigs]
        (tmp_path / "plain.vcf").write_text("\n".join(lines) + "\n")
        bcftools.view("--no-version", "-o", str(path), str(tmp_path / "plain.vcf"), catch_stdout=False)

    path, index = tmp_path / name, tmp_path / f"{name}.{suffix}"
    write(["chr1", "chr2"])
    bcftools.index(f"--{suffix}", str(path))
    os.utime(index, (0, 0))
    assert bins_fit(path, index)
    write(CONTIGS)
    index.touch()
    reference = Reference(write_fasta(tmp_path / "a.fa", CONTIGS))
    assert len(read_variants(path, reference, Regions({"chr3": [(0, 100)]})).snvs) == 1


def test_every_index_of_the_real_data_fits(real_data):
    binned = [*real_data.glob("*/*.bai"), *real_data.glob("*/*.tbi")]
    assert {bins_fit(index.with_suffix(""), index) for index in binned} == {True}
    assert {fai_fits(index.with_suffix("")) for index in real_data.glob("*/*.fai")} == {True}


def test_the_workflow_can_judge_indexes_without_compiled_libraries():
    script = "import sys, tapwood.pipeline.inputs; print({'numba', 'numpy', 'pysam'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.slow
def test_the_workflow_rebuilds_the_indexes_that_do_not_fit_and_no_other(tmp_path):
    pytest.importorskip("snakemake")
    contigs = {"chr1": CONTIGS["chr1"][:2000]}
    mutant = edited(contigs["chr1"], 1000, "T" if contigs["chr1"][1000] == "A" else "A")
    reads = [Read(str(start), start % 2 * 16, start, mutant[start : start + 100]) for start in range(0, 1900, 3)]
    write_bam(tmp_path / "stale.bam", contigs, reads[::2])
    shutil.copy(write_bam(tmp_path / "old.bam", contigs, reads), tmp_path / "stale.bam")
    (tmp_path / "stale.bam.bai").touch()
    os.utime(tmp_path / "old.bam.bai", (0, 0))
    write_wrapped(write_fasta(tmp_path / "a.fa", contigs), contigs)
    (tmp_path / "s.tsv").write_text("sample\treads\nold\told.bam\nstale\tstale.bam\n")
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text("samples: s.tsv\nreference: a.fa\ndevice: cpu\n")
    calls = ["results/calls/old.vcf.gz", "results/calls/stale.vcf.gz"]
    subprocess.run([sys.executable, "-m", "tapwood", "run", *calls], cwd=tmp_path, check=True)
    assert [[line.split()[1] for line in lines_of(tmp_path / name)] for name in calls] == [["1001"], ["1001"]]
    built = sorted(path.name for path in (tmp_path / "results/indexes").iterdir())
    assert built == ["a.fa", "a.fa.fai", "a.fa.gzi", "stale"]
