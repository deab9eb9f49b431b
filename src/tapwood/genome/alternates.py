"""Find the contigs that repeat a part of the primary assembly: ALT haplotypes, HLA alleles and patches.

A read fits such a contig as well as it fits the chromosome, so an aligner that sees both gives it MAPQ 0. Decoys and
unplaced or unlocalized scaffolds are not alternates: they hold sequence that the chromosomes lack.
"""

import contextlib
import ctypes
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from tapwood.genome.reference import Reference
from tapwood.hts.fit.fai import read_fai
from tapwood.hts.htslib import htslib, pointer_from
from tapwood.runtime.files import decode_text

_ALTERNATE_NAME = re.compile(
    r"""
    .+_(alt|fix)                        # UCSC: chr6_GL000250v2_alt, chr1_KN196472v1_fix
    | chr[^_]+_[^_]+_hap\d+             # UCSC's hg19: chr6_cox_hap2
    | HLA-.+                            # bwa.kit: HLA-A*01:01:01:01
    | (CHR_)?(HS|MM)CHR\w+_.+           # the GRC and Ensembl: HSCHR6_MHC_COX, CHR_HSCHR1_1_CTG3
    | .+_PATCH(_\w+)? | .+_NOVEL_TEST   # their patches: HG1287_PATCH
    | CHR_[A-Z]{2,}\w*_.+               # Ensembl's other species: CHR_ALT_CTG1_1_1
    """,
    re.VERBOSE,
)
_NOT_ALTERNATE = re.compile(r"_(decoy|random|unlocalized|unplaced)", re.IGNORECASE)
"""Matches in the names of decoys and of unplaced or unlocalized scaffolds."""
_ACCESSION = re.compile(r"[A-Z]{2}_?\d+\.\d+")
"""Matches a GenBank or RefSeq accession with its version, such as GL000250.2 or NT_167244.2."""
_ALTERNATE_IN_TITLE = re.compile(r"alternate locus|patch of type|rl:(alt-scaffold|fix-patch|novel-patch)")
"""Matches the words by which a FASTA title line marks an ALT haplotype or a patch."""
_TITLE_BYTES = 512
"""The bytes before a contig's first base that are searched for its title line. NCBI's titles have about 150."""
_UNMAPPED = 4
"""The SAM flag of an unmapped record."""


def alternate_contigs(reference: Reference, named: Path | None = None) -> set[str]:
    """Return the contigs that `ref.fa.alt` lists, and those whose names or FASTA titles mark them as alternates.

    The names count even beside such a file, since bwa.kit's lists no patches. A reference that holds only alternates,
    such as a panel of HLA alleles, has no primary assembly for them to repeat, and so has none. `named` is the FASTA
    as the user gave it, if `reference` was opened by another link.
    """
    found = {name for name in reference.lengths if is_named_as_alternate(name)}
    found.update(_listed_beside(named or reference.path), _titled_as_alternates(reference))
    found = {name for name in found if name in reference.lengths and not _NOT_ALTERNATE.search(name)}
    return found if len(found) < len(reference.lengths) else set()


def names_beside(fasta: Path) -> list[Path]:
    """Return the prefixes that a FASTA's companion files may have: `genome.fa.gz`, `genome.fa` and `genome`.

    If the FASTA is a link, those beside its target follow.
    """
    prefixes: dict[Path, Path] = {}
    for path in (fasta, fasta.resolve()):
        for stem in (path.name, path.stem, Path(path.name.removesuffix(".gz")).stem):
            prefixes.setdefault(path.parent.resolve() / stem, path.with_name(stem))
    return list(prefixes.values())


def is_named_as_alternate(name: str) -> bool:
    return bool(_ALTERNATE_NAME.fullmatch(name)) and not _NOT_ALTERNATE.search(name)


def _listed_beside(fasta: Path) -> Iterator[str]:
    """Yield the names in any `.alt` file beside the FASTA.

    Such a file is a list of names, or a SAM file that aligns each contig to the primary assembly. Decoys are unmapped
    there, and are skipped.
    """
    for path in (Path(f"{prefix}{suffix}") for prefix in names_beside(fasta) for suffix in (".alt", ".64.alt")):
        for line in decode_text(path.read_bytes()).splitlines() if path.is_file() else ():
            name, flag, *_ = *line.split(maxsplit=2), "", ""
            if not (flag.isdecimal() and int(flag) & _UNMAPPED):
                yield name


def _titled_as_alternates(reference: Reference) -> Iterator[str]:
    """Yield the contigs whose title lines mark them as alternates.

    NCBI and GENCODE name scaffolds by their accessions, and say in the rest of the title what they are.
    """
    accessions = set(filter(_ACCESSION.fullmatch, reference.lengths))
    for title in _titles(reference.indexed_path, accessions) if accessions else ():
        name, *words = title.split() or [""]
        if _ALTERNATE_IN_TITLE.search(title) or any(map(is_named_as_alternate, words[:1])):
            yield name


def _titles(fasta: Path, names: Collection[str]) -> Iterator[str]:
    """Yield the title lines of the named contigs, without the `>`. htslib seeks alike in plain and bgzipped text."""
    with contextlib.ExitStack() as stack:
        file, text = pointer_from("bgzf_open", os.fsencode(fasta), b"r"), ctypes.create_string_buffer(_TITLE_BYTES)
        stack.callback(htslib.bgzf_close, file)
        if htslib.bgzf_compression(file):
            htslib.bgzf_index_load(file, os.fsencode(fasta), b".gzi")
        for contig in read_fai(fasta):
            if contig.name.decode(errors="replace") in names:
                size = min(contig.offset, _TITLE_BYTES)
                htslib.bgzf_useek(file, ctypes.c_int64(contig.offset - size), os.SEEK_SET)
                htslib.bgzf_read(file, text, ctypes.c_size_t(size))
                yield text.raw[:size].decode(errors="replace").rpartition("\n>")[2].removeprefix(">")
