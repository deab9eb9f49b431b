"""An explained site as plain text."""

from collections.abc import Iterator

import numpy as np

from tapwood.calling.variants import FILTERS, NOT_HAPLOID, PASS
from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.explain.site import Allele, Site
from tapwood.explain.words import FORESTS
from tapwood.genome.bases import LETTERS, C, G, N

START = "typical candidates, half of them true"
_STRANDS = {OT: "OT", OB: "OB"}


def site_text(site: Site, ml: float) -> str:
    """`ml` is the probability at which an allele passes."""
    title = f"{site.name}  reference {LETTERS[site.ref]}{'' if _cpg_strand(site) is None else ', in a CpG'}"
    paragraphs = [
        [title],
        list(_count_lines(site)) if site.counts.any() else [],
        list(unscored_lines(site)),
        *(list(_allele_lines(site, allele, ml)) for allele in site.alleles),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def verdict(site: Site, allele: Allele, ml: float) -> str:
    """The change, its probability as the VCF gives it, and what became of it."""
    change = f"{LETTERS[site.ref]}>{LETTERS[allele.base]}"
    return f"{change}  probability {allele.probability:.4f}  {_outcome(site, allele, ml)}"


def _outcome(site: Site, allele: Allele, ml: float) -> str:
    if allele.probability < ml:
        return f"rejected: below {ml:g}"
    if site.filter == NOT_HAPLOID:
        return f"rejected as {FILTERS[NOT_HAPLOID]}: the site is haploid, and the reads favour the reference"
    if allele.base not in site.genotype:
        return "rejected: likelier alleles fill the genotype"
    return f"{FILTERS[PASS]}, genotype {'/'.join(LETTERS[base] for base in site.genotype)}"


def _cpg_strand(site: Site) -> int | None:
    """The strand on which the site is the cytosine of a reference CpG."""
    before, ref, after = site.flank
    return OT if (ref, after) == (C, G) else OB if (before, ref) == (C, G) else None


def _count_lines(site: Site) -> Iterator[str]:
    yield "  fragments" + "".join(f"{letter:>6}" for letter in LETTERS[:N])
    for strand, name in _STRANDS.items():
        note = f"   a methylated {LETTERS[unconverted_base(strand)]} reads as {LETTERS[converted_base(strand)]} here"
        counts = "".join(f"{count:>6}" for count in site.counts[strand])
        yield f"  {name:<9}{counts}{note if _may_convert(site, strand) else ''}"


def _may_convert(site: Site, strand: int) -> bool:
    """Whether the reference or a candidate allele puts a cytosine that may be methylated on this strand."""
    return site.methylable[strand] and unconverted_base(strand) in (site.ref, *(allele.base for allele in site.alleles))


def unscored_lines(site: Site) -> Iterator[str]:
    """Why the site, or some of its bases, reached no forest."""
    scored = [site.ref, *(allele.base for allele in site.alleles)]
    dropped = [LETTERS[base] for base in np.flatnonzero(site.counts.any(axis=0)) if base not in scored]
    if not site.counts.any():
        yield "No reads show a base here, or none that pass the read and base filters, so no forest saw the site."
    elif site.ref == N:
        yield "The reference has no base here, so the gate dropped the site, and no forest saw it."
    elif site.alleles and dropped:
        yield f"The gate dropped {' and '.join(dropped)}, for too little support as an allele."
    elif dropped:
        yield f"The gate dropped this site, so no forest saw it: too few fragments support {' or '.join(dropped)}."
        strand = side_of(site.ref)
        if _may_convert(site, strand) and site.counts[strand, converted_base(strand)]:
            yield f"On {_STRANDS[strand]}, {LETTERS[converted_base(strand)]} counts as methylation, and not as support."
    elif not site.alleles:
        yield "The gate dropped this site, so no forest saw it: every fragment shows the reference base."


def _allele_lines(site: Site, allele: Allele, ml: float) -> Iterator[str]:
    yield verdict(site, allele, ml)
    yield f"Scored by the {allele.forest} forest, {FORESTS[allele.forest]}."
    yield ""
    yield f"  {'log-odds':>8}  {'value':>7}"
    yield f"  {allele.start:>8.2f}  {'':>7}  {START}"
    for step in allele.steps:
        yield f"  {step.change:>+8.2f}  {step.value:>7}  {step.words}"
    yield f"  {allele.log_odds:>8.2f}  {'':>7}  this allele"
