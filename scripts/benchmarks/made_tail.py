"""Make the unplaced reads that an aligner blind to conversion leaves at the end of a BAM."""

from pathlib import Path

import numpy as np
import pysam
from made_reads import READ_LENGTH

from tapwood.genome.bases import LETTERS, C, G, T
from tapwood.genome.dense import dense_stretches
from tapwood.genome.reference import Reference

_LOST_SHARE = 0.05
"""The share of the pairs that are of wholly methylated islands. The others are random sequence."""
_INSERT = 350
_PAIRS_AT_ONCE = 100_000
_UNPLACED_FLAGS = 77, 141


def write_tail(bam: Path, reference: Reference, reads: int, path: Path, threads: int) -> None:
    """Write a second file of a BAM's sample, with unplaced reads of the contigs that the BAM covers.

    It also has one placed read on each of those contigs, since reads are recovered only where others were placed.
    """
    random, sam, dense = np.random.default_rng(1), path.with_suffix(".sam"), dense_stretches(reference, threads)
    with pysam.AlignmentFile(str(bam)) as file, sam.open("w") as out:
        depths = {each.contig: each.mapped / reference.lengths[each.contig] for each in file.get_index_statistics()}
        covered = [name for name, depth in depths.items() if 2 * depth > max(depths.values())]
        out.writelines(f"{line}\n" for line in str(file.header).splitlines() if line.startswith(("@SQ", "@RG")))
        out.writelines(f"{next(file.fetch(name)).to_string()}\n" for name in covered)
        islands = [(name, (start + end - _INSERT) // 2) for name in covered for start, end in dense[name].tolist()]
        for first in range(0, reads // 2, _PAIRS_AT_ONCE):
            molecules = random.integers(0, T + 1, (min(reads // 2 - first, _PAIRS_AT_ONCE), _INSERT), np.uint8)
            for row in np.flatnonzero(random.random(len(molecules)) < _LOST_SHARE):
                name, start = islands[random.integers(len(islands))]
                start = np.clip(
                    start + random.integers(-READ_LENGTH, READ_LENGTH), 0, reference.lengths[name] - _INSERT
                )
                molecules[row] = bases = reference.fetch(name, start, start + _INSERT).clip(max=T)
                molecules[row, :-1][(bases[:-1] == C) & (bases[1:] == G)] = T
            mates = _spelt(molecules[:, :READ_LENGTH]), _spelt(T - molecules[:, : -READ_LENGTH - 1 : -1])
            out.writelines(
                f"lost{number}\t{flag}\t*\t0\t0\t*\t*\t0\t0\t{letters}\t{'F' * READ_LENGTH}\n"
                for number, pair in enumerate(zip(*mates, strict=True), first)
                for flag, letters in zip(_UNPLACED_FLAGS, pair, strict=True)
            )
    pysam.view("-b", f"-@{threads}", "-o", str(path), str(sam), catch_stdout=False)
    pysam.index(str(path))
    sam.unlink()


def _spelt(codes: np.ndarray) -> list[str]:
    letters = np.frombuffer(LETTERS.encode(), np.uint8)[codes].tobytes().decode()
    return [letters[at : at + READ_LENGTH] for at in range(0, len(letters), READ_LENGTH)]
