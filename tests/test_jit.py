import os
import shutil
import subprocess
import sys
from pathlib import Path

import tapwood

KERNEL = """
from tapwood.runtime.jit import kernel
from tapwood.probe_helper import value

@kernel
def probe():
    return value()
"""
HELPER = "from tapwood.runtime.jit import shared\n\n@shared\ndef value():\n    return {}\n"
SCRIPT = "from tapwood.probe import probe; print(probe(), sum(probe.stats.cache_misses.values()))"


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
