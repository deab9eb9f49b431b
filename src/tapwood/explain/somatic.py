"""Add to an explained site of a tumour what its normal shows, and whether each allele is somatic."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from tapwood.engine.sample_run import SampleRun
from tapwood.explain.site import Allele, Site
from tapwood.tumour.candidates import LEAST_PROBABILITY
from tapwood.tumour.pair import examine
from tapwood.tumour.posterior import FILTERS, PASS

_FLANK = 500_000
"""This many bases on each side give the tumour's burden and allele balance. A whole genome may give slightly others."""


def with_verdicts(site: Site, tumour: SampleRun, normal: Sequence[Path]) -> Site:
    """Return a site whose alleles each have the outcome that `tapwood somatic` gives them against the `normal`."""
    end = min(site.position + _FLANK, tumour.reference.lengths[site.contig])
    around = [f"{site.contig}:{max(site.position - _FLANK, 0) + 1}-{end}"]
    tumour = dataclasses.replace(tumour, region_texts=around)
    found, outcomes = examine(tumour, tumour.matched(normal), {}, with_copy_number=False), {}
    for own in found.candidates.values():
        for row, probability, outcome in zip(
            own.rows, found.verdicts.probabilities, found.verdicts.filters, strict=True
        ):
            if any(row["key"] == allele.key for allele in site.alleles):
                shown = zip(("tumour", "normal")[: 1 + bool(normal)], row["alts"], row["refs"], strict=False)
                counts = ", ".join(f"{alts} of {alts + refs} fragments in the {name}" for name, alts, refs in shown)
                words = FILTERS[PASS] if outcome == PASS else f"rejected as {FILTERS[outcome]}"
                outcomes[int(row["key"])] = (
                    f"by the forest alone. With its fraction, any normal and the burden nearby, it is somatic "
                    f"with {probability:.4f}; {words}: {counts}"
                )

    def judged(allele: Allele) -> Allele:
        return allele._replace(outcome=outcomes.get(allele.key, f"rejected: below {LEAST_PROBABILITY:g}"))

    return site._replace(alleles=tuple(map(judged, site.alleles)))
