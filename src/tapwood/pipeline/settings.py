"""The config's keys and the sheet's columns that belong to no stage."""

from dataclasses import MISSING, dataclass
from typing import Any, Literal

from pydantic import TypeAdapter

from tapwood.chemistry.rates import read_chemistry
from tapwood.genotyping.settings import SEXES
from tapwood.pipeline.giab import RELEASES
from tapwood.qc.settings import NORMAL, read_kind
from tapwood.reads.settings import AUTO, EndMask, read_mask
from tapwood.runtime.setting import setting


def _as_list(given: Any) -> Any:
    """Return a list as it is, and anything else as a list of one. Text is not split, as a region may hold commas."""
    return given if isinstance(given, list) else [given]


def _read_one_job(given: Any) -> Any:
    if str(given).lower() == AUTO:
        return AUTO
    try:
        return TypeAdapter(bool).validate_python(given)
    except ValueError:
        raise ValueError(f"{given!r} should be {AUTO}, true or false") from None


@dataclass(frozen=True)
class WorkflowSettings:
    """The config's top-level keys that belong to no stage."""

    samples: str = setting(MISSING, "The sample sheet.")
    reference: str = setting(MISSING, "The FASTA that the reads were aligned to, or are to be.")
    regions: tuple[str, ...] = setting((), "chr, chr:start-end or file.bed. None means everywhere.", read=_as_list)
    model: str | None = setting(None, "A model file, or starter. With none, samples with a truth set train one.")
    somatic_model: str | None = setting(None, "A model file for tumours and plasma, in place of the starter model.")
    one_job: bool | Literal["auto"] = setting(
        AUTO, "Call each sample in one job, or through the stages. With auto, as it needs.", read=_read_one_job
    )
    shards: int = setting(8, "The parts that a staged sample is parsed in.", minimum=1, maximum=10_000)
    keep_evidence: bool = setting(False, "Keep what a new model or threshold starts from.")
    build: str | None = setting(None, "Of the truth sets to download.", choices=("GRCh37", "GRCh38"))
    giab_url: str = setting(RELEASES, "A mirror of Genome in a Bottle's release folder.")


@dataclass(frozen=True)
class TrainingJobs:
    """The key of the config's `training` section that belongs to the workflow, and not to the model."""

    shards: int = setting(1, "Jobs that share the trees.", minimum=1)


@dataclass(frozen=True)
class EvaluationSettings:
    """The keys of the config's `evaluation` section."""

    strata: dict[str, str] | None = setting(None, "Names and BED files of regions to report on apart.")


@dataclass(frozen=True)
class SheetRow:
    """The columns of the sample sheet."""

    sample: str = setting(MISSING, "Names the result files.")
    reads: str | None = setting(None, "A sorted BAM or CRAM.")
    fastq_1: str | None = setting(None, "In place of reads: a lane's FASTQ file, of read 1 or of single reads.")
    fastq_2: str | None = setting(None, "That lane's read 2.")
    umi: str | None = setting(None, "Where the UMIs are: name, RX, or read structures such as 8M+T.")
    subject: str | None = setting(None, "The person. Samples of one must match, and those of two must not.")
    kind: str = setting(
        NORMAL, "normal, tumour or plasma. The last two are called against their subject's normal.", read=read_kind
    )
    mutations: str | None = setting(None, "A VCF of the patient's known mutations, which give the tumour fraction.")
    group: str | None = setting(None, "Colours the sample in the report's comparison of methylation.")
    father: str | None = setting(None, "The name of another sample.")
    mother: str | None = setting(None, "The name of another sample.")
    phased_vcf: str | None = setting(None, "A VCF that gives the sample's phase, in place of its parents.")
    called_vcf: str | None = setting(
        None, "Its VCF from another run. It then only joins the cohort's VCF and families."
    )
    truth: str | None = setting(None, "A VCF of true variants.")
    confident: str | None = setting(None, "A BED of where the truth set is complete.")
    giab: str | None = setting(None, "The genome whose truth set is to be downloaded.")
    regions: str | None = setting(None, "In place of the config's.")
    mask_ot: EndMask | str | None = setting(None, "In place of the config's.", key="nOT", read=read_mask)
    mask_ob: EndMask | str | None = setting(None, "In place of the config's.", key="nOB", read=read_mask)
    sex: str = setting(SEXES[0], "A male's X and Y are haploid.", choices=(*SEXES, "f", "m"))
    train: bool = setting(True, "Whether a sample with a truth set trains the model.")
    convert: bool = setting(False, "Whether these are ordinary reads, to be converted in silico.")
    chemistry: str | None = setting(
        None, "auto, taps (also 5-Base) or bisulfite (also EM-seq), in place of the config's.", read=read_chemistry
    )
