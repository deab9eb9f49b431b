"""The internal command that the workflow's rules run: `JOB --log FILE --parameter VALUE ...`.

A job's options are its function's parameters. Lists of files are given as words, and a file that may be absent as a
word or none. Settings, and lists or tables of anything else, are JSON. `Compute` holds what Snakemake decides for
each job, so each of its fields is an option. A table of files takes its option once for each, as `--files NAME [FILE]`.
"""

import argparse
import contextlib
import dataclasses
import importlib
import json
import logging
import time
import typing
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tapwood.cli.reporting import reporting
from tapwood.runtime.claims import WHOLE_GPU, claim_gpu
from tapwood.runtime.device import may_use_cuda
from tapwood.runtime.process import start_up, tune_process

log = logging.getLogger(__name__)

_MODULES = {
    "inputs": "index_reads index_reference demo",
    "alignment": "aligner_index align",
    "download": "download_truth",
    "samples": "profile call observe parse features score write explain reformat",
    "qc": "qc",
    "models": "train calibrate",
    "truth": "convert label evaluate sites called mutations phase",
    "cohort": "cohort_masks adopt_masks matrices region_sums region_matrices qtl region_qtl union family"
    " cohort_shard cohort_vcf",
    "tumours": "somatic",
    "comparison": "compare",
    "reports": "report multiqc",
}
_JOBS = {job: f"tapwood.pipeline.jobs.{module}" for module, jobs in _MODULES.items() for job in jobs.split()}
_SPELT_OUT = ("compute",)
_USUAL_GPU_MB = 1500


def main(arguments: Sequence[str]) -> None:
    began = time.perf_counter()
    tune_process()
    parser = argparse.ArgumentParser(prog="tapwood job", description=__doc__, allow_abbrev=False)
    parser.add_argument("job", choices=_JOBS)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--gpu-memory", type=float, default=0)
    known, _ = parser.parse_known_args(arguments)
    with reporting(known.log), claim_gpu(_gpu_mb(known)) if may_use_cuda(known.device) else contextlib.nullcontext():
        start_up(known.device)
        job = getattr(importlib.import_module(_JOBS[known.job]), known.job)
        kinds = {name: kind for name, kind in typing.get_type_hints(job).items() if name != "return"}
        groups = {name: typing.get_type_hints(kinds[name]) for name in _SPELT_OUT if name in kinds}
        for name, kind in ChainMap(kinds, *groups.values()).items():
            if name not in groups and name not in known:
                parser.add_argument(f"--{name.replace('_', '-')}", required=True, **_reader(kind))
        values = vars(parser.parse_args(arguments))
        values |= {name: kinds[name](*map(values.get, fields)) for name, fields in groups.items()}
        values["files"] = {name: Path(*path) for name, *path in values.get("files", ()) if path}
        job(**{name: values[name] for name in kinds})
        log.info("%s took %.1f s", known.job, time.perf_counter() - began)


def _gpu_mb(known: argparse.Namespace) -> int:
    if known.job == "train":  # it fills whatever memory it finds with trees
        return WHOLE_GPU
    return max(_USUAL_GPU_MB, int(1024 * known.gpu_memory))


def _reader(kind: Any) -> dict[str, Any]:
    if kind == list[Path]:
        return {"type": Path, "nargs": "+"}
    if kind == dict[str, Path]:
        return {"nargs": "+", "action": "append"}
    if kind == Path | None:
        return {"type": Path, "nargs": "?"}
    if dataclasses.is_dataclass(kind):
        return {"type": lambda text: _settings(kind, json.loads(text))}
    return {"type": kind if kind in (Path, int, str) else json.loads}


def _settings(kind: Any, values: dict[str, Any]) -> Any:
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in values.items()})
