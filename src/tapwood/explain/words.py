"""Describe each feature and each forest in plain words, for explanations."""

from tapwood.features.columns import NOT_REALIGNED, UNDEFINED
from tapwood.genome.bases import LETTERS

FORESTS = {
    "cpg": "for changes that look like conversion",
    "denovo": "for changes that make a CpG, or another cytosine that may convert",
    "other": "for changes that neither mimic conversion nor make a place for it",
    "indel": "for insertions and deletions",
}

_OF_ALLELE = {
    "margin": "likelihood ratio for ALT (phred)",
    "margin_with_partner": "likelihood ratio for ALT, using any CpG partner's methylation (phred)",
    "margin_per_fragment": "likelihood ratio for ALT, per fragment (phred)",
    "homozygous_margin": "likelihood ratio for ALT/ALT over REF/ALT (phred)",
    "depth": "fragments at the site",
    "alt_fraction": "ALT's share of the REF and ALT fragments",
    "ambiguous_fraction": "share of fragments that could be either allele",
    "third_base_fraction": "share of fragments with a third base",
    "deleted_fraction": "share of fragments with a deletion here",
    "poor_base_fraction": "share of fragments whose base is too poor to use",
    "clear_depth": "fragments that conversion cannot blur",
    "clear_alt_fraction": "ALT's share of the fragments that conversion cannot blur",
    "clear_balance": "excess of ALT over REF in unblurred fragments (chi-squared)",
    "own_strand_alt_fraction": "ALT's share on the convertible strand",
    "other_strand_alt_fraction": "ALT's share on the unconvertible strand",
    "own_strand_turned_fraction": "share of the convertible strand that reads as T",
    "strand_bias": "imbalance of the alleles between OT and OB (chi-squared)",
    "direction_bias": "imbalance of the alleles between read directions (chi-squared)",
    "partner_depth": "fragments that show the methylation of the CpG's other base",
    "partner_beta": "methylation of the CpG's other base",
    "cpg_context_fraction": "share of the convertible strand in a CpG or another context that converts",
    "near_indel_fraction": "share of all fragments with an indel within 10 bases",
    "near_clip_fraction": "share of all fragments with a soft clip within 10 bases",
    "indel_distance": "bases to the nearest indel in any read, up to 63",
    "quality_gap": "mean base quality, ALT less REF",
    "mapq_gap": "mean mapping quality, ALT less REF",
    "mismatch_gap": "mean other mismatches in a read, ALT less REF",
    "ref_base": "REF, as the convertible strand reads it",
    "alt_base": "ALT, as the convertible strand reads it",
    "base_before": "the base before, on the convertible strand",
    "base_after": "the base after, on the convertible strand",
    "is_transition": "whether the change is a transition",
    "ref_run": "length of the homopolymer with REF",
    "alt_run": "length of the homopolymer with ALT",
    "ref_repeat": "length of the tandem repeat with REF",
    "alt_repeat": "length of the tandem repeat with ALT",
    "nearby_repeat": "length of the longest repeat within 5 bases",
    "gc_fraction": "GC content within 20 bases",
    "entropy": "variety of the sequence within 20 bases (bits)",
    "sites_within_10": "other candidate sites within 10 bases",
    "sites_within_50": "other candidate sites within 50 bases",
    "haplotype_margin": "likelihood ratio for ALT, by realignment to haplotypes (phred)",
    "cluster_indels": "candidate indels that were realigned in the cluster",
    "cluster_snvs": "candidate SNVs that were realigned in the cluster",
    "stray_gap": "mean mismatches that no haplotype has in a read, ALT less REF",
    "heterozygotes_nearby": "heterozygous SNVs within 300 bases",
    "homozygotes_nearby": "homozygous SNVs within 300 bases",
    "linked_markers": "nearby heterozygotes that part the fragments as ALT and REF do",
    "pooled_alt_fraction": "share of ALT's haplotype here and at linked heterozygotes",
    "pooled_balance": "excess of ALT's haplotype here and at linked heterozygotes (chi-squared a site)",
    "third_haplotype_fraction": "share of phased fragments that need a third haplotype",
    "most_discordant": "most fragments that need a third haplotype with any one heterozygote",
    "refs_on_its_haplotype": "REF fragments on ALT's haplotype",
    "refs_on_other_haplotype": "REF fragments on the other haplotype",
    "alts_on_its_haplotype": "ALT fragments on ALT's haplotype",
    "alts_on_other_haplotype": "ALT fragments on the other haplotype",
    "depth_ratio": "local depth over the library's",
    "depth_excess": "excess of the local depth over the library's (chi-squared)",
    "other_haplotype_depth_ratio": "depth without ALT's haplotype, over half of the library's",
    "indel_size": "bases gained or lost",
    "indel_period": "length of the unit that is gained or lost",
    "indel_repeat": "reference bases that the indel deletes, or could slide along",
    "indel_copies": "copies of its unit in the reference",
    "indel_slippage": "how seldom this library's molecules slip in such a repeat (phred)",
    "indel_odds": "odds of ALT, by realignment and how common such indels are (phred)",
    "rival_margin": "likelihood ratio for ALT, less that of its best rival or else -300 (phred)",
    "excess_over_slips": "excess of ALT fragments over what slippage should give (chi-squared)",
    "proposing_fraction": "share of fragments whose own gap or soft clip proposed the indel",
    "informative_fraction": "ALT's share of the fragments that tell the alleles apart",
    "spanning_fraction": "share of fragments that span the cluster",
    "mean_misfit": "mean misfit of all fragments to their best haplotypes (tens of phreds)",
    "alt_misfit": "mean misfit of ALT fragments to their best haplotypes (tens of phreds)",
    "alt_spanning_fragments": "ALT fragments that span the cluster",
    "measuring_fragments": "ALT fragments that cross the indel's repeat",
}
"""The descriptions of the features of an allele."""
_OF_FRAGMENTS = {
    "fragments": "{} fragments",
    "own_strand_fragments": "{} fragments on the convertible strand",
    "other_strand_fragments": "{} fragments on the unconvertible strand",
    "rarer_direction_fragments": "{} fragments in the rarer read direction",
    "clean_fragments": "{} fragments of good quality that align cleanly",
    "confirmed_fragments": "{} fragments on which both mates agree",
    "disputed_fraction": "share of {} fragments whose mates disagree",
    "mean_quality": "mean base quality of {} fragments",
    "best_quality": "best base quality of {} fragments",
    "mean_mapq": "mean mapping quality of {} reads, up to 40",
    "mean_cycle": "mean place of {} in its reads, from 0 (5') to 15 (3')",
    "mean_end_distance": "mean bases from {} to the end of its read, up to 63",
    "best_end_distance": "most bases from {} to the end of a read, up to 63",
    "clipped_fraction": "share of {} reads that are soft-clipped",
    "near_clip_fraction": "share of {} reads with a soft clip within 10 bases",
    "indel_fraction": "share of {} reads that have an indel",
    "near_indel_fraction": "share of {} reads with an indel within 10 bases",
    "mean_mismatches": "mean other mismatches in {} reads",
    "fewest_mismatches": "fewest other mismatches in any {} read",
    "odd_neighbour_fraction": "share of {} fragments with a mismatch next to the site",
    "mean_wrong_strand": "mean CpGs converted on the wrong strand in {} reads",
    "mean_poor_bases": "low-quality bases in {} reads (mean, on a log2 scale)",
    "mean_strays": "mean mismatches that no haplotype has in {} reads",
    "sound_fragments": "{} fragments of good quality that are well placed, with few stray mismatches",
}
"""The descriptions of the features that REF and ALT fragments each have. The allele's name replaces `{}`."""

# An indel's fragments are sorted by the haplotype that they fit, and its reads are measured from its cluster's middle.
_OF_INDEL = {
    "depth": "fragments over the cluster",
    "ambiguous_fraction": "share of fragments that fit two alleles alike",
    "third_base_fraction": "share of fragments with another indel, or a slip",
    "clear_balance": "excess of ALT over REF fragments (chi-squared)",
    "own_strand_alt_fraction": "ALT's share on OT",
    "other_strand_alt_fraction": "ALT's share on OB",
    "near_clip_fraction": "share of all fragments with a soft clip within 10 bases of the cluster's middle",
    "quality_gap": "mean lead of a fragment's own allele over the next, ALT less REF (phred)",
    "mismatch_gap": "mean mismatches in a read, ALT less REF",
}
_OF_INDEL_FRAGMENTS = {
    "own_strand_fragments": "{} fragments on OT",
    "other_strand_fragments": "{} fragments on OB",
    "mean_quality": "mean lead of {} over the next allele, in its fragments (phred)",
    "best_quality": "greatest lead of {} over the next allele, in its fragments (phred)",
    "mean_cycle": "mean place of the cluster's middle in {} reads, from 0 (5') to 15 (3')",
    "mean_end_distance": "mean bases from the cluster's middle to the end of {} reads, up to 63",
    "best_end_distance": "most bases from the cluster's middle to the end of any {} read, up to 63",
    "near_clip_fraction": "share of {} reads with a soft clip within 10 bases of the cluster's middle",
    "indel_fraction": "share of {} reads that the aligner gave a gap",
    "mean_mismatches": "mean mismatches in {} reads",
    "fewest_mismatches": "fewest mismatches in any {} read",
}


def _by_allele(descriptions: dict[str, str]) -> dict[str, str]:
    return {
        f"{allele}_reads_{name}": words.format(allele.upper())
        for name, words in descriptions.items()
        for allele in ("ref", "alt")
    }


DESCRIPTIONS = _OF_ALLELE | _by_allele(_OF_FRAGMENTS)
"""The description of each feature of an SNV, by the feature's name."""
INDEL_DESCRIPTIONS = DESCRIPTIONS | _OF_INDEL | _by_allele(_OF_INDEL_FRAGMENTS)
"""The description of each feature of an indel. Some that SNVs have too mean something else here."""

_BASES = ("ref_base", "alt_base", "base_before", "base_after")
"""The features whose values are bases."""
_SIGNED = ("margin", "_gap", "_balance", "_excess", "indel_size", "indel_odds", "excess_over_slips")
"""Parts of the names of the features that may be negative, so that `UNDEFINED` is an ordinary value for them."""


def value_in_words(feature: str, value: float) -> str:
    """Return a feature's value as a reader wants it: a base, yes or no, `none`, or a short number."""
    if feature in _BASES:
        return LETTERS[int(value)]
    if feature == "is_transition":
        return "yes" if value else "no"
    if feature == "haplotype_margin" and value == NOT_REALIGNED:
        return "none"
    if value == UNDEFINED and not any(part in feature for part in _SIGNED):
        return "none"
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
