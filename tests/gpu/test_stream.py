"""A stream whose work never ends, on a mock of CuPy."""

import signal
import subprocess
import sys

import pytest

STUCK = """
import sys, time
from unittest import mock
from tapwood.runtime import gpu
from tapwood.runtime.errors import TapwoodError

sys.modules["cupy"] = cupy = mock.MagicMock()
cupy.cuda.Event().done, gpu._GRACE = False, 1
stream = gpu.Stream()
for _ in range(2):
    try:
        with stream.working():
            print("entered", flush=True)
            stream.wait_at_most(0.01)
    except TapwoodError as error:
        print(str(error).split(";")[0], flush=True)
time.sleep(60)  # like a thread that the GPU holds up
"""


@pytest.mark.slow
def test_a_stuck_stream_takes_no_more_work_and_the_process_ends_regardless():
    done = subprocess.run([sys.executable, "-c", STUCK], capture_output=True, text=True, check=False)
    assert done.stdout.splitlines() == ["entered", *["the GPU failed (a step did not end within 0.01 s)"] * 2]
    assert "the GPU is stuck" in done.stderr
    assert done.returncode == -signal.SIGALRM
