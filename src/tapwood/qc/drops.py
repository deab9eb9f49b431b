"""Warn when the filters drop most reads, or pairs that are sound, and say what would keep them."""

from collections.abc import Iterator, Sequence

from tapwood.reads.filter import NOT_FLAGGED, OUTCOMES

_FEW_USED = 0.5
"""A warning is given if under this share of the reads is used."""
_MANY_NOT_FLAGGED = 0.005
"""The share of reads from which dropping sound pairs for want of the proper-pair flag counts against a sample. Any
library has a few pairs of unusual length.
"""
_CAUSES = {
    "duplicate": "duplicates; for amplicons without UMIs, keep them with --exclude-flags 2828 (reads.exclude_flags)",
    "secondary": "secondary or supplementary; keep the latter with --exclude-flags 1804 (reads.exclude_flags)",
    "failed QC": "marked as failing QC; keep them with --exclude-flags 3340 (reads.exclude_flags)",
    "other flags": "dropped by their flags, as discordant pairs are; keep them with --include-flags 0 "
    "--exclude-flags 3844 (reads.include_flags and reads.exclude_flags)",
    "low MAPQ": "of low MAPQ; keep them with --min-mapq 0 (reads.min_mapq)",
    "unmapped": "unmapped; check the alignment",
    "no bases": "without bases or a CIGAR; check the alignment",
}
"""For each outcome that drops a read, the end of the warning that blames it."""


def drop_warnings(read_counts: Sequence[int]) -> Iterator[str]:
    """Yield the warnings about dropped reads that count towards a sample's status, from its `READ_COUNTS`."""
    counts = dict(zip(OUTCOMES, read_counts, strict=False))
    total = sum(counts.values())
    if not total:
        yield "no read lies in the regions; check them"
    elif read_counts[NOT_FLAGGED] >= _MANY_NOT_FLAGGED * total:
        yield _not_flagged(read_counts)
    if total and counts["used"] + read_counts[NOT_FLAGGED] < _FEW_USED * total:
        cause = max(_CAUSES, key=counts.__getitem__)
        used = f"only {counts['used'] / total:.0%} of reads were used" if counts["used"] else "no read was usable"
        yield f"{used}, and {counts[cause] / total:.0%} were {_CAUSES[cause]}"


def lesser_drop_warnings(read_counts: Sequence[int]) -> Iterator[str]:
    """Yield the warnings about dropped reads that a run should give, though they are too slight for the status."""
    if 0 < read_counts[NOT_FLAGGED] < _MANY_NOT_FLAGGED * sum(read_counts[: len(OUTCOMES)]):
        yield _not_flagged(read_counts)


def _not_flagged(read_counts: Sequence[int]) -> str:
    count = read_counts[NOT_FLAGGED]
    return (
        f"{count:,} reads ({count / sum(read_counts[: len(OUTCOMES)]):.1%}) of sound pairs were dropped because -f 3 "
        "asks for the aligner's proper-pair flag, which long fragments and methylated islands often lack; to keep "
        "them, leave out -f (--include-flags), or delete reads.include_flags from the config"
    )
