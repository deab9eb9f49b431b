"""Label candidate alleles from a truth set, for training."""

from pathlib import Path

import numpy as np

from tapwood.genome.bases import LETTERS
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, read_bed
from tapwood.truth.variants import complex_regions, read_variants, rows_by_value

UNKNOWN, FALSE, TRUE = -1, 0, 1

_NO_ALLELES = np.empty(0, np.int64)


class TruthSet:
    """The true SNV alleles of one sample in its confident regions. It never changes, so threads may share it."""

    def __init__(self, vcf: Path, confident: Path, reference: Reference, regions: Regions | None = None) -> None:
        everywhere = read_bed(confident, reference)
        self.confident = everywhere if regions is None else everywhere & regions
        """The confident regions, cut to `regions`."""
        snvs, indels = read_variants(vcf, reference, self.confident, is_truth=True)
        contigs = list(reference.lengths)
        self._unambiguous = self.confident - complex_regions(indels, contigs)
        snvs = snvs[snvs.copies > 0]
        keys = _keys(snvs.position.to_numpy(), snvs.alt.to_numpy())
        self._alleles = {contigs[number]: keys[rows] for number, rows in rows_by_value(snvs.contig.to_numpy())}

    def label(self, contig: str, positions: np.ndarray, alts: np.ndarray) -> np.ndarray:
        """`TRUE`, `FALSE` or `UNKNOWN`, as int8, for each allele, given by its 0-based position and base code.

        An allele is unknown outside the confident regions, and on bases that a complex truth allele replaces unless
        the truth lists it too. Beside or under a plain indel it is false: the forests must learn those.
        """
        labels = np.where(self._unambiguous.contains(contig, positions), FALSE, UNKNOWN).astype(np.int8)
        known, keys = self._alleles.get(contig, _NO_ALLELES), _keys(positions, alts)
        labels[np.searchsorted(known, keys, side="right") > np.searchsorted(known, keys, side="left")] = TRUE
        return labels


def _keys(positions: np.ndarray, alts: np.ndarray) -> np.ndarray:
    return np.asarray(positions, np.int64) * len(LETTERS) + np.asarray(alts, np.int64)
