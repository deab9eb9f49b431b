"""Each feature and each forest in plain words."""

from tapwood.features.columns import UNDEFINED
from tapwood.genome.bases import LETTERS

FORESTS = {
    "cpg": "for changes that look like methylation",
    "denovo": "for changes that make a CpG, or another cytosine that may be methylated",
    "other": "for changes that neither mimic methylation nor make a place for it",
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
    "cpg_context_fraction": "share of the convertible strand in a CpG or another methylated context",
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
}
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
}
DESCRIPTIONS = _OF_ALLELE | {
    f"{allele}_reads_{name}": words.format(allele.upper())
    for name, words in _OF_FRAGMENTS.items()
    for allele in ("ref", "alt")
}

_BASES = ("ref_base", "alt_base", "base_before", "base_after")
_SIGNED = ("margin", "_gap", "clear_balance")  # in the names of features for which `UNDEFINED` is an ordinary value


def value_in_words(feature: str, value: float) -> str:
    """A feature's value as a reader wants it: a base, yes or no, or a short number."""
    if feature in _BASES:
        return LETTERS[int(value)]
    if feature == "is_transition":
        return "yes" if value else "no"
    if value == UNDEFINED and not any(part in feature for part in _SIGNED):
        return "none"
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
