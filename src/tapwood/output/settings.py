"""Define the settings that choose the outputs besides the VCF and the CpG BED."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tapwood.runtime.setting import setting

FORMATS = {
    "merged": "merged.bed.gz",
    "methylkit": "methylkit.txt.gz",
    "bismark": "bismark.cov.gz",
    "bedgraph": "bedGraph.gz",
    "bedmethyl": "bedmethyl.gz",
    "modkit": "modkit.bed.gz",
    "bigwig": "bw",
    "cx": "CX_report.txt.gz",
}
"""These are the further formats of methylation, with their files' suffixes in the workflow."""
CALLABLE = "callable"
"""This names the BED of callable positions."""
CX = "cx"
"""This names Bismark's cytosine report, the one format that covers every context."""
BIGWIG = "bigwig"
"""This names the bigWig, the one format that is not text."""
CPG = "CG"
"""This names the context of CpGs, as the cytosine report spells it."""
OTHER_CONTEXTS = ("CHG", "CHH")
"""These are the other contexts of the cytosine report."""
FRAGMENT_FILES = ("haplotype_bed", "asm", "bam", "pat", "per_read")
"""These outputs are made of fragments. Each name is also a field of `OutputSettings`."""


def _name_files(given: Any) -> Any:
    """Return the `regions` setting as files by name, and refuse names that repeat or cannot name a file.

    A file that is given alone, or in a list, is named for its stem.
    """
    if isinstance(given, str | list):
        paths = [given] if isinstance(given, str) else given
        given = {Path(str(path).removesuffix(".gz")).stem: path for path in paths}
        if len(given) < len(paths):
            raise ValueError("two files have one name; give each its own, as in promoters: file.bed")
    if (
        unfit := [name for name in given if not re.fullmatch(r"\w[\w .+-]*", str(name))]
        if isinstance(given, dict)
        else []
    ):
        raise ValueError(f"{unfit[0]!r} cannot name a file; use letters, digits, - and _")
    return given


@dataclass(frozen=True)
class OutputSettings:
    formats: tuple[str, ...] = setting((), "Further formats of methylation.", choices=tuple(FORMATS))
    callable_depth: int = setting(
        10, "The fragments that make a position callable.", "--callable-depth", minimum=0, config_default=0
    )
    gvcf: bool = setting(False, "Write each sample's variants with reference blocks between them.")
    cohort_vcf: bool = setting(False, "Write one VCF with all samples' genotypes. It implies gvcf.")
    matrices: bool = setting(False, "Write counts for the whole cohort, as CpGs by samples.")
    regions: dict[str, str] | None = setting(
        None, "Names and BED files of regions, over which methylation is summed for each sample.", read=_name_files
    )
    qtl: bool = setting(False, "Write β of the CpGs, and of any regions, as tensorQTL and QTLtools read it.")
    contexts: tuple[str, ...] = setting(
        (), "Write the matrices and the bigWigs of these contexts too. It implies cx.", choices=OTHER_CONTEXTS
    )
    top_features: int = setting(0, "Write this many of the features behind each passing variant.", minimum=0)
    haplotype_bed: bool = setting(False, "Write each haplotype's methylation at each CpG.")
    asm: bool = setting(False, "Write the regions of allele-specific methylation.")
    asm_q: float = setting(
        0.05, "The highest q of an allele-specific region that is written.", "--asm-q", minimum=0, maximum=1
    )
    bam: bool = setting(False, "Write the reads as a modBAM, with their methylation and haplotypes.")
    pat: bool = setting(False, "Write the fragments' patterns of methylation, as wgbstools' PAT.")
    pat_reference: str | None = setting(
        None, "The FASTA whose CpGs the PAT numbers, such as that of an atlas. With none, the reference."
    )
    per_read: bool = setting(False, "Write a row for each fragment.")


def name_haplotypes(outputs: OutputSettings) -> bool:
    """Return whether any of the outputs names haplotypes, so that the VCF must say what those are."""
    return any((outputs.haplotype_bed, outputs.asm, outputs.bam, outputs.per_read))
