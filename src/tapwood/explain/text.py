"""Describe an explained site in plain text."""

import itertools
from collections.abc import Iterator

import numpy as np

from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.evidence.clusters import WIDEST
from tapwood.evidence.indel_rows import LONGEST_REACH
from tapwood.evidence.layout import ALT, AMBIGUOUS, OTHER, REF
from tapwood.explain.drawing import Cell, Drawing, Mark, Stack
from tapwood.explain.site import Allele, Site, Tangle
from tapwood.explain.words import FORESTS
from tapwood.genome.bases import LETTERS, C, G, N
from tapwood.genotyping.calls import FILTERS, NO_HAPLOTYPE, NOT_HAPLOID, PASS, TOO_TANGLED, UNSPANNED

START = "typical candidates, half of them true"
"""The label of the baselines' log-odds, from which an explanation starts."""
STRANDS = {OT: "OT", OB: "OB"}
_GROUPS = {REF: "REF", ALT: "ALT", AMBIGUOUS: "unclear", OTHER: "other"}
_LEGEND = ". as the haplotype   t a converted   A C G T a mismatch or an extra base   - a missing base   ? too poor"
_LABEL = 15
"""The width, in characters, of the labels to the left of a drawing."""


def site_text(site: Site, ml: float) -> str:
    """Return the whole explanation of a site. `ml` is the probability from which an allele passes."""
    title = f"{site.name}  reference {LETTERS[site.ref]}{'' if _cpg_strand(site) is None else ', in a CpG'}"
    paragraphs = [
        [title],
        list(_count_lines(site)) if site.counts.any() else [],
        list(unscored_lines(site)),
        list(_drawing_lines(site.contig, site.drawing)) if site.drawing else [],
        *(list(_allele_lines(allele, ml)) for allele in site.alleles),
    ]
    return "\n\n".join("\n".join(line.rstrip() for line in lines) for lines in paragraphs if lines)


def verdict(allele: Allele, ml: float) -> str:
    """Return a line with the allele's change, its probability as the VCF gives it, and what became of it."""
    return f"{allele.ref}>{allele.alt}  probability {allele.probability:.4f}  {allele.outcome or _outcome(allele, ml)}"


def _outcome(allele: Allele, ml: float) -> str:
    if allele.genotype and allele.filter == UNSPANNED:
        return f"{FILTERS[UNSPANNED]}: a chromosome's repeat here is too long for any fragment to cross"
    if allele.genotype:
        guarded = "; the forest rejects it, but its evidence is plain and has no sign of an artefact"
        return f"{FILTERS[PASS]}, genotype {allele.genotype}{guarded * allele.is_guarded}"
    if allele.probability < ml:
        return f"rejected: below {ml:g}"
    if allele.filter == NOT_HAPLOID:
        favoured = "a haplotype without it" if allele.is_realigned else "the reference"
        return f"rejected as {FILTERS[NOT_HAPLOID]}: the site is haploid, and the reads favour {favoured}"
    if allele.filter == NO_HAPLOTYPE:
        return f"rejected as {FILTERS[NO_HAPLOTYPE]}: the two haplotypes that fit the reads best both lack it"
    return "rejected: likelier alleles fill the genotype"


def _cpg_strand(site: Site) -> int | None:
    """Return the strand on which the site is the cytosine of a reference CpG, or None if it is in no CpG."""
    before, ref, after = site.flank
    return OT if (ref, after) == (C, G) else OB if (before, ref) == (C, G) else None


def _count_lines(site: Site) -> Iterator[str]:
    yield "  fragments" + "".join(f"{letter:>6}" for letter in LETTERS[:N])
    which = "a methylated" if site.converts_methylated else "an unmethylated"
    for strand, name in STRANDS.items():
        note = f"   {which} {LETTERS[unconverted_base(strand)]} reads as {LETTERS[converted_base(strand)]} here"
        counts = "".join(f"{count:>6}" for count in site.counts[strand])
        yield f"  {name:<9}{counts}{note if _may_convert(site, strand) else ''}"


def _scored_bases(site: Site) -> list[int]:
    """Return the reference's base, and the bases of the candidate SNVs."""
    return [site.ref, *(LETTERS.index(allele.alt) for allele in site.alleles if allele.groups is None)]


def _may_convert(site: Site, strand: int) -> bool:
    """Return whether the reference or a candidate allele puts a cytosine that may convert on this strand."""
    return site.convertible[strand] and unconverted_base(strand) in _scored_bases(site)


def unscored_lines(site: Site) -> Iterator[str]:
    """Yield lines on why the site or some of its alleles reached no forest, and on where to find the indels over it."""
    yield from _gate_lines(site)
    for tangle in site.tangles:
        yield from _tangle_lines(tangle)
    for position, indels in itertools.groupby(sorted(site.neighbours), lambda indel: indel.position):
        listed = ", ".join(f"{indel.ref}>{indel.alt} ({'' if indel.is_called else 'not '}called)" for indel in indels)
        yield f"This base lies in a candidate indel, or in its repeat. See {site.contig}:{position + 1} for {listed}."


def _gate_lines(site: Site) -> Iterator[str]:
    dropped = [LETTERS[base] for base in np.flatnonzero(site.counts.any(axis=0)) if base not in _scored_bases(site)]
    if site.alleles or site.tangles or site.neighbours:
        if dropped:
            yield f"The gate dropped {' and '.join(dropped)}, for too little support as an allele."
    elif not site.counts.any():
        yield "No reads show a base here, or none that pass the read and base filters, so no forest saw the site."
    elif site.ref == N:
        yield "The reference has no base here, so the gate dropped the site, and no forest saw it."
    elif dropped:
        yield f"The gate dropped this site, so no forest saw it: too few fragments support {' or '.join(dropped)}."
        strand = side_of(site.ref)
        if _may_convert(site, strand) and site.counts[strand, converted_base(strand)]:
            yield f"On {STRANDS[strand]}, {LETTERS[converted_base(strand)]} counts as conversion, and not as support."
    else:
        yield "The gate dropped this site, so no forest saw it: every fragment shows the reference base."
        yield "Too few, if any, show an indel after it."


def _tangle_lines(tangle: Tangle) -> Iterator[str]:
    yield (
        f"{tangle.ref}>{tangle.alt}  {FILTERS[TOO_TANGLED]}: proposed by {tangle.proposals} of {tangle.depth} "
        f"fragments{'' if tangle.is_written else ', so written only with --all'}"
    )
    cause = (
        "its cluster has too many indels, and others have more support"
        if tangle.is_crowded_out
        else f"its cluster is over {WIDEST} bases wide, or has a repeat of over {LONGEST_REACH}"
    )
    yield f"It was not realigned, so no forest's verdict applies: {cause}."


def drawing_title(contig: str, drawing: Drawing) -> str:
    return (
        f"The fragments over {contig}:{drawing.start + 1}-{drawing.end}, under the called haplotype that each fits best"
    )


def stack_note(stack: Stack) -> str:
    """Return a note of a haplotype's alleles, and of how many fragments fit it."""
    counts = [f"{stack.fragments} fragment{'s' * (stack.fragments != 1)}"]
    if stack.with_gap:
        counts.append(f"{stack.with_gap} with a gap")
    if hidden := stack.fragments - sum(row.fragments for row in stack.rows):
        counts.append(f"{hidden} not drawn")
    return f"{stack.about}; {', '.join(counts)}"


def cell_sign(cell: Cell) -> str:
    """Return a fragment's character for a cell: a dot for a match, lower case if converted, or else its letter."""
    return "." if cell.mark is Mark.MATCH else cell.letter.lower() if cell.mark is Mark.CONVERTED else cell.letter


def _drawing_lines(contig: str, drawing: Drawing) -> Iterator[str]:
    yield f"{drawing_title(contig, drawing)}:"
    yield ""
    yield f"{'':{_LABEL + drawing.site_column}}v"
    yield f"{'  reference':{_LABEL}}{''.join(cell.letter for cell in drawing.reference)}"
    for stack in drawing.stacks:
        yield ""
        yield f"{'  ' + stack.name:{_LABEL}}{''.join(cell.letter for cell in stack.cells)}  {stack_note(stack)}"
        for row in stack.rows:
            yield f"{f'{row.fragments:>9} {STRANDS[row.strand]}':{_LABEL}}{''.join(map(cell_sign, row.cells))}"
    yield ""
    yield f"  {_LEGEND}"


def _allele_lines(allele: Allele, ml: float) -> Iterator[str]:
    yield verdict(allele, ml)
    yield f"Scored by the {allele.forest} forest, {FORESTS[allele.forest]}."
    yield ""
    if allele.groups is not None:
        yield "  fragments" + "".join(f"{name:>9}" for name in _GROUPS.values())
        for strand, name in STRANDS.items():
            yield f"  {name:<9}" + "".join(f"{allele.groups[strand, group]:>9}" for group in _GROUPS)
        yield ""
    yield f"  {'log-odds':>8}  {'value':>7}"
    yield f"  {allele.start:>8.2f}  {'':>7}  {START}"
    for step in allele.steps:
        yield f"  {step.change:>+8.2f}  {step.value:>7}  {step.words}"
    yield f"  {allele.log_odds:>8.2f}  {'':>7}  this allele"
