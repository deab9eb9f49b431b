"""Turn the workflow's config and sample sheet into checked settings."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tapwood.errors import TapwoodError
from tapwood.files import require_file
from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.schema import Schema
from tapwood.pipeline.sheet import Sample, read_sheet
from tapwood.settings import CallSettings, Chemistry, ModelSettings, ParseSettings, parse_mask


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
    parse: ParseSettings
    chemistry: Chemistry
    calling: CallSettings
    training: ModelSettings
    training_shards: int
    strata: dict[str, str]

    @property
    def controls(self) -> list[str]:
        """The samples that train the model."""
        return [name for name, sample in self.samples.items() if sample.train]

    @property
    def region_files(self) -> list[str]:
        return [region[1:] for region in self.regions if region.startswith("@")]

    def require_files(self) -> None:
        """Refuse a run that names a missing file, saying where it is named."""
        named = [("config key reference", self.reference), ("config key model", self.model)]
        named += [("config key regions", path) for path in self.region_files]
        named += [("config key evaluation.strata", path) for path in self.strata.values()]
        for sample in self.samples.values():
            for line, reads in zip(sample.lines, sample.reads, strict=True):
                named += [(f"{self.sheet}, line {line}", path) for path in (reads, sample.truth, sample.confident)]
        for where, path in named:
            try:
                if path:
                    require_file(Path(path))
            except TapwoodError as error:
                raise TapwoodError(f"{where}: {error}") from None


def read_config(config: Mapping[str, Any], schemas: Path) -> Run:
    """Check a config and the sheet that it names. A key that is left out has the commands' default."""
    Schema(schemas / "config.schema.yaml").check(config, "config")
    samples = read_sheet(Path(config["samples"]), Schema(schemas / "samples.schema.yaml"))
    reads, calling, training = (dict(config.get(section) or {}) for section in ("reads", "calling", "training"))

    for key, field in (("nOT", "mask_ot"), ("nOB", "mask_ob")):
        if key in reads:
            reads[field] = parse_mask(reads.pop(key))
    calling = {"variants_only": True, "all_candidates": calling.pop("all", False)} | calling
    calling["haploid"] = tuple(map(str, calling.get("haploid", ())))
    training_shards = training.pop("shards", 1)
    training["depths"] = tuple(training.get("depths", ModelSettings.depths))
    if training_shards > training.get("trees", ModelSettings.trees):
        raise TapwoodError("config: training.shards is more than training.trees; lower it")

    regions, model = config.get("regions") or [], config.get("model")
    if model == "starter" or not (model or any(sample.train for sample in samples.values())):
        model = STARTER_MODEL
    return Run(
        sheet=Path(config["samples"]),
        samples=samples,
        reference=config["reference"],
        regions=[str(region) for region in (regions if isinstance(regions, list) else [regions])],
        model=Path(model) if model else None,
        device=config.get("device", "auto"),
        shards=config.get("shards", 8),
        threads=config.get("threads", 4),
        parse=ParseSettings(**reads),
        chemistry=Chemistry(**config.get("chemistry") or {}),
        calling=CallSettings(**calling),
        training=ModelSettings(**training),
        training_shards=training_shards,
        strata={str(name): path for name, path in ((config.get("evaluation") or {}).get("strata") or {}).items()},
    )
