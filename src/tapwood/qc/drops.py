"""Warn when the filters drop most reads, and say what would keep them."""

from collections.abc import Iterator, Sequence

from tapwood.reads.view import OUTCOMES

_FEW_USED = 0.5
_CAUSES = {
    "duplicate": "duplicates; for amplicons, keep them with --exclude-flags 2828 (reads.exclude_flags)",
    "secondary": "secondary or supplementary; keep the latter with --exclude-flags 1804 (reads.exclude_flags)",
    "failed QC": "marked as failing QC; keep them with --exclude-flags 3340 (reads.exclude_flags)",
    "other flags": "dropped by their flags, as improper pairs are; keep them with --include-flags 0 "
    "--exclude-flags 3844 (reads.include_flags and reads.exclude_flags)",
    "low MAPQ": "of low MAPQ; keep them with --min-mapq 0 (reads.min_mapq)",
    "unmapped": "unmapped; check the alignment",
    "no bases": "without bases or a CIGAR; check the alignment",
}


def drop_warnings(read_counts: Sequence[int]) -> Iterator[str]:
    """From the counts by `OUTCOMES`."""
    counts, total = dict(zip(OUTCOMES, read_counts, strict=True)), sum(read_counts)
    if not total:
        yield "no read lies in the regions; check them"
    elif counts["used"] < _FEW_USED * total:
        cause = max(_CAUSES, key=counts.__getitem__)
        used = f"only {counts['used'] / total:.0%} of reads were used" if counts["used"] else "no read was usable"
        yield f"{used}, and {counts[cause] / total:.0%} were {_CAUSES[cause]}"
