import importlib.util
import json
import logging
import os
import subprocess
import sys

import kernel_survey
import pytest

from tapwood.runtime import precompile

SMALL = "tapwood.hts.bgzf:_find_blocks"
USE = (
    "import numpy as np; from tapwood.hts import bgzf; bgzf.find_blocks(np.zeros(0, np.uint8));"
    "print(sum(bgzf._find_blocks.stats.cache_misses.values()))"
)


@pytest.mark.slow
def test_the_list_has_just_the_kernels_that_runs_call(demo):
    """If not, run tests/kernel_survey.py."""
    assert sorted(map(json.dumps, kernel_survey.survey(demo))) == sorted(map(json.dumps, precompile.read_list()))


@pytest.mark.slow
def test_what_helpers_compile_is_found_by_a_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TAPWOOD_CACHE", str(tmp_path))
    wanted = {(SMALL, False)}
    wanted |= {("tapwood.reads.piler:_measure_spans", True)} if importlib.util.find_spec("numba_cuda") else set()
    numbers = [number for number, entry in enumerate(precompile.read_list()) if entry[:2] in wanted]
    assert [helper.wait() for helper in precompile._start(numbers, precompile._Plan((), "90", 1))] == [0]
    assert subprocess.check_output([sys.executable, "-c", USE], env=os.environ, text=True) == "0\n"
    cubins = [path for path in tmp_path.rglob("_measure_spans.*") if b"\n\x7fELF" in path.read_bytes()]
    assert len(cubins) == len(wanted) - 1


@pytest.mark.parametrize("capability", ["", "90"])
def test_the_first_miss_says_so_and_starts_only_what_is_expected(monkeypatch, caplog, capability):
    started, entries = [], precompile.read_list()
    monkeypatch.setattr(precompile, "_start", lambda numbers, plan: started.append((numbers, plan.processes)))
    monkeypatch.setattr(precompile, "_begun", set())
    monkeypatch.setattr(precompile, "_plan", None)
    precompile.expect(["profile", "sites"], capability, 4)
    with caplog.at_level(logging.INFO):
        for kernel in ("tapwood.output.bed:_format", SMALL, SMALL):
            precompile.note_missing(kernel)
    [(numbers, processes)] = started
    chosen = {entries[number][:2] for number in numbers}
    assert processes == 3
    assert ("tapwood.evidence.realign:_search", bool(capability)) in chosen
    assert ("tapwood.evidence.realign:_search", not capability) not in chosen
    assert ("tapwood.output.bed:_format", False) not in chosen
    assert caplog.text.count("compiling") == 1
