"""Write the VCF header, which says how the calls were made and what each field means."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tapwood import __version__
from tapwood.chemistry.table import ChemistryTable
from tapwood.genome.reference import Reference
from tapwood.genotyping.settings import CallSettings
from tapwood.profile.library import Profile
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.setting import as_options

MODEL_KEY = "##tapwoodModel=sha256:"
"""The header line that gives the model file's hash starts with this."""

BY_PARENT = "##tapwoodPhasedByParent="
"""This header line names the sample whose phased genotypes have the father's allele first."""

_FIELDS = """\
##FILTER=<ID=PASS,Description="All filters passed">
##FILTER=<ID=LowML,Description="No ALT reached the probability threshold">
##FILTER=<ID=NotHaploid,Description="In a haploid region, the reads favour REF over the ALT that passed">
##FILTER=<ID=NoHaplotype,Description="The ALT passed, but realignment explains the reads better without it">
##FILTER=<ID=Tangled,Description="An indel that was not judged: its repeat or cluster is too long, or has too many">
##FILTER=<ID=Unspanned,Description="An allele at a repeat that is too long on a chromosome for a fragment to cross">
##INFO=<ID=CPG,Number=0,Type=Flag,Description="A base of a reference CpG">
##INFO=<ID=CPGnovo,Number=0,Type=Flag,Description="A base of a CpG that a called allele creates">
##FORMAT=<ID=GT,Number=1,Type=String,Description="The likeliest genotype that holds the passing alleles">
##FORMAT=<ID=GQ,Number=1,Type=Integer,Description="Genotype quality, phred-scaled, at most 99">
##FORMAT=<ID=PL,Number=G,Type=Integer,Description="Conversion-aware genotype likelihoods, phred-scaled">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Fragments with a usable base; at an indel, the realigned ones">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Fragments for each allele. A converted base counts for the allele \
it came from, and for neither where both could give it">
##FORMAT=<ID=ML,Number=A,Type=Float,Description="Calibrated probability that the ALT is a real variant">
##FORMAT=<ID=AF,Number=A,Type=Float,Description="On the mitochondrial genome, the fraction of molecules with the ALT">
##FORMAT=<ID=M5mC,Number=.,Type=Float,Description="Methylated fraction (beta) on the chromosomes that have the CpG, \
corrected for genotype but not for conversion. One value a CpG, the reference CpG first; missing if the CpG is \
destroyed or no fragment shows both of its bases">
##FORMAT=<ID=DPM5mC,Number=.,Type=Integer,Description="Fragments behind each M5mC, corrected for genotype">
##FORMAT=<ID=ADM5mC,Number=.,Type=Integer,Description="Methylated fragments behind each M5mC, corrected for genotype">
"""
_PHASE_SET = """\
##FORMAT=<ID=PS,Number=1,Type=Integer,Description="Phase set: the position of its first variant">
"""
_KNOWN_PHASE = """\
##INFO=<ID=PhaseConflict,Number=0,Type=Flag,Description="The reads contradict how the phased VCF links this variant to \
the one before it">
"""
_GIVEN = """\
##ALT=<ID=*,Description="Any other allele">
##FILTER=<ID=RefCall,Description="A given allele that the likeliest genotype lacks">
##FILTER=<ID=Unconfirmed,Description="A given allele that the likeliest genotype has, but that was not called">
##FILTER=<ID=NoCall,Description="A given allele of which no fragment tells, or that is too long to realign">
"""
_BLOCKS = """\
##ALT=<ID=*,Description="Any other allele">
##INFO=<ID=END,Number=1,Type=Integer,Description="The last position of a reference block">
##FORMAT=<ID=MIN_DP,Number=1,Type=Integer,Description="A block's lowest depth. DP is its mean and GQ its lowest">
"""
_COUNTS = """\
##INFO=<ID=AC,Number=A,Type=Integer,Description="Copies of each ALT among the called genotypes">
##INFO=<ID=AN,Number=1,Type=Integer,Description="Alleles in the called genotypes">
##FORMAT=<ID=QS,Number=R,Type=Integer,Description="The evidence of each allele's fragments in phreds, derived from PL">
"""
DE_NOVO_FIELDS = """\
##FILTER=<ID=LowDNP,Description="Likelier inherited, or an error, than de novo">
##INFO=<ID=DNP,Number=1,Type=Float,Description="The probability that the child's ALT is de novo">
##INFO=<ID=CPGti,Number=0,Type=Flag,Description="A C>T or G>A in a reference CpG">
"""
_SOMATIC_FIELDS = """\
##FILTER=<ID=PASS,Description="All filters passed">
##FILTER=<ID=Germline,Description="Likeliest inherited">
##FILTER=<ID=InNormal,Description="Likeliest in the normal too at a like fraction, as a paralog's allele is">
##FILTER=<ID=LowML,Description="Likeliest an error">
##FILTER=<ID=MaybeGermline,Description="No normal covers it, and an inherited allele could have this fraction">
##INFO=<ID=SOMATIC,Number=0,Type=Flag,Description="A somatic variant">
##FORMAT=<ID=GT,Number=1,Type=String,Description="0/1 if the sample has the ALT, at whatever fraction">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Fragments with a usable base; at an indel, the realigned ones">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="Fragments without and with the ALT, less those of a strand on \
which conversion can turn one allele into the other">
##FORMAT=<ID=AF,Number=A,Type=Float,Description="The ALT's share of the fragments in AD">
##FORMAT=<ID=ML,Number=A,Type=Float,Description="The probability that the ALT is somatic">
"""
_COLUMNS = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"

# Control characters are percent-encoded as in VCF 4.3, so that nothing a user types can start a new line.
ESCAPES = {code: f"%{code:02X}" for code in [*range(32), 127, 133]}


class CallOrigin(NamedTuple):
    """This holds what a file of calls was made from, for its header."""

    sample: str
    command: str
    model_hash: str
    parse: ParseSettings
    calling: CallSettings
    chemistry: ChemistryTable
    profile: Profile
    parents: Sequence[str] = ()
    """These name who gave haplotypes 1 and 2 of a phased VCF's sets, if that is known."""


def check_sample_name(name: str) -> str:
    """Return `name` if a VCF column can hold it."""
    if not name.strip() or not name.isprintable():
        raise TapwoodError(f"sample name {name!r}: give a name without tabs, line breaks or other control characters")
    return name


def vcf_header(reference: Reference, made: CallOrigin, blocks: bool = False) -> str:
    """Return all lines up to and including `#CHROM`. With `blocks`, the header is a gVCF's."""
    mask_ot, mask_ob = (",".join(map(str, mask)) for mask in (made.parse.mask_ot, made.parse.mask_ob))
    filters = shlex.join([*as_options(made.parse), *as_options(made.calling)])
    rates = "; ".join(f"{name} {'.' if rate is None else rate}" for name, rate in made.profile.context_rates.items())
    lines = [
        f"##tapwoodCommand={made.command.translate(ESCAPES)}",
        f"{MODEL_KEY}{made.model_hash}",
        f"##tapwoodFilters={filters.translate(ESCAPES)}",
        f"##tapwoodMasks=nOT {mask_ot}; nOB {mask_ob}",
        f"##tapwoodStrandConvention={made.profile.strand_convention}",
        f"##tapwoodChemistryName={made.profile.chemistry_name}",
        f"##tapwoodChemistry=conversion {made.chemistry.conversion_rate}; background {made.chemistry.background_rate}",
        f"##tapwoodWrongStrand={made.chemistry.wrong_strand}",
        f"##tapwoodContextRates={rates}",
        f"##tapwoodMethylatedContexts={' '.join(['CG', *made.chemistry.priors])}",
        f"##tapwoodScope=Only germline SNVs {'' if made.calling.no_indels else 'and indels '}are called",
        "##tapwoodQual=-10*log10(1-ML) of the best ALT; above about 25, a likelihood ratio that goes up to "
        "99; GQ on a row without an ALT",
    ]
    more = _BLOCKS if blocks else _GIVEN * bool(made.calling.sites)
    if made.parents:
        lines.append(f"##tapwoodHaplotypes={'|'.join(made.parents).translate(ESCAPES)} in the phased VCF's sets")
    more = _PHASE_SET * made.calling.phase + _KNOWN_PHASE * bool(made.calling.phased_vcf) + more
    return _header(reference, lines, _FIELDS + more, [made.sample])


def cohort_header(reference: Reference, samples: Sequence[str], unfinished: Mapping[str, str]) -> str:
    """Return the header of the cohort's VCF. How each sample was called is in its own files.

    `unfinished` gives the samples that were left out, each with the reason.
    """
    left_out = "; ".join(f"{name} ({reason})" for name, reason in unfinished.items()).translate(ESCAPES)
    return _header(
        reference,
        [f"##tapwoodUnfinished=left out: {left_out}"] * bool(left_out),
        _FIELDS + _PHASE_SET + _COUNTS,
        samples,
    )


def family_header(reference: Reference, child: str, parents: Mapping[str, str], more_fields: str = "") -> str:
    """Return the header of a VCF of a child and its parents, whose names are given by their roles."""
    roles = "".join(f"; {role} {name}" for role, name in parents.items())
    about = [f"##tapwoodFamily=child {child}{roles}", f"{BY_PARENT}{child}"]
    return _header(reference, about, _FIELDS + _COUNTS + more_fields, [child, *parents.values()])


def somatic_header(
    reference: Reference, names: Sequence[str], chemistries: Sequence[str], command: str, model_hash: str
) -> str:
    """Return the header of a somatic VCF. `names` and `chemistries` are the tumour's, and any normal's."""
    about = [
        f"##tapwoodCommand={command.translate(ESCAPES)}",
        f"{MODEL_KEY}{model_hash}",
        f"##tapwoodChemistryName={' '.join(chemistries)}",
        *(f"##{role}_sample={name.translate(ESCAPES)}" for role, name in zip(("tumor", "normal"), names, strict=False)),
        "##tapwoodScope=Somatic SNVs and indels"
        + "; without a normal, those at a fraction that the germline could give do not pass" * (len(names) == 1),
    ]
    return _header(reference, about, _SOMATIC_FIELDS, names)


def _header(reference: Reference, about: list[str], fields: str, samples: Sequence[str]) -> str:
    lines = [
        "##fileformat=VCFv4.2",  # Both vcftools and Picard refuse 4.3.
        f"##source=Tapwood {__version__}",
        f"##reference={reference.path.absolute().as_uri()}",
        *about,
        *(f"##contig=<ID={name},length={length}>" for name, length in reference.lengths.items()),
    ]
    columns = "\t".join([_COLUMNS, *map(check_sample_name, samples)])
    return "\n".join(lines) + f"\n{fields}{columns}\n"
