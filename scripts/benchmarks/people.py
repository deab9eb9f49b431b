"""Truth sets of unrelated people, who share their SNVs as a population does, or not at all."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pysam

from tapwood.genome.bases import LETTERS, C, G, N
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions

_CHROMOSOMES = 200  # in the population
_TRANSITIONS, _CPG_WEIGHT, _APART = 2 / 3, 9, 3


def write_people(
    paths: Sequence[Path],
    reference: Reference,
    regions: Regions,
    *,
    shared: bool,
    diversity: float = 0.0009,
    seed: int = 1,
) -> None:
    """Write an indexed `.vcf.gz` for each person, who is heterozygous at a share `diversity` of the bases.

    Allele frequencies are those of a population without selection, to which the reference belongs too.
    """
    generator = np.random.default_rng(seed)
    lines: list[list[str]] = [[] for _ in paths]
    for group in [lines] if shared else [[own] for own in lines]:
        for contig in regions:
            for start, end in regions[contig].tolist():
                sites, frequencies = _draw_sites(generator, reference.fetch(contig, start, end), start, diversity)
                for own in group:
                    copies = (generator.random((len(sites), 2)) < frequencies[:, None]).astype(int).tolist()
                    own += [
                        f"{contig}\t{site}\t.\tPASS\t.\tGT\t{one}|{other}\n"
                        for site, (one, other) in zip(sites, copies, strict=True)
                        if one or other
                    ]
    contigs = "".join(f"##contig=<ID={name},length={length}>\n" for name, length in reference.lengths.items())
    for path, own in zip(paths, lines, strict=True):
        plain = path.with_suffix("")
        plain.write_text(
            f'##fileformat=VCFv4.2\n{contigs}##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
            f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{path.name.partition('.')[0]}\n{''.join(own)}"
        )
        pysam.tabix_index(str(plain), preset="vcf", force=True)


def _draw_sites(
    generator: np.random.Generator, bases: np.ndarray, origin: int, diversity: float
) -> tuple[list[str], np.ndarray]:
    """Each SNV's columns from POS to ALT, and its ALT's frequency."""
    spectrum = 1 / np.arange(1, _CHROMOSOMES)
    is_cpg = np.append((bases[:-1] == C) & (bases[1:] == G), False)
    weights = (bases != N) * np.where(is_cpg | np.roll(is_cpg, 1), _CPG_WEIGHT, 1)
    places = np.flatnonzero(
        generator.random(len(bases)) < diversity * spectrum.sum() * weights / weights[bases != N].mean()
    )
    places = places[np.diff(places, prepend=-_APART) >= _APART]
    derived = (1 + generator.choice(len(spectrum), len(places), p=spectrum / spectrum.sum())) / _CHROMOSOMES
    changes = np.where(generator.random(len(places)) < _TRANSITIONS, 2, generator.choice([1, 3], len(places)))
    sites = [
        f"{origin + at + 1}\t.\t{LETTERS[bases[at]]}\t{LETTERS[bases[at] ^ change]}"
        for at, change in zip(places.tolist(), changes.tolist(), strict=True)
    ]
    return sites, np.where(generator.random(len(places)) < derived, 1 - derived, derived)
