"""Turn the workflow's config and sample sheet into checked settings."""

import dataclasses
import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tapwood.align.heads import check_aligned, check_fastqs, copies_among
from tapwood.align.settings import AlignSettings
from tapwood.chemistry.rates import AUTO, CHEMISTRIES, TAPS, Chemistry
from tapwood.genotyping.settings import CallSettings
from tapwood.model.settings import ModelSettings
from tapwood.model.starter import STARTER_MODEL
from tapwood.output.settings import CX, OutputSettings, name_haplotypes
from tapwood.pipeline.pedigree import Pedigree, read_pedigree
from tapwood.pipeline.schema import CONFIG, check, settings_from
from tapwood.pipeline.settings import WorkflowSettings
from tapwood.pipeline.sheet import Sample, at_home, read_sheet, region_text
from tapwood.pipeline.subjects import Match, match_subjects
from tapwood.pipeline.trained import TRAINED_MODEL
from tapwood.qc.settings import Limits, SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import bed_files, require_file
from tapwood.runtime.setting import settings_of

log = logging.getLogger(__name__)

DEMO_FILES = tuple(
    f"demo/data/{name}"
    for name in (
        *("reference.fa", "control.bam", "control.truth.vcf.gz", "control.confident.bed", "patient.bam"),
        *("repeat_R1.fastq.gz", "repeat_R2.fastq.gz", "bisulfite.bam"),
    )
)
"""The demo's data files, which the shipped config and sample sheet name."""
DEMO_INDEXES = tuple(
    f"demo/data/{name}"
    for name in (
        "reference.fa.fai",
        "control.bam.bai",
        "control.truth.vcf.gz.tbi",
        "patient.bam.bai",
        "bisulfite.bam.bai",
    )
)

# Snakemake hands a scheduler's shell each path as Python would quote it, and a job's wildcards joined by commas.
_UNFIT_PATH = re.compile(r"""\\|^(?=.*')(?=.*["$`])""")
"""Matches a path that would not reach a scheduler's job unchanged."""
_UNFIT_NAME = re.compile(rf"""{_UNFIT_PATH.pattern}|,|^['"]|['"]$""")
"""Matches a sample's name that would not reach a scheduler's job unchanged."""


@dataclasses.dataclass(frozen=True)
class Run:
    """The checked samples and settings of one run of the workflow."""

    sheet: Path
    samples: dict[str, Sample]
    pedigree: Pedigree
    matches: dict[str, Match]
    """For each tumour and plasma sample, the others that it is called with."""
    reference: str
    regions: list[str]
    model: Path | None
    """The model's file, or None if the run trains its own."""
    compute: Compute
    """The device and the threads. Its `threads` are None if each job is to take as many as suit it."""
    workflow: WorkflowSettings
    alignment: AlignSettings
    parse: ParseSettings
    chemistry: Chemistry
    calling: CallSettings
    training: ModelSettings
    training_shards: int
    strata: dict[str, str]
    """The BED files of the regions that an evaluation reports on apart, by their names."""
    spike_ins: SpikeIns
    warn: Limits
    fail: Limits
    outputs: OutputSettings

    @property
    def staged(self) -> list[str]:
        """The samples whose results come through the chain of rules. The others are called in one job."""
        if self.workflow.one_job is True:
            return []
        if self.workflow.one_job is False or self.workflow.keep_evidence:
            return list(self.samples)
        # Naming the model that this folder trained must not call its training samples again by another rule.
        return self.controls if self.model in (None, TRAINED_MODEL) else []

    @property
    def controls(self) -> list[str]:
        """The samples that train the model."""
        return [name for name, sample in self.samples.items() if sample.train]

    @property
    def is_demo(self) -> bool:
        """Whether the run reads nothing but the demo's data, which the workflow can generate."""
        return all(path in DEMO_FILES for _, path in self._data_files())

    def parse_of(self, sample: str) -> ParseSettings:
        """Return a sample's settings for reads, in which its own end masks take the place of the config's."""
        return dataclasses.replace(self.parse, **self.samples[sample].masks)  # type: ignore[arg-type]

    def chemistry_of(self, sample: str) -> Chemistry:
        """Return the config's chemistry under the sample's own name for it. With none, `convert` makes TAPS reads."""
        own = self.samples[sample]
        name = own.chemistry or self.chemistry.name
        return dataclasses.replace(self.chemistry, name=TAPS if own.convert and name == AUTO else name)

    def regions_of(self, sample: str) -> list[str]:
        """Return a sample's own regions, or the config's if it has none."""
        return list(self.samples[sample].regions) or self.regions

    def named_regions(self) -> dict[str, list[str]]:
        """Return the regions that must be on the reference, keyed by where they are named.

        Regions that several samples share are listed once.
        """
        named = {"config key regions": self.regions}
        named |= {f"config key outputs.regions.{key}": [f"@{bed}"] for key, bed in (self.outputs.regions or {}).items()}
        for sample in {sample.regions: sample for sample in reversed(self.samples.values())}.values():
            named[f"{self.sheet}, sample {sample.name}"] = list(sample.regions)
        return {where: regions for where, regions in named.items() if regions}

    def named_contigs(self) -> dict[str, list[str]]:
        """Return the contigs that must be in the reference, keyed by where they are named."""
        named = {"config key calling.haploid": list(self.calling.haploid), "config section qc": self.spike_ins.contigs}
        return {where: contigs for where, contigs in named.items() if contigs}

    def described(self) -> dict[str, Any]:
        """Return the settings that decide the results, by their config keys. The model holds those of its training."""
        has_fastq = any(sample.lanes for sample in self.samples.values())
        sections = {
            **({"alignment": self.alignment} if has_fastq else {}),
            **{"reads": self.parse, "chemistry": self.chemistry, "calling": self.calling},
            **{"qc": self.spike_ins, "warn": self.warn, "fail": self.fail},
        }
        return {"regions": self.regions} | {
            f"{title}.{defined.key or name}": getattr(section, name)
            for title, section in sections.items()
            for name, _, defined in settings_of(section)
            if defined.key is not None
        }

    def require_files(self) -> None:
        """Refuse a run that names a missing file, or reads of the wrong kind, saying where they are named."""
        rows = {} if self.is_demo else {row.files[-1]: row for sample in self.samples.values() for row in sample.rows}
        for where, path in self._named_files():
            try:
                require_file(Path(path))
                if path in rows and rows[path].is_fastq:
                    check_fastqs([require_file(Path(name)) for name in rows[path].files])
                elif path in rows:
                    check_aligned(Path(path))
            except TapwoodError as error:
                is_lost = not (Path(path).is_absolute() or Path(path).exists())
                raise TapwoodError(f"{where}: {error}" + f", which starts from {Path.cwd()}" * is_lost) from None
        for first, copy in copies_among([Path(row.files[0]) for row in rows.values() if row.is_fastq]):
            log.warning("%s: %s looks like a copy of %s; unless that is meant, remove its row", self.sheet, copy, first)

    def require_plain_names(self) -> None:
        """Refuse a sample's name or a path that would not reach a scheduler's job as it is."""
        unfit = [(str(self.sheet), name) for name in self.samples if _UNFIT_NAME.search(name)]
        unfit += [(where, path) for where, path in self._named_files() if _UNFIT_PATH.search(path)]
        if unfit:
            where, text = unfit[0]
            raise TapwoodError(
                f"{where}: Snakemake cannot pass {text} to a cluster's jobs; leave out quotes, commas and backslashes"
            )

    def _named_files(self) -> list[tuple[str, str]]:
        """Return (where it is named, path) for each file that the user must bring."""
        named = [] if self.is_demo else list(self._data_files())
        named += [("config key model", str(self.model))] if self.model else []
        named += [("config key somatic_model", path) for path in filter(None, [self.workflow.somatic_model])]
        named += [("config key calling.sites", path) for path in filter(None, [self.calling.sites])]
        for sample in self.samples.values():
            named += [
                (f"{self.sheet}, sample {sample.name}", path)
                for path in (sample.phased_vcf, sample.called_vcf, sample.mutations)
                if path
            ]
        named += [("config key outputs.pat_reference", path) for path in filter(None, [self.outputs.pat_reference])]
        named += [(where, path) for where, regions in self.named_regions().items() for path in bed_files(regions)]
        return named + [("config key evaluation.strata", path) for path in self.strata.values()]

    def _data_files(self) -> Iterator[tuple[str, str]]:
        yield "config key reference", self.reference
        for sample in self.samples.values():
            for line, files, _ in sample.rows:
                for path in filter(None, (*files, sample.truth, sample.confident)):
                    yield f"{self.sheet}, line {line}", path


def read_config(given: Mapping[str, Any]) -> Run:
    """Check a config and the sheet that it names."""
    if "giab" in given:
        raise TapwoodError("config: giab is a column of the sample sheet; name the genome there, in its sample's row")
    config = check(CONFIG, given, "config")
    if config.training.shards > config.training.trees:
        raise TapwoodError("config: training.shards is more than training.trees; lower it")
    if config.one_job is True and config.keep_evidence:
        raise TapwoodError("config: with one_job there is no evidence to keep; choose one_job or keep_evidence")
    if not config.giab_url.startswith(("http://", "https://")):
        raise TapwoodError(f"config: giab_url: {config.giab_url!r} should start with http:// or https://")

    sheet, model = Path(at_home(config.samples)), config.model
    samples = read_sheet(sheet)
    if model == "starter" or not (model or any(sample.train for sample in samples.values())):
        model = STARTER_MODEL
    calling, outputs = settings_from(CallSettings, config.calling), settings_from(OutputSettings, config.outputs)
    summed = {name: at_home(path.removeprefix("@")) for name, path in (outputs.regions or {}).items()}
    pat_reference = at_home(outputs.pat_reference) if outputs.pat and outputs.pat_reference else None
    somatic_model = at_home(config.somatic_model) if config.somatic_model not in (None, "starter") else None
    run = Run(
        sheet=sheet,
        samples=samples,
        pedigree=read_pedigree(sheet, samples),
        matches=match_subjects(sheet, samples),
        reference=at_home(config.reference),
        regions=list(map(region_text, config.regions)),
        model=Path(at_home(model)) if model else None,
        compute=settings_from(Compute, config),
        workflow=dataclasses.replace(settings_from(WorkflowSettings, config), somatic_model=somatic_model),
        alignment=settings_from(AlignSettings, config.alignment),
        parse=settings_from(ParseSettings, config.reads),
        chemistry=settings_from(Chemistry, config.chemistry),
        calling=dataclasses.replace(
            calling, phase=calling.phase or name_haplotypes(outputs), sites=calling.sites and at_home(calling.sites)
        ),
        training=settings_from(ModelSettings, config.training),
        training_shards=config.training.shards,
        strata={name: at_home(path) for name, path in (config.evaluation.strata or {}).items()},
        spike_ins=settings_from(SpikeIns, config.qc),
        warn=settings_from(Limits, config.warn),
        fail=settings_from(Limits, config.fail),
        outputs=dataclasses.replace(
            outputs,
            formats=tuple(dict.fromkeys([*outputs.formats, *[CX] * bool(outputs.contexts)])),
            gvcf=outputs.gvcf or outputs.cohort_vcf,
            cohort_vcf=outputs.cohort_vcf or any(sample.called_vcf for sample in samples.values()),
            regions=summed,
            pat_reference=pat_reference,
        ),
    )
    for chemistry in dict.fromkeys(map(run.chemistry_of, samples)):
        _check_rates(chemistry)
    return run


def _check_rates(chemistry: Chemistry) -> None:
    """Refuse rates that are in the wrong order for the named chemistry, or for every one if the reads are to tell."""
    faults, names = [], list(CHEMISTRIES) if chemistry.name == AUTO else [chemistry.name]
    for name in names:
        try:
            chemistry.rates(chemistry=name)
        except TapwoodError as fault:
            faults.append(fault)
    if len(faults) == len(names):
        raise faults[0]
