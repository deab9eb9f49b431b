"""Features of the fragments that show each allele.

Observations are added up in integers, and each sum is divided once, so that no result depends on their order.
"""

import numpy as np

from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.evidence import layout
from tapwood.evidence.layout import ALT, AMBIGUOUS, FLANK, OTHER, REF, group_of, site_depth, unpack
from tapwood.features.columns import UNDEFINED
from tapwood.genome.bases import N
from tapwood.runtime.jit import shared, wide

GROUPS = 4
"""The number of groups of fragments: `REF`, `ALT`, `AMBIGUOUS` and `OTHER`."""
_SUM_NAMES = (
    "fragments own_strand reverse clear clean confirmed disputed converted convertible quality best_quality mapq cycle "
    "end_distance best_end_distance clipped near_clip indel near_indel indel_nearness mismatches cleanest "
    "odd_neighbour wrong_strand poor_bases misfit spanning strays sound"
)
SUMS = np.dtype([(name, "i4") for name in _SUM_NAMES.split()], align=True)
"""The sums over one group of fragments. An allele needs `GROUPS` of these as scratch space, starting as zeros.
`indel_nearness` and `cleanest` hold a minimum as its distance below the field's largest value, so that they too can
start as zeros."""

_NEAR = 10
"""A base is near a clip or an indel if it is fewer than this many bases away."""
_TOP_MAPQ = 40
"""MAPQs are capped at this, since aligners differ above it."""


@shared
def ratio(numerator: int, denominator: int) -> np.float32:
    """Return a quotient as float32, or `UNDEFINED` if the denominator is 0.

    It is one correctly rounded division, which is the same on every device.
    """
    return np.float32(numerator) / np.float32(denominator) if denominator else np.float32(UNDEFINED)


@shared
def fragment_features(site: np.void, alt: int, own: int, words: np.ndarray, sums: np.ndarray, row: np.void) -> None:
    """Fill the features of the SNV to base `alt`, seen from strand `own`, that come from its observations, `words`."""
    for i in range(len(words)):
        _add_observation(site, alt, own, words[i], sums)
    describe_sums(site, sums, row)


@shared
def describe_sums(site: np.void, sums: np.ndarray, row: np.void) -> None:
    """Fill the features that follow from the `SUMS` of an allele's groups of fragments."""
    for group in (REF, ALT):
        _describe_group(sums[group], group, row)
    _compare_groups(sums[REF], sums[ALT], row)
    _describe_all(site, sums, row)


@shared
def _add_observation(site: np.void, alt: int, own: int, word: int, sums: np.ndarray) -> None:
    """Add an SNV's observation to the sums of its group."""
    base, strand = unpack(word, layout.BASE), unpack(word, layout.STRAND)
    group, convertible, blurred = group_of(site, alt, word)
    total = sums[group]
    total["fragments"] += 1
    total["clear"] += not blurred
    if strand == own:
        total["own_strand"] += 1
        total["converted"] += base == converted_base(strand)
        total["convertible"] += convertible
    before, after = unpack(word, layout.BEFORE), unpack(word, layout.AFTER)
    total["odd_neighbour"] += _is_odd(site["flank"][FLANK - 1], before, strand) or _is_odd(
        site["flank"][FLANK + 1], after, strand
    )
    add_read(word, total)


@shared
def _is_odd(ref: int, base: int, strand: int) -> bool:
    """Return whether a known base differs from the reference in a way that its strand's conversion cannot explain."""
    return base != N and base != ref and not (ref == unconverted_base(strand) and base == converted_base(strand))


@shared
def add_read(word: int, total: np.void) -> None:
    """Add to one group's `SUMS` the fields of an observation that SNVs and indels have in common."""
    quality, mapq = unpack(word, layout.QUALITY), min(unpack(word, layout.MAPQ), _TOP_MAPQ)
    to_end, to_indel = unpack(word, layout.TO_END), unpack(word, layout.TO_INDEL)
    near_clip, mismatches = unpack(word, layout.TO_CLIP) < _NEAR, unpack(word, layout.MISMATCHES)
    total["reverse"] += unpack(word, layout.IS_REVERSE)
    total["confirmed"] += unpack(word, layout.MATES_AGREE)
    total["disputed"] += unpack(word, layout.MATES_DIFFER)
    total["quality"] += quality
    total["best_quality"] = max(total["best_quality"], quality)
    total["mapq"] += mapq
    total["cycle"] += unpack(word, layout.CYCLE)
    total["end_distance"] += to_end
    total["best_end_distance"] = max(total["best_end_distance"], to_end)
    total["clipped"] += unpack(word, layout.IS_CLIPPED)
    total["near_clip"] += near_clip
    total["indel"] += unpack(word, layout.INDELS) > 0
    total["near_indel"] += to_indel < _NEAR
    total["indel_nearness"] = max(total["indel_nearness"], layout.TO_INDEL.most - to_indel)
    total["mismatches"] += mismatches
    total["cleanest"] = max(total["cleanest"], layout.MISMATCHES.most - mismatches)
    total["wrong_strand"] += unpack(word, layout.WRONG_STRAND)
    total["poor_bases"] += unpack(word, layout.POOR_BASES)
    well_placed = mapq >= 30 and to_end >= 5 and to_indel >= _NEAR and not near_clip
    total["clean"] += well_placed and quality >= 20 and mismatches <= 2
    total["strays"] += unpack(word, layout.STRAYS)
    total["sound"] += (
        mapq >= 30 and to_end >= 5 and not near_clip and quality >= 20 and unpack(word, layout.STRAYS) <= 2
    )


@shared
def _describe_group(total: np.void, group: int, row: np.void) -> None:
    count = total["fragments"]
    row["by_fragments"][group] = count
    row["by_own_strand_fragments"][group] = total["own_strand"]
    row["by_other_strand_fragments"][group] = count - total["own_strand"]
    row["by_rarer_direction_fragments"][group] = min(total["reverse"], count - total["reverse"])
    row["by_clean_fragments"][group] = total["clean"]
    row["by_confirmed_fragments"][group] = total["confirmed"]
    row["by_disputed_fraction"][group] = ratio(total["disputed"], count)
    row["by_mean_quality"][group] = ratio(total["quality"], count)
    row["by_best_quality"][group] = total["best_quality"] if count else UNDEFINED
    row["by_mean_mapq"][group] = ratio(total["mapq"], count)
    row["by_mean_cycle"][group] = ratio(total["cycle"], count)
    row["by_mean_end_distance"][group] = ratio(total["end_distance"], count)
    row["by_best_end_distance"][group] = total["best_end_distance"] if count else UNDEFINED
    row["by_clipped_fraction"][group] = ratio(total["clipped"], count)
    row["by_near_clip_fraction"][group] = ratio(total["near_clip"], count)
    row["by_indel_fraction"][group] = ratio(total["indel"], count)
    row["by_near_indel_fraction"][group] = ratio(total["near_indel"], count)
    row["by_mean_mismatches"][group] = ratio(total["mismatches"], count)
    row["by_fewest_mismatches"][group] = layout.MISMATCHES.most - total["cleanest"] if count else UNDEFINED
    row["by_mean_strays"][group] = ratio(total["strays"], count)
    row["by_sound_fragments"][group] = total["sound"]
    row["by_odd_neighbour_fraction"][group] = ratio(total["odd_neighbour"], count)
    row["by_mean_wrong_strand"][group] = ratio(total["wrong_strand"], count)
    row["by_mean_poor_bases"][group] = ratio(total["poor_bases"], count)


@shared
def _gap(alt_sum: int, alts: int, ref_sum: int, refs: int) -> np.float32:
    """Return the mean of the ALT fragments less that of the REF fragments, or 0 if either group is empty."""
    if alts == 0 or refs == 0:
        return np.float32(0)
    return ratio(wide(alt_sum) * refs - wide(ref_sum) * alts, wide(alts) * refs)


@shared
def _chi_squared(alt_part: int, alts: int, ref_part: int, refs: int) -> np.float32:
    """Return Pearson's chi-squared for the two-by-two table of allele by some property, or 0 if a margin is empty.

    `alt_part` of the `alts` fragments have the property, and `ref_part` of the `refs`.
    """
    part, whole = wide(alt_part) + ref_part, wide(alts) + refs
    if alts == 0 or refs == 0 or part == 0 or part == whole:
        return np.float32(0)
    cross = wide(alt_part) * refs - wide(ref_part) * alts
    return ratio(cross, wide(alts) * refs) * ratio(cross * whole, part * (whole - part))


@shared
def _compare_groups(ref: np.void, alt: np.void, row: np.void) -> None:
    refs, alts = ref["fragments"], alt["fragments"]
    own, clear = ref["own_strand"] + alt["own_strand"], ref["clear"] + alt["clear"]
    excess = wide(alt["clear"]) - ref["clear"]
    row["alt_fraction"] = ratio(alts, refs + alts)
    row["clear_depth"] = clear
    row["clear_alt_fraction"] = ratio(alt["clear"], clear)
    row["clear_balance"] = ratio(excess * abs(excess), max(clear, 1))
    row["own_strand_alt_fraction"] = ratio(alt["own_strand"], own)
    row["other_strand_alt_fraction"] = ratio(alts - alt["own_strand"], refs + alts - own)
    row["strand_bias"] = _chi_squared(alt["own_strand"], alts, ref["own_strand"], refs)
    row["direction_bias"] = _chi_squared(alt["reverse"], alts, ref["reverse"], refs)
    row["quality_gap"] = _gap(alt["quality"], alts, ref["quality"], refs)
    row["mapq_gap"] = _gap(alt["mapq"], alts, ref["mapq"], refs)
    row["mismatch_gap"] = _gap(alt["mismatches"], alts, ref["mismatches"], refs)
    row["stray_gap"] = _gap(alt["strays"], alts, ref["strays"], refs)


@shared
def _describe_all(site: np.void, sums: np.ndarray, row: np.void) -> None:
    depth = own = converted = convertible = near_indel = near_clip = indel_nearness = 0
    for group in range(GROUPS):
        total = sums[group]
        depth += total["fragments"]
        own += total["own_strand"]
        converted += total["converted"]
        convertible += total["convertible"]
        near_indel += total["near_indel"]
        near_clip += total["near_clip"]
        indel_nearness = max(indel_nearness, total["indel_nearness"])
    counted = site_depth(site)
    row["depth"] = depth
    row["ambiguous_fraction"] = ratio(sums[AMBIGUOUS]["fragments"], depth)
    row["third_base_fraction"] = ratio(sums[OTHER]["fragments"], depth)
    row["deleted_fraction"] = ratio(site["deleted"], counted + site["deleted"])
    row["poor_base_fraction"] = ratio(site["poor"], counted + site["poor"])
    row["own_strand_turned_fraction"] = ratio(converted, own)
    row["cpg_context_fraction"] = ratio(convertible, own)
    row["near_indel_fraction"] = ratio(near_indel, depth)
    row["near_clip_fraction"] = ratio(near_clip, depth)
    row["indel_distance"] = layout.TO_INDEL.most - indel_nearness
