"""Propose the alleles that are worth observing, from a library's own reads. `given` proposes those of a list."""

from collections.abc import Iterable
from typing import NamedTuple

from tapwood.assembly.assemble import Assemblies
from tapwood.chemistry.contexts import NO_CONTEXT
from tapwood.chemistry.table import ContextRates
from tapwood.evidence.clusters import find_clusters
from tapwood.evidence.gate import Gating, Places, find_places, gate_bases
from tapwood.evidence.indels import find_indels
from tapwood.genome.window import Window
from tapwood.reads.counts import Counts
from tapwood.reads.pileup import Pileup
from tapwood.runtime.backend import Array, Backend


class Proposal(NamedTuple):
    """The alleles to observe in one window, whether from its reads or from a list. Its arrays are on the back end."""

    gating: Gating
    """The candidate bases at each position."""
    places: Places
    """The positions at which to observe those bases, and the positions of the CpGs."""
    indels: Array
    """The candidate indels, as `INDEL_CANDIDATE` rows."""
    clusters: Array
    """The `CLUSTER` rows, each with a run of the indels. They have no members yet."""
    assemblies: Assemblies
    """The assembled haplotypes, which tell which of a cluster's alleles may lie together."""


def propose_from_reads(
    backend: Backend,
    window: Window,
    pileups: Iterable[Pileup],
    assemblies: Assemblies,
    counts: Counts,
    rates: ContextRates,
    rarest: int,
) -> Proposal:
    """Return the SNVs and indels that enough fragments show, and the CpGs that may exist.

    `rates` are on the host, and `rarest` is that of `Gating`.
    """
    gating = gate_bases(backend, counts, rates, rarest)
    indels = find_indels(backend, pileups, assemblies, gating, converts_nearly_all=bool(rates.reach[NO_CONTEXT]))
    clusters = find_clusters(backend, indels, counts, window)
    return Proposal(gating, find_places(backend, gating, window, clusters), indels, clusters, assemblies)
