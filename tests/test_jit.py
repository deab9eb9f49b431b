import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tapwood
from tapwood.runtime import cache

KERNEL = """
from tapwood.runtime.jit import kernel
from .probe_helper import value

@kernel
def probe():
    return value()
"""
HELPER = "from tapwood.runtime.jit import shared\n\n@shared\ndef value():\n    return {}\n"
SCRIPT = "from tapwood.probe import probe; print(probe(), sum(probe.stats.cache_misses.values()))"


@pytest.mark.slow
def test_racing_processes_compile_once_and_an_edit_in_another_file_recompiles(tmp_path):
    package = shutil.copytree(
        Path(tapwood.__file__).parent, tmp_path / "tapwood", ignore=shutil.ignore_patterns("*.pyc")
    )
    (package / "probe.py").write_text(KERNEL)
    environment = os.environ | {"TAPWOOD_CACHE": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}

    def run(value, processes):
        (package / "probe_helper.py").write_text(HELPER.format(value))
        command = [sys.executable, "-B", "-c", SCRIPT]
        started = [
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(processes)
        ]
        return sorted(process.communicate()[0].strip() for process in started)

    assert run(1, processes=3) == ["1 0", "1 0", "1 1"]
    assert run(2, processes=1) == ["2 1"]


@pytest.mark.parametrize(
    "statement",
    [
        "from tapwood.b.helper import value",
        "from tapwood.b import other, helper as h",
        "import tapwood.b.helper",
        "from ..b import helper",
        "from ..b.helper import (\n    value,\n)",
        "from . import middle",
        "try:\n    from tapwood.b import helper\nexcept ImportError:\n    pass",
    ],
)
def test_every_form_of_import_is_followed(tmp_path, monkeypatch, statement):
    monkeypatch.setattr(cache, "_SOURCE_ROOT", tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def source_hash(**changed):
        sources = {"a/user": statement, "a/middle": "from ..b.helper import *", "b/helper": "", "b/unused": ""}
        for name, text in (sources | {f"b/{name}": text for name, text in changed.items()}).items():
            (tmp_path / "tapwood" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "tapwood" / f"{name}.py").write_text(text)
        for name in ("_read", "_path_of"):
            monkeypatch.setattr(cache, name, functools.cache(getattr(cache, name).__wrapped__))
        return cache.source_hash.__wrapped__("tapwood.a.user")

    assert source_hash() == source_hash(unused="value = 1") != source_hash(helper="value = 1")
