"""Turn the workflow's config and sample sheet into checked settings."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tapwood.device import GPU_MEMORY
from tapwood.errors import TapwoodError
from tapwood.files import bed_files, require_file
from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.giab import RELEASES
from tapwood.pipeline.schema import Schema
from tapwood.pipeline.sheet import Sample, at_home, masks_in, read_sheet, region_text
from tapwood.settings import CallSettings, Chemistry, ModelSettings, ParseSettings, SpikeIns

DEMO_FILES = tuple(
    f"demo/data/{name}"
    for name in ("reference.fa", "control.bam", "control.truth.vcf.gz", "control.confident.bed", "patient.bam")
)
"""What the shipped config and sheet name."""
DEMO_INDEXES = tuple(
    f"demo/data/{name}"
    for name in ("reference.fa.fai", "control.bam.bai", "control.truth.vcf.gz.tbi", "patient.bam.bai")
)

# Snakemake hands a scheduler's shell each path as Python would quote it, and a job's wildcards joined by commas.
_UNFIT_PATH = re.compile(r"""\\|^(?=.*')(?=.*["$`])""")
_UNFIT_NAME = re.compile(rf"""{_UNFIT_PATH.pattern}|,|^['"]|['"]$""")


@dataclasses.dataclass(frozen=True)
class Run:
    """One run of the workflow."""

    sheet: Path
    samples: dict[str, Sample]
    reference: str
    regions: list[str]
    model: Path | None
    """None if the run trains its own."""
    device: str
    shards: int
    threads: int
    keep_evidence: bool
    one_job: bool
    gpu_memory: float
    build: str | None
    giab_url: str
    parse: ParseSettings
    chemistry: Chemistry
    calling: CallSettings
    training: ModelSettings
    training_shards: int
    strata: dict[str, str]
    spike_ins: SpikeIns
    formats: list[str]
    matrices: bool
    top_features: int

    @property
    def controls(self) -> list[str]:
        """The samples that train the model."""
        return [name for name, sample in self.samples.items() if sample.train]

    @property
    def is_demo(self) -> bool:
        """Whether the run reads nothing but the demo's data, which the workflow can generate."""
        return all(path in DEMO_FILES for _, path in self._data_files())

    def parse_of(self, sample: str) -> ParseSettings:
        """A sample's own masks take the place of the config's."""
        return dataclasses.replace(self.parse, **self.samples[sample].masks)  # type: ignore[arg-type]

    def regions_of(self, sample: str) -> list[str]:
        """A sample's own regions take the place of the config's."""
        return list(self.samples[sample].regions) or self.regions

    def named_regions(self) -> dict[str, list[str]]:
        """All that must be on the reference, by where it is named. Regions that samples share are there once."""
        named = {"config key regions": self.regions}
        for sample in {sample.regions: sample for sample in reversed(self.samples.values())}.values():
            named[f"{self.sheet}, sample {sample.name}"] = list(sample.regions)
        return {where: regions for where, regions in named.items() if regions}

    def named_contigs(self) -> dict[str, list[str]]:
        """Likewise, for whole contigs."""
        named = {"config key calling.haploid": list(self.calling.haploid), "config section qc": self.spike_ins.contigs}
        return {where: contigs for where, contigs in named.items() if contigs}

    def require_files(self) -> None:
        """Refuse a run that names a missing file, saying where it is named."""
        for where, path in self._named_files():
            try:
                require_file(Path(path))
            except TapwoodError as error:
                raise TapwoodError(f"{where}: {error}") from None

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
        named = [] if self.is_demo else list(self._data_files())
        named += [("config key model", str(self.model))] if self.model else []
        named += [(where, path) for where, regions in self.named_regions().items() for path in bed_files(regions)]
        return named + [("config key evaluation.strata", path) for path in self.strata.values()]

    def _data_files(self) -> Iterator[tuple[str, str]]:
        yield "config key reference", self.reference
        for sample in self.samples.values():
            for line, reads in zip(sample.lines, sample.reads, strict=True):
                for path in filter(None, (reads, sample.truth, sample.confident)):
                    yield f"{self.sheet}, line {line}", path


def read_config(given: Mapping[str, Any], schemas: Path) -> Run:
    """Check a config and the sheet that it names. A key that is left out has the commands' default."""
    if "giab" in given:
        raise TapwoodError("config: giab is a column of the sample sheet; name the genome there, in its sample's row")
    config = Schema(schemas / "config.schema.yaml").check(given, "config")
    sheet = Path(at_home(config["samples"]))
    samples = read_sheet(sheet, Schema(schemas / "samples.schema.yaml"))
    reads, calling, training, outputs = (config.get(name, {}) for name in ("reads", "calling", "training", "outputs"))

    masks = masks_in(reads)
    calling = {"variants_only": True, "all_candidates": calling.pop("all", False)} | calling
    calling["haploid"] = tuple(map(str, calling.get("haploid", ())))
    training_shards = training.pop("shards", 1)
    training["depths"] = tuple(training.get("depths", ModelSettings.depths))
    if training_shards > training.get("trees", ModelSettings.trees):
        raise TapwoodError("config: training.shards is more than training.trees; lower it")
    if config.get("one_job") and config.get("keep_evidence"):
        raise TapwoodError("config: with one_job there is no evidence to keep; choose one_job or keep_evidence")
    if config.get("one_job") and outputs.get("top_features"):
        raise TapwoodError("config: outputs.top_features needs the stages' files; choose it or one_job")

    regions, model = config.get("regions") or [], config.get("model")
    if model == "starter" or not (model or any(sample.train for sample in samples.values())):
        model = STARTER_MODEL
    return Run(
        sheet=sheet,
        samples=samples,
        reference=at_home(config["reference"]),
        regions=[region_text(region) for region in (regions if isinstance(regions, list) else [regions])],
        model=Path(at_home(model)) if model else None,
        device=config.get("device", "auto"),
        shards=config.get("shards", 8),
        threads=config.get("threads", 4),
        keep_evidence=config.get("keep_evidence", False),
        one_job=config.get("one_job", False),
        gpu_memory=config.get("gpu_memory", GPU_MEMORY),
        build=config.get("build"),
        giab_url=config.get("giab_url", RELEASES),
        parse=ParseSettings(**reads | masks, callable_depth=outputs.get("callable_depth", 0)),
        chemistry=Chemistry(**config.get("chemistry", {})),
        calling=CallSettings(**calling),
        training=ModelSettings(**training),
        training_shards=training_shards,
        strata={str(name): at_home(path) for name, path in config.get("evaluation", {}).get("strata", {}).items()},
        spike_ins=SpikeIns(**{key: str(contig) for key, contig in config.get("qc", {}).items()}),
        formats=list(dict.fromkeys(outputs.get("formats", []))),
        matrices=outputs.get("matrices", False),
        top_features=outputs.get("top_features", 0),
    )
