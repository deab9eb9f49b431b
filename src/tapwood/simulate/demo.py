"""Make a small data set from a seed alone: a genome, two individuals and their converted reads."""

import tempfile
from pathlib import Path

import numpy as np
import pysam

from tapwood.chemistry.rates import BISULFITE, CHEMISTRIES
from tapwood.genome.bases import LETTERS, A, C, G, T, decode
from tapwood.genome.reference import Reference
from tapwood.hts import bgzf
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file
from tapwood.simulate.bam import deflate
from tapwood.simulate.draws import root_key
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulatedChemistry, SimulationSettings

_CONTIG_SHARES = {"demo1": 0.5, "demo2": 0.3, "demo3": 0.2}
"""Each contig's name and its share of the genome."""
_MIN_BASES = 20_000
"""The fewest bases in a demo genome."""
_LINE = 60
"""The bases in a line of the FASTA file."""
_FASTQ_LINES = 4
"""The lines of one FASTQ record."""
_EDGE = 500
"""The bases at each end of a contig that have no variants and are not confident, since coverage falls off there."""
_GC = 0.44
"""The GC content of the background sequence, before it loses CpGs."""
_ISLAND_GC = 0.64
"""The GC content of a CpG island."""
_LOST_CPG_SHARE = 0.78
"""The share of CpGs outside islands that become TpG or CpA, as by deamination."""

_ISLAND_SPACING = 30_000
"""The mean bases between two CpG islands."""
_COPY_SPACING = 6_000
"""The mean bases between two copies of the interspersed repeat."""
_HOMOPOLYMER_SPACING = 2_500
"""The mean bases between two planted homopolymers."""
_TANDEM_SPACING = 6_000
"""The mean bases between two tandem repeats."""

_VARIANT_SPACING = 250
"""The mean bases between two variants of one individual."""
_INDEL_SHARE = 0.08
"""The share of variants that are indels."""
_HOMOZYGOUS_SHARE = 0.38
"""The share of variants that are homozygous."""
_TRANSITION_WEIGHT = 3.4
"""How many times likelier a base's transition is than each of its transversions."""
_CPG_WEIGHT = 14
"""How many times likelier a transition is in a CpG than elsewhere."""
_DENOVO_WEIGHT = 1.8
"""How many times likelier an SNV is if it makes a new CpG."""
_MAX_INDEL = 12
"""The most bases in an indel."""


def write_demo(folder: Path, *, seed: int = 1, bases: int = 600_000, depth: float = 25, threads: int = 1) -> None:
    """Write `reference.fa`, `control.confident.bed`, and for `control` and `patient` a BAM, truth VCF and β BED.

    `repeat_R1.fastq.gz` and `repeat_R2.fastq.gz` are a second library of the patient's, and `bisulfite.bam` is a third,
    after bisulfite.
    """
    if bases < _MIN_BASES:
        raise TapwoodError(f"{folder}: {bases:,} bases are too few for a demo genome; ask for {_MIN_BASES:,} or more")
    generator = np.random.default_rng(root_key(seed, "demo"))
    genome = {name: _contig(generator, int(bases * share)) for name, share in _CONTIG_SHARES.items()}
    _write_fasta(folder / "reference.fa", genome)
    with whole_file(folder / "control.confident.bed") as partial:
        partial.write_text("".join(f"{name}\t{_EDGE}\t{len(codes) - _EDGE}\n" for name, codes in genome.items()))
    reference = Reference(folder / "reference.fa")
    for name in ("control", "patient"):
        truth = folder / f"{name}.truth.vcf.gz"
        _write_truth(truth, name, genome, generator)
        settings = SimulationSettings(depth=depth, seed=int(generator.integers(1 << 31)))
        simulate_sample(reference, truth, folder / f"{name}.bam", settings=settings, threads=threads)
    settings = SimulationSettings(depth=depth, seed=int(generator.integers(1 << 31)), insert_size=300)
    with tempfile.TemporaryDirectory() as scratch:
        simulate_sample(reference, truth, both := Path(scratch, "both.fq"), settings=settings, threads=threads)
        pairs = np.array(both.read_bytes().splitlines(keepends=True), object).reshape(-1, 2, _FASTQ_LINES)
    for mate in range(2):
        with whole_file(folder / f"repeat_R{mate + 1}.fastq.gz") as partial:
            partial.write_bytes(deflate(b"".join(pairs[:, mate].flat)) + bgzf.EOF_BLOCK)
    settings = SimulationSettings(
        depth=depth,
        seed=int(generator.integers(1 << 31)),
        chemistry=SimulatedChemistry(*CHEMISTRIES[BISULFITE]),
        sample_name="bisulfite",
    )
    simulate_sample(reference, truth, folder / "bisulfite.bam", settings=settings, threads=threads)


def _random_bases(generator: np.random.Generator, size: int, gc: float) -> np.ndarray:
    return generator.choice(np.array([A, C, G, T], np.uint8), size, p=[(1 - gc) / 2, gc / 2, gc / 2, (1 - gc) / 2])


def _contig(generator: np.random.Generator, size: int) -> np.ndarray:
    """Draw the base codes of a contig that is poor in CpGs, and has repeats and CpG islands."""
    codes = _random_bases(generator, size, _GC)

    def plant(feature: np.ndarray) -> None:
        start = generator.integers(size - len(feature))
        codes[start : start + len(feature)] = feature

    element = _random_bases(generator, 300, 0.52)
    for _ in range(size // _COPY_SPACING):  # These are diverged copies of one element with a poly-A tail, like Alu.
        copy = np.where(generator.random(len(element)) < 0.15, _random_bases(generator, len(element), _GC), element)
        plant(np.append(copy, np.full(generator.integers(8, 22), A)))
    cpgs = np.flatnonzero((codes[:-1] == C) & (codes[1:] == G))
    lost = cpgs[generator.random(len(cpgs)) < _LOST_CPG_SHARE]
    on_top = generator.random(len(lost)) < 0.5
    codes[lost[on_top]], codes[lost[~on_top] + 1] = T, A
    for _ in range(size // _HOMOPOLYMER_SPACING):
        plant(np.full(6 + generator.geometric(0.25), generator.choice([A, T])))
    for _ in range(size // _TANDEM_SPACING):
        plant(np.tile(_random_bases(generator, int(generator.integers(2, 5)), 0.3), generator.integers(5, 12)))
    for _ in range(1 + size // _ISLAND_SPACING):
        plant(_random_bases(generator, int(generator.integers(500, 1_500)), _ISLAND_GC))
    return codes


def _variants(generator: np.random.Generator, codes: np.ndarray) -> list[tuple[int, str, str]]:
    """Draw one individual's variants on a contig, as sorted 0-based positions with REF and ALT. No two overlap."""
    count = len(codes) // _VARIANT_SPACING
    weights = np.ones((len(codes), 4))
    weights[np.arange(len(codes)), codes ^ 2] = _TRANSITION_WEIGHT  # A <-> G and C <-> T
    weights[np.arange(len(codes)), codes] = 0
    cpgs = np.flatnonzero((codes[:-1] == C) & (codes[1:] == G))
    weights[np.flatnonzero(codes[1:] == G), C] *= _DENOVO_WEIGHT
    weights[np.flatnonzero(codes[:-1] == C) + 1, G] *= _DENOVO_WEIGHT
    weights[cpgs, T] = weights[cpgs + 1, A] = _TRANSITION_WEIGHT * _CPG_WEIGHT
    chosen = generator.choice(weights.size, int(count * (1 - _INDEL_SHARE)), p=weights.ravel() / weights.sum())
    variants = [(at, LETTERS[codes[at]], LETTERS[alt]) for at, alt in (divmod(int(each), 4) for each in chosen)]

    # An indel drops or repeats the bases after its anchor, most often at the start of a homopolymer.
    runs = np.lib.stride_tricks.sliding_window_view(codes[:-_MAX_INDEL], 7)
    odds = np.where((runs[:, 1:] == runs[:, 1:2]).all(axis=1) & (runs[:, 0] != runs[:, 1]), 300.0, 1.0)
    for at in generator.choice(len(odds), int(count * _INDEL_SHARE), p=odds / odds.sum()).tolist():
        size = min(generator.geometric(0.45), _MAX_INDEL)
        while at > 0 and codes[at] == codes[at + size]:
            at -= 1
        short, long = LETTERS[codes[at]], decode(codes[at : at + size + 1])
        variants.append((at, short, long) if generator.random() < 0.5 else (at, long, short))

    kept, free = [], _EDGE
    for at, ref, alt in sorted(variants):
        if free <= at < len(codes) - _EDGE:
            kept.append((at, ref, alt))
            free = at + len(ref)
    return kept


def _write_fasta(path: Path, genome: dict[str, np.ndarray]) -> None:
    with whole_file(Path(f"{path}.fai")) as index, whole_file(path) as partial:
        lines = []
        for name, codes in genome.items():
            text = decode(codes)
            lines += [f">{name}", *(text[start : start + _LINE] for start in range(0, len(text), _LINE))]
        partial.write_text("\n".join(lines) + "\n")
        pysam.faidx(str(partial), "--fai-idx", str(index))


def _write_truth(path: Path, sample: str, genome: dict[str, np.ndarray], generator: np.random.Generator) -> None:
    lines = [
        "##fileformat=VCFv4.3",
        *(f"##contig=<ID={name},length={len(codes)}>" for name, codes in genome.items()),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{sample}",
    ]
    shares = [_HOMOZYGOUS_SHARE, (1 - _HOMOZYGOUS_SHARE) / 2, (1 - _HOMOZYGOUS_SHARE) / 2]
    for name, codes in genome.items():
        variants = _variants(generator, codes)
        genotypes = generator.choice(["1|1", "0|1", "1|0"], len(variants), p=shares)
        for (at, ref, alt), genotype in zip(variants, genotypes, strict=True):
            lines.append(f"{name}\t{at + 1}\t.\t{ref}\t{alt}\t.\tPASS\t.\tGT\t{genotype}")
    with whole_file(Path(f"{path}.tbi")) as index, whole_file(path) as partial:
        partial.write_bytes(deflate(("\n".join(lines) + "\n").encode()) + bgzf.EOF_BLOCK)
        pysam.tabix_index(str(partial), preset="vcf", index=str(index), force=True)
