"""The internal command that the workflow's rules run: `JOB --log FILE --parameter VALUE ...`.

A job's options are its function's parameters. Lists of files are given as words; settings, and lists or tables of
anything else, as JSON.
"""

import argparse
import contextlib
import dataclasses
import importlib
import json
import logging
import time
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tapwood.cli.process import tune_process
from tapwood.cli.reporting import reporting
from tapwood.runtime.claims import WHOLE_CARD, claim_card

log = logging.getLogger(__name__)

# A job imports only its own module, since each conda environment holds only what its jobs need.
_MODULES = {
    **dict.fromkeys(("index_reads", "index_reference", "download_truth", "demo"), "tapwood.pipeline.input_jobs"),
    **dict.fromkeys(("profile", "parse", "features", "score", "write", "call"), "tapwood.pipeline.calling_jobs"),
    **dict.fromkeys(("train", "calibrate"), "tapwood.pipeline.training_jobs"),
    **dict.fromkeys(("convert", "label", "evaluate"), "tapwood.pipeline.truth_jobs"),
    **dict.fromkeys(("cohort_masks", "adopt_masks", "qc"), "tapwood.pipeline.qc_jobs"),
    **dict.fromkeys(("report", "multiqc"), "tapwood.pipeline.report_jobs"),
    **dict.fromkeys(("reformat", "callable_regions", "matrices"), "tapwood.pipeline.format_jobs"),
    **dict.fromkeys(("explain", "merge_explanations"), "tapwood.pipeline.explain_jobs"),
}
_USUAL_CARD_MB = 1500


def main(arguments: Sequence[str]) -> None:
    began = time.perf_counter()
    tune_process()
    parser = argparse.ArgumentParser(prog="tapwood job", description=__doc__, allow_abbrev=False)
    parser.add_argument("job", choices=_MODULES)
    parser.add_argument("--log", type=Path, required=True)
    known, _ = parser.parse_known_args(arguments)
    with reporting(known.log):
        job = getattr(importlib.import_module(_MODULES[known.job]), known.job)
        kinds = {name: kind for name, kind in typing.get_type_hints(job).items() if name != "return"}
        for name, kind in kinds.items():
            parser.add_argument(f"--{name.replace('_', '-')}", required=True, **_reader(kind))
        values = parser.parse_args(arguments)
        on_cpu = getattr(values, "device", "cpu") == "cpu"
        with contextlib.nullcontext() if on_cpu else claim_card(_card_mb(values)):
            job(**{name: getattr(values, name) for name in kinds})
        log.info("%s took %.1f s", known.job, time.perf_counter() - began)


def _card_mb(values: argparse.Namespace) -> int:
    if values.job == "train":  # it fills whatever memory it finds with trees
        return WHOLE_CARD
    return max(_USUAL_CARD_MB, int(1024 * getattr(values, "gpu_memory", 0)))


def _reader(kind: Any) -> dict[str, Any]:
    if kind == list[Path]:
        return {"type": Path, "nargs": "+"}
    if dataclasses.is_dataclass(kind):
        return {"type": lambda text: _settings(kind, json.loads(text))}
    return {"type": kind if kind in (Path, int, str) else json.loads}


def _settings(kind: Any, values: dict[str, Any]) -> Any:
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in values.items()})
