"""The features, by name. A model names those it uses, so a feature's meaning never changes under its name.

G>A is the mirror of C>T, so each allele is seen from its *own* strand: the one on which conversion can blur it. On OB
the bases are complemented and "before" and "after" swap. A fragment is *ambiguous* if both alleles could have given
its base, and then counts for neither. An undefined feature is `UNDEFINED`.
"""

import numpy as np

UNDEFINED = -1
"""The value of a feature that has none, such as a mean over no fragments."""

_OF_ALLELE = (
    # These come from the genotype likelihoods, and are in phreds.
    "margin",  # the best genotype with the allele over the best without it
    "margin_with_partner",  # the same, if β is that of the CpG's other base
    "margin_per_fragment",
    "homozygous_margin",  # alt/alt over ref/alt
    # These are depths and shares of them, in observed fragments.
    "depth",
    "alt_fraction",  # alt fragments, as a share of ref and alt fragments
    "ambiguous_fraction",
    "third_base_fraction",
    "deleted_fraction",
    "poor_base_fraction",
    "clear_depth",  # ref and alt fragments that conversion cannot have turned from one into the other
    "clear_alt_fraction",
    "clear_balance",  # the signed chi-squared of the clear alt fraction against one half
    "own_strand_alt_fraction",
    "other_strand_alt_fraction",
    "own_strand_turned_fraction",  # converted bases, as a share of all own-strand fragments
    "strand_bias",  # chi-squared of allele by original strand
    "direction_bias",  # chi-squared of allele by read direction
    # These describe the CpG's other base, its partner.
    "partner_depth",
    "partner_beta",
    "cpg_context_fraction",  # the share of own-strand fragments that have a CpG or another context that converts
    # These are over all fragments, whatever their allele.
    "near_indel_fraction",
    "near_clip_fraction",
    "indel_distance",
    # Each of these is the mean of the alt fragments less that of the ref fragments.
    "quality_gap",
    "mapq_gap",
    "mismatch_gap",
    # These describe the reference, and the other candidates nearby.
    "ref_base",
    "alt_base",
    "base_before",
    "base_after",
    "is_transition",
    "ref_run",  # the length of the homopolymer that holds the site
    "alt_run",  # the length of the homopolymer that the allele would be in
    "ref_repeat",  # the longest tandem repeat, of period 2 to 6, that holds the site
    "alt_repeat",
    "nearby_repeat",  # the longest tandem repeat, of period 1 to 6, that comes within 5 bases
    "gc_fraction",
    "entropy",  # the Shannon entropy of the flank's bases, in bits
    "sites_within_10",
    "sites_within_50",
    # These come from the haplotypes of the allele's cluster, if it is in one.
    "haplotype_margin",  # the best pair with the allele over the best without it; NOT_REALIGNED outside clusters
    "cluster_indels",
    "cluster_snvs",
    # These tell a paralog from a diverged allele. A marker is a heterozygous SNV nearby, as `evidence/linkage.py` says.
    "stray_gap",  # the mean strays of the alt fragments less those of the ref fragments
    "heterozygotes_nearby",
    "homozygotes_nearby",
    "linked_markers",
    "pooled_alt_fraction",  # its haplotype's share of the fragments at it and at its linked markers
    "pooled_balance",  # the signed chi-squared of that share against one half, for each of those sites
    "third_haplotype_fraction",  # of the fragments that markers give a haplotype, the share with the other's allele
    "most_discordant",  # the most such fragments by any one marker
    "refs_on_its_haplotype",
    "refs_on_other_haplotype",
    "alts_on_its_haplotype",
    "alts_on_other_haplotype",
    "depth_ratio",  # the depth at the variants around it over the library's; undefined if that is uneven
    "depth_excess",  # the signed chi-squared of that depth against the library's
    "other_haplotype_depth_ratio",  # the depth of the fragments without it over half of the library's
)
_OF_INDEL = (
    "indel_size",  # negative for a deletion
    "indel_period",
    "indel_repeat",  # the reference bases that it deletes, or along which it could slide
    "indel_copies",
    "indel_slippage",  # this library's rate of stutter there, in phreds
    "indel_odds",  # the haplotype margin less the allele's prior
    "rival_margin",  # the haplotype margin less that of the best other indel in the repeat
    "excess_over_slips",  # ALT fragments beyond those that stutter should give, as a signed chi-squared
    "proposing_fraction",  # the share of the pileup's fragments whose own alignment has the indel
    "informative_fraction",  # ALT fragments, as a share of all but the ambiguous ones
    "spanning_fraction",  # the share of fragments that reach both ends of the cluster
    "mean_misfit",  # the mean cost of all fragments on their best haplotypes, in tens of phreds
    "alt_misfit",
    "alt_spanning_fragments",
    "measuring_fragments",  # those that fit it from one side of its repeat to the other
)
NOT_REALIGNED = -1000
"""The `haplotype_margin` of an allele that is not a member of a cluster. It is below any real margin."""

_OF_FRAGMENTS = (
    "fragments",
    "own_strand_fragments",
    "other_strand_fragments",
    "rarer_direction_fragments",
    "clean_fragments",  # of good quality, well mapped, away from ends, clips and indels, in a read with few mismatches
    "confirmed_fragments",  # shown by both mates
    "disputed_fraction",
    "mean_quality",
    "best_quality",
    "mean_mapq",  # each MAPQ is capped at 40, since aligners differ above that
    "mean_cycle",
    "mean_end_distance",
    "best_end_distance",
    "clipped_fraction",
    "near_clip_fraction",
    "indel_fraction",
    "near_indel_fraction",
    "mean_mismatches",
    "fewest_mismatches",
    "odd_neighbour_fraction",  # a neighbouring base differs from the reference, and not by conversion
    "mean_wrong_strand",
    "mean_poor_bases",
    "mean_strays",  # a stray is a mismatch that few other fragments show, and so that no haplotype has
    "sound_fragments",  # of good quality, well mapped, away from ends and clips, in a read with few strays
)

FEATURE_ROW = np.dtype(
    [(name, "f4") for name in _OF_ALLELE + _OF_INDEL] + [(f"by_{name}", "f4", (2,)) for name in _OF_FRAGMENTS],
    align=True,
)
"""A row as kernels fill it. Each `by_` field has an entry for the `REF` fragments and one for the `ALT` fragments."""
FEATURE_NAMES = (
    *_OF_ALLELE,
    *_OF_INDEL,
    *(f"{allele}_reads_{name}" for name in _OF_FRAGMENTS for allele in ("ref", "alt")),
)
"""The names of the same row's columns, once it is viewed as a flat table of float32."""

_ONLY_OF_SNVS = (
    "margin margin_with_partner deleted_fraction poor_base_fraction clear_depth clear_alt_fraction partner_depth "
    "own_strand_turned_fraction partner_beta cpg_context_fraction near_indel_fraction indel_distance ref_base alt_base "
    "base_before base_after is_transition ref_run alt_run ref_repeat alt_repeat sites_within_10 sites_within_50 "
    "confirmed_fragments disputed_fraction"
)
_AGAINST_THE_REFERENCE = "mean_mismatches fewest_mismatches mismatch_gap clean_fragments odd_neighbour_fraction"
"""These count a haplotype's own variants against its reads. Stored models use them, but no new forest learns them."""
_LEARNT = tuple(name for name in FEATURE_NAMES if name.rpartition("_reads_")[2] not in _AGAINST_THE_REFERENCE.split())
SNV_FEATURES = tuple(name for name in _LEARNT if name not in _OF_INDEL)
"""The features that the forests of SNVs learn from."""
INDEL_FEATURES = tuple(name for name in _LEARNT if name.rpartition("_reads_")[2] not in _ONLY_OF_SNVS.split())
"""The features that the forest of indels learns from. An indel's own strand is OT, and a fragment's quality there is
how much better, in phreds, it fits its own allele than any other."""
