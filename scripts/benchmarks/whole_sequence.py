"""Join all the real human sequence at hand into one reference, so that reads have real wrong places to go.

Its contig `20` is the whole of GRCh37's, with HG001's phased truth. Its contig `mhc` is GRCh37's chromosome 6 from
`MHC_ORIGIN` on, with HG002's truth. The other contigs have no truth.
"""

from pathlib import Path

import numpy as np
import pysam

from tapwood.genome.bases import N, decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import read_bed

WHOLE = "whole-sequence"
MHC = "hg002-mhc"
MHC_ORIGIN = 28_400_000
MHC_TRAINING_END = 30_500_000
"""The starter model learns from chromosome 6 up to here. The benchmark uses the rest, with HLA-B and HLA-C."""
_MHC_END = 31_600_000
_CHROMOSOME_20 = Path("/usr/share/doc/vt/examples/ref/20.fa.gz")  # from Debian's vt-examples
_OTHERS = "hg001-chr22-33x", "trio-abo", "bisulfite-tumours", "hg001-str-2x250"


def on_mhc(start: int, end: int) -> str:
    """A range of chromosome 6, as a region of the contig `mhc`."""
    return f"mhc:{start - MHC_ORIGIN + 1}-{end - MHC_ORIGIN}"


def write_whole_set(data: Path, folder: Path) -> None:
    """Write `ref.fa.gz`, `truth.vcf.gz` and `confident.bed` to a folder."""
    mhc = Reference(data / MHC / "ref.fa.gz")
    with pysam.FastxFile(str(_CHROMOSOME_20)) as fasta:
        contigs = {entry.name: str(entry.sequence) for entry in fasta}
    contigs["mhc"] = decode(mhc.fetch("6", MHC_ORIGIN, _MHC_END))
    for name in _OTHERS:
        other = Reference(data / name / "ref.fa.gz")
        bases = np.concatenate([other.fetch(contig, 0, length) for contig, length in other.lengths.items()])
        contigs[name] = decode(bases[bases != N])
    (folder / "ref.fa").write_text("".join(f">{name}\n{text}\n" for name, text in contigs.items()))
    pysam.tabix_compress(str(folder / "ref.fa"), str(folder / "ref.fa.gz"))
    pysam.faidx(str(folder / "ref.fa.gz"))

    intervals = read_bed(data / MHC / "confident.bed", mhc)["6"] - MHC_ORIGIN
    lines = [f"20\t0\t{len(contigs['20'])}\n", *(f"mhc\t{start}\t{end}\n" for start, end in intervals.tolist())]
    (folder / "confident.bed").write_text("".join(lines))
    with (folder / "truth.vcf").open("w") as out:
        out.write('##fileformat=VCFv4.2\n##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n')
        out.writelines(f"##contig=<ID={name},length={len(text)}>\n" for name, text in contigs.items())
        out.write("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ttruth\n")
        for name, contig, origin in ("hg001-chr20-truth", "20", 0), (MHC, "mhc", MHC_ORIGIN):
            with pysam.VariantFile(str(data / name / "truth.vcf.gz")) as truth:
                for record in truth:
                    _, position, _, ref, alt, _, flag, _, _, call = str(record).split()
                    if flag in (".", "PASS"):
                        genotype = call.partition(":")[0]
                        out.write(f"{contig}\t{int(position) - origin}\t.\t{ref}\t{alt}\t.\t.\t.\tGT\t{genotype}\n")
    pysam.tabix_index(str(folder / "truth.vcf"), preset="vcf")
