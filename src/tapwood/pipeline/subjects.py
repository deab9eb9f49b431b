"""Match each tumour and plasma sample with the other samples of its subject."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tapwood.pipeline.sheet import Sample
from tapwood.qc.settings import NORMAL, PLASMA, TUMOUR

log = logging.getLogger(__name__)


class Match(NamedTuple):
    """The samples that a tumour or a plasma sample is called with."""

    normal: str | None
    tumour: str | None
    """The tumour whose somatic variants a plasma sample is monitored at, unless it has `mutations` of its own."""


def match_subjects(sheet: Path, samples: Mapping[str, Sample]) -> dict[str, Match]:
    """Return each tumour's and plasma sample's match. Of several samples that could serve, the sheet's first does."""
    members = defaultdict[tuple[str | None, str], list[Sample]](list)
    for sample in samples.values():
        members[sample.subject, sample.kind] += [sample] * bool(sample.subject)

    def first(sample: Sample, kind: str) -> str | None:
        names = [each.name for each in members[sample.subject, kind] if kind == NORMAL or not each.called_vcf]
        if kind == NORMAL and not names:
            log.warning("%s, sample %s: no normal has its subject, so it is called without one", sheet, sample.name)
        if len(names) > 1:
            log.warning("%s, sample %s: its subject has several %ss; %s is used", sheet, sample.name, kind, names[0])
        return next(iter(names), None)

    return {
        name: Match(first(own, NORMAL), first(own, TUMOUR) if own.kind == PLASMA and not own.mutations else None)
        for name, own in samples.items()
        if own.kind != NORMAL and not own.called_vcf
    }
