"""What is known of a window on its way from a source to the sinks."""

from collections.abc import Iterable
from types import SimpleNamespace

import numpy as np

from tapwood.evidence.alleles import Alleles
from tapwood.evidence.clusters import Clusters
from tapwood.evidence.epireads import Epireads
from tapwood.evidence.layout import Observations
from tapwood.genome.window import Window
from tapwood.methylation.cpgs import Methylation
from tapwood.methylation.reported import Records
from tapwood.phasing.asm import Scan
from tapwood.phasing.fragment_cpgs import FragmentCpgs
from tapwood.phasing.fragments import Fragments
from tapwood.phasing.haplotype_counts import Sets
from tapwood.phasing.heterozygotes import Heterozygotes
from tapwood.phasing.neighbours import Neighbourhood
from tapwood.phasing.phase_sets import Phases
from tapwood.reads.counts import Counts
from tapwood.reads.pileup import Pileup, ReferenceSlice
from tapwood.reads.settings import ParseSettings


class Result(SimpleNamespace):
    """A window and its products. Sources, stages and sinks name the products that they give and need.

    A product is there from when it is made until nothing later needs it. A sink gets it on the host.
    """

    window: Window
    stages_done: int = 0

    parse: ParseSettings
    """What the reads were filtered by."""
    read_counts: np.ndarray
    """`READ_COUNTS` of the records that overlap this window and no earlier one."""
    stretch: ReferenceSlice
    """The reference under the window and its halo."""
    pileups: Iterable[Pileup]

    counts: Counts
    """Over the stretch."""
    callable_runs: np.ndarray
    """The (start, end) of each run of the window's own positions that is deep enough, in a target or not."""
    genotyped_bins: np.ndarray
    """Whether each bin that the window reaches into is deep enough to compare samples in."""
    target_parts: np.ndarray
    """`PART` rows."""
    cytosine_counts: np.ndarray
    """`CYTOSINE_COUNTS` rows, for each base in a target that may be a cytosine."""
    sites: np.ndarray
    """`SITE` rows. Like the next five, they cover the window and its `MARGIN`, and any cluster that reaches in."""
    alleles: Alleles
    cpgs: np.ndarray
    """`CPG_COUNTS` rows."""
    clusters: Clusters
    observations: Observations
    fragment_ids: np.ndarray
    """Of the fragment behind each observation."""
    reference_runs: np.ndarray
    """`RUN` rows."""
    epireads: list[Epireads]
    """For each pileup."""

    costs: np.ndarray
    """Of each site's genotypes."""
    features: np.ndarray
    """A row for each allele."""
    votes: np.ndarray
    """A `VOTE` for each allele."""
    probabilities: np.ndarray

    calls: np.ndarray
    """A `CALL` for each site of SNVs, in the margin too."""
    records: Records
    methylation: Methylation
    cytosines: np.ndarray
    """The rows of `cytosine_counts` that the sample has, corrected for its genotypes."""
    densities: dict[str, int]
    """The QC's tally of depth and methylation by the density of CpGs."""

    heterozygotes: Heterozygotes
    fragment_cpgs: FragmentCpgs
    blocks: np.ndarray
    """`RUN` rows, of which the first may start in an earlier window."""
    phases: Phases
    neighbourhood: Neighbourhood
    phased_records: Records
    fragments: Fragments
    sets: Sets
    haplotype_counts: np.ndarray
    """`HAPLOTYPE_COUNTS` rows."""
    scan: Scan
