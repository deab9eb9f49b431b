import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_damaged_files_give_an_error_or_a_valid_answer(tmp_path):
    """In a process of its own, which may crash, and whose memory is limited."""
    script = Path(__file__).parent.parent / "fuzz.py"
    done = subprocess.run(
        [sys.executable, script, "--cases", "1500", "--folder", tmp_path, "--no-bounds-checks"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    _, *summaries = done.stdout.splitlines()
    assert summaries
    for summary in summaries:
        assert " read" in summary
        assert " refused" in summary
